"""The Alibaba Cluster Trace Program's 2023 GPU trace as input for `kubestow plan`, and a check of the plan.

    python -m benchmarks.trace [FOLDER] > trace.json
    kubestow plan trace.json -o json > plan.json
    python -m benchmarks.trace [FOLDER] --check plan.json

FOLDER holds the two CSV files named below, from cluster-trace-gpu-v2023/csv in github.com/alibaba/clusterdata. All pods
are pending at once, and a share of a GPU is rounded up to a whole one. The check uses nothing of kubestow's.
"""

import csv
import json
import sys
from collections import Counter
from pathlib import Path

import click

NODES, PODS = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"
GPU = "nvidia.com/gpu"
UNITS = {"cpu": "m", "memory": "Mi", GPU: "", "pods": ""}
PODS_PER_NODE = 110


def read(folder):
    """What each node has and what each pod asks for, by name, in UNITS."""

    def amounts(file, name, gpus, pods):
        with (folder / file).open(newline="") as rows:
            return {
                row[name]: {
                    "cpu": int(row["cpu_milli"]),
                    "memory": int(row["memory_mib"]),
                    GPU: int(row[gpus]),
                    "pods": pods,
                }
                for row in csv.DictReader(rows)
            }

    # `num_gpu` is already the share rounded up.
    return amounts(NODES, "sn", "gpu", PODS_PER_NODE), amounts(PODS, "name", "num_gpu", 1)


def quantities(amounts):
    return {resource: f"{amount}{UNITS[resource]}" for resource, amount in amounts.items() if amount}


def objects(nodes, pods):
    for name, amounts in nodes.items():
        room = quantities(amounts)
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        yield {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
    for name, amounts in pods.items():
        resources = {"requests": quantities(amounts | {"pods": 0}), "limits": quantities({GPU: amounts[GPU]})}
        spec = {"containers": [{"name": "main", "image": "app:1", "resources": resources}]}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def faults(nodes, pods, plan):
    """Pods not listed exactly once, overfilled nodes, and pods left without a place although one is free."""
    listed = Counter(entry["name"] for entry in plan)
    yield from (f"{name} is listed {listed[name]} times" for name in pods if listed[name] != 1)
    free = {name: Counter(room) for name, room in nodes.items()}
    waiting = []
    for entry in plan:
        name, node = entry["name"], entry["node"]
        if name not in pods or (node is not None and node not in nodes):
            yield f"{name} on {node} is not of this trace"
        elif node is None:
            waiting.append(name)
        else:
            free[node].subtract(pods[name])
    for node, left in free.items():
        yield from (
            f"{node} is overfilled by {-n}{UNITS[resource]} {resource}" for resource, n in left.items() if n < 0
        )
    for name in waiting:
        fitting = (
            node for node, left in free.items() if all(left[resource] >= n for resource, n in pods[name].items())
        )
        if node := next(fitting, None):
            yield f"{name} has no place, but fits on {node}"


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--check", type=click.File(), help="The output of `plan -o json`. Exits with 1 if it is wrong.")
def main(folder, check):
    """Print the trace in FOLDER as a JSON List, or check a plan of it."""
    try:
        nodes, pods = read(folder)
    except OSError as error:
        raise click.UsageError(f"{error.filename}: {error.strerror}") from None
    if not check:
        json.dump({"apiVersion": "v1", "kind": "List", "items": list(objects(nodes, pods))}, sys.stdout)
        return
    plan = json.load(check)["pods"]
    if found := list(faults(nodes, pods, plan)):
        sys.exit("\n".join(found))
    placed = [pods[entry["name"]] for entry in plan if entry["node"]]
    used, gpus = sum(pod[GPU] for pod in placed), sum(node[GPU] for node in nodes.values())
    click.echo(f"{len(placed):,} of {len(pods):,} pods placed, on {used:,} of {gpus:,} GPUs. No node is overfilled.")


if __name__ == "__main__":
    main()
