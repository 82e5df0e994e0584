"""The life of a long-running role: logs, probes and metrics around it, and a clean stop on a signal."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import nullcontext
from typing import Any

import prometheus_client

from kubestow.api.errors import InputError
from kubestow.kube import logs, probe_server
from kubestow.kube.errors import KubeError
from kubestow.kube.probes import Probes

Role = Callable[[Probes], Coroutine[Any, Any, object]]
log = logging.getLogger(__name__)

# Under the 30 s that a pod gets by default, so that the log says why it ended.
STOP_SECONDS = 20


def serve(role: Role, *, listen: tuple[str, int] | None, log_level: str) -> None:
    """Run the role until SIGTERM or SIGINT cancels it. Errors other than InputError are logged, with exit 1."""
    logs.configure(log_level)
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        asyncio.run(_run(role, listen))
    except Exception as failure:
        for error in _leaves(failure):
            if isinstance(error, InputError):
                raise error from None
            log.error("Failed", extra={"error": str(error)}, exc_info=None if isinstance(error, KubeError) else error)
        raise SystemExit(1) from None


async def _run(role: Role, listen: tuple[str, int] | None) -> None:
    probes, stop = Probes(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, lambda: _abort() if stop.is_set() else stop.set())
    async with probe_server.serving(probes, *listen) if listen else nullcontext():
        working, stopping = asyncio.create_task(role(probes)), asyncio.create_task(stop.wait())
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        log.info("Stopping")
        probes.ready_when("stopping", lambda: False)
        if stop.is_set():
            # A thread, because what hangs may be the event loop, or a worker that the interpreter waits for.
            deadline = threading.Timer(STOP_SECONDS, _abort)
            deadline.daemon = True
            deadline.start()
        working.cancel()
        await asyncio.wait([working])
        if not working.cancelled():
            working.result()


def _abort() -> None:
    log.error("Ending without a clean stop")
    os._exit(1)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error
