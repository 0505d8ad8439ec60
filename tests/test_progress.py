import logging
from logging.handlers import BufferingHandler

import pytest

from claimsift.progress import log_warning_once, logger, use_quiet_mode


def test_logger_writes_plain_message_to_stderr(capsys):
    logger.warning("Skipped 50% of the rows.")
    captured = capsys.readouterr()
    assert captured.err == "Skipped 50% of the rows.\n"
    assert captured.out == ""


def test_logger_escapes_control_characters_in_arguments(capsys):
    logger.warning("Skipped %s.", "a\x1b[31m\nb")
    assert capsys.readouterr().err == "Skipped a\\x1b[31m\\nb.\n"


def test_logger_is_silent_in_quiet_mode(capsys):
    with use_quiet_mode(True):
        logger.warning("Skipped a row.")
    assert capsys.readouterr().err == ""


@pytest.fixture
def application_handler():
    handler = BufferingHandler(capacity=10)
    logging.getLogger("claimsift").addHandler(handler)
    yield handler
    logging.getLogger("claimsift").removeHandler(handler)


def test_logger_passes_records_to_application_handler(application_handler):
    logger.warning("Skipped %d rows.", 2)
    assert [record.getMessage() for record in application_handler.buffer] == ["Skipped 2 rows."]


def test_log_warning_once_logs_first_call_outside_quiet_mode(capsys, tmp_path):
    message = f"Skipped {tmp_path}."
    with use_quiet_mode(True):
        log_warning_once(message)
    log_warning_once(message)
    log_warning_once(message)
    assert capsys.readouterr().err == f"{message}\n"
