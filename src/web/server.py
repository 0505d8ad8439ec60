"""Serve the page and the HTTP API on loopback. Gradio's `launch` is not used: on Colab it creates a public link."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from threading import Thread
from typing import Any

import gradio as gr
import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, ConfigDict

from ..errors import InputError
from ..verifier import Verifier
from .page import PAGE_CSS, build_page
from .request_filter import RequestFilter, is_colab

HOST = "127.0.0.1"
IFRAME_HEIGHT_PIXELS = 800
STARTUP_POLL_SECONDS = 0.02


class CheckRequest(BaseModel):
    """The body of `POST /api/check`."""

    model_config = ConfigDict(extra="forbid")

    claim: str
    passages: list[str] = []


class Workbench:
    """A running server, which a notebook displays in an iframe.

    Attributes:
        port: The TCP port that the server listens on.
        url: The URL of the page.
    """

    def __init__(self, server: uvicorn.Server, thread: Thread, port: int) -> None:
        self._server = server
        self._thread = thread
        self.port = port
        self.url = f"http://{HOST}:{port}/"

    def wait(self) -> None:
        """Block until the server stops or the user presses Ctrl+C."""
        with suppress(KeyboardInterrupt):
            self._thread.join()

    def close(self) -> None:
        """Stop the server, and wait for its thread to exit."""
        self._server.should_exit = True
        self._thread.join()

    def _ipython_display_(self) -> None:
        if is_colab():
            from google.colab.output import serve_kernel_port_as_iframe

            serve_kernel_port_as_iframe(self.port, height=IFRAME_HEIGHT_PIXELS)
        else:
            from IPython.display import IFrame, display

            display(IFrame(self.url, "100%", IFRAME_HEIGHT_PIXELS))


def start_server(verifier: Verifier, claim_texts: Sequence[str], port: int) -> Workbench:
    """Bind `port`, load the models, and return once the server thread accepts requests."""
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on port {port}: {error}. Pass another --port, or 0 for a free port."
        ) from error
    verifier.warm_up()
    app = RequestFilter(_create_app(verifier, claim_texts))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
    thread = Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise InputError("The workbench server exited during startup. See the log above for the cause.")
        time.sleep(STARTUP_POLL_SECONDS)
    return Workbench(server, thread, listener.getsockname()[1])


def _create_app(verifier: Verifier, claim_texts: Sequence[str]) -> FastAPI:
    app = FastAPI()

    @app.post("/api/check")
    def check_claim(request: CheckRequest) -> Any:
        try:
            return verifier.check(request.claim, request.passages).to_records()[0]
        except InputError as error:
            raise HTTPException(422, str(error)) from None

    page = build_page(verifier, claim_texts)
    theme = gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["ui-monospace"])
    return gr.mount_gradio_app(
        app, page, "", theme=theme, css=PAGE_CSS, footer_links=[], ssr_mode=False, run_history=False
    )
