"""`agent --devices`, as a device plugin."""

import asyncio
from collections.abc import Sequence
from functools import partial

from prometheus_client import REGISTRY

from kubestow.agent.devices.config import ResourceSpec
from kubestow.agent.devices.host import HostDevices
from kubestow.agent.devices.runner import PluginMetrics, PluginRunner
from kubestow.agent.settings import Host
from kubestow.agent.topology.pod_resources import PodResources
from kubestow.kube.probes import Probes


async def offer(probes: Probes, *, host: Host, resources: Sequence[ResourceSpec]) -> None:
    metrics = PluginMetrics(REGISTRY)
    async with asyncio.TaskGroup() as tasks:
        for resource in resources:
            plugin = HostDevices(resource, sys=host.sysfs)
            runner = PluginRunner(
                plugin,
                host.plugins,
                kubelet_root=host.kubelet,
                pod_resources=PodResources(host.endpoints),
                metrics=metrics,
            )
            probes.ready_when(resource.name, partial(_registered, runner))
            tasks.create_task(runner.run())


def _registered(runner: PluginRunner) -> bool:
    return not runner.problem
