"""Input sources, file validation, text decoding and strict JSON parsing."""

import json
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError

# The limits far exceed realistic input. They make a wrong file fail fast.
MAX_FILE_BYTES = 500_000_000  # also applies to the uncompressed size of a .docx or .xlsx file
MAX_CORPUS_FILE_BYTES = 2_000_000_000  # per file; the course's corpus has 174 MB
MAX_JSON_DEPTH = 50  # FEVER's claims need 4

JSON_SUFFIXES = (".json", ".jsonl")
SPREADSHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "windows-1252")


@dataclass(eq=False)
class InMemoryData:
    """Data passed as a Python argument. `str()` returns the argument's name, and `Path()` the stored copy's path."""

    name: str
    records: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # by position, such as "index 3"
    texts_by_id: dict[str, str] = field(default_factory=dict, repr=False)  # replaces `records` for a plain corpus
    copy_path: Path | None = None

    @property
    def suffix(self) -> str:
        return ".json" if self.texts_by_id else ".jsonl"

    @property
    def stem(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    def __fspath__(self) -> str:
        return str(self.copy_path or "")


InputSource = Path | InMemoryData


def is_directory(path: os.PathLike) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises if a parent directory is not accessible)


def check_suffix(path: InputSource, allowed_suffixes: Collection[str]) -> str:
    """Return the lowercase suffix of `path`, which must be in `allowed_suffixes`."""
    if is_directory(path):
        raise InputError(f"{path}: is a directory. Expected a file with a suffix in {', '.join(allowed_suffixes)}.")
    if path.suffix.lower() not in allowed_suffixes:
        raise InputError(f"{path}: unsupported suffix {path.suffix!r}. Use one of {', '.join(allowed_suffixes)}.")
    return path.suffix.lower()


def check_file(path: Path, max_bytes: int = MAX_FILE_BYTES) -> None:
    """Raise InputError unless `path` is a regular file of at most `max_bytes`."""
    try:
        byte_count = path.stat().st_size
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise _build_read_error(path, error) from error
    if not path.is_file():
        raise InputError(f"{path}: is {'a directory' if path.is_dir() else 'a special file'}. Expected a regular file.")
    check_size(path, byte_count, max_bytes)


def check_size(path: Path, byte_count: int, max_bytes: int = MAX_FILE_BYTES) -> None:
    if byte_count > max_bytes:
        raise InputError(f"{path}: has {byte_count:,} bytes, over the limit of {max_bytes:,}. Split the file.")


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Decode the file and convert its line endings to LF. Raise InputError if it is unreadable, binary or blank."""
    from bs4 import UnicodeDammit

    check_file(path, max_bytes)
    try:
        decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])  # a BOM takes precedence
    except OSError as error:
        raise _build_read_error(path, error) from error
    text = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise InputError(f"{path}: contains NUL characters, like binary data or UTF-16. Save the file as UTF-8.")
    if text and decoded.original_encoding not in _ENCODINGS:
        raise InputError(f"{path}: is not encoded as UTF-8, Windows-1252 or UTF-16 with a BOM. Save the file as UTF-8.")
    if not text or text.isspace():
        raise InputError(f"{path}: is empty. Check that it was saved or downloaded completely.")
    return text


def check_unicode(text: str, location: str) -> None:
    """Reject unpaired surrogates: JSON and command-line arguments allow them, but tokenizers and UTF-8 do not."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{location}: contains the unpaired surrogate {text[error.start]!a}. Remove it.") from None


def parse_strict_json(text: str, location: str) -> Any:
    """Parse JSON, rejecting duplicate keys, unpaired surrogates and nesting beyond MAX_JSON_DEPTH."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            [(duplicate_key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{location}: the key {duplicate_key!r} appears more than once. Keys must be unique.")
        return record

    value = parse_json(text, location, object_pairs_hook=build_object)
    _check_json_value(value, location, depth=0)
    return value


def parse_json(text: str, location: str, **hooks: Any) -> Any:
    """Parse JSON, checking only its syntax. NaN, which pandas writes for a missing value, becomes None."""
    try:
        return json.loads(text, parse_constant=lambda _: None, **hooks)
    except json.JSONDecodeError as error:
        raise _build_syntax_error(error, location) from None
    except ValueError:
        raise InputError(f"{location}: contains an integer with too many digits. Write it as a string.") from None
    except RecursionError:
        raise build_depth_error(location) from None


def _check_json_value(value: Any, location: str, depth: int) -> None:
    if isinstance(value, str):
        check_unicode(value, location)
    elif depth >= MAX_JSON_DEPTH and isinstance(value, dict | list):
        raise build_depth_error(location)
    elif isinstance(value, dict):
        for key, item in value.items():
            check_unicode(key, location)
            _check_json_value(item, location if depth else f"{location}, {key}", depth + 1)
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            _check_json_value(item, location if depth else f"{location}, item {number}", depth + 1)


def build_depth_error(location: str) -> InputError:
    return InputError(f"{location}: is nested more than {MAX_JSON_DEPTH} levels deep. Flatten the records.")


def _build_read_error(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be read ({error.strerror or error}). Check the path and its permissions.")


def _build_syntax_error(error: json.JSONDecodeError, location: str) -> InputError:
    if error.doc[: error.pos + 1].strip() == "<":
        return InputError(f"{location}: contains HTML, not JSON. Download the raw file.")
    is_multiline = "\n" in error.doc
    position = f"line {error.lineno}, column {error.colno}" if is_multiline else f"column {error.colno}"
    hint = "Correct the syntax, or download the file again if it is truncated."
    if error.msg == "Extra data" and is_multiline:
        hint = "If the file has one record per line, use the suffix .jsonl."
    elif error.doc.strip() in ("[", "{"):
        hint = "If the file is one multi-line array or object, use the suffix .json."
    return InputError(f"{location}, {position}: is not valid JSON ({error.msg.removesuffix(' at')}). {hint}")
