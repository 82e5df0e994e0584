"""Liveness, readiness and metrics over HTTP. The role's own event loop answers, so they stall if it does."""

import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

import msgspec
import prometheus_client

from kubestow.api.meta import encode_hook

Check = Callable[[], object]
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"


class Probes:
    """A role is ready once it has at least one readiness check, and all checks of both sorts are true."""

    def __init__(self) -> None:
        self._alive: dict[str, Check] = {}
        self._ready: dict[str, Check] = {}
        self._pages: dict[str, Callable[[], object]] = {}

    def alive_when(self, name: str, check: Check) -> None:
        """For faults that a restart cures. An API server outage is not one."""
        self._alive[name] = check

    def ready_when(self, name: str, check: Check) -> None:
        self._ready[name] = check

    def watchdog(self, name: str, seconds: float) -> Callable[[], None]:
        """A function that a loop must call at least every so many seconds, or liveness fails."""
        last = time.monotonic()

        def beat() -> None:
            nonlocal last
            last = time.monotonic()

        self.alive_when(name, lambda: time.monotonic() - last < seconds)
        return beat

    def page(self, name: str, content: Callable[[], object]) -> None:
        """Serve `content()` as JSON at `/name`."""
        self._pages[name] = content

    def get(self, path: str) -> Response:
        if path in ("/healthz", "/health", "/readyz"):
            return self._probe(readiness=path == "/readyz")
        if path == "/metrics":
            return Response(HTTPStatus.OK, prometheus_client.generate_latest(), _METRICS_TYPE)
        if content := self._pages.get(path.removeprefix("/")):
            return Response(HTTPStatus.OK, msgspec.json.encode(content(), enc_hook=encode_hook), "application/json")
        return Response(HTTPStatus.NOT_FOUND, b"not found\n")

    def _probe(self, *, readiness: bool) -> Response:
        checks = list(self._alive.items())
        if readiness:
            checks += (self._ready or {"start-up": lambda: False}).items()
        if failing := [name for name, check in checks if not check()]:
            return Response(HTTPStatus.SERVICE_UNAVAILABLE, f"failing: {', '.join(failing)}\n".encode())
        return Response(HTTPStatus.OK, b"ok\n")
