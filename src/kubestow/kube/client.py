"""A thin client of the API server. Single objects are JSON values; lists and watches give bytes to decode."""

import asyncio
import random
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Literal, Self, TypeVar

import aiohttp
import msgspec
from prometheus_client import Counter
from yarl import URL

from kubestow.api.meta import decode_hook, encode_hook
from kubestow.kube.backoff import Backoff
from kubestow.kube.errors import Gone, Unreachable, rejection
from kubestow.kube.login import Login
from kubestow.kube.resources import Resource

T = TypeVar("T")
Query = Mapping[str, str | int]

ATTEMPTS = 5
PAGE_SIZE = 500
WATCH_SECONDS = (300, 600)
# The server gives up on a request after 60 s, and its own message is the better one.
SILENCE_SECONDS = 70
PROTOBUF = "vnd.kubernetes.protobuf"
PATCH_TYPES = {"merge": "merge-patch+json", "strategic": "strategic-merge-patch+json"}

REQUESTS = Counter("kubestow_api_requests", "Requests to the API server; code 0 is no answer.", ["method", "code"])


class ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    """Items of built-in kinds have no `kind` or `apiVersion`."""

    metadata: ListMeta
    items: list[msgspec.Raw]


class WatchEvent(msgspec.Struct, gc=False):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: msgspec.Raw


def decoder(kind: type[T]) -> Callable[[msgspec.Raw], T]:
    """Decodes an item of a list or a watch as an API type."""
    return msgspec.json.Decoder(kind, dec_hook=decode_hook).decode


