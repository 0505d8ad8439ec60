"""Rewrite the characters that a tokenizer would lose into equivalent text that it can encode.

FLAN-T5 encodes `≥`, `≤`, `μ` and `ñ` as one `<unk>` token, and its normalizer turns `10⁶` into `106`.
"""

import re
import unicodedata
from collections.abc import Callable

from anyascii import anyascii

# Symbols whose Unicode name or transliteration does not state their meaning.
SYMBOL_REPLACEMENTS = {
    "<": " less than ",
    ">": " greater than ",
    "≤": " at most ",
    "≥": " at least ",
    "±": " plus or minus ",
    "~": " about ",
    "∼": " about ",
    "≈": " about ",
    "×": " times ",
    "÷": " divided by ",
    "^": " to the power of ",
    "‰": " per mille ",
    "\\": " backslash ",
    "·": ".",
    "−": "-",
    "⁄": "/",
    "{": "(",
    "}": ")",
    "`": "'",
}
_INVISIBLE = re.compile("[\x80-\x84\x86-\x9f\xad\u200b\u2060\ufeff]")  # C1 controls, soft hyphens, zero-width spaces
_EXPONENT = re.compile(r"(?<=[\d)])[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]+")
_SUBSCRIPT_OR_FRACTION = re.compile(r"(?<=\d)(?=[₀-₉¼-¾⅐-⅞])")
_MICRO_PREFIX = re.compile(r"μ(?=[A-Za-z])")
_GREEK_WORD = re.compile(r"[\u0370-\u03ff\u1f00-\u1fff]{3,}")


def normalize_unicode(text: str) -> str:
    """Return the NFKC form of `text`, keeping exponents and fractions separate from the digits before them."""
    text = _INVISIBLE.sub("", text)
    text = _EXPONENT.sub(r"^\g<0>", text)
    text = _SUBSCRIPT_OR_FRACTION.sub(" ", text)
    return unicodedata.normalize("NFKC", text)


def replace_unknown_characters(text: str, is_known: Callable[[str], bool]) -> str:
    """Return `text` with each character for which `is_known` is false replaced by equivalent ASCII text."""
    if all(map(is_known, set(text))):
        return text
    if not is_known("μ"):  # Transliteration would turn μg into mg.
        text = _GREEK_WORD.sub(lambda word: anyascii(word[0]), text)
        text = _MICRO_PREFIX.sub("micro", text)
    pieces = []
    for character in text:
        replacement = character if is_known(character) else _transliterate_character(character)
        if not all(map(is_known, replacement)):
            replacement = _format_character_name(character)
        pieces.append(replacement)
    return re.sub(" {2,}", " ", "".join(pieces))


def _transliterate_character(character: str) -> str:
    if character in SYMBOL_REPLACEMENTS:
        return SYMBOL_REPLACEMENTS[character]
    category = unicodedata.category(character)
    if category[0] == "M" or category == "Cf":  # Combining accents and invisible formatting characters.
        return anyascii(character)
    if category[0] == "S" or unicodedata.name(character, "").startswith("GREEK"):
        return _format_character_name(character)
    return anyascii(character) or _format_character_name(character)


def _format_character_name(character: str) -> str:
    """Return the Unicode name, such as "delta" or "square root", or else the code point."""
    name = unicodedata.name(character, f"U+{ord(character):04X}")
    return f" {name.rpartition('LETTER ')[2].lower()} "
