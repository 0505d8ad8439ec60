"""Select a document's parser by file suffix. Markdown and DOCX are converted to HTML first."""

import re
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ..sentences import ParsedDocument, parse_plain_text, unwrap_paragraphs
from ..tables import check_uncompressed_size
from ..text_io import check_file, read_text
from .html import parse_html_fragment, parse_web_page
from .pdf import parse_pdf

SUFFIXES = (".txt", ".md", ".markdown", ".html", ".htm", ".docx", ".pdf")

_FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n((?:#.*\n)*[\w-]+ *[:=].*\n(?:.*\n)*?)(?:\1|\.\.\.) *(?:\n|\Z)")
_FRONT_MATTER_TITLE = re.compile(r"^title *[:=] *[\"']?(.*?)[\"']? *$", re.MULTILINE | re.IGNORECASE)
_DOCX_STYLE_MAP = """
p[style-name='Title'] => h1:fresh
p[style-name^='toc'] => !
p[style-name^='Contents'] => !
p[style-name='Source Code'] => !
p[style-name='Code'] => !
p[style-name='HTML Preformatted'] => !
p[style-name='Preformatted Text'] => !
"""
_FOOTNOTE_BACKLINK = re.compile(r'<a href="#(?:foot|end)note-ref-\d+">↑</a>')


def parse_document(path: Path) -> ParsedDocument:
    """Return the single-line paragraphs of `path`. The title defaults to a leading heading, then to the file name.

    Raises:
        InputError: The file is missing, too large, or not valid in its format.
    """
    document = _parse_by_suffix(path)
    paragraphs = unwrap_paragraphs(document.paragraphs)
    leading_heading = paragraphs[0].text if paragraphs and paragraphs[0].kind == "heading" else ""
    title = " ".join(document.title.split()) or leading_heading or path.stem.replace("_", " ")
    return replace(document, paragraphs=paragraphs, title=title)


def _parse_by_suffix(path: Path) -> ParsedDocument:
    check_file(path)
    match path.suffix.lower():
        case ".pdf":
            return parse_pdf(path)
        case ".docx":
            return _parse_docx(path)
        case ".html" | ".htm":
            return parse_web_page(read_text(path))
        case ".md" | ".markdown":
            return _parse_markdown(read_text(path))
    return ParsedDocument(parse_plain_text(read_text(path)))


def _parse_markdown(text: str) -> ParsedDocument:
    """Parse Markdown. The front matter provides the title and is excluded from the text."""
    from markdown_it import MarkdownIt

    text = text.replace("\u00a0", " ").lstrip("\n")  # "#" followed by a no-break space would not be a heading
    title = ""
    if front_matter := _FRONT_MATTER.match(text):
        text = text[front_matter.end() :]
        if title_match := _FRONT_MATTER_TITLE.search(front_matter[2]):
            title = title_match[1]
    return ParsedDocument(parse_html_fragment(MarkdownIt().enable("table").render(text)), title)


def _parse_docx(path: Path) -> ParsedDocument:
    """Accept tracked changes, and exclude headers, footers, comments, the table of contents and code."""
    import mammoth

    try:
        check_uncompressed_size(path)
        with path.open("rb") as file:
            html = mammoth.convert_to_html(file, style_map=_DOCX_STYLE_MAP, convert_image=lambda _: []).value
    except InputError:
        raise
    except Exception as error:  # mammoth propagates any exception of its ZIP and XML parsers
        raise InputError(
            f"{path}: is not a readable Word file ({error}). Save it again as .docx, without a password."
        ) from error
    return ParsedDocument(parse_html_fragment(_FOOTNOTE_BACKLINK.sub("", html)))
