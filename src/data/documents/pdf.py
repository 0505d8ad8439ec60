"""Reconstruct paragraphs from the text lines of a PDF, in content stream order, which is column by column."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from ...errors import InputError
from ..sentences import Paragraph, ParsedDocument, count_alphanumerics

MARGIN_FRACTION = 0.15  # of the page height, at the top and the bottom; running headers and footers are inside it
SAME_FONT_SIZE_RATIO = 1.08  # font sizes within this ratio are treated as equal
HEADING_FONT_SIZE_RATIO = 1.12
TITLE_FONT_SIZE_RATIO = 1.3
MAX_TITLE_LINES = 3
PARAGRAPH_SPACING_RATIO = 1.25  # relative to the typical line spacing
SHORT_LINE_RATIO = 0.7  # relative to the width of the adjacent lines
MAX_INTERVENING_BLOCKS = 6  # footnotes and captions between the two parts of a sentence

_LINE = re.compile("[^\r\n\ufffe\x02]+[\ufffe\x02]?")  # PDFium replaces a hyphen and its line break with a marker
_PAGE_NUMBER = re.compile(r"\W*(?:page|página)? ?(?:\d+|[ivx]+)(?: ?(?:of|de|/) ?\d+)?\W*", re.IGNORECASE)
_OUTER_NUMBER = re.compile(r"^\d+|\d+(?: ?(?:of|de|/) ?\d+)?\W*$")
_BULLET = re.compile("[•◦▪‣●○■\uf0b7\uf0a7\x88] *")  # the last three are bullets in the fonts of Word and TeX
_DOT_LEADER = re.compile(r"(?:\. ?){6}")  # marks an entry of the table of contents
_SENTENCE_END = re.compile(r"""[.!?:…]["'”’)\]\d]*\Z""")
_REPLACEMENTS = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "\ufffe": "-", "\x02": "-"})


@dataclass(frozen=True)
class Line:
    text: str
    page_number: int
    baseline: float  # measured from the bottom of the page
    width: float
    font_size: float
    is_in_margin: bool
    is_monospace: bool


def parse_pdf(path: Path) -> ParsedDocument:
    """Extract the body text, with a warning for pages without a text layer. Raise InputError if it cannot be opened."""
    from pypdfium2 import PdfDocument, PdfiumError

    try:
        with closing(PdfDocument(path.read_bytes())) as document:
            pages = [list(_extract_lines(page, page_number)) for page_number, page in enumerate(document, 1)]
    except PdfiumError as error:
        reason = "requires a password" if "password" in str(error) else "is not a readable PDF"
        raise InputError(f"{path}: {reason}. Open it, and save or print it as a new PDF.") from error
    if not any(pages):
        return ParsedDocument([], warnings=("is a scan, or has no text layer. Run OCR on it.",))
    empty_pages = ", ".join(str(page_number) for page_number, lines in enumerate(pages, 1) if not lines)
    warnings = (f"has no text on page {empty_pages}. If that is a scan, run OCR on it.",) if empty_pages else ()
    lines = _select_body_lines(pages)
    title = _detect_title([line for line in lines if line.page_number == 1])
    return ParsedDocument(_build_paragraphs(lines), title, warnings)


