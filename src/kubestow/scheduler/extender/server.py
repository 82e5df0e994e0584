"""`kubestow extender`: serves the verbs to kube-scheduler over HTTP."""

import ssl
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TypeVar, cast

import msgspec
from aiohttp import web

from kubestow.api import kinds
from kubestow.api.errors import InputError
from kubestow.api.kinds import POD
from kubestow.api.pod import Pod
from kubestow.engine.scheduling.handle import Handle
from kubestow.kube.client import Client
from kubestow.kube.login import Login
from kubestow.kube.probe_server import listening_on
from kubestow.kube.probes import Probes
from kubestow.live.decoding import Decoding
from kubestow.live.node_topology import TopologyRules
from kubestow.scheduler import metrics
from kubestow.scheduler.extender.handlers import Handlers, Undecided
from kubestow.scheduler.extender.node_names import NodeNames
from kubestow.scheduler.extender.protocol import BindRequest, FilterReply, NodesRequest, PreemptRequest
from kubestow.scheduler.live_cluster import EventHandler, LiveCluster
from kubestow.scheduler.lock import CacheLock

T = TypeVar("T")
R = TypeVar("R")

KINDS = (kinds.POD, kinds.NODE, kinds.NODE_RESOURCE_TOPOLOGY, kinds.POD_DISRUPTION_BUDGET)
DEVICE_KINDS = (kinds.DEVICE_CLASS, kinds.RESOURCE_SLICE, kinds.RESOURCE_CLAIM)
"""Only the pack strategy looks at these."""
MAX_BYTES = 16 << 20


def mutual_tls(certificate: Path, key: Path, client_ca: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(f"{certificate} and {key}: not a certificate with its key: {error}") from None
    try:
        context.load_verify_locations(client_ca)
    except OSError as error:
        raise InputError(f"{client_ca}: not a certificate authority: {error}") from None
    return context


async def run(
    probes: Probes,
    *,
    login: Login,
    handle: Handle,
    rules: TopologyRules,
    address: tuple[str, int],
    tls: ssl.SSLContext | None,
) -> None:
    async with Client(login, name="kubestow-extender") as client:
        cluster = LiveCluster(client, handle, KINDS + DEVICE_KINDS if handle.strategy == "pack" else KINDS, rules)
        handlers = Handlers(cluster)
        async with cluster.following(EventHandler()), AsyncExitStack() as stack:
            runner = web.AppRunner(application(handlers, cluster.lock), access_log=None, shutdown_timeout=5)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            with listening_on(*address):
                await web.TCPSite(runner, address[0] or None, address[1], ssl_context=tls, backlog=1024).start()
            probes.ready_when("cluster", lambda: cluster.ready)
            await handlers.requeuer.run()


def application(handlers: Handlers, lock: CacheLock) -> web.Application:
    decode = Decoding(POD)

    def pod_of(raw: msgspec.Raw) -> Pod:
        pod = cast(Pod, decode(raw, "v1"))
        if not (pod.name and pod.spec.containers):
            raise ValueError("`Pod` needs a name and containers")
        return pod

    def nodes(body: bytes) -> tuple[NodesRequest, Pod, NodeNames]:
        request = msgspec.json.decode(body, type=NodesRequest)
        return request, pod_of(request.pod), request.names()

    def victims(body: bytes) -> tuple[PreemptRequest, Pod]:
        request = msgspec.json.decode(body, type=PreemptRequest)
        return request, pod_of(request.pod)

    async def filter(asked: tuple[NodesRequest, Pod, NodeNames]) -> object:
        request, pod, names = asked
        try:
            return request.reply(names, await lock.run_inline(handlers.filter, pod, names))
        except Undecided as error:
            return FilterReply(error=str(error))

    async def prioritize(asked: tuple[NodesRequest, Pod, NodeNames]) -> object:
        return await lock.run_inline(handlers.prioritize, *asked[1:])

    async def preempt(asked: tuple[PreemptRequest, Pod]) -> object:
        return await lock.run(handlers.preempt, asked[1], asked[0].victims())

    served = web.Application(client_max_size=MAX_BYTES)
    _route(served, "filter", nodes, filter)
    _route(served, "prioritize", nodes, prioritize)
    _route(served, "preempt", victims, preempt)
    _route(served, "bind", msgspec.json.Decoder(BindRequest).decode, handlers.bind)
    return served


def _route(served: web.Application, verb: str, read: Callable[[bytes], T], answer: Callable[[T], Awaitable[R]]) -> None:
    seconds = metrics.DECIDING.labels(verb)

    async def handle(request: web.Request) -> web.Response:
        if "Origin" in request.headers:  # a web page can reach loopback too
            raise web.HTTPForbidden(text="not for browsers\n")
        if (request.content_length or 0) > MAX_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BYTES, request.content_length or 0)
        try:
            body = await request.read()
        except (web.RequestPayloadError, ConnectionError):
            raise web.HTTPBadRequest(text="the body is broken\n") from None
        with seconds.time():
            try:
                asked = read(body)
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                raise web.HTTPBadRequest(text=f"not a {verb} request: {str(error)[:500]!a}\n") from None
            return web.Response(body=msgspec.json.encode(await answer(asked)), content_type="application/json")

    served.router.add_post(f"/{verb}", handle)
