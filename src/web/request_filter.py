"""ASGI middleware that accepts only requests from the workbench page and from local programs."""

import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse

MAX_BODY_BYTES = 2_000_000
LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
COLAB_PROXY_SUFFIXES = (".googleusercontent.com", ".colab.dev")
# An allowlist, because Gradio also has routes that read, upload and download files.
_ALLOWED_PATHS = re.compile(
    r"/(|api/check|config/?|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/(?!.*\.\.)[\w./@-]+"
    r"|gradio_api/(info/?|app_id|queue/join|queue/data|heartbeat/\w+|cancel|startup-events))"
)
_CONTENT_SECURITY_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; "
    "frame-ancestors 'self' http://localhost:* http://127.0.0.1:* vscode-webview: vscode-file:"
)
_COLAB_FRAME_ANCESTORS = " https://*.google.com https://*.googleusercontent.com"

AsyncCallable = Callable[..., Awaitable[Any]]


class RequestFilter:
    """Rejects disallowed HTTP requests, and adds a Content-Security-Policy header to the responses of `app`."""

    def __init__(self, app: AsyncCallable) -> None:
        self._app = app

    async def __call__(self, scope: dict[str, Any], receive: AsyncCallable, send: AsyncCallable) -> None:
        async def send_with_policy(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                policy = _CONTENT_SECURITY_POLICY + (_COLAB_FRAME_ANCESTORS if is_colab() else "")
                MutableHeaders(scope=message)["Content-Security-Policy"] = policy
            await send(message)

        if scope["type"] == "http":
            error_response = _validate_request(scope["method"], scope["path"], Headers(scope=scope))
            if error_response is not None:
                await error_response(scope, receive, send)
                return
        await self._app(scope, receive, send_with_policy)


def is_colab() -> bool:
    return "google.colab" in sys.modules


def _validate_request(method: str, path: str, headers: Mapping[str, str]) -> PlainTextResponse | None:
    """Return the error response for a disallowed request, or None if the request is allowed."""
    if not _is_allowed_host(headers.get("host", "")):
        return PlainTextResponse("The Host header must be 127.0.0.1 or localhost.", 403)
    if _is_cross_origin(method, path, headers):
        return PlainTextResponse("Cross-origin requests are not allowed.", 403)
    if not _ALLOWED_PATHS.fullmatch(path):
        return PlainTextResponse("Not found.", 404)
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return PlainTextResponse(f"The request body must have a Content-Length of at most {MAX_BODY_BYTES:,}.", 413)
    return None


def _is_allowed_host(host: str) -> bool:
    """Check the Host header, which prevents DNS rebinding."""
    hostname = host.rpartition(":")[0] or host
    return hostname in LOOPBACK_HOSTS or (is_colab() and hostname.endswith(COLAB_PROXY_SUFFIXES))


def _is_cross_origin(method: str, path: str, headers: Mapping[str, str]) -> bool:
    """Return whether another origin sent the request. Following a link to the page does not count."""
    if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        is_navigation = (method, path, headers.get("sec-fetch-mode")) == ("GET", "/", "navigate")
        return not is_navigation
    if is_colab():  # behind its proxy Origin differs from Host, so only Sec-Fetch-Site can be checked
        return False
    return "origin" in headers and urlsplit(headers["origin"]).netloc != headers["host"]
