"""Extract paragraphs from HTML, excluding boilerplate, hidden text and code."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ..sentences import Paragraph, ParsedDocument

MAX_LINK_DENSITY = 0.7  # a block with a larger fraction of link text is a menu

_HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCK_TAGS = {*_HEADING_TAGS, "p", "li", "tr", "dt", "dd", "caption", "figcaption", "blockquote", "summary"}
_BLOCK_TAGS |= {"div", "section", "article", "main", "header", "body", "td", "th", "ul", "ol", "table", "hr"}
_NON_TEXT_SELECTORS = """
    head, script, style, template, noscript, svg, math, iframe, pre, button, select, textarea, rt, del, sup:has(a),
    a:has(> sup:only-child), [hidden], [aria-hidden=true], [style*="display:none"], [style*="display: none"]
"""
_BOILERPLATE_SELECTORS = """
    nav, aside, footer, menu, dialog, header:not(:has(h1)), [role=navigation], [role=banner], [role=contentinfo],
    [role=complementary], [role=search], [role=dialog], [role=menu]
"""
_BOILERPLATE_NAME = re.compile(
    r"(?:^|[-_])(?:cookies?|consent|menu|nav|navbar|navbox|sidebar|breadcrumbs?|footer|advert|ads|share|comments|toc"
    r"|editsection|references|newsletter)(?:$|[-_])"
)
_PERMALINK = re.compile(r"\A\s*[¶§#]\s*\Z")
_REPORT_TITLE_SUFFIX = "· claimsift report"


def parse_web_page(html: str) -> ParsedDocument:
    """Extract the main content. The title is the first h1 element, or else the title element."""
    soup = _parse_html(html)
    title = " ".join(soup.title.get_text().split()) if soup.title else ""
    if title.endswith(_REPORT_TITLE_SUFFIX):
        return ParsedDocument([], warnings=("is a claimsift report, whose claims would be their own evidence.",))
    _remove_tags([*soup.select(_NON_TEXT_SELECTORS), *soup.find_all("a", string=_PERMALINK)])
    content = soup.select_one("main, [role=main]") or soup
    half_length = len(content.get_text()) / 2
    boilerplate = [*content.select(_BOILERPLATE_SELECTORS), *filter(_has_boilerplate_name, content.find_all(True))]
    _remove_tags([tag for tag in boilerplate if not _is_content_wrapper(tag, half_length)])
    paragraphs = list(_extract_paragraphs(content, remove_menus=True))
    first_heading = content.find("h1")
    return ParsedDocument(paragraphs, first_heading.get_text(" ") if first_heading else title)


def parse_html_fragment(html: str) -> list[Paragraph]:
    """Extract the paragraphs of HTML that has no boilerplate."""
    soup = _parse_html(html)
    _remove_tags(soup.select(_NON_TEXT_SELECTORS))
    return list(_extract_paragraphs(soup, remove_menus=False))


def _parse_html(html: str) -> Any:
    from bs4 import BeautifulSoup

    # The doctype suppresses bs4's warnings about input that resembles XML or a file name.
    return BeautifulSoup(f"<!doctype html>{html}", "lxml")


def _remove_tags(tags: list[Any]) -> None:
    for tag in tags:
        tag.extract()


def _has_boilerplate_name(tag: Any) -> bool:
    names = (*tag.get_attribute_list("class"), tag.get("id"))
    return tag.name not in _HEADING_TAGS and any(_BOILERPLATE_NAME.search(name.lower()) for name in names if name)


def _is_content_wrapper(tag: Any, min_length: float) -> bool:
    """A wrapper of the main content may have a boilerplate class name, such as "with-sidebar"."""
    if tag.name == "body":
        return True
    return tag.name in ("div", "section", "article") and _count_non_link_characters(tag) > min_length


def _count_non_link_characters(tag: Any) -> int:
    return len(tag.get_text()) - sum(len(link.get_text()) for link in tag.find_all("a"))


def _extract_paragraphs(content: Any, remove_menus: bool) -> Iterator[Paragraph]:
    """Yield one paragraph for each sequence of text nodes that have the same block ancestor."""
    from bs4 import NavigableString

    for line_break in content.find_all("br"):
        line_break.replace_with("\n")
    _flatten_table_rows(content, remove_menus)
    text_nodes = [node for node in content.descendants if type(node) is NavigableString]
    for _, group in groupby(text_nodes, key=lambda node: id(_find_block_ancestor(node))):
        nodes = list(group)
        text = "".join(nodes).strip()
        tag_name = getattr(_find_block_ancestor(nodes[0]), "name", "")
        link_length = sum(len(node.strip()) for node in nodes if node.find_parent("a", href=True))
        is_menu = tag_name not in _HEADING_TAGS and link_length > MAX_LINK_DENSITY * len(" ".join(text.split()))
        if not text or (remove_menus and is_menu):
            continue
        if tag_name in _HEADING_TAGS:
            yield Paragraph(text, "heading")
        else:
            yield Paragraph(text, "row" if tag_name == "tr" else "text")


def _flatten_table_rows(content: Any, remove_menus: bool) -> None:
    """Replace the cells of each data row with one text node. The rows of layout tables are unchanged."""
    for row in content.find_all("tr"):
        cells = row.find_all(("td", "th"))
        if row.find("table") or any(len(cell.find_all("p")) > 1 for cell in cells):
            continue
        cell_texts = [" ".join(cell.get_text().split()) for cell in cells]
        is_menu = _count_non_link_characters(row) < (1 - MAX_LINK_DENSITY) * len(row.get_text())
        row.string = "" if remove_menus and is_menu else " | ".join(filter(None, cell_texts))


def _find_block_ancestor(node: Any) -> Any:
    return next((parent for parent in node.parents if parent.name in _BLOCK_TAGS), None)
