"""Read unlabelled claims from running text: one per sentence of an article, or one per line of a list."""

import re
from itertools import pairwise
from pathlib import Path

from ..errors import InputError
from ..progress import log_warning_once
from ..records import Claim
from .documents.loader import parse_document
from .keyword_extraction import find_antecedents
from .sentences import split_paragraph
from .tables import iter_nonblank_lines
from .text_io import read_text

_MIN_WRAP_WIDTH = 35  # characters
_FULL_LINE_RATIO = 0.7  # minimum length of a wrapped line, relative to the longest line
_SENTENCE_END = re.compile(r"""[.!?…]["'”’)\]]*\Z""")


def read_text_claims(path: Path, language: str) -> dict[str, Claim]:
    """Return the claims of a document or a plain text file by error location."""
    if path.suffix.lower() != ".txt" or _is_hard_wrapped(read_text(path)):
        return {f"{path}, {claim.id}": claim for claim in _read_article_claims(path, language)}
    lines = list(iter_nonblank_lines(path))
    if len(lines) > 1 and all("\t" in line.strip() for _, line in lines):
        raise InputError(f"{path}: has tab-separated columns, but no header. Add a header with a 'claim' column.")
    return {f"{path}, {position}": Claim(f"claim-{number}", line) for number, (position, line) in enumerate(lines, 1)}


def _is_hard_wrapped(text: str) -> bool:
    """Return whether a full-width line ends in mid-sentence, which does not occur with one claim per line."""
    lines = [line.strip() for line in text.strip().split("\n")]
    if not _SENTENCE_END.search(lines[-1]):
        return False
    min_length = max(_MIN_WRAP_WIDTH, _FULL_LINE_RATIO * max(map(len, lines)))
    return any(
        len(line) >= min_length and not _SENTENCE_END.search(line) and next_line[:1].islower()
        for line, next_line in pairwise(lines)
    )


def _read_article_claims(path: Path, language: str) -> list[Claim]:
    """Return one claim per sentence of the body text. Headings and table rows are excluded."""
    document = parse_document(path)
    body_texts = [paragraph.text for paragraph in document.paragraphs if paragraph.kind == "text"]
    sentences, paragraph_indices = [], []
    for paragraph_index, text in enumerate(body_texts):
        for sentence in split_paragraph(text, language):
            sentences.append(sentence)
            paragraph_indices.append(paragraph_index)
    if not sentences:
        raise InputError(f"{path}: {next(iter(document.warnings), 'has no sentences outside its headings and code.')}")
    for warning in document.warnings:
        log_warning_once(f"{path}: {warning}")
    return [
        Claim(f"sentence-{index + 1}", sentences[index], antecedent=antecedent, paragraph=paragraph_indices[index])
        for index, antecedent in enumerate(find_antecedents(sentences))
    ]
