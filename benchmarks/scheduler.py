"""Binding beside the real kube-scheduler, the extender's filter, and the cache: python -m benchmarks.scheduler -h"""

import http.client
import json
import os
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import click

from benchmarks import workload
from benchmarks.measure import measure
from tests.lab import ControlPlane, Unavailable, wait_for
from tests.lab.programs import VERSION
from tests.scheduler import support

PARTS = ["basic", "mixed", "filter", "memory"]
# Running pods as the API server sends them, into the scheduler cache. 100 are alike, as replicas are.
MEMORY = """
import msgspec, sys, uuid
from benchmarks import workload
from kubestow.kube.client import WatchEvent
from kubestow.api.kinds import BY_NAME, NODE, POD
from kubestow.live import LiveCache, SchedulerCache
from kubestow.live.node_topology import TopologyRules

cache, (nodes, pods), when = LiveCache(None, [NODE, POD]), map(int, sys.argv[1:]), "2026-01-01T00:00:00Z"
def hear(body):
    body["metadata"] |= {"uid": str(uuid.uuid4()), "resourceVersion": "123456789", "creationTimestamp": when}
    event = msgspec.json.encode({"type": "ADDED", "object": body})
    cache._informers[BY_NAME[body["kind"]]]._apply(msgspec.json.decode(event, type=WatchEvent))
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
scheduler_cache = SchedulerCache(cache, TopologyRules())
scheduler_cache.update(cache.apply())
assert len(scheduler_cache.snapshot.pod_rows) == pods
"""


class Binding(NamedTuple):
    rate: float
    """Pods a second, from the first bind to the last."""
    whole: float
    events: int
    peak_bytes: int


def bind_all(cluster, pods, scheduler, start) -> Binding:
    """The pods are there before the scheduler starts, and gone when this returns."""
    api = cluster.api

    def some(selector):
        return api.list("Pod", fieldSelector=selector, limit=1)

    def events():
        page = api.request("GET", api.path("Event"), limit=1)
        return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)

    api.create_all([pod | {"spec": pod["spec"] | {"schedulerName": scheduler}} for pod in pods])
    earlier, launched = events(), time.monotonic()
    with start(cluster) as process:
        process.wait_for(lambda: some("spec.nodeName!="), "the first bind", timeout=300, interval=0.1)
        began = time.monotonic()
        timed = len(api.list("Pod", fieldSelector="spec.nodeName="))  # the others were bound before the clock started
        process.wait_for(lambda: not some("spec.nodeName="), "the last bind", timeout=1800, interval=0.2)
        ended = time.monotonic()
        result = Binding(timed / (ended - began), ended - launched, events() - earlier, process.peak_memory())
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda pod: api.delete("Pod", pod["metadata"]["name"]), pods))
    return result


def compare(kind, nodes, pods):
    items = list(workload.objects(kind, nodes, pods, random.Random(0)))
    with ControlPlane() as cluster:
        support.install_roles(cluster)
        cluster.api.create_all(items[:nodes])
        theirs = bind_all(cluster, items[nodes:], "default-scheduler", ControlPlane.scheduler)
        ours = bind_all(cluster, items[nodes:], support.NAME, support.start_scheduler)
    click.echo(
        f"{kind}, {nodes:,} nodes, {pods:,} pods: {theirs.rate:.0f} / {ours.rate:.0f} pods/s, "
        f"ratio {ours.rate / theirs.rate:.2f}; with start-up {theirs.whole:.1f} / {ours.whole:.1f} s; "
        f"{theirs.events:,} / {ours.events:,} events written; {theirs.peak_bytes >> 20} / {ours.peak_bytes >> 20} MiB"
    )


def confine(pids, cores):
    for thread in (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def filter_times(nodes, pods, *, apart):
    """Round trips over loopback. Each pod is then bound to some node that passed, and no report ever covers it.

    `apart` keeps the API server and etcd off the one core that the extender and its caller share.
    """
    chance = random.Random(0)
    items = list(workload.objects("numa-tight", nodes, pods, chance))
    with ControlPlane() as cluster, ExitStack() as stack:
        support.install_topologies(cluster)
        support.install_roles(cluster)
        created = cluster.api.create_all(items)
        extender = support.start_extender(cluster)
        if apart:
            own, *others = cores = os.sched_getaffinity(0)
            stack.callback(os.sched_setaffinity, 0, cores)
            confine([each.pid for each in cluster.processes if each.running], others or [own])
            confine([extender.pid], [own])
            os.sched_setaffinity(0, [own])
        connection = http.client.HTTPConnection(urlsplit(extender.url).netloc)

        def busy():
            """The extender's time on a CPU, which other work on the machine inflates far less."""
            threads = Path(f"/proc/{extender.pid}/task").glob("*/schedstat")
            return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

        def ask(verb, request):
            body = json.dumps(request, separators=(",", ":")).encode()  # with no spaces, as kube-scheduler writes it
            worked, began = busy(), time.perf_counter()
            connection.request("POST", f"/{verb}", body)
            reply = connection.getresponse().read()
            return (time.perf_counter() - began, busy() - worked), json.loads(reply)

        names, times = [each["metadata"]["name"] for each in items if each["kind"] == "Node"], []
        for pod in (each for each in created if each["kind"] == "Pod"):
            seconds, reply = ask("filter", {"Pod": pod, "NodeNames": chance.sample(names, nodes)})
            times.append(seconds)
            meta, node = pod["metadata"], chance.choice(reply["NodeNames"])
            _, reply = ask(
                "bind", {"PodName": meta["name"], "PodNamespace": "default", "PodUID": meta["uid"], "Node": node}
            )
            if reply["Error"]:
                raise click.ClickException(reply["Error"])
        wait_for(lambda: extender.metric("binds_total", "bound") == pods)
    click.echo(f"filter, {nodes:,} nodes, {pods:,} calls, {'on a core of its own' if apart else 'on shared cores'}")
    for what, column in zip(("round trip", "CPU time"), zip(*times, strict=True), strict=True):
        cuts = [1000 * each for each in statistics.quantiles(column, n=100)]
        click.echo(f"  {what}: median {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms")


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
                for apart in True, False:
                    filter_times(nodes, nodes // 5, apart=apart)
            elif part == "memory":
                memory(nodes, 30 * nodes)
            else:
                compare(part, nodes, pods)
            click.echo(f"  load average {os.getloadavg()[0]:.1f}")
    except Unavailable as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