def _extract_lines(page: Any, page_number: int) -> Iterator[Line]:
    text_page = page.get_textpage()
    character_count = text_page.count_chars()
    _, bottom, _, top = page.get_cropbox()
    for match in _LINE.finditer(text_page.get_text_range(errors="replace")):
        indices = [
            index
            for index, character in enumerate(match[0], match.start())
            if not character.isspace() and index < character_count
        ]
        if not indices:
            continue
        # The median of three samples is robust to a superscript.
        sample_indices = [indices[len(indices) * sixth // 6] for sixth in (1, 3, 5)]
        boxes = [text_page.get_charbox(index, loose=True) for index in (indices[0], *sample_indices, indices[-1])]
        baseline = median(box[1] for box in boxes)
        yield Line(
            text=match[0].translate(_REPLACEMENTS).strip(),
            page_number=page_number,
            baseline=baseline,
            width=abs(boxes[-1][2] - boxes[0][0]),
            font_size=median(_get_font_size(text_page, index) for index in sample_indices),
            is_in_margin=not MARGIN_FRACTION < (baseline - bottom) / (top - bottom) < 1 - MARGIN_FRACTION,
            is_monospace=all(_is_monospace(text_page, index) for index in (indices[0], *sample_indices)),
        )


def _get_font_size(text_page: Any, index: int) -> float:
    """Return the effective size. Some generators use font size 1 and scale it with the text matrix."""
    from pypdfium2 import raw

    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(text_page, index, matrix)
    return float(raw.FPDFText_GetFontSize(text_page, index) * abs(complex(matrix.c, matrix.d))) or 1.0


def _is_monospace(text_page: Any, index: int) -> bool:
    from ctypes import create_string_buffer

    from pypdfium2 import raw

    font_name = create_string_buffer(256)
    raw.FPDFText_GetFontInfo(text_page, index, font_name, len(font_name), None)
    return bool(re.search(rb"Mono(?!type)|Courier|Consolas|Menlo|CMTT|SFTT", font_name.value))


def _select_body_lines(pages: Sequence[Sequence[Line]]) -> list[Line]:
    """Exclude running headers and footers, page numbers, the table of contents and code."""
    lines = [line for page in pages for line in page]
    page_numbers_by_key = defaultdict(set)
    for line in lines:
        page_numbers_by_key[_compute_repetition_key(line)].add(line.page_number)
    min_repetitions = 2 if len(pages) <= 6 else 3  # low, because each chapter may have a different header

    def is_running_header(line: Line) -> bool:
        is_repeated = len(page_numbers_by_key[_compute_repetition_key(line)]) >= min_repetitions
        return line.is_in_margin and (is_repeated or bool(_PAGE_NUMBER.fullmatch(line.text)))

    is_body_monospace = sum(line.is_monospace for line in lines) > len(lines) / 2
    if not is_body_monospace:
        lines = [line for line in lines if not line.is_monospace]
    return [line for line in lines if not is_running_header(line) and not _DOT_LEADER.search(line.text)]


def _compute_repetition_key(line: Line) -> tuple[str, int]:
    """Return a key that is equal for a running header on every page: it ignores a leading or trailing number."""
    return _OUTER_NUMBER.sub("", line.text).strip(), round(line.baseline)


def _detect_title(first_page: Sequence[Line]) -> str:
    """Return the text in the largest font, if that is large enough. The metadata title is often only a file name."""
    font_sizes = [line.font_size for line in first_page]
    if not font_sizes or max(font_sizes) <= TITLE_FONT_SIZE_RATIO * median(font_sizes):
        return ""
    title_lines = [line.text for line in first_page if line.font_size * SAME_FONT_SIZE_RATIO > max(font_sizes)]
    return " ".join(title_lines) if len(title_lines) <= MAX_TITLE_LINES else ""


def _build_paragraphs(lines: Sequence[Line]) -> list[Paragraph]:
    if not lines:
        return []
    body_font_size = median(line.font_size for line in lines for _ in line.text.split())  # weighted by word count
    return [
        _build_paragraph(block, is_heading=block[0].font_size > HEADING_FONT_SIZE_RATIO * body_font_size)
        for block in _merge_continued_blocks(_group_lines(lines))
    ]


def _group_lines(lines: Sequence[Line]) -> list[list[Line]]:
    """Start a block after a short line or a vertical gap, at a change of font size, and at a bullet."""
    spacings = [_compute_spacing(previous, line) for previous, line in pairwise(lines)]
    spacings = sorted(spacing for spacing in spacings if 0.8 < spacing < 3)
    typical_spacing = spacings[len(spacings) // 4] if spacings else 1.2
    blocks = [[lines[0]]]
    for previous, line in pairwise(lines):
        max_width = max(neighbor.width for neighbor in (*blocks[-1][-2:], line))
        follows_short_line = previous.width < SHORT_LINE_RATIO * max_width and not line.text[0].islower()
        follows_gap = (
            previous.page_number == line.page_number
            and _compute_spacing(previous, line) > PARAGRAPH_SPACING_RATIO * typical_spacing
        )
        if follows_short_line or follows_gap or not _has_same_font_size(previous, line) or _BULLET.match(line.text):
            blocks.append([])
        blocks[-1].append(line)
    return blocks


def _merge_continued_blocks(blocks: Sequence[list[Line]]) -> list[list[Line]]:
    """Append a block that starts in lowercase to the last block of its font size, if that ends in mid-sentence."""
    merged: list[list[Line]] = []
    for block in blocks:
        candidates = reversed(merged[-MAX_INTERVENING_BLOCKS:])
        previous = next((candidate for candidate in candidates if _has_same_font_size(candidate[-1], block[0])), None)
        if previous and block[0].text[0].islower() and not _SENTENCE_END.search(previous[-1].text):
            previous.extend(block)
        else:
            merged.append(block)
    return merged


def _build_paragraph(lines: Sequence[Line], is_heading: bool) -> Paragraph:
    page_offsets: dict[int, int] = {}
    offset = 0
    for line in lines:
        page_offsets.setdefault(line.page_number, offset)
        offset += count_alphanumerics(line.text)
    text = _BULLET.sub("", "\n".join(line.text for line in lines))
    return Paragraph(text, "heading" if is_heading else "text", tuple(page_offsets.items()))


def _compute_spacing(upper: Line, lower: Line) -> float:
    """Return the distance between the baselines, in multiples of the font size."""
    return (upper.baseline - lower.baseline) / lower.font_size


def _has_same_font_size(first: Line, second: Line) -> bool:
    return max(first.font_size, second.font_size) < SAME_FONT_SIZE_RATIO * min(first.font_size, second.font_size)
