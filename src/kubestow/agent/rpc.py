"""gRPC over the node's Unix sockets, with grpclib: grpcio's core and threads take much more memory."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Cardinality, Handler
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from grpclib.server import Server, Stream
from h2.exceptions import H2Error

from kubestow.agent import sockets

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)
Methods = Mapping[str, Handler]
"""By path, such as `/v1beta1.DevicePlugin/Allocate`."""


class CallFailed(Exception):
    """No answer came, or the answer is an error."""


async def call(path: Path, method: str, request: Message, answer: type[Response], timeout: float) -> Response:
    """One call, on a connection of its own, so that a restart of the other side needs no handling."""
    try:
        async with asyncio.timeout(timeout), Channel(path=str(path)) as channel:
            return await UnaryUnaryMethod(channel, method, type(request), answer)(request)
    except GRPCError as error:
        raise CallFailed(error.message or error.status.name) from None
    except TimeoutError:
        raise CallFailed(f"no answer in {timeout:g} s") from None
    except OSError as error:
        raise CallFailed(error.strerror or str(error)) from None
    except (StreamTerminatedError, ProtocolError, H2Error) as error:
        raise CallFailed(str(error)) from None


def unary(method: Callable[[Request], Awaitable[Response]], request: type[Request], answer: type[Response]) -> Handler:
    async def handle(stream: "Stream[Any, Response]") -> None:
        await stream.send_message(await method(await stream.recv_message() or request()))

    return Handler(handle, Cardinality.UNARY_UNARY, request, answer)


def streaming(
    method: Callable[[], AsyncGenerator[Response, None]], request: type[Message], answer: type[Response]
) -> Handler:
    async def handle(stream: "Stream[Any, Response]") -> None:
        await stream.recv_message()
        try:
            async with contextlib.aclosing(method()) as messages:
                async for message in messages:
                    await stream.send_message(message)
        except asyncio.CancelledError:
            # A server that closes keeps its connections, so the client must be told.
            with contextlib.suppress(StreamTerminatedError, ProtocolError, H2Error):
                await stream.cancel()
            raise

    return Handler(handle, Cardinality.UNARY_STREAM, request, answer)


class _Service:
    def __init__(self, methods: Methods) -> None:
        self._methods = methods

    def __mapping__(self) -> Methods:
        return self._methods


@contextlib.asynccontextmanager
async def serving(path: Path, methods: Methods) -> AsyncIterator[sockets.Stamp]:
    """Yields the socket's stamp. One that has been put in its place is left there at the end. Raises OSError."""
    # The kubelet dials as soon as it sees a socket, so this one listens before it gets its name.
    draft, server = path.with_name(f".{secrets.token_hex(4)}.sock"), Server([_Service(methods)])
    with contextlib.ExitStack() as stack:
        listening = stack.enter_context(socket.socket(socket.AF_UNIX))
        listening.bind(str(draft))
        stack.callback(draft.unlink, missing_ok=True)
        await server.start(sock=listening)
        stack.callback(server.close)
        own = sockets.stamp(draft)
        draft.replace(path)
        try:
            yield own
        finally:
            if sockets.stamp(path) == own:
                path.unlink(missing_ok=True)
