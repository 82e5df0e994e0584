"""Times the autoscaler from a pod being marked unschedulable to the provider call: python -m benchmarks.autoscaler"""

import os
import random
import statistics
import time

import click

from benchmarks import workload
from tests.autoscaler.cloud import Group, GrpcCloud
from tests.autoscaler.support import UNSCHEDULABLE, Autoscaler, install, opt_in
from tests.lab import ControlPlane, Unavailable


class StillCloud(GrpcCloud):
    """It takes orders and starts nothing, so the API server does no work that is not the autoscaler's."""

    def _run(self):
        pass


def populate(cluster, nodes, pods):
    """The `mixed` workload, running. Returns a group for each shape of node."""
    shapes = [{"cpu": str(cpu), "memory": f"{memory}Gi"} for cpu, memory, _ in workload.SHAPES]
    groups = [Group(f"s{index}", shape, most=nodes) for index, shape in enumerate(shapes)]
    items = list(workload.objects("mixed", nodes, pods, random.Random(0)))
    for index, node in enumerate(items[:nodes]):
        name, group = node["metadata"]["name"], groups[index % len(groups)]
        node["spec"]["providerID"] = f"lab://{name}"
        group.machines.append(name)
        group.target += 1
    for index, pod in enumerate(items[nodes:]):
        pod["metadata"]["annotations"] = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
        pod["spec"]["nodeName"] = f"node-{index % nodes}"
    cluster.api.create_all(items)
    return groups


def measure(nodes, pods, rounds):
    """Scale-down is on, so a pod may have to wait for a survey of the nodes. No node is ever unneeded long enough."""
    with ControlPlane() as cluster:
        groups = populate(install(cluster), nodes, pods)
        with StillCloud(cluster, groups) as cloud:
            for group in groups:
                opt_in(cloud, group.name, scaleDown=True)
            flags = ["--scale-down-delay-after-add=0", "--scale-down-unneeded-time=24h"]
            with Autoscaler(cloud, *flags, haste=()) as autoscaler:
                autoscaler.wait_for(lambda: autoscaler.status()["nodes"], "the first survey", timeout=900)
                chance = random.Random(0)
                times = [one_round(cloud, autoscaler, pods + n, chance.uniform(2, 12)) for n in range(rounds)]
                return times, autoscaler.process.peak_memory()


def one_round(cloud, autoscaler, number, pause):
    """The seconds, and the autoscaler's CPU time in them, for a pod that needs a whole node."""
    pod = cloud.api.create(workload.pod(number, "whole", 64_000, 1024, nodeSelector={"shape": "s2"}))
    time.sleep(pause)
    used, calls, began = autoscaler.process.cpu_seconds(), len(cloud.calls), time.monotonic()
    cloud.api.patch("Pod", pod["metadata"]["name"], {"status": UNSCHEDULABLE}, subresource="status")
    autoscaler.wait_for(lambda: len(cloud.calls) > calls, "the provider call")
    return cloud.calls[calls][1] - began, autoscaler.process.cpu_seconds() - used


@click.command()
@click.option("--nodes", type=click.IntRange(20), default=1000, show_default=True)
@click.option("--pods", type=click.IntRange(1), default=30_000, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=10, show_default=True)
def main(nodes, pods, rounds):
    """Against a real API server, through externalgrpc with mutual TLS, at the default scan interval."""
    try:
        times, peak = measure(nodes, pods, rounds)
    except Unavailable as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"{nodes:,} nodes, {pods:,} pods, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    for name, seconds in zip(("Wall time", "CPU time"), zip(*times, strict=True), strict=True):
        click.echo(f"{name}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")
    click.echo(f"Peak memory: {peak >> 20} MiB")


if __name__ == "__main__":
    main()
