import json
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from claimsift.data.claims import read_claims
from claimsift.data.columns import join_ids, split_ids
from claimsift.data.corpus import read_corpus
from claimsift.data.predictions import read_predictions, write_predictions
from claimsift.data.sentences import split_sentences
from claimsift.data.statements import read_statements
from claimsift.errors import InputError
from claimsift.records import Prediction

deterministic = settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))

SPECIAL_CHARACTERS = "a1é😀 \t\n\"'\\,;:|=+-@[]."
texts = st.text(SPECIAL_CHARACTERS, min_size=1, max_size=12).map(str.strip).filter(bool)
predictions = st.builds(
    Prediction,
    id=texts,
    text=texts,
    label=st.sampled_from([None, "SUPPORTS", "-1", "=odd"]),
    evidences=st.lists(texts, max_size=3, unique=True).map(tuple),
    abstained=st.booleans(),
    weak_match=st.booleans(),
)
FIELDS = "id claim label evidence evidences evidence_id predicted_evidence sentences lines title text doc feedback"
fields = st.sampled_from(FIELDS.split())
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(fields, inner, max_size=3),
    max_leaves=8,
)


def read_with_every_reader(path):
    for reader in (read_claims, read_predictions, read_statements, read_corpus):
        with suppress(InputError):
            reader(path)


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".csv", ".tsv", ".xlsx"])
@deterministic
@given(st.lists(predictions, min_size=1, max_size=3, unique_by=lambda prediction: prediction.id))
def test_predictions_round_trip_in_all_formats(tmp_path, suffix, expected):
    path = tmp_path / f"p{suffix}"
    write_predictions(path, expected)
    assert read_predictions(path) == expected
    as_claims = [Prediction(claim.id, claim.text, claim.label, claim.evidences) for claim in read_claims(path)]
    assert as_claims == [replace(prediction, abstained=False, weak_match=False) for prediction in expected]


@deterministic
@given(st.lists(texts))
def test_join_ids_round_trips_through_split_ids(ids):
    assert split_ids(join_ids(ids)) == ids


@deterministic
@given(st.lists(st.tuples(st.sampled_from(["a", '"', "\\", 'b\\"']), texts), min_size=1, max_size=4))
def test_read_corpus_rejects_exactly_duplicate_ids(write_file, pairs):
    path = write_file("a.json", "{" + ",".join(f"{json.dumps(key)}:{json.dumps(text)}" for key, text in pairs) + "}")
    if len(dict(pairs)) < len(pairs):
        with pytest.raises(InputError, match="more than once"):
            read_corpus(path)
    else:
        corpus = read_corpus(path)
        assert list(zip(corpus.ids, corpus.texts, strict=True)) == pairs


@settings(deterministic, max_examples=200)
@given(st.lists(st.dictionaries(fields, values, max_size=3), min_size=1, max_size=2))
def test_readers_raise_only_input_error_on_arbitrary_records(write_file, records):
    claim_records = [{"id": number, "claim": "x", **record} for number, record in enumerate(records)]
    read_with_every_reader(write_file("a.jsonl", claim_records))


@deterministic
@given(st.sampled_from(["", "id,claim\n", "doc\tfeedback\n", "{"]), st.text(SPECIAL_CHARACTERS + "\r\0") | st.binary())
def test_readers_raise_only_input_error_on_arbitrary_bytes(write_file, prefix, body):
    for suffix in (".csv", ".json", ".jsonl", ".txt", ".xlsx"):
        read_with_every_reader(write_file(f"a{suffix}", body if isinstance(body, bytes) else prefix + body))


@deterministic
@given(st.lists(st.sampled_from([*SPECIAL_CHARACTERS, "Dr.", "The", "1. ", "# ", "- ", "?", "\n\n"])).map("".join))
def test_split_sentences_removes_only_markup(text):
    def strip_markup(text):
        return [character for character in text if not character.isspace() and character not in "#-+="]

    sentences = split_sentences(text)
    assert strip_markup("".join(sentences)) == strip_markup(text)
    assert all(sentences)
