"""Text analysis for search: normalization, tokenization, stop-word removal and stemming."""

import re
import unicodedata
from functools import lru_cache

import Stemmer

from ..data.keyword_extraction import STOP_WORDS

# Text extraction from HTML separates subscripts: "CO 2", "CH 4".
_SUBSCRIPT_SPACE = re.compile(r" (?=[2-6]\b(?![.,]\d))(?<=\b[CNS][OHF] )")
# An uppercase stop word is a term ("vitamin A", "the WHO"), except at a sentence start or in all-caps text.
_ACRONYM = re.compile(r"[A-Z](?<!\w.)(?<![A-Z] .)(?:[A-Z]{1,4}|(?<=[\w,] .))(?![\w'’]| [A-Z]{2})")
_ACRONYM_MARKER = "\x01"
_TOKEN = re.compile(r"[^\W\d_]+\d*|\d+(?:[.,]\d+)*|%")
_THOUSANDS_SEPARATOR = re.compile(r",(?=\d{3}(?!\d))")
_ZERO_WIDTH = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d\ufeff]")  # combining accents, soft hyphens, joiners


def split_words(text: str) -> list[str]:
    text = _SUBSCRIPT_SPACE.sub("", text.replace("\u00a0", " "))
    return _ACRONYM.sub(lambda match: match[0] + _ACRONYM_MARKER, text).lower().split()


class Analyzer:
    """Converts text to terms. Analysis is context-free, so indexing analyzes each distinct word once."""

    def __init__(self, language: str = "english") -> None:
        self._stop_words = frozenset(STOP_WORDS[language].split())
        self._stem_word = Stemmer.Stemmer(language, 0).stemWord
        self._analyze_word_cached = lru_cache(maxsize=200_000)(self.analyze_word)

    def __deepcopy__(self, memo: dict[int, object]) -> "Analyzer":
        """Share the instance between folds: it learns nothing from data, and its stemmer cannot be copied."""
        return self

    def analyze_word(self, word: str) -> list[str]:
        if not word.isascii():
            word = _ZERO_WIDTH.sub("", unicodedata.normalize("NFKD", word)).lower()
        tokens = [word] if word.isalpha() else _TOKEN.findall(_THOUSANDS_SEPARATOR.sub("", word))
        tokens = [token for token in tokens if token not in self._stop_words or token + _ACRONYM_MARKER in word]
        return [self._stem_word("percent" if token == "%" else token) for token in tokens]

    def extract_terms(self, text: str) -> list[str]:
        return [term for word in split_words(text) for term in self._analyze_word_cached(word)]
