"""Binding beside the real kube-scheduler, the extender's filter, and the cache: python -m benchmarks.scheduler -h"""

import http.client
import json
import os
import random
import statistics
import sys
import time
from typing import NamedTuple
from urllib.parse import urlsplit

import click

from benchmarks import workload
from benchmarks.measure import measure
from tests.lab import ControlPlane, Unavailable, wait_for
from tests.lab.programs import VERSION
from tests.scheduler import support

PARTS = ["basic", "mixed", "filter", "memory"]
# Running pods as the API server sends them, through the cache and into the mirror. 100 are alike, as replicas are.
MEMORY = """
import msgspec, sys, uuid
from benchmarks import workload
from kubestow.kube.client import Change
from kubestow.live import LiveCache
from kubestow.live.book import Rules
from kubestow.live.mirror import Mirror

cache, (nodes, pods), when = LiveCache(None), map(int, sys.argv[1:]), "2026-01-01T00:00:00Z"
def hear(body):
    body["metadata"] |= {"uid": str(uuid.uuid4()), "resourceVersion": "123456789", "creationTimestamp": when}
    event = msgspec.json.encode({"type": "ADDED", "object": body})
    cache._followers[body["kind"]]._apply(msgspec.json.decode(event, type=Change))
for n in range(nodes):
    hear(workload.node(n, 2))
stages = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
status = {"phase": "Running", "startTime": when}
status["conditions"] = [{"type": each, "status": "True", "lastTransitionTime": when} for each in stages]
for n in range(pods):
    token = {"name": f"kube-api-access-{n}", "projected": {}}
    pod = workload.pod(n, f"app-{n // 100}", 100 + n // 100, 500, nodeName=f"node-{n % nodes}", volumes=[token])
    owner = {"kind": "ReplicaSet", "name": f"app-{n // 100}", "uid": str(n // 100), "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    hear(pod | {"status": status})
mirror = Mirror(cache, Rules())
mirror.update(cache.apply())
assert len(mirror.snapshot.pod_rows) == pods
"""


class Binding(NamedTuple):
    seconds: float
    """From the first bind to the last."""
    whole: float
    events: int
    peak_bytes: int


def bind_all(items, scheduler, start) -> Binding:
    """All objects are there before the scheduler starts."""
    with ControlPlane() as cluster:
        api = cluster.api
        support.install_roles(cluster)
        named = {"schedulerName": scheduler}
        api.create_all([each | {"spec": each["spec"] | named} if each["kind"] == "Pod" else each for each in items])
        launched = time.monotonic()
        process = start(cluster)

        def some(selector):
            return api.list("Pod", fieldSelector=selector, limit=1)

        process.wait_for(lambda: some("spec.nodeName!="), "the first bind", timeout=300, interval=0.1)
        began, early = time.monotonic(), len(api.list("Pod", fieldSelector="spec.nodeName!="))
        process.wait_for(lambda: not some("spec.nodeName="), "the last bind", timeout=1800, interval=0.2)
        ended, pods = time.monotonic(), sum(each["kind"] == "Pod" for each in items)
        events = api.request("GET", api.path("Event"), limit=1)["metadata"].get("remainingItemCount", 0) + 1
        # Pods that were bound before the clock started do not count.
        return Binding((ended - began) * pods / max(1, pods - early), ended - launched, events, process.peak_memory())


def compare(kind, nodes, pods):
    items = list(workload.objects(kind, nodes, pods, random.Random(0)))
    theirs = bind_all(items, "default-scheduler", ControlPlane.scheduler)
    ours = bind_all(items, support.NAME, support.start_scheduler)
    click.echo(
        f"{kind}, {nodes:,} nodes, {pods:,} pods: {pods / theirs.seconds:.0f} / {pods / ours.seconds:.0f} pods/s, "
        f"ratio {theirs.seconds / ours.seconds:.2f}; with start-up {theirs.whole:.1f} / {ours.whole:.1f} s; "
        f"{theirs.events:,} / {ours.events:,} events written; {theirs.peak_bytes >> 20} / {ours.peak_bytes >> 20} MiB"
    )


def filter_times(nodes, pods):
    """Round trips over loopback. Each pod is then bound to some node that passed, and no report ever covers it."""
    chance = random.Random(0)
    items = list(workload.objects("numa-tight", nodes, pods, chance))
    with ControlPlane() as cluster:
        support.install_topologies(cluster)
        support.install_roles(cluster)
        created = cluster.api.create_all(items)
        extender = support.start_extender(cluster)
        connection = http.client.HTTPConnection(urlsplit(extender.url).netloc)

        def ask(verb, request):
            body = json.dumps(request).encode()
            began = time.perf_counter()
            connection.request("POST", f"/{verb}", body)
            reply = connection.getresponse().read()
            return time.perf_counter() - began, json.loads(reply)

        names, times = [each["metadata"]["name"] for each in items if each["kind"] == "Node"], []
        for pod in (each for each in created if each["kind"] == "Pod"):
            seconds, reply = ask("filter", {"Pod": pod, "NodeNames": names})
            times.append(1000 * seconds)
            meta, node = pod["metadata"], chance.choice(reply["NodeNames"][: nodes // 10])
            _, reply = ask(
                "bind", {"PodName": meta["name"], "PodNamespace": "default", "PodUID": meta["uid"], "Node": node}
            )
            if reply["Error"]:
                raise click.ClickException(reply["Error"])
        wait_for(lambda: extender.metric("binds_total", "bound") == pods)
    cuts = statistics.quantiles(times, n=100)
    click.echo(f"filter, {nodes:,} nodes, {pods:,} calls: median {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms")


def memory(nodes, pods):
    run = measure([sys.executable, "-c", MEMORY, str(nodes), str(pods)], os.devnull)
    if run.status:
        raise click.ClickException(f"the cache ended with status {run.status}")
    click.echo(f"memory, {nodes:,} nodes, {pods:,} running pods: {run.peak_bytes >> 20} MiB")


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--nodes", type=click.IntRange(100), default=5000, show_default=True)
@click.option("--pods", type=click.IntRange(100), default=3000, show_default=True, help="For basic and mixed.")
def main(parts, nodes, pods):
    """Run these parts, or all, on a real API server."""
    click.echo(f"Kubernetes {VERSION}, {os.cpu_count()} cores. Pairs are kube-scheduler / kubestow.")
    try:
        for part in parts or PARTS:
            if part == "filter":
                filter_times(nodes, nodes // 5)
            elif part == "memory":
                memory(nodes, 30 * nodes)
            else:
                compare(part, nodes, pods)
            click.echo(f"  load average {os.getloadavg()[0]:.1f}")
    except Unavailable as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
