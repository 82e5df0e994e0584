"""`agent --topology`."""

import asyncio
import logging
from functools import partial

from kubestow.agent.own_node import OwnNode
from kubestow.agent.settings import ClusterAccess, Export, Host
from kubestow.agent.sysfs import read_machine
from kubestow.agent.topology.adapter import KubeletAdapter
from kubestow.agent.topology.configz import Configz
from kubestow.agent.topology.exporter import Exporter, known_formats
from kubestow.agent.topology.formats import ZONE_TYPES
from kubestow.agent.topology.kubelet_config import ConfigFiles, ConfigSource, first_of
from kubestow.api.errors import InputError
from kubestow.kube.client import Client
from kubestow.kube.login import log_in
from kubestow.kube.probes import Probes

log = logging.getLogger(__name__)


async def publish(probes: Probes, *, host: Host, cluster: ClusterAccess, export: Export, alone: bool) -> None:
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
        formats = known_formats({**ZONE_TYPES, **export.zone_types}, export.sibling_distance)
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
