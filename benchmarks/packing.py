"""How full each strategy gets a cluster's GPUs: python -m benchmarks.packing --help

Pods are placed one by one in their order of arrival, by the engine itself, and none leaves. Demand is 130% of the GPUs.
"""

import csv
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import click
import numpy as np

from benchmarks import trace, workload
from benchmarks.workload import DRIVER, make
from kubestow.api.scheduler_config import PluginEntry, PluginSet, Profile, SchedulerConfig
from kubestow.engine.framework.interface import Invalidates, Plugin, PluginSettings, Scorer
from kubestow.engine.plugins.dynamic_resources import DynamicResources
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placer
from kubestow.engine.snapshot import Snapshot
from kubestow.engine.snapshot.usage import Usage
from kubestow.manifests import from_objects

GPU, DRA = trace.GPU, "resource.k8s.io/v1"
GATES = {"DRAConsumableCapacity": True}
DEMAND = 1.3
PUBLISHED = "Published for the trace (Weng et al., USENIX ATC 2023): FGD 95.39%, best-fit 93.08%."


class Size(NamedTuple):
    """Of a node or a pod. `gpus` is in thousandths. A pod with a `model` takes no other."""

    milli_cpu: int
    mib: int
    gpus: int
    model: str = ""


class Case(NamedTuple):
    objects: list[dict]
    has: list[int]
    """Thousandths of a GPU, for each node in the order of their names."""
    asks: list[int]
    """The same for each pod, in the order of arrival."""
    cpu_weight: float = 0
    """In best-fit's measure, beside 1 for the GPUs."""


class Result(NamedTuple):
    """Percentages of all GPUs."""

    at_end: float
    at_first_rejection: float


def numa(kind: str, seed: int, scale: float) -> Case:
    nodes = round(200 * scale)
    objects = list(workload.objects(kind, nodes, round(1135 * scale), random.Random(seed)))
    limits = [each["spec"]["containers"][0]["resources"]["limits"] for each in objects if each["kind"] == "Pod"]
    return Case(objects, [8000] * nodes, [1000 * int(each[GPU]) for each in limits])


def production(seed: int, scale: float, folder: Path) -> Case:
    """The paper's protocol: the GPU nodes, and all pods shuffled, followed by random copies."""

    def sizes(file, gpus):
        with (folder / file).open(newline="") as rows:
            return [Size(int(row["cpu_milli"]), int(row["memory_mib"]), gpus(row)) for row in csv.DictReader(rows)]

    r = random.Random(seed)
    nodes = [each for each in sizes(trace.NODES, lambda row: 1000 * int(row["gpu"])) if each.gpus]
    pods = sizes(trace.PODS, lambda row: int(row["num_gpu"]) * int(row["gpu_milli"]))
    nodes = r.sample(nodes, round(len(nodes) * scale))
    return claiming(nodes, filled_up(r.sample(pods, round(len(pods) * scale)), pods, nodes, r))


def synthetic(gpus: list[int], models: list[str], seed: int, scale: float) -> Case:
    """Three shapes of node, and 80 random kinds of pod with these sizes and wishes for a model."""
    r = random.Random(seed)
    shapes = [
        Size(64_000, 512 << 10, 8000, "a"),
        Size(96_000, 384 << 10, 8000, "b"),
        Size(48_000, 256 << 10, 4000, "c"),
    ]
    nodes = [shapes[index % 3] for index in range(round(150 * scale))]

    def kind():
        scaled = (size := r.choice(gpus)) or 600
        cpu, mib = scaled * r.choice([2, 4, 8, 11, 16]), scaled * r.choice([16, 32, 48, 80])
        return Size(min(cpu, 88_000), min(mib, 360 << 10), size, r.choice(models) if size else "")

    pods = filled_up([], [kind() for _ in range(80)], nodes, r)
    return claiming(nodes, pods) if any(size % 1000 for size in gpus) else counting(nodes, pods)


def filled_up(pods: list[Size], kinds: list[Size], nodes: list[Size], r: random.Random) -> list[Size]:
    left = DEMAND * sum(each.gpus for each in nodes) - sum(each.gpus for each in pods)
    while (left := left - (copy := r.choice(kinds)).gpus) >= 0:
        pods.append(copy)
    return pods


def node(index: int, size: Size, **more: str) -> dict:
    room = {"cpu": f"{size.milli_cpu}m", "memory": f"{size.mib}Mi", "pods": str(trace.PODS_PER_NODE), **more}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return make("v1", "Node", f"node-{index:05}", {"labels": {"model": size.model}}, status=status)


def pod(index: int, size: Size, gpus: int = 0, **spec) -> dict:
    selector = {"model": size.model} if size.model else {}
    return workload.pod(index, "job", size.milli_cpu, size.mib, gpus, nodeSelector=selector, **spec)


