"""Text segmentation: plain-text paragraphs, dehyphenation, document chunks, and sentences.

Sentence splitting uses NLTK's Punkt algorithm, with no downloaded model.
"""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, Literal

from ..errors import InputError
from ..records import Passage

MAX_SENTENCE_WORDS = 150
MAX_WORD_CHARACTERS = 300  # in a script without spaces, a whole document is one word
_ABBREVIATIONS = {
    "english": """
        a.m al approx apr aug ave b.c ca cf co col corp d.c dec dept dr e.g e.u ed eds eq est etc feb fig figs
        gen gov i.e inc jan jr jul jun lt ltd m.d mar mr mrs ms mt nov oct p.m ph.d pp prof ref rep rev
        sen sep sept sgt sp spp sr st u.k u.n u.s u.s.a univ v vol vs
    """,
    "spanish": """
        a.c a.m al aprox art av avda cap cf cía d.c dr dra dña ed ee ee.uu ej etc excmo fig gral ing lic núm
        p.ej p.m prof profa pág págs s.a sr sra sras sres srta sta tel ud uds uu vol vs
    """,
}
# When capitalized, these words start a sentence even after an abbreviation or an initial: "in the U.S. The".
_SENTENCE_STARTERS = {
    "english": """
        after although an as at because before but for however if in it its many most on our she since some
        that the their then there these they this those we what when while yet
    """,
    "spanish": """
        además aunque cuando el ella ellos en esa ese eso esta estas este esto estos las los para pero por
        según sin su también un una
    """,
}
# Follows a sentence terminator: "[4][5]", "¹²", or plain digits that cannot be the fractional part of a number.
_FOOTNOTE_MARKER = re.compile(
    r"""(?:(?<=[.!?])|(?<=[.!?]["”’)]))(?:(?: ?\[(?:[\d,–\- ^]+|[a-z]|citation needed)\])+|[⁰¹²³⁴-⁹]+)(?=\s|$)"""
    r"""|(?:(?<=[^\W\d]{2}[.!?])|(?<=[)%][.!?])|(?<=[.!?]["”’])|(?<=\b(?:1[5-9]|20)\d\d\.))"""
    r"""\d{1,3}(?:[,–-]\d{1,3})*(?= [A-Z][a-z]| A | I )"""
)
_INNER_TERMINATOR = re.compile(r"[.!?](?!\d)\s*\S")
_AFTER_CJK_TERMINATOR = re.compile("(?<=[。！？])")
_SENTENCE_BOUNDARY = re.compile(r"[.!?] |[。！？]")
_WORD_BOUNDARY = re.compile(r"\s")
_HEADING = re.compile(r"#{1,6}\s+(.*)")
_BULLET_ITEM = re.compile(r"[-*+•]\s+(.*)")
_HORIZONTAL_RULE = re.compile(r"[-=*_]{3,}")
_LIST_NUMBER = re.compile(r"[0-9]{1,2}[.)] ")
_LINE_END_HYPHENATION = re.compile(r"(?<!\w)(\w+)[-‐][ \t]*\n\s*(\w+)")
_SOFT_HYPHEN = re.compile("\u00ad\\s*")
_WORD = re.compile(r"\w+(?:-\w+)*")
# These parts mark a hyphenated compound, unless the document also contains the unhyphenated word.
_COMPOUND_PREFIXES = {"self", "non", "well", "so", "half", "cross", "peer", "anti"}
_COMPOUND_SUFFIXES = {
    "term",
    "level",
    "based",
    "scale",
    "year",
    "old",
    "known",
    "made",
    "related",
    "free",
    "called",
    "of",
}
_CONJUNCTIONS = {"and", "or"}  # follow a suspended hyphen, as in "pre- and post-war"
CHUNK_CHARACTERS = 1500


@dataclass(frozen=True)
class Paragraph:
    text: str  # contains line breaks until `unwrap_paragraphs`, which needs them for dehyphenation
    kind: Literal["text", "heading", "row"] = "text"
    # (page number, count of the paragraph's alphanumeric characters before that page) for each page that it spans
    page_offsets: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class ParsedDocument:
    paragraphs: list[Paragraph]
    title: str = ""
    warnings: tuple[str, ...] = ()  # one message for each skipped part


def count_alphanumerics(text: str) -> int:
    """Return a length that is invariant under line joining and sentence splitting."""
    return sum(map(str.isalnum, text))


# Sentences


def split_sentences(text: str, language: str = "english") -> list[str]:
    """Split plain text into sentences. Only heading markers, bullets and horizontal rules are removed."""
    sentences = []
    for paragraph in unwrap_paragraphs(parse_plain_text(text)):
        sentences += split_paragraph(paragraph.text, language)
    return sentences


def split_paragraph(text: str, language: str) -> list[str]:
    """Split a single-line paragraph into sentences of at most MAX_SENTENCE_WORDS."""
    # Punkt would treat "1." as a sentence, and a footnote marker as the start of one, so both are masked.
    list_number = _LIST_NUMBER.match(text)
    offset = list_number.end() if list_number else 0
    masked_text = _FOOTNOTE_MARKER.sub(lambda match: " " * len(match[0]), text[offset:])
    boundaries = [offset + boundary for boundary in _find_sentence_boundaries(masked_text, language)]
    sentences: list[str] = []
    for start, end in pairwise([0, *boundaries, len(text)]):
        for sentence in _AFTER_CJK_TERMINATOR.split(text[start:end].strip()):
            if sentence.strip():
                sentences += _split_long_sentence(sentence)
    return sentences


