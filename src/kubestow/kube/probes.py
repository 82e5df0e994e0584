"""Liveness, readiness and metrics over HTTP. The role's own event loop answers, so they stall if it does."""

import time
from collections.abc import Callable
from functools import partial

import msgspec
import prometheus_client
from aiohttp import web

from kubestow.api.meta import encode_hook

Check = Callable[[], object]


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

    def application(self) -> web.Application:
        application = web.Application()
        application.router.add_get("/healthz", partial(self._probe, readiness=False))
        application.router.add_get("/health", partial(self._probe, readiness=False))
        application.router.add_get("/readyz", partial(self._probe, readiness=True))
        application.router.add_get("/metrics", _metrics)
        application.router.add_get("/{name}", self._page)
        return application

    async def _probe(self, _: web.Request, readiness: bool) -> web.Response:
        checks = list(self._alive.items())
        if readiness:
            checks += (self._ready or {"start-up": lambda: False}).items()
        failing = [name for name, check in checks if not check()]
        return (
            web.Response(status=503, text=f"failing: {', '.join(failing)}\n") if failing else web.Response(text="ok\n")
        )

    async def _page(self, request: web.Request) -> web.Response:
        if content := self._pages.get(request.match_info["name"]):
            return web.Response(
                body=msgspec.json.encode(content(), enc_hook=encode_hook), content_type="application/json"
            )
        raise web.HTTPNotFound


async def _metrics(_: web.Request) -> web.Response:
    headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)
