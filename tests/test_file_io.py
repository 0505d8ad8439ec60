import errno
import os
import stat
from pathlib import Path

import pytest

from claimsift.errors import DiskFullError, FileWriteError, InputError
from claimsift.file_io import write_text_atomically


@pytest.fixture
def output_path(tmp_path):
    path = tmp_path / "verdicts.csv"
    path.write_text("old content")
    return path


def create_failing_function(error_code):
    def raise_os_error(*_):
        raise OSError(error_code, os.strerror(error_code))

    return raise_os_error


@pytest.mark.skipif(os.name == "nt", reason="Windows has no POSIX permission bits")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_write_text_preserves_permissions(output_path, mode):
    output_path.chmod(mode)
    write_text_atomically(output_path, "new content")
    assert output_path.read_text() == "new content"
    assert stat.S_IMODE(output_path.stat().st_mode) == mode


def test_write_text_succeeds_without_chmod_support(output_path, monkeypatch):
    monkeypatch.setattr(os, "chmod", create_failing_function(errno.EPERM))
    write_text_atomically(output_path, "new content")
    assert output_path.read_text() == "new content"


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EDQUOT])
def test_write_text_raises_disk_full_error_and_preserves_file(output_path, monkeypatch, error_code):
    monkeypatch.setattr(os, "fsync", create_failing_function(error_code))
    with pytest.raises(DiskFullError, match="Free disk space"):
        write_text_atomically(output_path, "new content")
    assert output_path.read_text() == "old content"
    assert list(output_path.parent.iterdir()) == [output_path]


def test_write_text_suggests_closing_file_on_permission_error(output_path, monkeypatch):
    monkeypatch.setattr(Path, "replace", create_failing_function(errno.EACCES))
    with pytest.raises(FileWriteError, match="open in another program") as error_info:
        write_text_atomically(output_path, "new content")
    assert not isinstance(error_info.value, DiskFullError)
    assert "disk space" not in str(error_info.value)


def test_write_text_raises_input_error_if_parent_is_file(output_path):
    with pytest.raises(InputError, match="Check the path"):
        write_text_atomically(output_path / "child.csv", "new content")
