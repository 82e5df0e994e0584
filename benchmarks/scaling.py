"""How good and how quick scale-up is: python -m benchmarks.scaling [quality|speed|mix|consolidation]"""

import heapq
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest import mock

from kubestow.api.meta import convert
from kubestow.api.scheduler_config import SchedulerConfig
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scaling.up import scale_up
from kubestow.engine.scheduling.handle import Handle
from kubestow.manifests import from_objects
from kubestow.planner import Planner

GPU, HOST, ZONE = "nvidia.com/gpu", "kubernetes.io/hostname", "topology.kubernetes.io/zone"

Size = tuple[int, int, int]
"""Millicores, MiB and GPUs."""


class Problem(NamedTuple):
    groups: list[tuple[Size, float]]
    pods: list[Size]


def _resources(size: Size) -> dict:
    return {"cpu": f"{size[0]}m", "memory": f"{size[1]}Mi"} | ({GPU: size[2]} if size[2] else {})


def _node(name: str, size: Size, labels: dict) -> dict:
    status = {"allocatable": _resources(size) | {"pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}


def _group(name: str, size: Size, cost: float, labels: dict) -> dict:
    spec = {
        "maxSize": 5000,
        "hourlyCost": cost,
        "nodeSelector": {"pool": name},
        "template": {"node": _node(name, size, labels)},
    }
    return {"apiVersion": "kubestow.io/v1alpha1", "kind": "NodeGroup", "metadata": {"name": name}, "spec": spec}


def _pod(name: str, size: Size, app: str = "app", **spec: object) -> dict:
    container = {"name": "main", "image": "app:1", "resources": {"limits": _resources(size)}}
    metadata = {"name": name, "labels": {"app": app}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container], **spec}}


def small_problem(seed: int) -> Problem:
    """2 to 4 priced groups, and 2 to 4 workloads of 1 to 6 pods that the largest group can hold."""
    r = random.Random(seed)
    sizes = [(32_000, 131_072, 8)]
    sizes += [
        (c * 1000, c * r.choice([2048, 4096, 8192]), r.choice([0, 0, 1, 2, 4]))
        for c in r.sample([4, 8, 12, 16, 24, 48], r.randint(1, 3))
    ]
    groups = [(s, round((s[0] / 25_000 + s[1] / 200_000 + s[2] * 0.8) * r.uniform(0.75, 1.25), 2)) for s in sizes]
    pods = []
    for _ in range(r.randint(2, 4)):
        size = (
            r.choice([500, 1000, 2000, 3000, 5000, 7000, 10_000]),
            r.choice([1, 2, 4, 10, 24]) * 1024,
            r.choice([0, 0, 0, 1, 1, 2]),
        )
        pods += [size] * r.randint(1, 6)
    return Problem(groups, pods)


def _plan(objects: list[dict], handle: Handle | None = None):
    return Planner(from_objects(objects), handle, ScalingOptions(now=datetime(2026, 1, 1, tzinfo=UTC))).plan()


def planned_cost(problem: Problem) -> float:
    groups = [_group(f"g{index}", size, cost, {}) for index, (size, cost) in enumerate(problem.groups)]
    plan = _plan(groups + [_pod(f"p{index}", size) for index, size in enumerate(problem.pods)])
    assert all(each.node for each in plan.placements)
    return sum(each.hourly_cost for each in plan.scale_up)


