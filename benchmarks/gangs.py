"""Times plans of gangs against the `mixed` workload, and one gang's search alone: python -m benchmarks.gangs"""

import random
import time

import click

from benchmarks import plan, workload
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import with_gangs
from kubestow.engine.snapshot import Snapshot
from kubestow.manifests import from_objects

LEVELS = {"example.com/block": 512, "example.com/subblock": 128, "example.com/rack": 16}
"""With the nodes of one domain."""


def cluster(nodes):
    for index in range(nodes):
        node = workload.node(index, 4)
        node["metadata"]["labels"] |= {level: f"d{index // size}" for level, size in LEVELS.items()}
        yield node


def gang(name, size, gpus, how):
    """It asks for the narrowest level that could hold it."""
    level = next((key for key, nodes in reversed(LEVELS.items()) if size * gpus <= nodes * 8), next(iter(LEVELS)))
    template = {
        "metadata": {
            "labels": {"scheduling.x-k8s.io/pod-group": name},
            "annotations": {f"kueue.x-k8s.io/podset-{how}-topology": level},
        },
        "spec": workload.pod(0, name, 8000 * gpus, 65536 * gpus, gpus, schedulerName="kubestow")["spec"],
    }
    yield workload.make("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": size})
    spec = {"parallelism": size, "completions": size, "completionMode": "Indexed", "template": template}
    yield workload.make("batch/v1", "Job", name, spec=spec)


def gangs(count, r):
    """Large ones have one GPU a pod, so that nearly all fit."""
    for index in range(count):
        size = 2 ** r.randint(1, 10)
        yield from gang(
            f"job-{index}", size, r.choice([1, 2, 4, 8]) if size <= 32 else 1, r.choice(["required", "preferred"])
        )


def search_seconds(nodes, size):
    """The first search on a snapshot, which also builds its indexes."""
    loaded, handle = from_objects([*cluster(nodes), *gang("one", size, 4, "required")]), Handle()
    with handle.simulating(snapshot := Snapshot(loaded)):
        start = time.process_time()
        [(declared, pods)] = with_gangs(list(loaded.pending.values()), snapshot)
        if not GangSearch(SchedulingCycle(handle), declared, list(map(snapshot.pod_info, pods))).run():
            raise click.ClickException("the gang found no place")
        return time.process_time() - start


@click.command()
@click.option("--nodes", type=click.IntRange(256), default=5000, show_default=True)
@click.option("--gangs", "count", type=click.IntRange(1), default=200, show_default=True)
def main(nodes, count):
    """Plan gangs of 2 to 1,024 pods on nodes in blocks, subblocks and racks."""
    items = [*cluster(nodes), *gangs(count, random.Random(0))]
    pods = sum(each["spec"].get("minMember", 0) for each in items)
    mixed = plan.kubestow(workload.objects("mixed", nodes, 2 * nodes, random.Random(0)))
    ours = plan.kubestow(items)
    click.echo(f"mixed: {mixed.seconds:.2f} s, {mixed.placed:,} of {2 * nodes:,} pods placed")
    click.echo(f"gangs: {ours.seconds:.2f} s, {ours.placed:,} of {pods:,} pods placed, {ours.peak_bytes >> 20} MiB")
    click.echo(f"ratio: {ours.seconds / mixed.seconds:.2f}")
    click.echo(f"one gang of 512: {search_seconds(nodes, 512):.3f} s of CPU time")


if __name__ == "__main__":
    main()
