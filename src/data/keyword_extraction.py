"""Stop words, and heuristic extraction of a sentence's subject and keywords."""

import re
from collections.abc import Iterable
from itertools import dropwhile, takewhile

STOP_WORDS = {
    "english": """a about after again all also am an and any are as at be because been before being between both
        but by can could did do does doing during each for from further had has have having he her here hers him
        his how i if in into is it its itself just me my no nor not of off on once only or other our out own s
        same she should so some such t than that the their them then there these they this those through to too
        until very was we were what when where which while who whom why will with would you your""",
    "spanish": """a al algo ante antes como con cual cuando de del desde donde durante e el ella ellas ellos en
        entre era es esa esas ese eso esos esta estan estas este esto estos fue fueron ha han hasta hay la las le
        les lo los me mi muy ni no nos o otra otro para pero por porque que quien se ser si sin sobre son su sus
        tambien te tiene tu un una uno unos y ya yo""",
}
_QUANTIFIERS = "according almost every few less many may might more most must nearly over several"
_FUNCTION_WORDS = frozenset(" ".join([*STOP_WORDS.values(), _QUANTIFIERS]).split())
_PRONOUN = re.compile(r"\W*(?:it|its|he|his|she|her|they|their|this|these|él|ella|ellos|ellas|su|sus|esto)\b", re.I)
_PROPER_NAME = re.compile(
    r"[A-ZÀ-Ý][\w'’.-]*(?: (?:(?:of|to|a|the|at|in|from|von|van|de|del|la) )*[A-ZÀ-Ý0-9][\w'’.-]*)+"
)
_TITLE_PREFIX = re.compile(r"\(([^()]+)\) ")
_PUNCTUATION = ",\"“”[]?!;:'¿¡"


def has_leading_pronoun(sentence: str) -> bool:
    return bool(_PRONOUN.match(sentence))


def extract_subject(sentence: str) -> str:
    """Return the parenthesized title prefix, else the leading proper name, else the first one or two content words."""
    if title_match := _TITLE_PREFIX.match(sentence):
        return title_match[1]
    words = [word.strip(_PUNCTUATION) for word in re.sub(r"\s*\(.*?\)", "", sentence).split()]
    words = list(dropwhile(lambda word: _is_function_word(word) or not word[:1].isalpha(), words))
    if name_match := _PROPER_NAME.match(" ".join(words)):
        return name_match[0].rstrip(".")
    content_words = takewhile(lambda word: not _is_function_word(word), words[:2])
    return " ".join(content_words).rstrip(".") or sentence


def extract_keywords(text: str) -> str:
    """Remove function words. They include pronouns, which a model would resolve to any entity in the prompt."""
    return " ".join(word for word in text.split() if not _is_function_word(word))


def _is_function_word(word: str) -> bool:
    is_acronym = len(word) > 1 and word.isupper()  # such as WHO or US
    return word.lower().strip(".,") in _FUNCTION_WORDS and not is_acronym


def find_antecedents(sentences: Iterable[str]) -> list[str]:
    """Return the most recent explicit subject for each sentence that starts with a pronoun, and "" for the others."""
    results = []
    last_subject = ""
    for sentence in sentences:
        if has_leading_pronoun(sentence):
            results.append(last_subject)
        else:
            last_subject = extract_subject(sentence)
            results.append("")
    return results
