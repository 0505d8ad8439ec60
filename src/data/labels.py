"""The fact-checking labels, and normalization of label spellings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

SUPPORTS, REFUTES, NOT_ENOUGH_INFO, DISPUTED = "SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO", "DISPUTED"
STANCES = (SUPPORTS, REFUTES, NOT_ENOUGH_INFO)  # the labels of a single claim-passage pair
FACT_LABELS = (*STANCES, DISPUTED)

# Separators between alphanumeric characters, except between two digits: "-1" is not "1", and "1-2" is not "12".
_WORD_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")
_CANONICAL_LABELS = {"supports": SUPPORTS, "refutes": REFUTES, "notenoughinfo": NOT_ENOUGH_INFO, "disputed": DISPUTED}
_SYNONYMS = {
    **dict.fromkeys(["support", "supported"], "supports"),
    **dict.fromkeys(["refute", "refuted", "contradict", "contradicts"], "refutes"),
    **dict.fromkeys(["nei", "noinfo", "notenoughinformation", "notenoughevidence"], "notenoughinfo"),
    **dict.fromkeys(["conflictingevidence", "conflictingevidence/cherrypicking"], "disputed"),
}


def normalize_label(label: str) -> str:
    """Return a comparison key that ignores case, separators and synonyms, so that SUPPORT equals "Supports"."""
    key = _normalize_spelling(label)
    return _SYNONYMS.get(key, key)


def is_same_label(label: str, other_label: str) -> bool:
    return normalize_label(label) == normalize_label(other_label)


def is_not_enough_info(label: str) -> bool:
    return is_same_label(label, NOT_ENOUGH_INFO)


def match_label(label: str, labels: Sequence[str]) -> str | None:
    """Return the member of `labels` that matches `label` exactly, else by spelling, else by synonym, else None."""
    for normalize in (str, _normalize_spelling, normalize_label):
        for candidate in labels:
            if normalize(candidate) == normalize(label):
                return candidate
    return None


def merge_spellings(spellings: Iterable[str]) -> dict[str, str]:
    """Map each spelling to its canonical fact-checking label, or else to the label's most frequent spelling."""
    counts = Counter(spellings)
    # Synonyms apply only to fact-checking labels: next to "billing" and "sales", "support" is a custom label.
    are_fact_labels = all(normalize_label(spelling) in _CANONICAL_LABELS for spelling in counts)
    normalize = normalize_label if are_fact_labels else _normalize_spelling
    labels_by_key = dict(_CANONICAL_LABELS)
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        labels_by_key.setdefault(normalize(spelling), spelling)
    return {spelling: labels_by_key[normalize(spelling)] for spelling in counts}


def _normalize_spelling(label: str) -> str:
    text = unicodedata.normalize("NFKC", label).casefold().strip().removesuffix(".")
    if integer_match := re.fullmatch(r"(-?[0-9]+)[.,]0+", text):  # pandas converts 1 to 1.0
        return integer_match[1]
    return _WORD_SEPARATOR.sub("", text)