def split_in_half(text: str) -> tuple[str, str]:
    """Split near the midpoint, at a sentence boundary or else a word boundary. Both parts are shorter than `text`."""
    midpoint = len(text) // 2
    split_index = midpoint
    for pattern in (_SENTENCE_BOUNDARY, _WORD_BOUNDARY):
        if boundaries := [
            match.end() for match in pattern.finditer(text, midpoint // 2, len(text) - midpoint // 2 - 1)
        ]:
            split_index = min(boundaries, key=lambda boundary: abs(boundary - midpoint))
            break
    return text[:split_index].strip(), text[split_index:].strip()


def check_language(language: str) -> None:
    if language not in _ABBREVIATIONS:
        raise InputError(
            f"language is {language!r}, but sentence splitting supports only {' and '.join(_ABBREVIATIONS)}."
        )


def _find_sentence_boundaries(text: str, language: str) -> list[int]:
    """Return the start offset of each sentence after the first."""
    check_language(language)
    if not _INNER_TERMINATOR.search(text):  # true for most claims, and saves the second that importing NLTK takes
        return []
    return [start for start, _ in _build_tokenizer(language).span_tokenize(text)][1:]


@cache
def _build_tokenizer(language: str) -> Any:
    from nltk.tokenize.punkt import PunktSentenceTokenizer, PunktTrainer

    # Punkt starts a sentence at a capitalized word that occurs only in lowercase in its training text.
    parameters = PunktTrainer(_SENTENCE_STARTERS[language]).get_params()
    parameters.abbrev_types = set(_ABBREVIATIONS[language].split())
    parameters.collocations = {("no", "##number##")}  # no boundary in "No. 5", but one after "He said no."
    return PunktSentenceTokenizer(parameters)


def _split_long_sentence(sentence: str) -> Iterator[str]:
    """Yield `sentence`, in equal parts if it exceeds MAX_SENTENCE_WORDS or a word exceeds MAX_WORD_CHARACTERS."""
    words = sentence.split()
    part_count = math.ceil(len(words) / MAX_SENTENCE_WORDS)
    words_per_part = math.ceil(len(words) / part_count)
    has_long_word = max(map(len, words)) > MAX_WORD_CHARACTERS
    for start in range(0, len(words), words_per_part):
        part = " ".join(words[start : start + words_per_part])
        yield from textwrap.wrap(part, MAX_WORD_CHARACTERS) if has_long_word else [part]


# Paragraphs


def parse_plain_text(text: str) -> list[Paragraph]:
    """Split at blank lines and at Markdown-style headings, list items, table rows and horizontal rules."""
    blocks: list[list[str]] = [[]]
    heading_indices = set()
    for line in map(str.strip, text.splitlines()):
        if not line or _HORIZONTAL_RULE.fullmatch(line):
            blocks.append([])
        elif heading := _HEADING.match(line):
            heading_indices.add(len(blocks))
            blocks += [[heading[1]], []]
        elif bullet_item := _BULLET_ITEM.match(line):
            blocks.append([bullet_item[1]])
        elif _LIST_NUMBER.match(line) or line.startswith("|"):
            blocks.append([line])
        else:
            blocks[-1].append(line)
    return [
        Paragraph("\n".join(lines), "heading" if index in heading_indices else "text")
        for index, lines in enumerate(blocks)
        if lines
    ]


def unwrap_paragraphs(paragraphs: Sequence[Paragraph]) -> list[Paragraph]:
    """Join each paragraph's lines. The document's vocabulary distinguishes "perma-frost" from "sea-ice"."""
    full_text = "\n\n".join(paragraph.text for paragraph in paragraphs)
    vocabulary: set[str] = set()
    if _LINE_END_HYPHENATION.search(full_text):
        vocabulary = set(_WORD.findall(_LINE_END_HYPHENATION.sub("", full_text).lower()))
    unwrapped = []
    for paragraph in paragraphs:
        text = _SOFT_HYPHEN.sub("", paragraph.text)
        text = _LINE_END_HYPHENATION.sub(lambda match: _join_word_parts(match[1], match[2], vocabulary), text)
        if words := text.split():
            unwrapped.append(replace(paragraph, text=" ".join(words)))
    return unwrapped


def _join_word_parts(head: str, tail: str, vocabulary: set[str]) -> str:
    """Join the parts of a word that is hyphenated at a line end. A compound keeps its hyphen."""
    prefix, suffix = head.lower(), tail.lower()
    if prefix + suffix in vocabulary and prefix.isalpha():
        return head + tail
    if tail in _CONJUNCTIONS:
        return f"{head}- {tail}"
    is_known_compound = f"{prefix}-{suffix}" in vocabulary or {prefix, suffix} <= vocabulary
    is_compound = is_known_compound or prefix in _COMPOUND_PREFIXES or suffix in _COMPOUND_SUFFIXES
    is_single_word = head.isalpha() and tail.isalpha() and tail.islower() and not head.isupper()
    return head + tail if is_single_word and not is_compound else f"{head}-{tail}"


def split_into_chunks(document: str, language: str) -> list[Passage]:
    """Return chunks of about equal length that overlap by one sentence, which may contain an antecedent."""
    sentences = split_sentences(document, language) or [document]
    total_length = sum(map(len, sentences))
    target_length = total_length / math.ceil(total_length / CHUNK_CHARACTERS)
    groups: list[list[str]] = [[]]
    offset = 0
    for sentence in sentences:
        if groups[-1] and offset + len(sentence) / 2 > target_length * len(groups):
            groups.append(groups[-1][-1:])
        groups[-1].append(sentence)
        offset += len(sentence)
    return [Passage(f"part-{number}", " ".join(group)) for number, group in enumerate(groups, 1)]
