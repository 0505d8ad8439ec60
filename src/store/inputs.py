"""Convert in-memory arguments to records, and store content-addressed copies that a stored run can reference."""

import hashlib
import json
import math
import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from ..data.corpus import has_surrogates
from ..data.text_io import MAX_JSON_DEPTH, InMemoryData, InputSource, build_depth_error, check_unicode
from ..errors import InputError
from ..file_io import write_text_atomically

InputData = str | os.PathLike | Mapping[Any, Any] | Iterable[Any]  # a path, strings or records, or a DataFrame

_ID_COLUMN_NAMES = {"id", "_id", "claim_id", "doc_id", "passage_id", "pid"}


def check_input_type(data: object, argument_name: str) -> None:
    """Raise InputError unless `data` is a path or an ordered iterable. An iterator is not consumed."""
    if isinstance(data, bytes | set | frozenset) or not isinstance(data, str | os.PathLike | Iterable):
        raise InputError(
            f"{argument_name} is {reprlib.repr(data)}. "
            "Expected a path, a dict by id, a list of strings or records, or a DataFrame."
        )


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and not isinstance(data, InMemoryData)


def load_input(data: Any, argument_name: str) -> InputSource:
    """Return `data` as a source that the readers accept any number of times. No file is read or written.

    Args:
        data: A path, a mapping by id, an iterable of strings or records, a DataFrame, a Series, or an earlier result.
            In-memory data is copied, and an iterator is consumed.
        argument_name: The name in error messages. For "evidence", a mapping of strings is a corpus.

    Raises:
        InputError: `data` is empty, has an unsupported type, or has duplicate keys or column names.
    """
    check_input_type(data, argument_name)
    if isinstance(data, InMemoryData):
        return data
    if is_path(data):
        return Path(data).expanduser()
    if argument_name == "evidence" and isinstance(data, Mapping) and set(map(type, data.values())) == {str}:
        return InMemoryData(argument_name, texts_by_id=_convert_corpus(data, argument_name))
    records = _convert_records(data, argument_name)
    if not records:
        raise InputError(f"{argument_name} is empty. Expected at least one row.")
    return InMemoryData(argument_name, records)


def store_input(data: Any, argument_name: str, directory: Path) -> InputSource:
    """Return `load_input(data, argument_name)`, after storing a copy of in-memory data under `directory` once."""
    source = load_input(data, argument_name)
    if isinstance(source, Path):
        return source
    if source.copy_path and source.copy_path.is_relative_to(directory) and source.copy_path.exists():
        return source
    if source.texts_by_id:
        text = json.dumps(source.texts_by_id)
    else:
        text = "".join(json.dumps(record) + "\n" for record in source.records.values())
    source.copy_path = _write_content_addressed(text, f"{source.name}{source.suffix}", directory)
    return source


def store_template_source(template_source: str, name: str, directory: Path) -> Path:
    """Store `template_source` as NAME.jinja under `directory`, and return its path."""
    check_unicode(template_source, "The template")
    return _write_content_addressed(template_source, f"{name}.jinja", directory)


def _write_content_addressed(text: str, file_name: str, directory: Path) -> Path:
    content = text.encode()
    path = directory / hashlib.sha256(content).hexdigest()[:16] / file_name
    if not (path.exists() and path.read_bytes() == content):
        write_text_atomically(path, text)
    return path


def _convert_corpus(data: Mapping[Any, str], argument_name: str) -> dict[str, str]:
    """Convert the keys to strings. A corpus has up to millions of passages, so no record is built for each."""
    texts_by_id = {str(key): text for key, text in data.items()}
    if len(texts_by_id) < len(data):
        _check_unique_keys(data, argument_name)
    if "" in texts_by_id:
        raise InputError(f"{argument_name}: the passage {reprlib.repr(texts_by_id[''])} has an empty id.")
    if has_surrogates(chain(texts_by_id, texts_by_id.values())):
        for passage_id, text in texts_by_id.items():
            check_unicode(passage_id + text, f"{argument_name}, key {passage_id!a}")
    return texts_by_id


