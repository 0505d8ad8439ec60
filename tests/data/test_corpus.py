import pytest

from claimsift.data.claims import read_claims
from claimsift.data.corpus import CorpusColumns, list_corpus_files, list_skipped_files, read_corpus
from claimsift.errors import InputError


def test_read_corpus_preserves_passage_ids(write_file):
    expected = CorpusColumns(["e-1", "2"], ["One. Two.", "Three."])
    assert read_corpus(write_file("a.json", {"e-1": "One. Two.", "2": "Three."})) == expected
    records = [{"id": "e-1", "text": "One. Two."}, {"id": 2, "text": "Three."}]
    assert read_corpus(write_file("a.jsonl", records)) == expected
    assert read_corpus(write_file("b.json", records)) == expected
    assert read_corpus(write_file("a.csv", "id,passage\ne-1,One. Two.\n2,Three.")) == expected
    assert read_corpus(write_file("c.json", expected.texts)) == CorpusColumns(
        ["passage-1", "passage-2"], expected.texts
    )


@pytest.mark.parametrize("step", [1, -1])
def test_read_corpus_detects_type_per_record(write_file, step):
    records = [{"_id": "a", "text": "One. Two."}, {"_id": "b", "title": "Harbour", "text": "It froze. It thawed."}]
    corpus = read_corpus(write_file("a.jsonl", records[::step]))
    assert dict(zip(corpus.ids, corpus.titles, strict=True)) == {"a": "", "b:0": "Harbour", "b:1": "Harbour"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", {"p1": "Ice.", "p2": None}),
        ("a.jsonl", [{"id": "p1", "contents": "Ice."}, {"id": "p2", "contents": " "}]),
    ],
)
def test_read_corpus_skips_and_lists_empty_passages(write_file, name, content):
    assert read_corpus(write_file(name, content)) == CorpusColumns(
        ["p1"], ["Ice."], skipped_inputs=[f"{name}, p2: has no text."]
    )


def test_read_corpus_splits_directory_and_lists_skipped_files(write_file, tmp_path):
    valid_files = [
        write_file("notes/ice.md", "# Sea ice\nIt melts. It thins."),
        write_file("sea_level.txt", "It rises."),
    ]
    invalid_files = [write_file("x.pdf", "x"), write_file("y.txt", ""), write_file("z.txt", b"\0\1")]
    write_file("slides.pptx", "x")
    write_file("~$open.docx", "x")
    write_file(".claimsift/trace.jsonl", "x")
    corpus = read_corpus(tmp_path)
    assert list_corpus_files(tmp_path) == valid_files + invalid_files
    assert corpus.ids == ["notes/ice.md:0", "notes/ice.md:1", "notes/ice.md:2", "sea_level.txt:0"]
    assert corpus.titles == ["Sea ice"] * 3 + ["sea level"]
    assert corpus.sentence_indices == [0, 1, 2, 0]
    skipped_names = [line.partition(":")[0] for line in corpus.skipped_inputs + list_skipped_files(tmp_path)]
    assert skipped_names == ["x.pdf", "y.txt", "z.txt", "slides.pptx"]


def test_read_corpus_unescapes_fever_brackets_except_in_ids(write_file):
    lines = "0\tSoul -LRB- 1997 -RRB- .\tlink\tLink\n1\t\n2\tEnd ."
    pages = [{"id": "", "text": "", "lines": ""}, {"id": "Soul_-LRB-film-RRB-", "text": "", "lines": lines}]
    corpus = read_corpus(write_file("wiki/wiki-001.jsonl", pages).parent)
    assert corpus.ids == ["Soul_-LRB-film-RRB-:0", "Soul_-LRB-film-RRB-:2"]
    assert corpus.texts == ["Soul ( 1997 ) .", "End ."]
    assert corpus.titles[0] == "Soul (film)"


def test_read_corpus_normalizes_fever_page_ids_like_gold(write_file):
    corpus = read_corpus(write_file("wiki.jsonl", [{"id": "Caf\u00e9", "lines": "0\tCoffee ."}]))
    [claim] = read_claims(write_file("a.jsonl", [{"claim": "x", "evidence": [[[1, 1, "Cafe\u0301", 0]]]}]))
    assert list(claim.evidences) == corpus.ids


def test_read_corpus_preserves_scifact_sentence_indices(write_file):
    corpus = read_corpus(write_file("a.jsonl", [{"doc_id": 4, "title": "T", "abstract": ["A. B.", " ", "C."]}]))
    assert corpus == CorpusColumns(["4:0", "4:2"], ["A. B.", "C."], ["4", "4"], ["T", "T"], [0, 2], ["", ""])


def test_read_corpus_ignores_beir_queries(write_file, tmp_path):
    write_file("corpus.jsonl", [{"_id": "d", "title": "", "text": "Ice melts. Seas rise."}])
    write_file("queries.jsonl", [{"_id": "q", "text": "Does it?"}])
    assert read_corpus(tmp_path).ids == ["d:0", "d:1"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", r'{"a": "x\\", "b": "\"y\"", "a": "z"}', "'a' appears more than once"),
        ("a.json", {"a": "x", "b": 3}, "'b': is 3. Expected a string"),
        ("a.json", {"a": "x", "b": "\udc00"}, "b: contains the unpaired surrogate"),
        ("a.json", {}, "Expected passages by id"),
        ("a.json", '{"a": "cut sho', "truncated"),
        ("a.jsonl", [{"id": 1, "title": "T", "text": "x"}] * 2, "line 2: the id '1' is a duplicate"),
        ("a.jsonl", [{"id": 1, "claim": "x"}], "has no text"),
        ("a.jsonl", [{"id": "P", "lines": "0\tx\n0\ty"}], "same index"),
        ("a.md", "---", "no text to search"),
    ],
)
def test_read_corpus_reports_cause_of_invalid_input(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_corpus(write_file(name, content))


def test_read_corpus_rejects_unsupported_language(write_file):
    with pytest.raises(InputError, match=r"^language is 'latin'"):
        read_corpus(write_file("a.txt", "Veni.").parent, "latin")
