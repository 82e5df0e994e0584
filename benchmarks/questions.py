"""Times `usage`, outages, waves and `--reschedule` on a running cluster: python -m benchmarks.questions --help"""

import json
import random
import resource
import tempfile
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import click

from benchmarks import workload
from benchmarks.measure import measure
from benchmarks.workload import SHAPES, ZONE, make
from tests.lab import KUBESTOW

GPU, RACK = "nvidia.com/gpu", "example.com/rack"
REPLICAS = 100
QUESTIONS = {
    "plan": "plan",
    "usage": "usage",
    "zone": f"drain --outage -l {ZONE}=zone-0",
    "rack": f"drain --outage -l {RACK}=rack-0",
    "zones": f"drain --outage -l {ZONE}",
    "racks": f"drain --outage -l {RACK}",
    "waves": "drain --waves",
    "policy": "plan --reschedule --kubelet-set topologyManagerPolicy=restricted",
    "pack": "plan --reschedule --strategy pack",
}
"""`plan` has no pod to place, and so shows what reading the cluster takes."""


def objects(nodes, pods, r):
    """The nodes of `mixed`, in racks of 60, and ReplicaSets with the rules of `mixed` and a budget each.

    One in 25 has pinned CPUs and a GPU, on nodes that publish two NUMA nodes.
    """
    machines = [workload.node(i, i % 5) for i in range(nodes)]
    for i, node in enumerate(machines):
        node["metadata"]["labels"][RACK] = f"rack-{i // 180 * 3 + i % 3}"
    yield from machines
    for shape, (cpu, _, gpus) in enumerate(SHAPES):
        spec = {"nodeSelector": {"shape": f"s{shape}"}, "hourlyCost": cpu * 0.05 + gpus * 3}
        yield make("kubestow.io/v1alpha1", "NodeGroup", f"s{shape}", spec=spec)
    slots = [(i, slot % 2) for i in range(nodes) for slot in range(SHAPES[i % 5][2])]
    r.shuffle(slots)
    held, used = {i: {} for i in range(nodes)}, Counter()
    for number in range(pods // REPLICAS):
        app, gpus = f"app-{number}", int(number % 25 == 0)
        milli, mib = (8000, 32768) if gpus else (r.choice([100, 250, 500, 1500]), r.choice([256, 1024, 2048]))
        rules = {} if gpus else workload.rules(app, r)
        yield _budget(app)
        template = workload.pod(0, app, milli, mib, gpus, **rules)
        template = {"metadata": {"labels": {"app": app}}, "spec": template["spec"]}
        spec = {"replicas": REPLICAS, "selector": {"matchLabels": {"app": app}}, "template": template}
        yield make("apps/v1", "ReplicaSet", app, {"namespace": "default"}, spec=spec)
        places = [slots.pop() for _ in range(REPLICAS)] if gpus else _places(nodes, milli, rules, used, r)
        for replica, (i, zone) in enumerate(places):
            pod = workload.pod(f"{number}-{replica}", app, milli, mib, gpus, nodeName=f"node-{i}", **rules)
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": True}
            pod["metadata"] |= {"uid": f"{number}-{replica}", "ownerReferences": [owner]}
            used[i] += milli
            if gpus:
                held[i][pod["metadata"]["uid"]] = zone
            yield pod | {"status": {"phase": "Running"}}
    yield from (_topology(i, held[i]) for i in range(nodes) if SHAPES[i % 5][2])


def _places(nodes, milli, rules, used, r):
    """A node each, in each zone in turn, where there is room."""
    shapes = [int(rules["nodeSelector"]["shape"][1:])] if "nodeSelector" in rules else [0, 1, 1, 2, 2, 2, 2]
    chosen = {}
    for zone in islice(cycle(range(3)), REPLICAS):
        while True:
            i = r.randrange(nodes // 5) * 5 + r.choice(shapes)
            if i % 3 == zone and i not in chosen and used[i] + milli <= SHAPES[i % 5][0] * 1000:
                chosen[i] = None
                break
    return chosen.items()


def _budget(app):
    spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": "10%"}
    return make("policy/v1", "PodDisruptionBudget", app, {"namespace": "default"}, spec=spec)


def _topology(i, held):
    cpu, _, gpus = SHAPES[i % 5]
    settings = {
        "topologyManagerPolicy": "single-numa-node",
        "cpuManagerPolicy": "static",
        "memoryManagerPolicy": "None",
        "podHoldings": json.dumps({uid: {zone: {"cpu": "8", GPU: "1"}} for uid, zone in held.items()}),
    }
    zones = [
        [
            {"name": name, "capacity": size, "allocatable": size, "available": size - each * [*held.values()].count(z)}
            for name, size, each in (("cpu", cpu // 2, 8), (GPU, gpus // 2, 1))
        ]
        for z in range(2)
    ]
    return make(
        "topology.node.k8s.io/v1alpha2",
        "NodeResourceTopology",
        f"node-{i}",
        attributes=[{"name": name, "value": value} for name, value in settings.items()],
        zones=[{"name": f"node-{z}", "type": "Node", "resources": each} for z, each in enumerate(zones)],
    )


def outcome(document):
    if "waves" in document:
        return f"{len(document['waves'])} waves, {len(document['blocked'])} nodes blocked"
    if "resources" in document:
        return f"{document['resources'][GPU]['free']:,} GPUs free"
    if "domains" in document:
        return f"{len(document['domains'])} domains, {sum(each['displaced'] for each in document['domains']):,} pods"
    return f"{sum(pod['node'] is not None for pod in document['pods']):,} of {len(document['pods']):,} pods placed"


def children_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@click.command()
@click.argument("questions", nargs=-1, type=click.Choice(list(QUESTIONS)))
@click.option("--nodes", type=click.IntRange(1000), default=5000, show_default=True, help="Each runs 20 pods.")
def main(questions, nodes):
    """Time the whole process for each question, by default all."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "cluster.json"), Path(folder, "answer.json")
        items = list(objects(nodes, 20 * nodes, random.Random(0)))
        source.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        del items
        click.echo("| Command | Time | CPU time | Peak MiB | Answer |\n| --- | ---: | ---: | ---: | --- |")
        for question in map(QUESTIONS.get, questions or QUESTIONS):
            before = children_cpu_seconds()
            run = measure([*KUBESTOW, *question.split(), source, "-o", "json"], output)
            if run.status not in (0, 1) or not output.stat().st_size:
                raise click.ClickException(f"kubestow {question} ended with status {run.status}")
            cells = f"{run.seconds:.1f} s", f"{children_cpu_seconds() - before:.1f} s", run.peak_bytes >> 20
            click.echo(f"| `{question}` | {' | '.join(map(str, cells))} | {outcome(json.loads(output.read_text()))} |")


if __name__ == "__main__":
    main()