def counting(nodes: list[Size], pods: list[Size]) -> Case:
    """GPUs as an extended resource."""
    objects = [node(index, size, **{GPU: str(size.gpus // 1000)}) for index, size in enumerate(nodes)]
    objects += [pod(index, size, size.gpus // 1000) for index, size in enumerate(pods)]
    return Case(objects, [each.gpus for each in nodes], [each.gpus for each in pods], cpu_weight=1)


def claiming(nodes: list[Size], pods: list[Size]) -> Case:
    """GPUs as DRA devices with consumable capacity."""
    objects = [make(DRA, "DeviceClass", "gpu", spec={})]
    for index, size in enumerate(nodes):
        objects.append(node(index, size))
        name = objects[-1]["metadata"]["name"]
        shareable = {"allowMultipleAllocations": True, "capacity": {"milli": {"value": "1000"}}}
        devices = [{"name": f"gpu-{each}", **shareable} for each in range(size.gpus // 1000)]
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
        objects.append(make(DRA, "ResourceSlice", name, spec=spec))
    for gpus in sorted({each.gpus for each in pods} - {0}):
        amount = {"count": gpus // 1000} if gpus >= 1000 else {"capacity": {"requests": {"milli": str(gpus)}}}
        claim = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", **amount}}]}}
        objects.append(make(DRA, "ResourceClaimTemplate", f"gpu-{gpus}", spec={"spec": claim}))
    for index, size in enumerate(pods):
        claims = [{"name": "gpu", "resourceClaimTemplateName": f"gpu-{size.gpus}"}] if size.gpus else []
        objects.append(pod(index, size, resourceClaims=claims))
    return Case(objects, [each.gpus for each in nodes], [each.gpus for each in pods], cpu_weight=1)


CASES: dict[str, Callable[[int, float], Case]] = {
    "numa": partial(numa, "numa"),
    "numa-tight": partial(numa, "numa-tight"),
    "trace": production,
    "training": partial(synthetic, [0, 1000, 1000, 1000, 2000, 2000, 4000, 8000], [""]),
    "inference": partial(synthetic, [0, 100, 200, 250, 300, 400, 500, 600, 700, 750, 1000, 1000, 2000], [""]),
    "models": partial(synthetic, [0, 250, 500, 1000, 1000, 1000, 2000, 4000], ["", "", "", "a", "b", "b"]),
}


class BestFit(Plugin, Scorer):
    """The node with least left, each resource counted against the largest node's; and there, the fullest device."""

    name = "BestFit"
    reads = ()
    invalidates = Invalidates.NODE

    def __init__(self, case: Case, free_gpus: np.ndarray) -> None:
        self._case, self._free_gpus = case, free_gpus

    def pre_score(self, pod, snapshot):
        self._usage = snapshot.tracker(Usage)
        return self

    def raw(self, rows):
        cpus = self._usage.free["cpu"][rows] / self._usage.allocatable["cpu"].max()
        left = self._free_gpus[rows] / max(self._case.has) + self._case.cpu_weight * cpus
        return ((2 - left) * 1e6).astype(np.int64)

    @staticmethod
    def order(subrequest, device_states, candidates):
        return sorted(candidates, key=lambda position: device_states[position].left["milli"])

    def handle(self) -> Handle:
        alone = Profile(plugins={"score": PluginSet((PluginEntry(self.name),), (PluginEntry("*"),))})
        devices = DynamicResources(PluginSettings(gates=Handle(gates=GATES).gates), lambda snapshot: self.order)
        return Handle(SchedulerConfig(profiles=(alone,)), gates=GATES, plugins=[self, devices])


def fill(case: Case, strategy: str) -> Result:
    cluster, free = from_objects(case.objects), np.array(case.has)
    handle = BestFit(case, free).handle() if strategy == "best-fit" else Handle(gates=GATES, strategy=strategy)
    snapshot, placer, first = Snapshot(cluster), Placer(handle, preempt=False, diagnose=False), None
    with handle.using(snapshot):
        for pending, gpus in zip(cluster.pending.values(), case.asks, strict=True):
            if name := placer.place(snapshot.pod_info(pending)).node:
                free[snapshot.rows[name]] -= gpus
            elif first is None:
                first = free.sum()
    if free.min() < 0:
        raise click.ClickException(f"{strategy} has overfilled a node")
    return Result(*(100 * (1 - left / sum(case.has)) for left in (free.sum(), free.sum() if first is None else first)))


STRATEGIES = ["default", "best-fit", "pack"]


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--seeds", default=10, type=click.IntRange(1), show_default=True, help="How many runs to average.")
@click.option("--first-seed", default=0, show_default=True)
@click.option("--scale", default=1.0, type=click.FloatRange(0.02), show_default=True, help="Of nodes and pods.")
@click.option("--strategy", "strategies", multiple=True, default=STRATEGIES, type=click.Choice(STRATEGIES))
@click.option("--trace", "folder", type=click.Path(path_type=Path), help="Its folder.")
def main(cases, seeds, first_seed, scale, strategies, folder):
    """Print the GPUs in use, as a mean and the lowest of the runs, for these cases or for all."""
    click.echo(f"{'Case':<12}{'Strategy':<10}{'At the end':>12}{'Lowest':>9}{'At first rejection':>19}{'Lowest':>9}")
    if "trace" in cases and not folder:
        raise click.UsageError("the case trace needs --trace")
    for name in cases or [each for each in CASES if folder or each != "trace"]:
        build = partial(production, folder=folder) if name == "trace" else CASES[name]
        for strategy in strategies:
            try:
                results = [fill(build(seed, scale), strategy) for seed in range(first_seed, first_seed + seeds)]
            except OSError as error:
                raise click.UsageError(f"{error.filename}: {error.strerror}") from None
            ends, firsts = zip(*results, strict=True)
            figures = f"{fmean(ends):>11.2f}%{min(ends):>8.2f}%{fmean(firsts):>18.2f}%{min(firsts):>8.2f}%"
            click.echo(f"{name:<12}{strategy:<10}{figures}")
        if name == "trace":
            click.echo(PUBLISHED)


if __name__ == "__main__":
    main()
