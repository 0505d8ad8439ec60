"""`serve` starts the workbench: a local web page and HTTP API for testing claims and templates with a `Verifier`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.fetch import COURSE_FILES
from ..errors import InputError
from ..store.inputs import InputData, is_path
from ..verifier import Verifier

if TYPE_CHECKING:
    from .server import Workbench

DEFAULT_PORT = 7860
MAX_LISTED_CLAIMS = 500


def serve(verifier: Verifier, claims: InputData | None = None, *, port: int = DEFAULT_PORT) -> "Workbench":
    """Load the models, and serve the workbench and the HTTP API on 127.0.0.1 in a background thread.

    Args:
        verifier: Handles every request.
        claims: A path or in-memory claims to list on the page. Defaults to the training claims.
        port: The TCP port. 0 selects a free port.

    Returns:
        The running server. A notebook displays it inline, and `close()` stops it.

    Raises:
        InputError: Gradio is not installed, `claims` is invalid or is the course's test set, or `port` is unavailable.
    """
    if not find_spec("gradio"):
        raise InputError('The workbench requires Gradio. Install it with `pip install "gradio>=6.34"`.')
    if is_path(claims) and Path(str(claims)).name == COURSE_FILES["test"].name:
        raise InputError(
            f"claims={str(claims)!r} is the course's test set, which must not be inspected. "
            "Pass the dev claims, or omit `claims`."
        )
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # Gradio sends analytics at import time
    from .server import start_server

    return start_server(verifier, verifier.list_claim_texts(claims)[:MAX_LISTED_CLAIMS], port)