def _scheduled(pods: list[Size], nodes: list[Size]) -> bool:
    """Whether the default profile places all pods in order. Written apart from the engine, as its judge."""
    free = [list(each) for each in nodes]

    def score(index: int, pod: Size) -> int:
        left = [(free[index][k] - pod[k], nodes[index][k]) for k in (0, 1)]
        used = [(total - rest) / total for rest, total in left]
        return sum(rest * 100 // total for rest, total in left) // 2 + int((1 - abs(used[0] - used[1]) / 2) * 100)

    for pod in pods:
        fitting = [index for index, room in enumerate(free) if all(a <= b for a, b in zip(pod, room, strict=True))]
        if not fitting:
            return False
        chosen = max(fitting, key=lambda index: score(index, pod))
        free[chosen] = [room - need for room, need in zip(free[chosen], pod, strict=True)]
    return True


def _packable(pods: list[Size], nodes: list[Size]) -> bool:
    """Whether any assignment at all holds the pods."""
    states = {tuple(sorted(nodes))}
    for pod in sorted(pods, key=lambda each: each[::-1], reverse=True):
        states = {
            tuple(sorted((*state[:index], left, *state[index + 1 :])))
            for state in states
            for index, room in enumerate(state)
            if min(left := (room[0] - pod[0], room[1] - pod[1], room[2] - pod[2])) >= 0
        }
    return bool(states)


def optimum(problem: Problem, holds=_scheduled) -> float:
    """The cost of the cheapest set of nodes that holds the pods, by trying all sets in order of cost."""
    needed = [sum(column) for column in zip(*problem.pods, strict=True)]
    heap = [(0.0, ())]
    while True:
        cost, chosen = heapq.heappop(heap)
        nodes = [problem.groups[index][0] for index in chosen]
        if all(sum(each[k] for each in nodes) >= needed[k] for k in range(3)) and holds(problem.pods, nodes):
            return cost
        for index in range(chosen[-1] if chosen else 0, len(problem.groups)) if len(chosen) < len(problem.pods) else ():
            heapq.heappush(heap, (cost + problem.groups[index][1], (*chosen, index)))


def first_fit_decreasing(problem: Problem, *, replayed: bool = True) -> float:
    """The cost on the best single group; if `replayed`, with as many more nodes as the scheduler needs."""
    costs = []
    for size, cost in problem.groups:
        if all(a <= b for pod in problem.pods for a, b in zip(pod, size, strict=True)):
            free: list[list[int]] = []
            for pod in sorted(problem.pods, key=lambda each: -(each[0] / size[0] + each[1] / size[1])):
                room = next((each for each in free if all(a <= b for a, b in zip(pod, each, strict=True))), None)
                if room is None:
                    free.append(room := list(size))
                room[:] = [a - b for a, b in zip(room, pod, strict=True)]
            count = next(n for n in itertools.count(len(free)) if not replayed or _scheduled(problem.pods, [size] * n))
            costs.append(count * cost)
    return min(costs)


def quality(count: int = 200) -> None:
    problems = [small_problem(seed) for seed in range(count)]
    costs = [planned_cost(each) for each in problems]
    print(f"{count} small problems; the plan's cost against")
    for name, peer in {
        "the cheapest nodes on which the scheduler places all pods": optimum,
        "the cheapest nodes that any assignment would fit": lambda each: optimum(each, _packable),
        "first-fit-decreasing, grown until the scheduler places all": first_fit_decreasing,
        "first-fit-decreasing as packed": lambda each: first_fit_decreasing(each, replayed=False),
    }.items():
        ratios = [cost / peer(each) for cost, each in zip(costs, problems, strict=True)]
        above = sum(ratio > 1 + 1e-6 for ratio in ratios)
        print(f"  {name}: mean {mean(ratios) - 1:+.2%}, worst {max(ratios) - 1:+.1%}, costlier in {above}")


def large_problem(seed: int = 0) -> list[dict]:
    """1,000 full nodes with 30,000 pods, 400 groups in 3 zones, and 5,000 pending pods of 100 workloads."""
    r = random.Random(seed)
    objects, sizes = [], []
    for index in range(400):
        cores = r.choice([2, 4, 8, 16, 32, 48, 64, 96])
        sizes.append(size := (cores * 1000, cores * r.choice([2048, 4096, 8192]), r.choice([0] * 6 + [1, 4, 8])))
        cost = (cores * 0.03 + size[1] / 250_000 + size[2] * 1.5) * r.uniform(0.8, 1.3)
        objects.append(_group(f"group-{index}", size, round(cost, 4), {ZONE: f"zone-{index % 3}"}))
    for index in range(1000):
        name, size = f"node-{index}", sizes[index % 400]
        objects.append(_node(name, size, {HOST: name, ZONE: f"zone-{index % 400 % 3}", "pool": f"group-{index % 400}"}))
        share = size[0] // 30, size[1] // 32, 0
        objects += [_pod(f"run-{index}-{n}", share, f"run-{(index + n) % 300}", nodeName=name) for n in range(30)]
    for index in range(100):
        app = f"app-{index}"
        own = {"labelSelector": {"matchLabels": {"app": app}}}
        spread = {
            "topologySpreadConstraints": [
                {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", **own}
            ]
        }
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOST, **own}]}}
        rules = r.choice([{}, {}, {}, {"nodeSelector": {ZONE: f"zone-{index % 3}"}}, spread, {"affinity": apart}])
        size = r.choice([250, 500, 1000, 1500, 4000]), r.choice([256, 1024, 2048, 4096]), int(r.random() < 0.1)
        objects += [_pod(f"{app}-{n}", size, app, **rules) for n in range(50)]
    return objects


