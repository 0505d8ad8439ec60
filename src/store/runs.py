"""Stored runs. They are user data, so each is written atomically, has a format version, and is never overwritten.

runs/NAME/run.json      metadata, calibration, scores and the format version
runs/NAME/trace.jsonl   one verdict per line
runs/NAME/config.toml   the effective settings, which reference the copies in templates/
"""

import json
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import tomli_w
from pydantic import ConfigDict, TypeAdapter, ValidationError

from ..errors import InputError
from ..evaluation.metrics import score_run
from ..file_io import create_file_lock, create_write_error, open_atomic_path, write_text_atomically
from ..progress import logger
from ..records import Calibration, Run, Verdict
from .migrations import compute_format_1_scores, migrate_metadata, migrate_verdict

FORMAT_VERSION = 4
INPUTS_DIRECTORY = "inputs"  # Holds the copies of in-memory data.
MAX_NAME_BYTES = 255  # The limit for a directory name on common file systems.
_NAME_PATTERN = re.compile(r"\w[\w.+ -]{0,119}")


class ClaimNotFoundError(InputError):
    pass


class CorruptRunError(InputError):
    pass


@dataclass(frozen=True)
class RunMetadata:
    """The content of `run.json`. It has everything that listing runs needs, so that no trace is read."""

    __pydantic_config__ = ConfigDict(extra="forbid")  # A field that a migration missed must not be dropped silently.

    format: int
    key: str  # A hash of everything that the verdicts depend on.
    claims: int
    run: Run  # Without its verdicts.
    calibration: Calibration | None  # None in a retrieval-only run.
    folds: dict[str, int]  # By claim id, for train claims and their duplicates.
    scores: dict[str, int | float] | None = None  # None in format 1.
    unread_count: int | None = None  # None before format 4.


@dataclass(frozen=True)
class LatestRun:
    """The content of `latest.json`."""

    format: int
    run: str
    arms: tuple[tuple[str, str], ...] = ()  # If the latest command was a comparison: (arm name, run name) pairs.


_METADATA_ADAPTER = TypeAdapter(RunMetadata)
_VERDICT_ADAPTER = TypeAdapter(Verdict)
_LATEST_ADAPTER = TypeAdapter(LatestRun)


