import shutil
from pathlib import Path

import pypdfium2
import pytest

from claimsift import InputError, Verifier
from claimsift.data.claims import read_claims
from claimsift.data.corpus import read_corpus

DOCUMENT_DIRECTORY = Path(__file__).with_name("documents")
MARKDOWN_PATH = DOCUMENT_DIRECTORY / "aldora.md"
EXPORTED_NAMES = ["aldora.html", "aldora.docx", "aldora.pdf", "aldora-two-columns.pdf"]


@pytest.mark.parametrize("name", EXPORTED_NAMES)
def test_readers_return_same_text_for_all_document_formats(name):
    corpus, expected = read_corpus(DOCUMENT_DIRECTORY / name), read_corpus(MARKDOWN_PATH)
    assert corpus.texts == expected.texts
    assert corpus.titles == ["The Aldora Valley"] * 19
    assert [claim.text for claim in read_claims(DOCUMENT_DIRECTORY / name)] == [
        claim.text for claim in read_claims(MARKDOWN_PATH)
    ]


@pytest.mark.parametrize(
    ("name", "location"), [("aldora.docx", "under “Farming”"), ("aldora-two-columns.pdf", "page 2")]
)
def test_retrieve_cites_page_or_heading(name, location, tmp_path):
    run = Verifier(DOCUMENT_DIRECTORY / name, workdir=tmp_path).retrieve(
        ["Barley ripens in August."], tmp_path / "out.csv"
    )
    assert run.verdicts[0].candidates[0].passage.source_location == location
    assert f"[{name}, {location}, sentence 12] Barley" in (tmp_path / "out.csv").read_text("utf-8")


@pytest.mark.parametrize("front_matter", ["---\ntitle: 'A bridge'\ntags: [a]\n---", '+++\ntitle = "A bridge"\n+++'])
def test_read_corpus_uses_front_matter_title_and_excludes_code_and_comments(write_file, front_matter):
    corpus = read_corpus(
        write_file("a.md", f"{front_matter}\nIt *opened*.\n\n<!-- To do. -->\n\n~~~\nx = 1\n~~~\n\n|a|b|\n|-|-|")
    )
    assert corpus.texts == ["It opened.", "a | b"]
    assert corpus.titles[0] == "A bridge"


def test_read_corpus_removes_html_boilerplate(write_file):
    page = """<title>Site</title><body class="has-sidebar"><nav>Home</nav><div class="with-sidebar">
    <ul><li><a href="/a">Another story about ice</a></ul><h1>The lake</h1><p>It fr<b>oze</b> &amp; <a href="/b">cracked
    </a><sup><a href="#n">[1]</a></sup> in CO<sub>2</sub>.<br>Skaters came.</p><div class="sidebar">Buy now.</div>
    <p hidden>Secret.</p><script>var x = "Not text.";</script></div>"""
    corpus = read_corpus(write_file("a.htm", page))
    assert corpus.texts == ["The lake", "It froze & cracked in CO2.", "Skaters came."]
    assert corpus.titles[0] == "The lake"


def test_retrieve_lists_scanned_pdf_in_summary(tmp_path):
    corpus_directory = tmp_path / "corpus"
    corpus_directory.mkdir()
    shutil.copy(MARKDOWN_PATH, corpus_directory)
    with pypdfium2.PdfDocument.new() as scan:
        scan.new_page(500, 700)
        scan.save(corpus_directory / "scan.pdf")
    verifier = Verifier(corpus_directory, workdir=tmp_path / "work")
    assert "scan.pdf: is a scan" in str(verifier.retrieve(["Barley ripens."]))
    (corpus_directory / "slides.pptx").touch()
    assert "slides.pptx" in str(verifier.retrieve(["Barley ripens."]))
    with pytest.raises(InputError, match="is a scan"):
        read_claims(corpus_directory / "scan.pdf")


def test_retrieve_parses_only_new_documents(tmp_path):
    corpus_directory = shutil.copytree(DOCUMENT_DIRECTORY, tmp_path / "corpus")
    cache_directory = tmp_path / "work/cache/documents"
    Verifier(corpus_directory, workdir=tmp_path / "work").retrieve(["Barley ripens."])
    initial_inodes = {path.stat().st_ino for path in cache_directory.iterdir()}
    (corpus_directory / "new.txt").write_text("Oats ripen late.")
    run = Verifier(corpus_directory, workdir=tmp_path / "work").retrieve(["Oats ripen."])
    assert run.verdicts[0].evidences[0] == "new.txt:0"
    assert len({path.stat().st_ino for path in cache_directory.iterdir()} - initial_inodes) == 1


def test_retrieve_rejects_claims_inside_corpus_directory(tmp_path):
    with pytest.raises(InputError, match="its own evidence"):
        Verifier(DOCUMENT_DIRECTORY, workdir=tmp_path).retrieve(MARKDOWN_PATH)
