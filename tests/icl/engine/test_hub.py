import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError
from huggingface_hub.utils import filter_repo_objects

from claimsift import InputError
from claimsift.icl.engine import hub

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
MODEL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors.index.json", *SHARDS]


@pytest.fixture
def sharded_snapshot(tmp_path):
    for name in MODEL_FILES:
        (tmp_path / name).touch()
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict(enumerate(SHARDS))}))
    return tmp_path


@pytest.fixture
def offline_snapshot(sharded_snapshot, monkeypatch):
    """Mock an offline cache that lacks the repository's all_results.json, as it does after `from_pretrained`."""

    def download_snapshot(_model, allow_patterns, **_):
        names = filter_repo_objects([*MODEL_FILES, "all_results.json"], allow_patterns=allow_patterns)
        if not all((sharded_snapshot / name).exists() for name in names):
            raise LocalEntryNotFoundError("The cached snapshot is incomplete")
        return str(sharded_snapshot)

    monkeypatch.setattr(hub, "snapshot_download", download_snapshot)
    return sharded_snapshot


def mock_http_errors(monkeypatch, snapshot, status_codes):
    """Make downloads fail with each of `status_codes` and then return `snapshot`. Return the list of retry delays."""
    remaining_codes, delays = list(status_codes), []

    def download_snapshot(*_, local_files_only=False, **__):
        if local_files_only:
            raise LocalEntryNotFoundError("Not cached")
        if remaining_codes:
            http_error = OSError()
            http_error.response = SimpleNamespace(status_code=remaining_codes.pop(0))
            raise LocalEntryNotFoundError("Request failed") from http_error
        return str(snapshot)

    monkeypatch.setattr(hub, "snapshot_download", download_snapshot)
    monkeypatch.setattr(hub, "time", SimpleNamespace(sleep=delays.append))
    return delays


def test_locate_uses_no_network_for_cached_model(small_model, monkeypatch):
    directory = hub.locate_model(small_model, require_weights=True)
    monkeypatch.setattr("socket.socket.send", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr("ssl.SSLSocket.send", lambda *_: pytest.fail("used the network"))
    assert hub.locate_model(small_model, require_weights=True) == directory


def test_locate_accepts_offline_snapshot_without_unrelated_file(offline_snapshot):
    assert hub.locate_model("some/model", require_weights=True) == offline_snapshot


@pytest.mark.parametrize("missing_name", [SHARDS[1], "model.safetensors.index.json", "tokenizer_config.json"])
def test_locate_rejects_offline_snapshot_without_required_file(offline_snapshot, missing_name):
    (offline_snapshot / missing_name).unlink()
    with pytest.raises(InputError, match="could not be downloaded"):
        hub.locate_model("some/model", require_weights=True)


def test_locate_retries_after_http_429(sharded_snapshot, monkeypatch):
    delays = mock_http_errors(monkeypatch, sharded_snapshot, [429, 429])
    assert hub.locate_model("some/model", require_weights=True) == sharded_snapshot
    assert delays == list(hub.RETRY_DELAYS[:2])


def test_locate_suggests_hf_token_after_last_retry(sharded_snapshot, monkeypatch):
    delays = mock_http_errors(monkeypatch, sharded_snapshot, [429] * 10)
    with pytest.raises(InputError, match=r"HTTP 429.*HF_TOKEN"):
        hub.locate_model("some/model", require_weights=True)
    assert delays == list(hub.RETRY_DELAYS)


def test_locate_does_not_retry_other_http_errors(sharded_snapshot, monkeypatch):
    delays = mock_http_errors(monkeypatch, sharded_snapshot, [404])
    with pytest.raises(InputError, match="Check its name"):
        hub.locate_model("some/model", require_weights=True)
    assert delays == []


@pytest.mark.parametrize("name", ["./no/such/directory", "two words"])
def test_locate_names_invalid_model(name):
    with pytest.raises(InputError, match=name):
        hub.locate_model(name, require_weights=True)


def test_locate_explains_login_for_gated_model(monkeypatch):
    def reject_download(*_, local_files_only=False, **__):
        raise LocalEntryNotFoundError("") if local_files_only else GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(hub, "snapshot_download", reject_download)
    with pytest.raises(InputError, match="hf auth login"):
        hub.locate_model("some/model", require_weights=True)


def test_compute_model_hash_reads_no_file_of_cached_snapshot(small_model, monkeypatch):
    monkeypatch.setattr(hub, "compute_file_hash", lambda _: pytest.fail("hashed a file"))
    directory = hub.locate_model(small_model, require_weights=True)
    assert hub.compute_model_hash(directory) != hub.compute_model_hash(directory.with_name("another-commit"))


def test_compute_model_hash_detects_overwrite_if_ctime_is_creation_time(tmp_path, monkeypatch):
    def get_windows_stat(path, **options):
        stat = os.stat(path, **options)  # noqa: PTH116
        return SimpleNamespace(st_mode=stat.st_mode, st_size=stat.st_size, st_mtime_ns=stat.st_mtime_ns, st_ctime_ns=0)

    path, hashes = tmp_path / "model.safetensors", []
    for modification_time, content in enumerate([b"old", b"new"]):
        path.write_bytes(content)
        os.utime(path, (modification_time, modification_time))
        with monkeypatch.context() as patch:
            patch.setattr(Path, "stat", get_windows_stat)
            hashes.append(hub.compute_model_hash(tmp_path))
    assert hashes[0] != hashes[1]
