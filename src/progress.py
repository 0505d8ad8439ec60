"""The `claimsift` logger and progress bars. Both write to standard error, and quiet mode disables both.

The logger has its own handler and does not propagate, so an application's root handler prints no duplicates. To route
the messages to the root logger instead, clear `logger.handlers` and set `logger.propagate` to True.
"""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")

BAR_DELAY_SECONDS = 1
INTERACTIVE_REFRESH_SECONDS = 0.2
LOG_FILE_REFRESH_SECONDS = 30

_quiet_mode = ContextVar("quiet_mode", default=False)
_logged_warnings: set[str] = set()


class _TqdmHandler(logging.Handler):
    """Writes to the current `sys.stderr` without corrupting an active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            tqdm.write(self.format(record), file=sys.stderr)
        except Exception:
            self.handleError(record)


def _filter_record(record: logging.LogRecord) -> bool:
    """Drop `record` in quiet mode. Otherwise escape its control characters, which may come from an input file."""
    if is_quiet():
        return False
    record.msg = "".join(char if char.isprintable() else repr(char)[1:-1] for char in record.getMessage())
    record.args = ()
    return True


logger = logging.getLogger("claimsift")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.WARNING)
if not logger.handlers:  # the application has not configured it, and this module was not imported before
    logger.addHandler(_TqdmHandler())
    logger.propagate = False
logger.addFilter(_filter_record)


@contextmanager
def use_quiet_mode(enabled: bool) -> Iterator[None]:
    """Set quiet mode to `enabled` within the block, for the current thread only."""
    token = _quiet_mode.set(enabled)
    try:
        yield
    finally:
        _quiet_mode.reset(token)


def is_quiet() -> bool:
    return _quiet_mode.get()


def track_progress(items: Iterable[Item], description: str, total: int, unit: str) -> Iterator[Item]:
    """Yield `items` while updating a progress bar, which appears after `BAR_DELAY_SECONDS`."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        delay=BAR_DELAY_SECONDS,
        leave=False,
        mininterval=INTERACTIVE_REFRESH_SECONDS if is_interactive else LOG_FILE_REFRESH_SECONDS,
        disable=is_quiet(),
    ) as bar:
        for item in items:
            yield item
            bar.update()


def log_warning_once(message: str) -> None:
    """Log `message` as a warning at most once per process, since one command may parse a file several times."""
    if message not in _logged_warnings and not is_quiet():
        _logged_warnings.add(message)
        logger.warning(message, stacklevel=2)