class RunStore:
    """Reads and writes the runs in `workdir`."""

    def __init__(self, workdir: Path) -> None:
        self.workdir, self._root, self._latest_path = workdir, workdir / "runs", workdir / "latest.json"

    def list_names(self) -> list[str]:
        return sorted(path.parent.name for path in self._root.glob("[!.]*/run.json"))

    def get_directory(self, name: str) -> Path:
        validate_run_name(name)
        return self._root / name

    def read_metadata(self, name: str) -> RunMetadata:
        path = self.get_directory(name) / "run.json"
        if not path.exists():
            raise InputError(f"{self.workdir}: has no run named {name!r}. `claimsift runs` lists the names.")
        with _convert_read_errors(path):
            metadata = json.loads(path.read_bytes())
            version = metadata["format"]
            if version > FORMAT_VERSION:
                raise InputError(f"{path}: was written by a newer claimsift (format {version}). Upgrade to open it.")
            if version < FORMAT_VERSION:
                metadata = migrate_metadata(metadata)
            return _METADATA_ADAPTER.validate_python(metadata)

    def read_scores(self, name: str, metadata: RunMetadata) -> dict[str, float]:
        if metadata.scores is None:
            return compute_format_1_scores(self.workdir, metadata.key, partial(self.load_run, name))
        return metadata.scores

    def load_run(self, name: str) -> Run:
        metadata, path = self.read_metadata(name), self.get_directory(name) / "trace.jsonl"
        with _convert_read_errors(path), path.open("rb") as lines:
            verdicts = tuple(_parse_verdict(line, metadata.format) for line in lines)
            if len(verdicts) != metadata.claims:
                raise ValueError(f"expected {metadata.claims} verdicts, found {len(verdicts)}")
        return replace(metadata.run, name=name, verdicts=verdicts)

    def load_verdict(self, name: str, claim_id: str) -> Verdict:
        """Parse only the line of `claim_id`. Raise `ClaimNotFoundError` if the run has none."""
        version, path = self.read_metadata(name).format, self.get_directory(name) / "trace.jsonl"
        prefix = b'{"id":' + TypeAdapter(str).dump_json(claim_id) + b","
        with _convert_read_errors(path), path.open("rb") as lines:
            for line in lines:
                if line.startswith(prefix):
                    return _parse_verdict(line, version)
        first_ids = ", ".join(verdict.id for verdict in self.load_run(name).verdicts[:3])
        raise ClaimNotFoundError(f"The run {name} has no claim {claim_id!r}. Its first ids are {first_ids}.")

    def find_reusable_run(self, name: str, key: str) -> Run | None:
        """Return the run `name` if it exists, is intact and has `key`."""
        if not (self.get_directory(name) / "run.json").exists():
            return None
        try:
            return self.load_run(name) if self.read_metadata(name).key == key else None
        except CorruptRunError:
            return None

    def save_run(
        self,
        run: Run,
        key: str,
        calibration: Calibration | None = None,
        folds: dict[str, int] | None = None,
        templates: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Store `run` under its name. `templates` holds (name, source) pairs."""
        staging_directory = self._root / f".{uuid.uuid4().hex}"
        template_paths = _assign_template_paths([name for name, _ in templates])
        settings = {name: value for name, value in run.settings.items() if value is not None}
        if template_paths:
            settings["template"] = "+".join(template_paths)
        metadata = RunMetadata(
            format=FORMAT_VERSION,
            key=key,
            claims=len(run.verdicts),
            run=replace(run, verdicts=()),
            calibration=calibration,
            folds=folds or {},
            scores=score_run(run),
            unread_count=run.unread_count,
        )
        try:
            with open_atomic_path(staging_directory / "trace.jsonl") as path, path.open("wb") as trace:
                trace.writelines(_VERDICT_ADAPTER.dump_json(verdict) + b"\n" for verdict in run.verdicts)
            for template_path, (_, source) in zip(template_paths, templates, strict=True):
                write_text_atomically(staging_directory / template_path, source)
            write_text_atomically(staging_directory / "config.toml", tomli_w.dumps(settings))
            write_text_atomically(staging_directory / "run.json", _METADATA_ADAPTER.dump_json(metadata).decode())
            self._publish_run(staging_directory, run.name, key)
        except OSError as error:
            raise create_write_error(self.get_directory(run.name), error) from error
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def get_input_paths(self, name: str) -> dict[str, Path]:
        """Return the paths of the run's corpus and train files, by role."""
        inputs = self.read_metadata(name).run.inputs
        return {role: self.workdir / path for role, path in inputs.items() if role != "claims"}

    def format_input_path(self, path: Path) -> str:
        """Return the absolute path. A copy of in-memory data is relative, so that the work directory can move."""
        absolute_path, workdir = path.resolve(), self.workdir.resolve()
        is_copy = absolute_path.is_relative_to(workdir / INPUTS_DIRECTORY)
        return str(absolute_path.relative_to(workdir) if is_copy else absolute_path)

    def has_latest(self) -> bool:
        return self._latest_path.exists()

    def read_latest(self) -> LatestRun:
        if not self.has_latest():
            raise InputError(f"{self.workdir}: has no run. Create one with `claimsift run`, or pass another --workdir.")
        with _convert_read_errors(self._latest_path):
            return _LATEST_ADAPTER.validate_json(self._latest_path.read_bytes())

    def write_latest(self, name: str, arms: Sequence[tuple[str, str]] = ()) -> None:
        latest = LatestRun(FORMAT_VERSION, name, tuple(arms))
        write_text_atomically(self._latest_path, _LATEST_ADAPTER.dump_json(latest).decode())

    def resolve_name(self, name: str | None) -> str:
        """Return the run name for `name`: a run, an arm of the latest comparison, or None for the latest run."""
        if not name:
            return self.read_latest().run
        if self.has_latest() and name not in self.list_names():
            return dict(self.read_latest().arms).get(name, name)
        return name

    def load_latest_runs(self) -> list[Run]:
        """Return the latest run or, if the latest command was a comparison, the runs of its arms."""
        latest = self.read_latest()
        arm_runs = [replace(self.load_run(run_name), name=arm_name) for arm_name, run_name in latest.arms]
        return arm_runs or [self.load_run(latest.run)]

    def _publish_run(self, staging_directory: Path, name: str, key: str) -> None:
        directory = self.get_directory(name)
        with create_file_lock(self._root):
            if self.find_reusable_run(name, key):  # A concurrent process stored the same run.
                return
            if directory.exists():
                stem = name[:110].encode()[: MAX_NAME_BYTES - 10].decode(errors="ignore")
                candidates = (self._root / f"{stem}.{number}" for number in count(1))
                backup_directory = next(candidate for candidate in candidates if not candidate.exists())
                directory.rename(backup_directory)
                logger.warning("The earlier run named %s is kept as %s.", name, backup_directory.name)
            staging_directory.rename(directory)


def validate_run_name(name: str) -> None:
    if not (isinstance(name, str) and _NAME_PATTERN.fullmatch(name)):
        raise InputError(f"The run name {name!r} is invalid. Use up to 120 letters, digits, dots, dashes and spaces.")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"The run name {name!r} exceeds {MAX_NAME_BYTES} bytes. Shorten it.")


def _parse_verdict(line: bytes, version: int) -> Verdict:
    if version < FORMAT_VERSION:
        return _VERDICT_ADAPTER.validate_python(migrate_verdict(json.loads(line)))
    return _VERDICT_ADAPTER.validate_json(line)


def _assign_template_paths(names: Sequence[str]) -> list[str]:
    """Return a distinct path for each template. A repeated name goes in a subdirectory, so that it keeps its name."""
    paths: list[str] = []
    for index, name in enumerate(names):
        file_name = f"{name}.jinja".replace("+", "-")
        is_repeated = f"templates/{file_name}".casefold() in map(str.casefold, paths)
        paths.append(f"templates/{index}/{file_name}" if is_repeated else f"templates/{file_name}")
    return paths


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
        raise CorruptRunError(
            f"{path}: is corrupt. Repeat the command that created it; its LLM scores are still cached."
        ) from error