def _run(objects: list[dict], *flags: str) -> tuple[dict, str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.json")
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        start, cpu = time.perf_counter(), os.times().children_user
        output = subprocess.run(
            [sys.executable, "-m", "kubestow", "plan", path, "-o", "json", *flags], capture_output=True
        ).stdout
        seconds, cpu = time.perf_counter() - start, os.times().children_user - cpu
    return json.loads(output), f"the whole process took {seconds:.2f} s, and {cpu:.2f} s of CPU"


def speed() -> None:
    plan, took = _run(large_problem())
    placed, added = sum(1 for each in plan["pods"] if each["node"]), sum(each["count"] for each in plan["scaleUp"])
    cost = sum(each["hourlyCost"] for each in plan["scaleUp"])
    print(f"400 groups, 1,000 nodes, 30,000 pods: {placed:,} of {len(plan['pods']):,} pending pods placed")
    print(f"  on {added} new nodes at {cost:.2f} an hour; {took}")


def wasteful_cluster(seed: int = 0, count: int = 1000) -> list[dict]:
    """Nodes of 60 groups that are 5 to 90% full, with up to 30 pods each, of 300 workloads."""
    r = random.Random(seed)
    objects, sizes = [], []
    for index in range(60):
        cores = r.choice([4, 8, 16, 32, 48, 64, 96])
        sizes.append(size := (cores * 1000, cores * r.choice([2048, 4096, 8192]), 0))
        cost = (cores * 0.03 + size[1] / 250_000) * r.uniform(0.8, 1.3)
        objects.append(_group(f"group-{index}", size, round(cost, 4), {ZONE: f"zone-{index % 3}"}))
    apps = [(r.choice([250, 500, 750, 1500, 3500]), r.choice([256, 1024, 2048, 4096]), 0) for _ in range(300)]
    for index in range(count):
        name, size, share = f"node-{index}", sizes[index % 60], r.uniform(0.05, 0.9)
        objects.append(_node(name, size, {HOST: name, ZONE: f"zone-{index % 3}", "pool": f"group-{index % 60}"}))
        cpu, memory = size[0] * share, size[1] * share
        for app in r.sample(range(300), 30):
            if apps[app][0] <= cpu and apps[app][1] <= memory:
                cpu, memory = cpu - apps[app][0], memory - apps[app][1]
                own = {"labelSelector": {"matchLabels": {"app": f"app-{app}"}}, "topologyKey": HOST}
                apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}}
                pod = _pod(f"app-{app}-{index}", apps[app], f"app-{app}", nodeName=name, **({} if app % 10 else apart))
                owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"app-{app}", "controller": True}
                pod["metadata"]["ownerReferences"] = [owner]
                objects.append(pod)
    return objects


def consolidation() -> None:
    objects = wasteful_cluster()
    print(f"1,000 nodes, {sum(each['kind'] == 'Pod' for each in objects):,} pods")
    for flag in ("--scale-down", "--consolidate"):
        plan, took = _run(objects, flag)
        before, after = (plan["clusterCost"][each] for each in ("before", "after"))
        costs = f"{before['hourlyCost']:.0f} to {after['hourlyCost']:.0f} an hour"
        print(f"  {flag}: {after['nodes']} nodes remain, from {costs}; {took}")


def surcharge(seed: int, scoring: str = "LeastAllocated") -> tuple[float, float]:
    """What the plan of a large problem costs beyond the solver's first proposal, which leaves pods, and its bound."""
    proposals, cover = [], scale_up.cover

    def noted(*args):
        proposals.append(cover(*args))
        return proposals[-1]

    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": scoring}}}
    with mock.patch.object(scale_up, "cover", noted):
        plan = _plan(large_problem(seed), Handle(convert({"profiles": [{"pluginConfig": [fit]}]}, SchedulerConfig)))
    assert all(each.node for each in plan.placements)
    first = sum(offering.group.spec.hourly_cost * count for offering, count in proposals[0].counts.items())
    cost = sum(each.hourly_cost for each in plan.scale_up)
    return cost / first - 1, cost / plan.lower_bound - 1


def mix(count: int = 6) -> None:
    print(f"{count} large problems; the plan's cost against the solver's first proposal")
    for scoring in ("LeastAllocated", "MostAllocated"):
        over, gaps = zip(*(surcharge(seed, scoring) for seed in range(count)), strict=True)
        listed = ", ".join(f"{each:+.0%}" for each in over)
        print(
            f"  {scoring}: {listed}; mean {mean(over):+.1%}, and {mean(gaps):+.1%} against the lower bound", flush=True
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("quality", "speed", "mix", "consolidation"):
        {"quality": quality, "speed": speed, "mix": mix, "consolidation": consolidation}[part]()
