import errno
import os
import shutil

import pytest

from claimsift import DiskFullError, InputError, Verifier


def list_artifacts(verifier):
    return {path.name for path in (verifier.workdir / "cache").glob("*.safetensors")}


def edit_file(path, old, new):
    """Edit `path` without changing its size or modification time."""
    before = path.stat()
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_run_rebuilds_only_the_dependents_of_a_change(
    verifier, sample_paths, make_model, edit_json, tmp_path, scored_prompt_keys
):
    verifier = verifier.using(reranker="transformer", template=Verifier.copy_template("stance", tmp_path), limit=2)
    verifier.run(sample_paths["dev"])

    def list_rebuilt_kinds(**settings):
        before = list_artifacts(verifier)
        scored_prompt_keys.clear()
        verifier.using(**settings).run(sample_paths["dev"])
        return {name.split("-")[0].rstrip("0123456789") for name in list_artifacts(verifier) - before} | (
            {"scores"} if scored_prompt_keys else set()
        )

    scoring_kinds, retrieval_kinds = (
        {"scores", "calibration"},
        {"hits", "embeddings", "reranker", "rankings", "retrieval"},
    )
    assert list_rebuilt_kinds() == set()
    assert list_rebuilt_kinds(objective="macro-f1") == {"calibration"}
    assert list_rebuilt_kinds(precision="bf16") == scoring_kinds
    assert list_rebuilt_kinds(model=make_model(seed=1)) == scoring_kinds
    assert list_rebuilt_kinds(seed=1) == scoring_kinds | retrieval_kinds
    edit_file(tmp_path / "my-stance.jinja", "Claim:", "Thing:")
    assert list_rebuilt_kinds() == scoring_kinds
    edit_json(sample_paths["train"], lambda claims: next(iter(claims.values())).update(claim_label="DISPUTED"))
    assert {"calibration"} <= list_rebuilt_kinds() <= scoring_kinds
    edit_json(sample_paths["train"], lambda claims: next(iter(claims.values())).update(evidences=["evidence-1"]))
    assert list_rebuilt_kinds() == scoring_kinds | retrieval_kinds
    edit_file(sample_paths["evidence"], "carbon", "silver")
    assert list_rebuilt_kinds() >= retrieval_kinds | {"index", "calibration"}


def test_run_rebuilds_truncated_artifacts_and_traces(verifier, sample_paths, fast_settings):
    fast_settings |= {"reranker": "transformer"}
    before = verifier.using(**fast_settings).run(sample_paths["dev"])
    for path in [*(verifier.workdir / "cache").rglob("*.*"), *verifier.workdir.rglob("trace.jsonl")]:
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match="corrupt"):
        verifier.load()
    after = Verifier(sample_paths["evidence"], sample_paths["train"], workdir=verifier.workdir, **fast_settings).run(
        sample_paths["dev"]
    )
    assert after.verdicts == before.verdicts == verifier.load().verdicts


def test_run_keeps_earlier_results_if_the_disk_is_full(verifier, sample_paths, tmp_path, monkeypatch):
    output_path = tmp_path / "out.json"
    first = verifier.run(sample_paths["dev"], output_path, name="mine")
    original_content, remaining_writes = output_path.read_bytes(), [0]

    def simulate_full_disk(_):
        remaining_writes[0] -= 1
        if remaining_writes[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", simulate_full_disk)
    for write_count in range(8):
        remaining_writes[0] = write_count
        with pytest.raises(DiskFullError, match="No space left"):
            verifier.using(seed=write_count + 1, calibration_claims=0).run(
                sample_paths["dev"], output_path, name="mine"
            )
        assert output_path.read_bytes() == original_content
        assert first.verdicts in [run.verdicts for run in verifier.runs()]
    assert not list(tmp_path.rglob("*.partial*"))


def test_run_with_a_reused_name_keeps_the_earlier_run(verifier, sample_paths):
    first, second = (verifier.using(seed=seed).run(sample_paths["dev"], name="mine") for seed in (0, 1))
    assert verifier.load("mine.1").verdicts == first.verdicts
    assert verifier.load("mine").verdicts == second.verdicts


@pytest.mark.parametrize("role", ["evidence", "train", "dev"])
def test_run_rejects_an_input_as_output_path(verifier, sample_paths, role):
    before = sample_paths[role].read_bytes()
    with pytest.raises(InputError, match="would change the input"):
        verifier.run(sample_paths["dev"], sample_paths[role].parent / "." / sample_paths[role].name)
    assert sample_paths[role].read_bytes() == before


def test_work_directory_is_movable_and_needs_no_links_or_locks(
    verifier, sample_paths, tmp_path, monkeypatch, scored_prompt_keys
):
    for function_name in ("link", "symlink"):  # as on a Google Drive mount
        monkeypatch.delattr(os, function_name)
    before = verifier.run(sample_paths["dev"])
    scored_prompt_keys.clear()
    moved = Verifier.from_run(workdir=shutil.move(verifier.workdir, tmp_path / "moved"))
    assert moved.explain(before.verdicts[0].id) == before.verdicts[0]
    assert moved.run(sample_paths["dev"]).verdicts == before.verdicts
    assert not scored_prompt_keys
    assert not list(moved.workdir.rglob("*.lock"))


@pytest.mark.parametrize("position", [0.02, 0.5, 0.9])
def test_run_rebuilds_a_cache_file_with_a_flipped_bit(verifier, sample_paths, fast_settings, position):
    fast_settings |= {"reranker": "transformer", "ensemble": 1, "epochs": 1}
    before = verifier.using(**fast_settings).run(sample_paths["dev"])
    for path in (verifier.workdir / "cache").rglob("*.*"):
        content = bytearray(path.read_bytes())
        content[int(position * len(content))] ^= 1
        path.write_bytes(content)
    corrupted_contents = {path: path.read_bytes() for path in (verifier.workdir / "cache").rglob("*.*")}
    after = Verifier(sample_paths["evidence"], sample_paths["train"], workdir=verifier.workdir, **fast_settings).run(
        sample_paths["dev"], name="b"
    )
    assert after.verdicts == before.verdicts
    assert not any(path.exists() and path.read_bytes() == content for path, content in corrupted_contents.items())


def test_runs_reads_no_trace(verifier, sample_paths):
    run = verifier.retrieve(sample_paths["dev"], name="mine")
    (verifier.workdir / "runs/mine/trace.jsonl").unlink()
    assert verifier.runs().to_json() == [run.to_json()]


def test_run_name_is_limited_in_bytes(verifier, sample_paths):
    for claims in (sample_paths["dev"], sample_paths["train"]):
        verifier.retrieve(claims, name="氷" * 85)
    assert len(verifier.runs().to_records()) == 2
    with pytest.raises(InputError, match="255 bytes"):
        verifier.retrieve(sample_paths["dev"], name="氷" * 86)


def test_prune_deletes_only_unused_cache_files(verifier, sample_paths, fast_settings):
    run = verifier.run(sample_paths["dev"], name="mine")
    (user_file := verifier.workdir / "cache/notes.txt").touch()
    for file in verifier.cache().files:
        os.utime(file.path, (0, 0))
    Verifier(sample_paths["evidence"], workdir=verifier.workdir).retrieve(sample_paths["dev"])
    assert {row["kind"] for row in verifier.prune().to_records()} == {"scores", "calibration", "retrieval", "hits"}
    assert "index" in str(verifier.cache())
    verifier.prune(days=0)
    assert verifier.cache().bytes == 0
    assert user_file.exists()
    assert verifier.load("mine").verdicts == run.verdicts
