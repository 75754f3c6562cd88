"""What happens around every request: its id, its log line, its timing, and headers for browsers."""

import os
import re
import time
from collections.abc import Callable
from urllib.parse import unquote

import structlog
from prometheus_client import Histogram
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.errors import error_response
from schemas.errors import Code
from service.errors import ServiceError

log = structlog.get_logger()

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_METHODS = ("GET", "PUT", "POST", "DELETE", "HEAD", "OPTIONS")
_PROBES = ("/healthz", "/readyz")
_LONG_LIVED = ("/events", "/events/stream", "/agent/poll")


class Observed:
    def __init__(self, app: ASGIApp, latency: Histogram) -> None:
        self._app = app
        self._latency = latency

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = next((value for name, value in scope["headers"] if name == b"x-request-id"), b"")
        scope["request_id"] = request_id = given.decode() if _REQUEST_ID.fullmatch(given) else os.urandom(8).hex()
        _keep_encoded_slashes(scope)
        started, status = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                ours = (b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message["headers"], *ours]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            log.exception("request_failed", request_id=request_id)
            if not status:
                error = ServiceError(Code.INTERNAL_ERROR, "The service's log has the cause, under this request_id.")
                await error_response(error, scope)(scope, receive, send_with_headers)
        self._record(scope, status, time.perf_counter() - started)
        return None

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        if not route.endswith(_LONG_LIVED):
            method = scope["method"] if scope["method"] in _METHODS else "other"
            self._latency.labels(method, route, str(status)).observe(seconds)
        if route not in _PROBES or status != 200:
            caller = scope.get("caller")
            # Not the query, where somebody may have put a token.
            log.info(
                "request",
                request_id=scope["request_id"],
                method=scope["method"],
                path=scope["path"][:1_000],
                status=status,
                ms=round(seconds * 1_000, 1),
                caller=caller.name if caller else None,
            )


def _keep_encoded_slashes(scope: Scope) -> None:
    """The server decodes %2F before routing, which would split an id such as `team/job-1`."""
    raw = scope.get("raw_path") or b""
    if b"%" in raw:
        parts = (unquote(part).replace("%", "%25") for part in raw.decode("latin-1").split("/"))
        scope["path"] = "/".join(part.replace("/", "%2F").replace("\n", "%0A") for part in parts)


class ReloadableCors(CORSMiddleware):
    def __init__(self, app: ASGIApp, origins: Callable[[], list[str]]) -> None:
        super().__init__(
            app,
            allow_methods=_METHODS,
            allow_headers=["Authorization", "Idempotency-Key", "Last-Event-ID", "X-Request-ID"],
            expose_headers=["X-Request-ID", "Retry-After"],
        )
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (super().__call__ if self._origins() else self.app)(scope, receive, send)

    def is_allowed_origin(self, origin: str) -> bool:
        return origin.lower() in self._origins() or "*" in self._origins()
