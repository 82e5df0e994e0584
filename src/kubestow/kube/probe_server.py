"""Serves the probes. It uses h11, so that a role which never talks to the API server does not load aiohttp."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator
from functools import partial
from http import HTTPStatus

import h11

from kubestow.api.errors import InputError
from kubestow.kube.probes import Probes, Response

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 30


@contextlib.contextmanager
def listening_on(host: str, port: int) -> Iterator[None]:
    """Turns the failure to open this address into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None


@contextlib.asynccontextmanager
async def serving(probes: Probes, host: str, port: int) -> AsyncIterator[asyncio.Server]:
    with listening_on(host, port):
        server = await asyncio.start_server(partial(_exchange, probes), host or None, port)
    with contextlib.closing(server):
        yield server


async def _exchange(probes: Probes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """One request for each connection."""
    http = h11.Connection(h11.SERVER)
    # Python 3.11 logs a traceback if this task ends cancelled, which it would when the role stops.
    with contextlib.closing(writer), contextlib.suppress(OSError, h11.RemoteProtocolError, asyncio.CancelledError):
        async with asyncio.timeout(_REQUEST_SECONDS):
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await reader.read(4096))
            if not isinstance(request, h11.Request):
                return
            status, body, content_type = _response(probes, request)
            headers = [("Content-Type", content_type), ("Content-Length", str(len(body))), ("Connection", "close")]
            writer.write(http.send(h11.Response(status_code=status, reason=status.phrase, headers=headers)))
            if request.method != b"HEAD":
                writer.write(http.send(h11.Data(body)))
            await writer.drain()


def _response(probes: Probes, request: h11.Request) -> Response:
    if request.method not in (b"GET", b"HEAD"):
        return Response(HTTPStatus.METHOD_NOT_ALLOWED)
    try:
        return probes.get(request.target.decode().partition("?")[0])
    except Exception:
        log.exception("Cannot answer a request")
        return Response(HTTPStatus.INTERNAL_SERVER_ERROR)
