import textwrap

import pytest

from claimsift.data.claims import read_claims
from claimsift.data.keyword_extraction import extract_subject
from claimsift.data.sentences import CHUNK_CHARACTERS, split_into_chunks

SENTENCES = [
    "The Aldora Bridge crosses the river at its widest point, north of the old town.",
    "It opened in 1931, after four years of work and two long strikes.",
    "Nothing in the city is as beautiful.",
]


def test_read_claims_splits_markdown_into_sentences_without_markup(write_file):
    text = (
        "---\ntitle: A bridge\n---\n#\u00a0The bridge\n\n"
        + SENTENCES[0].replace("Aldora Bridge", "[Aldora **Bridge**](http://example.org/a.b)")
        + f"\n{SENTENCES[1]}\n\n```\nprint('It ran.')\n```\n\n<!-- A note. -->\n\n- {SENTENCES[2]}\n"
    )
    claims = read_claims(write_file("article.md", text))
    assert [claim.text for claim in claims] == SENTENCES
    assert [claim.paragraph for claim in claims] == [0, 0, 1]
    assert [claim.antecedent for claim in claims] == ["", "Aldora Bridge", ""]


@pytest.mark.parametrize("width", [40, 60, 72, 100])
def test_read_claims_treats_hard_wrapped_text_as_article(write_file, width):
    path = write_file("article.txt", textwrap.fill(" ".join(SENTENCES), width))
    assert [claim.text for claim in read_claims(path)] == SENTENCES


@pytest.mark.parametrize(
    "transform", [str, str.lower, lambda line: line.lower().rstrip("."), lambda line: line.rstrip(".")]
)
def test_read_claims_keeps_one_claim_per_line_in_lists(write_file, transform):
    lines = list(map(transform, SENTENCES))
    claims = read_claims(write_file("claims.txt", "\n".join(lines)))
    assert [claim.id for claim in claims] == ["claim-1", "claim-2", "claim-3"]
    assert [claim.text for claim in claims] == lines


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("The Eiffel Tower is in Paris.", "Eiffel Tower"),
        ("Elizabeth of York (1466) was a queen.", "Elizabeth of York"),
        ("Penguins can fly.", "Penguins"),
        ("Most sea level rise is recent.", "sea level"),
        ("72% of patients recovered.", "patients recovered"),
        ("(Aldora Bridge) It opened in 1931.", "Aldora Bridge"),
        ("WHO is in Geneva.", "WHO"),
        ("???", "???"),
    ],
)
def test_subject_extraction_returns_leading_name_or_content_words(sentence, expected):
    assert extract_subject(sentence) == expected


@pytest.mark.parametrize("sentence", ["On day {} the committee met. ", "第{}节讨论了方法。", "{}x"])
def test_chunking_covers_document_with_bounded_chunk_length(sentence):
    chunk_texts = [passage.text for passage in split_into_chunks("".join(map(sentence.format, range(2000))), "english")]
    assert max(map(len, chunk_texts)) < 1.5 * CHUNK_CHARACTERS
    joined_text = "".join(chunk_texts).replace(" ", "")
    assert all(sentence.format(number).replace(" ", "") in joined_text for number in range(2000))
