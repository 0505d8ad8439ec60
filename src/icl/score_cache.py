"""A disk cache around any scorer. Scores are saved as they arrive, in small content-addressed files."""

import hashlib
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock

from pydantic import TypeAdapter

from ..distributed import map_across_processes
from ..errors import InputError
from ..file_io import open_atomic_path, update_last_used_time
from ..progress import logger, track_progress
from .scoring import Answer, Question, Scorer

SAVE_INTERVAL_SECONDS = 15  # The most scoring that a killed process can lose.

_FILE_ADAPTER = TypeAdapter(dict[str, Answer])
_KEY_PATTERN = re.compile(rb'"([0-9a-f]{32})":\{')


class CachedScorer:
    """Returns cached answers, and passes only the other questions to `scorer`.

    `compute_key` returns a hash of everything that can change the scorer's answers. It may download a model.
    If `directory` is None, answers are cached only in memory.
    """

    def __init__(self, scorer: Scorer, name: str, directory: Path | None, compute_key: Callable[[], str]) -> None:
        self.scorer, self.name, self._directory, self._compute_key = scorer, name, directory, compute_key
        self.hardware: str = getattr(scorer, "description", "")
        self.precision: str | None = getattr(scorer, "precision", None) if self.hardware else None
        self._key = ""
        self._answers: dict[str, Answer] = {}
        self._indexed_files: set[Path] = set()
        self._unparsed_files: dict[str, Path] = {}  # By question key.
        self._lock = Lock()  # A model holds the state of its current batch.

    def resolve_key(self) -> str:
        """Return the scorer's cache key, computing it on the first call."""
        self._key = self._key or self._compute_key()
        return self._key

    def score(self, questions: Sequence[Question]) -> list[Answer]:
        distinct = sorted(set(questions), key=lambda question: (question.tokens, question.key))
        with self._lock:
            answers = dict(zip(distinct, map_across_processes(self._get_or_compute_answers, distinct), strict=True))
        return [answers[question] for question in questions]

    def find_uncached(self, questions: Sequence[Question]) -> list[Question]:
        files = set((self._directory / self.resolve_key()).glob("[!.]*.json")) if self._directory else set()
        for path in sorted(files - self._indexed_files):
            self._index_file(path)
        keys = self._unparsed_files.keys() & {question.key for question in questions}
        for path in {self._unparsed_files[key] for key in keys}:
            self._parse_file(path)
        return [question for question in questions if question.key not in self._answers]

    def _get_or_compute_answers(self, questions: list[Question]) -> list[Answer]:
        unsaved: dict[str, Answer] = {}
        saved_at = time.monotonic()
        try:
            for question, answer in self._compute_answers(self.find_uncached(questions)):
                self._answers[question.key] = unsaved[question.key] = answer
                if time.monotonic() - saved_at > SAVE_INTERVAL_SECONDS:
                    self._flush_answers(unsaved)
                    saved_at = time.monotonic()
        finally:
            self._flush_answers(unsaved)
        return [self._answers[question.key] for question in questions]

    def _compute_answers(self, questions: Sequence[Question]) -> Iterator[tuple[Question, Answer]]:
        if not questions:
            return
        started_at = time.perf_counter()
        answers = iter(self.scorer.score(questions))
        for question in track_progress(questions, "Scoring", len(questions), "prompts"):
            answer = next(answers, None)
            if not isinstance(answer, Answer) or len(answer.logits) != len(question.words):
                raise InputError(
                    f"{self.name}.score must yield an Answer for each question, with a logit for each word."
                )
            if not all(map(math.isfinite, answer.logits)):
                raise InputError(
                    f"{self.name}.score returned non-finite logits. Give an impossible word a low logit, such as -100."
                )
            seconds = answer.seconds or time.perf_counter() - started_at
            yield question, replace(answer, logits=tuple(map(float, answer.logits)), seconds=seconds)
            started_at = time.perf_counter()

    def _index_file(self, path: Path) -> None:
        """Record the keys in `path`, which is much faster than parsing it."""
        for key in _KEY_PATTERN.findall(_read_verified(path)):
            self._unparsed_files[key.decode()] = path
        self._indexed_files.add(path)

    def _parse_file(self, path: Path) -> None:
        answers = _FILE_ADAPTER.validate_json(_read_verified(path) or b"{}")
        self._answers |= answers
        for key in answers:
            self._unparsed_files.pop(key, None)
        update_last_used_time(path)

    def _flush_answers(self, unsaved: dict[str, Answer]) -> None:
        """Write `unsaved` to a new file, and clear it."""
        if not unsaved or self._directory is None:
            return
        content = _FILE_ADAPTER.dump_json(unsaved)
        unsaved.clear()
        path = self._directory / self._key / _compute_file_name(content)
        with open_atomic_path(path) as temporary_path:
            temporary_path.write_bytes(content)
        self._indexed_files.add(path)


def _read_verified(path: Path) -> bytes:
    """Return the content of `path`, or no bytes if it is corrupt or was deleted."""
    with suppress(FileNotFoundError):
        content = path.read_bytes()
        if path.name == _compute_file_name(content):
            return content
        logger.warning(f"{path} is corrupt, so its scores are recomputed.")
        path.unlink()
    return b""


def _compute_file_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.json"
