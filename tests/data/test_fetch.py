import errno
import hashlib
import io
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler

import pytest
import requests

from claimsift.data.fetch import COURSE_FILES, RemoteFile, fetch_course_files
from claimsift.errors import DiskFullError, InputError

CLAIMS = b'{"claim-1": {"claim_text": "x"}}'


@pytest.fixture
def remote_files(write_file, tmp_path, monkeypatch):
    """Serve a claims file and a corpus from the directory `site` on a loopback port."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_file("site/dev.json", CLAIMS)
    write_file("site/evidence.json", {"a": "x", "b": "y"})
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    base_url = f"http://127.0.0.1:{server.server_port}"
    yield {
        "evidence": RemoteFile("evidence.json", f"{base_url}/evidence.json", passage_count=2),
        "dev": RemoteFile("dev.json", f"{base_url}/dev.json", sha256=hashlib.sha256(CLAIMS).hexdigest()),
    }
    server.shutdown()
    server.server_close()


def test_fetch_course_downloads_verified_files_once(remote_files, tmp_path, capsys):
    paths = fetch_course_files(tmp_path / "data", remote_files)
    assert paths["dev"].read_bytes() == CLAIMS
    assert capsys.readouterr().out == ""
    assert fetch_course_files(tmp_path / "data", remote_files) == paths
    assert capsys.readouterr().err == ""  # the server logs each request to stderr


@pytest.mark.parametrize(
    ("key", "content", "cause"),
    [
        ("evidence", "<!DOCTYPE html><title>Virus scan warning</title>", "HTML, not JSON"),
        ("evidence", {"a": "x"}, "1 passages, not 2"),
        ("evidence", '{"a": "x", "b', "not a complete JSON corpus"),
        ("dev", "{}", "SHA-256"),
        ("dev", None, "404"),
    ],
)
def test_fetch_course_keeps_valid_files_and_reports_failures(remote_files, write_file, tmp_path, key, content, cause):
    served_path = write_file(f"site/{key}.json", content)
    if content is None:
        served_path.unlink()
    with pytest.raises(InputError, match=cause) as error_info:
        fetch_course_files(tmp_path / "data", remote_files)
    assert remote_files[key].url in str(error_info.value)
    assert str(tmp_path / "data" / served_path.name) in str(error_info.value)
    assert [path.stem for path in (tmp_path / "data").iterdir()] == list(remote_files.keys() - {key})


def test_fetch_course_does_not_overwrite_existing_file(remote_files, write_file):
    existing_path = write_file("data/dev.json", "user data")
    with pytest.raises(InputError, match="already exists"):
        fetch_course_files(existing_path.parent, remote_files)
    assert existing_path.read_text() == "user data"


def test_fetch_course_raises_disk_full_error(remote_files, tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("gdown.download", raise_disk_full)
    with pytest.raises(DiskFullError, match="Free disk space"):
        fetch_course_files(tmp_path / "data", remote_files)


def test_fetch_course_resumes_interrupted_download(tmp_path, monkeypatch):
    content = b"{" + b" " * 2_000_000 + b"}"
    range_starts = []

    class TruncatingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            range_starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.end_headers()
            self.wfile.write(content[start:] if start else content[:1_500_000])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), TruncatingHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            paths = fetch_course_files(
                tmp_path, {"dev": RemoteFile("dev.json", f"http://127.0.0.1:{server.server_port}/dev")}
            )
        finally:
            server.shutdown()
    assert paths["dev"].read_bytes() == content
    assert range_starts[-1] > 0


def test_fetch_course_propagates_drive_error_message(tmp_path, monkeypatch):
    def send_quota_page(_, request, **__):
        response = requests.Response()
        response.status_code, response.url, response.request = 200, request.url, request
        response.headers["Content-Type"] = "text/html"
        response.raw = io.BytesIO(b'<p class="uc-error-subcaption">Too many users have downloaded this file.</p>')
        return response

    monkeypatch.setattr(requests.Session, "send", send_quota_page)
    with pytest.raises(InputError, match="Too many users"):
        fetch_course_files(tmp_path, {"evidence": COURSE_FILES["evidence"]})
