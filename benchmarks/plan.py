"""Times `kubestow plan` and the real kube-scheduler on the same clusters: python -m benchmarks.plan --help"""

import json
import os
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks import irregular, workload
from benchmarks.measure import measure, write_list
from tests.lab import KUBESTOW, ControlPlane, Unavailable
from tests.lab.programs import VERSION

SIZES = {"basic": (5000, 10_000), "mixed": (5000, 10_000), "distinct": (5000, 10_000), "dra": (500, 1500)}
IRREGULAR = ["preempt_rules", "pvc_local"]
"""Their pods follow from their nodes."""
CONTROLLERS = ["deployment-controller", "replicaset-controller", "statefulset-controller", "persistentvolume-binder"]
COLUMNS = ["Workload", "Nodes", "Pods", "kube-scheduler", "kubestow", "Ratio", "Peak MiB", "Placed"]


class Result(NamedTuple):
    seconds: float
    peak_bytes: int
    placed: int
    input_bytes: int = 0


def kube_scheduler(items, pods, *, from_workloads=False) -> Result:
    """Its deciding time alone, with the default profile and all objects created beforehand.

    Pods `from_workloads` all fit in the end, though some may be unschedulable until their victims have gone.
    """
    with ControlPlane(controllers=from_workloads and CONTROLLERS) as cluster:
        running = {each["metadata"]["name"] for each in items if "nodeName" in each.get("spec", ())}
        cluster.api.create_all(items)
        if from_workloads:
            cluster.controller_manager.wait_for(
                lambda: len(cluster.api.list("Pod", fieldSelector="spec.nodeName=")) >= pods,
                "the pods",
                timeout=600,
                interval=2,
            )
        scheduler = cluster.scheduler()

        def finished():
            metrics = scheduler.metrics()
            bound = metrics.get('scheduler_schedule_attempts_total{profile="default-scheduler",result="scheduled"}', 0)
            rejected = 0 if from_workloads else metrics.get('scheduler_pending_pods{queue="unschedulable"}', 0)
            return metrics if bound + rejected >= pods else None

        metrics = scheduler.wait_for(finished, "every pod to be bound or rejected", timeout=3600, interval=1)
        stored = cluster.api.list("Pod")
        placed = sum("nodeName" in pod["spec"] and pod["metadata"]["name"] not in running for pod in stored)
        return Result(metrics["scheduler_scheduling_algorithm_duration_seconds_sum"], scheduler.peak_memory(), placed)


def kubestow(items) -> Result:
    """The whole process: start-up, reading, deciding and writing."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "cluster.json"), Path(folder, "plan.json")
        write_list(items, source)
        run = measure([*KUBESTOW, "plan", source, "-o", "json"], output)
        # A crash has status 1 too, but prints no plan.
        if run.status not in (0, 1) or not output.stat().st_size:
            raise click.ClickException(f"kubestow plan ended with status {run.status}")
        placed = sum(pod["node"] is not None for pod in json.loads(output.read_text())["pods"])
        return Result(run.seconds, run.peak_bytes, placed, source.stat().st_size)


def without_kubelets(items):
    """The objects in a form that a control plane without kubelets or a disruption controller can run."""
    yield workload.make("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000)
    for item in items:
        spec = item.get("spec", {})
        if item["kind"] == "Pod":
            spec["terminationGracePeriodSeconds"] = 0
        elif item["kind"] == "StatefulSet":
            spec["podManagementPolicy"] = "Parallel"
        elif item["kind"] == "PodDisruptionBudget":
            counts = {"disruptionsAllowed": 1, "currentHealthy": 5, "desiredHealthy": 4, "expectedPods": 5}
            item["status"] = counts | {"observedGeneration": 1}
        elif item["kind"] == "Deployment" and spec["template"]["spec"].pop("priority", None):
            spec["template"]["spec"]["priorityClassName"] = "high"
        yield item


def median(results) -> Result:
    return sorted(results)[len(results) // 2]


def compare(kind, nodes, pods, runs):
    if kind in IRREGULAR:
        size = irregular.Size((nodes or 500) / 500)
        items = list(without_kubelets(irregular.CASES[kind].objects(size)))
        nodes, pods = size.nodes, sum(each.get("spec", {}).get("replicas", 0) for each in items)
    else:
        nodes, pods = nodes or SIZES[kind][0], pods or SIZES[kind][1]
        items = list(workload.objects(kind, nodes, pods, random.Random(0)))
    pairs = [(kube_scheduler(items, pods, from_workloads=kind in IRREGULAR), kubestow(items)) for _ in range(runs)]
    theirs, ours = map(median, zip(*pairs, strict=True))
    times = [f"{theirs.seconds:.2f} s", f"{ours.seconds:.2f} s", f"{theirs.seconds / ours.seconds:.1f}x"]
    memory, placed = f"{theirs.peak_bytes >> 20} / {ours.peak_bytes >> 20}", f"{theirs.placed:,} / {ours.placed:,}"
    return [kind, f"{nodes:,}", f"{pods:,}", *times, memory, placed]


def print_row(cells):
    click.echo(
        "| " + " | ".join(cell.rjust(max(len(name), 9)) for cell, name in zip(cells, COLUMNS, strict=True)) + " |"
    )


@click.command()
@click.argument("workloads", nargs=-1, type=click.Choice([*SIZES, *IRREGULAR]))
@click.option("--nodes", type=click.IntRange(1), help="Instead of the workload's own number.")
@click.option("--pods", type=click.IntRange(1), help="Instead of the workload's own number.")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Of each; the median counts.")
def main(workloads, nodes, pods, runs):
    """Compare kube-scheduler's deciding time with the whole `kubestow plan` process, on all workloads by default."""
    click.echo(f"Kubernetes {VERSION}, {os.cpu_count()} cores. Pairs are kube-scheduler / kubestow.\n")
    print_row(COLUMNS)
    print_row(["---:"] * len(COLUMNS))
    try:
        for kind in workloads or [*SIZES, *IRREGULAR]:
            print_row(compare(kind, nodes, pods, runs))
    except Unavailable as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
