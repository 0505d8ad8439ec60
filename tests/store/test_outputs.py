import stat

import pytest

from claimsift import InputError, Verifier


@pytest.fixture
def bm25_verifier(sample_paths, tmp_path):
    return Verifier(sample_paths["evidence"], workdir=tmp_path / "work")


@pytest.mark.parametrize(
    "name", ["pins.json", "PINS.json", "latest.json", "runs/a.json", "cache/a.json", "inputs/a.json", "a/../pins.json"]
)
def test_retrieve_rejects_a_reserved_output_path(bm25_verifier, sample_paths, name):
    bm25_verifier.workdir.mkdir()
    (pins_path := bm25_verifier.workdir / "pins.json").write_text("user data")
    with pytest.raises(InputError, match="claimsift stores its data"):
        bm25_verifier.retrieve(sample_paths["dev"], bm25_verifier.workdir / name)
    assert pins_path.read_text() == "user data"


def test_retrieve_accepts_another_output_path_in_the_work_directory(bm25_verifier, sample_paths):
    bm25_verifier.retrieve(sample_paths["dev"], bm25_verifier.workdir / "out.json")
    assert (bm25_verifier.workdir / "out.json").exists()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_retrieve_replaces_an_unedited_output_without_a_backup(bm25_verifier, sample_paths, tmp_path, suffix):
    for role in ("dev", "train"):
        bm25_verifier.retrieve(sample_paths[role], tmp_path / f"out{suffix}")
    assert [path.name for path in tmp_path.glob("out*")] == [f"out{suffix}"]


def test_retrieve_backs_up_each_edited_output_with_its_permissions(bm25_verifier, sample_paths, tmp_path, capfd):
    output_path = tmp_path / "out.csv"
    bm25_verifier.retrieve(sample_paths["dev"], output_path)
    original = output_path.read_bytes()
    output_path.chmod(0o640)
    for number in (1, 2):
        output_path.write_text(f"correction {number}")
        bm25_verifier.using(quiet=True).retrieve(sample_paths["dev"], output_path)
        assert f"kept as {tmp_path / f'out.{number}.csv'}" in capfd.readouterr().err
    assert output_path.read_bytes() == original
    assert (tmp_path / "out.1.csv").read_text() == "correction 1"
    assert (tmp_path / "out.2.csv").read_text() == "correction 2"
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("out*")} == {0o640}


def test_retrieve_backs_up_an_unknown_file_only_if_its_content_changes(sample_paths, tmp_path):
    output_path = tmp_path / "out.csv"
    for workdir_name, role, file_count in (("first", "dev", 1), ("second", "dev", 1), ("third", "train", 2)):
        Verifier(sample_paths["evidence"], workdir=tmp_path / workdir_name).retrieve(sample_paths[role], output_path)
        assert len(list(tmp_path.glob("out*"))) == file_count