class Client:
    """Use with `async with`. Failures are `KubeError`s.

    A request is tried again only where that cannot repeat a write: a read, a connection that was never made, stale
    credentials, and an answer with Retry-After. An empty `namespace` means a cluster-scoped object, or all namespaces.
    """

    def __init__(self, login: Login, *, name: str = "kubestow") -> None:
        """`name` is the user agent, and the field manager of what this client writes."""
        self.login, self.name, self.namespace = login, name, login.namespace

    async def __aenter__(self) -> Self:
        # With a limit on connections, watches and a burst of writes could keep a lease from being renewed.
        connector = aiohttp.TCPConnector(limit=0, socket_factory=_socket_with_keepalive)
        headers = {"User-Agent": self.name, "Accept": "application/json, */*"}
        self._session = aiohttp.ClientSession(connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, resource: Resource, name: str, *, namespace: str = "", subresource: str = "") -> Any:
        return await self.request("GET", resource.path(name, namespace, subresource))

    async def create(self, resource: Resource, body: object, *, namespace: str = "") -> Any:
        return await self.request("POST", resource.path(None, namespace), body)

    async def post(self, resource: Resource, name: str, body: object, *, namespace: str = "", subresource: str) -> Any:
        """Create a subresource, such as a pod's `binding` or `eviction`."""
        return await self.request("POST", resource.path(name, namespace, subresource), body)

    async def replace(
        self, resource: Resource, name: str, body: object, *, namespace: str = "", subresource: str = ""
    ) -> Any:
        """Raises Conflict unless the body's resourceVersion is still current."""
        return await self.request("PUT", resource.path(name, namespace, subresource), body)

    async def patch(
        self,
        resource: Resource,
        name: str,
        body: object,
        *,
        namespace: str = "",
        subresource: str = "",
        type: Literal["merge", "strategic"] = "merge",
    ) -> Any:
        path = resource.path(name, namespace, subresource)
        return await self.request("PATCH", path, body, content_type=PATCH_TYPES[type])

    async def apply(
        self,
        resource: Resource,
        name: str,
        body: Mapping[str, Any],
        *,
        namespace: str = "",
        subresource: str = "",
        force: bool = False,
    ) -> Any:
        """Server-side apply; kind and name are filled in. Without `force`, another manager's field is a Conflict."""
        metadata = {**body.get("metadata", {}), "name": name}
        whole = {**body, "apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
        path, query = (
            resource.path(name, namespace, subresource),
            {"fieldManager": self.name, "force": str(force).lower()},
        )
        return await self.request("PATCH", path, whole, query=query, content_type="apply-patch+yaml")

    async def delete(self, resource: Resource, name: str, *, namespace: str = "", uid: str = "") -> Any:
        """With `uid`, a newer object of the same name is a Conflict and stays."""
        options = {"preconditions": {"uid": uid} if uid else None}
        return await self.request("DELETE", resource.path(name, namespace), options)

    async def list(
        self,
        resource: Resource,
        decode: Callable[[msgspec.Raw], T],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
    ) -> list[T]:
        """All objects as of one moment. Starts again if that moment expires between pages."""
        attempts = ATTEMPTS
        while True:
            try:
                pages = self.pages(resource, namespace=namespace, labels=labels, fields=fields)
                return [decode(item) async for page in pages for item in page.items]
            except Gone:
                if not (attempts := attempts - 1):
                    raise

    async def pages(
        self, resource: Resource, *, namespace: str = "", labels: str = "", fields: str = "", size: int = PAGE_SIZE
    ) -> AsyncIterator[Page]:
        """A list, a page at a time. Raises Gone if it takes so long that the server forgets it."""
        query: dict[str, str | int] = {"labelSelector": labels, "fieldSelector": fields, "limit": size}
        while True:
            page = self._decode(await self._read("GET", resource.path(None, namespace), query), Page)
            yield page
            if not page.metadata.next:
                return
            query["continue"] = page.metadata.next

    @asynccontextmanager
    async def watch(
        self, resource: Resource, version: str, *, namespace: str = "", labels: str = "", fields: str = ""
    ) -> AsyncIterator[AsyncIterator[WatchEvent]]:
        """The changes after `version`, with bookmarks, for some minutes. Not retried: the caller must know of a gap."""
        seconds = random.randint(*WATCH_SECONDS)
        query: Query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        path = resource.path(None, namespace)
        with self._reaching("GET"):
            response = await self._send("GET", path, query, silence=seconds + SILENCE_SECONDS)
        async with response:
            with self._reaching():
                if response.status != 200:
                    raise rejection(await response.read(), response.status)
            yield self._changes(response)

    async def _changes(self, response: aiohttp.ClientResponse) -> AsyncIterator[WatchEvent]:
        # aiohttp's own line reader fails above 512 KiB, and objects can be larger.
        rest = b""
        with self._reaching():
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    change = self._decode(line, WatchEvent)
                    if change.type == "ERROR":
                        raise rejection(bytes(change.object))
                    yield change

    async def request(
        self, method: str, path: str, body: object = None, *, query: Query | None = None, content_type: str = "json"
    ) -> Any:
        """Any request whose answer is JSON. The body may hold API types."""
        payload = None if body is None else msgspec.json.encode(body, enc_hook=encode_hook)
        return self._decode(await self._read(method, path, query or {}, payload, content_type), object)

    async def protobuf(self, method: str, path: str, payload: bytes | None = None) -> bytes:
        """For the rare write that must leave embedded JSON byte for byte as it is."""
        return await self._read(method, path, {}, payload, PROTOBUF)

    async def _read(
        self, method: str, path: str, query: Query, payload: bytes | None = None, content_type: str = "json"
    ) -> bytes:
        backoff, attempts = Backoff(), ATTEMPTS
        while True:
            attempts -= 1
            try:
                with self._reaching(method):
                    async with await self._send(method, path, query, payload, content_type) as response:
                        content = await response.read()
            except Unreachable as error:
                if not attempts or not _may_repeat(method, error.__cause__):
                    raise
                await backoff.sleep()
                continue
            if response.status < 300:
                return content
            asked = response.headers.get("Retry-After", "")
            if attempts and response.status in (429, 503) and asked.isdecimal():
                await asyncio.sleep(min(int(asked), 60) + backoff.delay())
            elif attempts and method == "GET" and response.status in (429, 500, 502, 503, 504):
                await backoff.sleep()
            else:
                raise rejection(content, response.status)

    async def _send(
        self,
        method: str,
        path: str,
        query: Query,
        payload: bytes | None = None,
        content_type: str = "json",
        silence: float = SILENCE_SECONDS,
    ) -> aiohttp.ClientResponse:
        url = URL(self.login.url + path, encoded=True).with_query({key: each for key, each in query.items() if each})
        accept = [("Accept", f"application/{PROTOBUF}")] if content_type == PROTOBUF else []
        rejected = None
        while True:
            credentials = await self.login.credentials(rejected)
            response = await self._session.request(
                method,
                url,
                data=payload,
                headers=[*credentials.headers, ("Content-Type", f"application/{content_type}"), *accept],
                ssl=credentials.tls,
                server_hostname=self.login.server_name,
                proxy=self.login.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=silence),
            )
            REQUESTS.labels(method, response.status).inc()
            if response.status != 401 or rejected:
                return response
            response.release()
            rejected = credentials

    @contextmanager
    def _reaching(self, counted_as: str | None = None) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            if counted_as:
                REQUESTS.labels(counted_as, 0).inc()
            raise Unreachable(f"cannot reach {self.login.url}: {_cause(error)}") from error

    def _decode(self, content: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(content, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Unreachable(f"{self.login.url} does not answer like an API server: {error}") from None


def _may_repeat(method: str, cause: BaseException | None) -> bool:
    if isinstance(cause, aiohttp.ClientSSLError | TimeoutError):
        return False  # The first would fail again, and the second has taken long enough.
    return method == "GET" or isinstance(cause, aiohttp.ClientConnectorError)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return "connection refused" if isinstance(error.os_error, ConnectionRefusedError) else str(error.os_error)
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP {error.status}: {error.message}"  # Its own text has the proxy's URL, password included.
    return str(error) or type(error).__name__


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A watch on a dead connection looks like a quiet one. The kernel tells them apart in 30 s."""
    result = socket.socket(*address[:3])
    result.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}.items():
        if hasattr(socket, option):
            result.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return result
