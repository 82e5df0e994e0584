"""Puts the agent together. Its parts are coroutines that run side by side and report through the probes."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from prometheus_client import REGISTRY

from kubestow.agent.devices import HostDevices, PluginMetrics, PluginRunner, ResourceSpec
from kubestow.agent.own_node import OwnNode
from kubestow.agent.sysfs import read_machine
from kubestow.agent.topology.adapter import KubeletAdapter
from kubestow.agent.topology.configz import Configz
from kubestow.agent.topology.exporter import Exporter, known_formats
from kubestow.agent.topology.kubelet_config import ConfigFiles, ConfigSource, first_of
from kubestow.agent.topology.pod_resources import PodResources
from kubestow.api.errors import InputError
from kubestow.kube.client import Client
from kubestow.kube.login import log_in
from kubestow.kube.probes import Probes
from kubestow.kube.service import Role

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """Where the agent finds the machine and its kubelet."""

    sysfs: Path
    kubelet: Path
    plugins: Path
    endpoints: Sequence[Path]
    kubelet_config: Path | None
    kubelet_drop_ins: Path | None


@dataclass(frozen=True)
class ClusterAccess:
    kubeconfig: str | None
    context: str | None
    node_name: str
    namespace: str | None


@dataclass(frozen=True)
class Export:
    formats: Sequence[str]
    skip_devices: Sequence[str]
    zone_types: Mapping[str, str]
    sibling_distance: int
    takeover_after: float


async def run(
    probes: Probes,
    *,
    host: Host,
    cluster: ClusterAccess,
    resources: Sequence[ResourceSpec],
    export: Export | None,
    enforce: Role | None = None,
) -> None:
    async with asyncio.TaskGroup() as parts:
        metrics = PluginMetrics(REGISTRY)
        for resource in resources:
            parts.create_task(_offer(probes, host, resource, metrics))
        if export:
            parts.create_task(_in_cluster(probes, host, cluster, export, alone=not resources))
        if enforce:
            parts.create_task(enforce(probes))


async def _offer(probes: Probes, host: Host, resource: ResourceSpec, metrics: PluginMetrics) -> None:
    plugin = HostDevices(resource, sys=host.sysfs)
    runner = PluginRunner(plugin, host.plugins, pod_resources=PodResources(host.endpoints), metrics=metrics)
    probes.ready_when(resource.name, lambda: not runner.problem)
    await runner.run()


async def _in_cluster(probes: Probes, host: Host, cluster: ClusterAccess, export: Export, *, alone: bool) -> None:
    """The parts that need the API server."""
    probes.ready_when("topology", lambda: False)
    try:
        login = log_in(cluster.kubeconfig, cluster.context)
    except InputError as error:
        if alone or cluster.kubeconfig or cluster.context:
            raise
        # A pod written for cc-device-plugin may have no credentials, and its devices must work all the same.
        log.error("the topology is not published: %s. With --no-topology that is no error", error)
        return
    async with Client(login, name="kubestow-agent") as client, asyncio.TaskGroup() as parts:
        own = OwnNode(client, cluster.node_name)
        adapter = _adapter(client, own, host, export)
        formats = known_formats(export.zone_types, export.sibling_distance)
        exporter = Exporter(
            client,
            own,
            adapter,
            [formats[name] for name in export.formats],
            namespace=cluster.namespace or client.namespace,
            lock=host.kubelet,
            takeover_after=export.takeover_after,
        )
        probes.ready_when("topology", lambda: not exporter.problems)
        probes.alive_when("topology scan", lambda: not adapter.stuck)
        parts.create_task(own.run())
        parts.create_task(exporter.run())


def config_source(client: Client, own: OwnNode, host: Host) -> ConfigSource:
    files = ConfigFiles([*host.endpoints, host.plugins / "kubelet.sock"], host.kubelet_config, host.kubelet_drop_ins)
    return first_of(Configz(client.login, own, host.kubelet / "pki/kubelet.crt"), files)


def _adapter(client: Client, own: OwnNode, host: Host, export: Export) -> KubeletAdapter:
    adapter = KubeletAdapter(
        own.pods,
        node=own.node,
        directory=host.kubelet,
        plugin_directory=host.plugins,
        endpoints=host.endpoints,
        skip_devices=export.skip_devices,
        numa_source=partial(read_machine, host.sysfs),
        config_source=config_source(client, own, host),
    )
    own.listeners.append(adapter.wake)
    return adapter
