"""The key by which claims are deduplicated."""

import re
import unicodedata
from functools import lru_cache

_DASH = re.compile("[\u2010-\u2015\u2212]")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴-⁹⁺⁻]+")
_DIGIT_SEPARATOR = re.compile(r"(?<=\d)\s*([-/:])\s*(?=\d)|(?<=\d)([.,]|\s+)(?=\d)")
_NUMBER_PREFIX = re.compile(r"(?<![\w.])(?:-\.?|\.)(?=\d)")  # matches in "-5" and ".5", but not in "COVID-19"
_ESCAPE = "\ufdd0"  # a Unicode noncharacter that marks the next character as part of a number


@lru_cache(maxsize=2**16)
def compute_duplicate_key(text: str) -> str:
    """Return a key that is equal for texts with the same words, numbers and signs.

    Case, whitespace and punctuation are ignored, except within numbers: "1.5" and "15" have different keys.
    """
    normalized = unicodedata.normalize("NFKC", _SUPERSCRIPT.sub(r"^\g<0>", text))
    normalized = _DASH.sub("-", normalized).casefold()
    escaped = _DIGIT_SEPARATOR.sub(lambda match: _ESCAPE + (match[0].strip() or " "), normalized)
    escaped = _NUMBER_PREFIX.sub(lambda match: "".join(_ESCAPE + char for char in match[0]), escaped)
    pairs = zip(" " + escaped, escaped, strict=False)
    key = "".join(char for previous, char in pairs if previous == _ESCAPE or _is_significant(char))
    return key or normalized


def _is_significant(char: str) -> bool:
    """Return whether `char` is a letter, a combining mark, a digit, or a mathematical or currency symbol."""
    category = unicodedata.category(char)
    return category[0] in "LMN" or category in ("Sm", "Sc") or char in "%‰^"
