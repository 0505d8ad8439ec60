import errno
import os
import time

import numpy as np
import pytest
from safetensors import SafetensorError

from claimsift.errors import DiskFullError, FileWriteError
from claimsift.store import cache as cache_module
from claimsift.store.cache import SECONDS_PER_DAY, Cache, prune_cache

ARRAYS = {"values": np.arange(3)}


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache").extend_key("test")


@pytest.mark.skipif(os.name == "nt", reason="Windows uses other error codes")
@pytest.mark.parametrize(
    ("error_code", "expected_type"), [(errno.ENOSPC, DiskFullError), (errno.EACCES, FileWriteError)]
)
def test_write_arrays_maps_safetensors_error_code(cache, monkeypatch, error_code, expected_type):
    def raise_safetensors_error(*_):
        raise SafetensorError(f"Error while serializing: I/O error: {os.strerror(error_code)} (os error {error_code})")

    monkeypatch.setattr(cache_module, "save_file", raise_safetensors_error)
    with pytest.raises(FileWriteError) as error_info:
        cache.write_arrays("index", ARRAYS)
    assert error_info.type is expected_type


def test_prune_cache_deletes_only_stale_entries(cache, tmp_path):
    cache.write_arrays("stale", ARRAYS)
    user_path = cache.directory / "notes.txt"
    user_path.write_text("user content")
    last_used_time = time.time() - 2 * SECONDS_PER_DAY
    for path in cache.directory.iterdir():
        os.utime(path, (last_used_time, last_used_time))
    cache.write_arrays("recent", ARRAYS)
    assert [file.kind for file in prune_cache(tmp_path, days=1)] == ["stale"]
    assert not cache.has_entry("stale")
    assert cache.has_entry("recent")
    assert user_path.exists()
