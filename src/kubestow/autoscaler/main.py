"""Puts the role together."""

import asyncio
from contextlib import AsyncExitStack

from kubestow.api.kind import ReadBy
from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.context import AutoscalingContext
from kubestow.autoscaler.groups.node_group_store import NodeGroupStore
from kubestow.autoscaler.loop import Loop
from kubestow.autoscaler.provider import Connect, ProviderSettings
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.kube.client import Client
from kubestow.kube.events import Recorder
from kubestow.kube.leader import Election
from kubestow.kube.login import log_in
from kubestow.kube.probes import Probes
from kubestow.live import LiveCache
from kubestow.manifests.registry import read_by

NAME = "kubestow-autoscaler"
_STUCK_SECONDS = 600
# An object of these kinds that is left out or stale could make a node look emptier, or a drain safer.
_VITAL_KINDS = ("Node ", "PodDisruptionBudget ")


async def run(
    probes: Probes,
    *,
    connect: Connect,
    cloud: ProviderSettings,
    settings: AutoscalerSettings,
    options: ScalingOptions,
    handle: Handle,
    elect: bool,
    namespace: str | None,
) -> None:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(log_in(cloud.kubeconfig, cloud.context), name=NAME))
        provider = await stack.enter_async_context(connect(cloud))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        cache = LiveCache(client, [*read_by(ReadBy.AUTOSCALER), *handle.kinds], handle.version, handle.feature_gates)
        election = Election(client, NAME, namespace or client.namespace) if elect and not settings.dry_run else None

        def halt_reason() -> str:
            if election and not election.leading:
                return "this replica does not hold the lease"
            faults = [f"{kind} is not in sync: {why}" for kind, why in cache.out_of_sync.items()]
            faults += [f"cannot read {each}" for each in cache.unreadable if each.startswith(_VITAL_KINDS)]
            return faults[0] if faults else ""

        recorder = Recorder(client, NAME)
        context = AutoscalingContext(
            client, provider, NodeGroupStore(client, dry_run=settings.dry_run), recorder, settings, halt_reason, Clock()
        )
        loop = Loop(context, cache, handle, options)
        probes.ready_when("cache", lambda: cache.in_sync)
        probes.page("status", lambda: loop.report.document | {"leader": not election or election.leading})
        for work in (cache.run(), recorder.run(), loop.listen()):
            tasks.create_task(work)

        async def lead() -> None:
            await cache.synced()
            await loop.run(probes.watchdog("loop", _STUCK_SECONDS + settings.scan_interval.total_seconds()))

        await (election.run(lead) if election else lead())
