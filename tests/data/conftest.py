import json

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Write a file under `tmp_path`: bytes and strings verbatim, other values as JSON or, by suffix, JSONL."""

    def write_content(name, content):
        if not isinstance(content, str | bytes):
            content = "\n".join(map(json.dumps, content)) if name.endswith(".jsonl") else json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
