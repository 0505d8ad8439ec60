import random

import pytest

from claimsift.data.sentences import MAX_SENTENCE_WORDS, _build_tokenizer, _find_sentence_boundaries, split_sentences


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("english", ["Dr. Lee of the U.S. Navy measured 1.5 °C.", "Seas rose, e.g. in 2020.", "Ice fell."]),
        (
            "english",
            ["It is hot in the U.S.", "The cure is vitamin D.", "This is No. 5.", "He said no.", "Bye."],
        ),
        ("spanish", ["La Sra. Ruiz vive en EE. UU. desde 2010.", "¿Sube 1,5 °C?", "El Dr. Paz dice que sí."]),
    ],
)
def test_split_sentences_preserves_abbreviations_and_numbers(language, sentences):
    assert split_sentences(" ".join(sentences), language) == sentences


def test_split_sentences_joins_wrapped_lines_and_separates_list_items():
    text = "## Ice\nIt melts\r\nin summer.\n- on land\n  and sea\n1. First step\n\n---\nEnd"
    assert split_sentences(text) == ["Ice", "It melts in summer.", "on land and sea", "1. First step", "End"]


def test_split_sentences_splits_long_sentence_at_word_boundaries():
    words = [f"w{number}" for number in range(1000)]
    parts = split_sentences(" ".join(words))
    assert " ".join(parts).split() == words
    assert max(len(part.split()) for part in parts) <= MAX_SENTENCE_WORDS


@pytest.mark.parametrize("marker", ["[4]", "[5][6]", " [2, 3]", "4", "12,13", "²", "[citation needed]"])
def test_split_sentences_attaches_footnote_marker_to_previous_sentence(marker):
    sentences = [
        f"The lake froze in 1963.{marker}",
        f"Skaters came.{marker}",
        "It was 2.5 Metres deep, as Fig.3 Shows.",
    ]
    assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The perma-\nfrost is thaw-\r\n  ing.", "The permafrost is thawing."),
        ("A long-\nterm rise.", "A long-term rise."),
        ("Sea-ice and sea-\nice.", "Sea-ice and sea-ice."),
        ("Anglo-\nSaxon in 1990-\n1995.", "Anglo-Saxon in 1990-1995."),
        ("Pre-\nand post-war per\u00ad\nma\u00adfrost.", "Pre- and post-war permafrost."),
    ],
)
def test_split_sentences_dehyphenates_line_ends(text, expected):
    assert split_sentences(text) == [expected]


def test_find_sentence_boundaries_fast_path_equals_punkt():
    rng = random.Random(0)
    tokens = ["Ice", "fell", "1", "5", " ", " ", " ", ".", "?", "!", '"', ")", "Dr", "\n", "…"]
    for _ in range(5000):
        text = "".join(rng.choices(tokens, k=rng.randint(1, 8)))
        expected = [start for start, _ in _build_tokenizer("english").span_tokenize(text)][1:]
        assert _find_sentence_boundaries(text, "english") == expected