def _check_unique_keys(keys: Iterable[Any], location: str) -> None:
    """Reject keys such as 1 and "1", which are equal once they are converted to strings."""
    keys_by_string: dict[str, Any] = {}
    for key in keys:
        if str(key) in keys_by_string:
            raise InputError(
                f"{location}: the keys {keys_by_string[str(key)]!r} and {key!r} are equal as strings. Rename one."
            )
        keys_by_string[str(key)] = key


def _convert_records(data: Any, argument_name: str) -> dict[str, dict[str, Any]]:
    """Return JSON-compatible records by position: "key 'a'", "index 0" or, for pandas, "row 0"."""
    records = {}
    if isinstance(data, Mapping):
        if data and all(isinstance(value, list | tuple) for value in data.values()):
            raise InputError(
                f"{argument_name} is a dict of columns. Pass pandas.DataFrame({argument_name}), or a list of records."
            )
        _check_unique_keys(data, argument_name)
        for key, item in data.items():
            location = f"{argument_name}, key {key!r}"
            records[f"key {key!r}"] = _convert_record(item, location) | {"id": _convert_value(key, location)}
        return records
    is_pandas = hasattr(data, "iloc")
    for index, item in enumerate(_convert_data_frame(data, argument_name) if is_pandas else data):
        position = f"row {index}" if is_pandas else f"index {index}"
        records[position] = _convert_record(item, f"{argument_name}, {position}")
    return records


def _convert_data_frame(data: Any, argument_name: str) -> list[dict[Any, Any]]:
    """Return the rows of a DataFrame or a Series. Named index levels become columns.

    If no column then contains ids, the levels of a MultiIndex are joined with ":" to form them.
    """
    table = data.to_frame("text") if data.ndim == 1 else data
    if table.columns.nlevels > 1:
        raise InputError(f"{argument_name} has {table.columns.nlevels} levels of column names. Flatten them to one.")
    index = table.index
    if level_names := [name for name in index.names if name and name not in table.columns]:
        if len(set(level_names)) < len(level_names):
            raise InputError(f"{argument_name}: its index levels are named {level_names}. Names must be unique.")
        table = table.reset_index(level=level_names)
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise InputError(f"{argument_name}: more than one column is named {name!r}. Rename all but one.")
    if index.nlevels > 1 and _ID_COLUMN_NAMES.isdisjoint(str(name).lower() for name in table.columns):
        table = table.assign(id=[":".join(map(str, levels)) for levels in index])
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _convert_record(item: Any, location: str) -> dict[str, Any]:
    if isinstance(item, str):
        item = {"text": item}
    if not isinstance(item, Mapping) and not _is_dataclass_instance(item):
        raise InputError(
            f"{location}: is {reprlib.repr(item)}. Expected a string, or a record such as {{'text': ...}}."
        )
    return _convert_value(item, location)


def _convert_value(value: Any, location: str, depth: int = 0) -> Any:
    """Convert `value` to JSON types, so that parsing it in memory equals parsing its stored copy."""
    if isinstance(value, str):
        check_unicode(value, location)
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if depth >= MAX_JSON_DEPTH:
        raise build_depth_error(location)
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        return _convert_value(value.tolist(), location, depth + 1)
    if isinstance(value, list | tuple):
        return [_convert_value(item, location, depth + 1) for item in value]
    if _is_dataclass_instance(value):
        attributes = {field.name: getattr(value, field.name) for field in fields(value)}
        converted = _convert_value(attributes, location, depth)
        return {name: item for name, item in converted.items() if item not in (None, "", [])}
    if isinstance(value, Mapping):
        _check_unique_keys(value, location)
        return {_convert_key(key, location): _convert_value(item, location, depth + 1) for key, item in value.items()}
    return str(value)


def _convert_key(key: Any, location: str) -> str:
    if not isinstance(key, str | int | float | None):
        raise InputError(f"{location}: has the field name {reprlib.repr(key)}. Expected a string.")
    check_unicode(str(key), location)
    return str(key)


def _is_dataclass_instance(value: Any) -> bool:
    return is_dataclass(value) and not isinstance(value, type)
