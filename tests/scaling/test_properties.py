"""Plans are carried out on the objects, and the changed cluster is planned afresh."""

import random
from collections import Counter

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.objects import (
    HOST,
    ZONE,
    added_nodes,
    ago,
    apart,
    budget,
    group,
    layout,
    node,
    planner,
    pod,
    pods,
    spread,
    topology,
    unplaced,
)

SEEDS = st.integers(0, 10**6)
NUMA = {"free": [(8, 2), (8, 2)], "cpus": 8, "gpus": 2}


def rules(app, r):
    return r.choice(
        [{}, {}, {}, apart(app), spread(app), spread(app, HOST), {"nodeSelector": {ZONE: "z0"}}, {"priority": 1}]
    )


def shortage(seed, workloads=3):
    r = random.Random(seed)
    sizes = {
        "numa": {"cpu": 16, "gpus": 4},
        "small": {"cpu": 4},
        "plain": {"cpu": r.choice([8, 24]), "gpus": r.choice([0, 2])},
    }
    shapes = {name: size | {"labels": {ZONE: f"z{r.randrange(2)}"}} for name, size in sizes.items()}
    groups = [
        group(name, r.randint(1, 9), topology=layout(**NUMA) if name == "numa" else None, **shape)
        for name, shape in shapes.items()
    ]
    waiting = [
        each
        for app in "abc"[:workloads]
        for each in pods(
            app, r.randint(1, 5), r.choice(["500m", 1, 3, 5, 9, 30]), "2Gi", r.choice([0, 0, 1, 2]), **rules(app, r)
        )
    ]
    return shapes, groups, waiting


def new_nodes(plan, shapes, created):
    names = [(name, each.group) for each in plan.scale_up for name in each.nodes]
    nodes = [node(name, pool, created=created, **shapes[pool]) for name, pool in names]
    return nodes + [topology(name, **NUMA) for name, pool in names if pool == "numa"]


def running(waiting, plan):
    """The pods that the plan places, bound there; topologies without a fingerprint are then left out."""
    places = {each.pod.name: each.node for each in plan.placements if each.node}
    owned = pod("any", on="any")["metadata"]["ownerReferences"]
    return [
        each
        | {"metadata": each["metadata"] | {"ownerReferences": owned}, "spec": each["spec"] | {"nodeName": places[name]}}
        for each in waiting
        if (name := each["metadata"]["name"]) in places
    ]


@settings(max_examples=60)
@given(SEEDS)
def test_a_scale_up_leaves_no_placeable_pod_pending_and_no_new_node_empty(seed):
    shapes, groups, waiting = shortage(seed)
    plan = planner(groups, waiting).plan()
    nodes = new_nodes(plan, shapes, ago(hours=1))
    applied = planner(nodes, waiting).plan()
    assert unplaced(applied) == unplaced(plan)
    assert {each.node for each in applied.placements} - {None} == {
        name for each in plan.scale_up for name in each.nodes
    }
    for name in unplaced(plan):
        alone = next(each for each in waiting if each["metadata"]["name"] == name)
        assert "topologySpreadConstraints" in alone["spec"] or added_nodes(planner(groups, alone).plan()) == {}


@settings(max_examples=40)
@given(SEEDS)
def test_a_scale_up_is_not_followed_by_a_scale_down_of_the_same_node(seed):
    shapes, groups, waiting = shortage(seed)
    plan = planner(groups, waiting).plan()
    nodes = [each for each in new_nodes(plan, shapes, ago(minutes=1)) if each["kind"] == "Node"]
    later = planner(groups, nodes, running(waiting, plan), allow_inexact=True).plan(scale_down=True)
    assert [each.node for each in later.scale_down_candidates if not each.holds] == []


@settings(max_examples=40)
@given(SEEDS)
@example(252)  # pods that must be spread over two zones
def test_nodes_added_for_one_workload_are_needed_however_long_one_waits(seed):
    shapes, groups, waiting = shortage(seed, workloads=1)
    plan = planner(groups, waiting).plan()
    nodes = [each for each in new_nodes(plan, shapes, ago(days=9)) if each["kind"] == "Node"]
    eager = {"allow_inexact": True, "utilization_threshold": 1, "gpu_utilization_threshold": 1}
    later = planner(groups, nodes, running(waiting, plan), **eager).plan(scale_down=True)
    assert [each.node for each in later.scale_down_candidates if not each.holds] == []


@settings(max_examples=60)
@given(SEEDS)
def test_a_scale_down_strands_no_pod_and_breaks_no_budget(seed):
    r = random.Random(seed)
    nodes = [node(f"n{index}", "a", cpu=r.choice([4, 8]), labels={ZONE: f"z{index % 2}"}) for index in range(6)]
    waiting = [
        each
        for app in "abc"
        for each in pods(app, r.randint(1, 5), r.choice(["300m", "1500m", "2500m"]), **rules(app, r))
    ]
    bound = running(waiting, planner(nodes, waiting).plan())
    allowed, least = {app: r.choice([0, 1, 2, 9]) for app in "abc"}, r.randint(0, 3)
    budgets = [budget(app, count) for app, count in allowed.items()]
    scale_down_candidates = (
        planner(group("a", spec={"minSize": least}), nodes, bound, budgets).plan(scale_down=True).scale_down_candidates
    )
    gone = {each.node for each in scale_down_candidates if not each.holds}

    evicted = [each for each in bound if each["spec"]["nodeName"] in gone]
    for app, count in allowed.items():
        taken = Counter(each["spec"]["nodeName"] for each in evicted if each["metadata"]["labels"]["app"] == app)
        assert not taken or taken.total() - max(taken.values()) < count, "only one node's pods may wait their turn"
    assert len(nodes) - len(gone) >= least
    staying = [each for each in nodes if each["metadata"]["name"] not in gone] + [e for e in bound if e not in evicted]
    successors = {each["metadata"]["name"]: each | {"spec": each["spec"] | {"nodeName": None}} for each in evicted}
    moves = {move.placement.pod.name: move.placement.node for each in scale_down_candidates for move in each.moves}
    assert moves.keys() == successors.keys()
    assert not successors or unplaced(planner(staying, list(successors.values())).plan()) == []
