import json

import pytest

from tests.compare.dice import HOSTNAME, thing
from tests.compare.scenario import PREEMPTED
from tests.numa.builders import GPU, attributes, zone
from tests.plugins.support import REQUIRED, Planner, node, pod


def running(name, on, cpu=4, priority=0, minute=0, conditions=(), **more):
    status = {"phase": "Running", "startTime": f"2026-01-01T00:{minute:02}:00Z", "conditions": conditions}
    return pod(name, cpu, nodeName=on, priority=priority, status=status, **more)


def leaving(name, on, **more):
    return running(name, on, conditions=[PREEMPTED], meta={"deletionTimestamp": "2026-01-02T00:00:00Z"}, **more)


def urgent(name="p", cpu=4, nominated="", priority=100, **more):
    return pod(name, cpu, priority=priority, status={"nominatedNodeName": nominated}, **more)


def budget(allowed):
    status = {"observedGeneration": 1, "disruptionsAllowed": allowed}
    spec = {"minAvailable": 1, "selector": {"matchLabels": DB}}
    return thing("policy/v1", "PodDisruptionBudget", "db", "default", spec=spec, status=status)


DB = {"app": "db"}
AWAY_FROM_DB = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": DB}}]}}
NOWHERE = (None, [])
SPREAD = {
    "labels": DB,
    "topologySpreadConstraints": [
        {
            "maxSkew": 1,
            "minDomains": 2,
            "topologyKey": HOSTNAME,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": DB},
        }
    ],
}

CASES = {
    "the victim of lowest priority goes": (
        [running("x", "a", priority=5), running("y", "b", priority=1), urgent()],
        {"p": ("b", ["y"])},
    ),
    "of equals, the one that started last goes": (
        [running("x", "a", minute=1), running("y", "b", minute=2), urgent()],
        {"p": ("b", ["y"])},
    ),
    "only as many go as must": (
        [running("x", "a", 2, minute=1), running("y", "a", 2, minute=2), urgent(cpu=2)],
        {"p": ("a", ["y"])},
    ),
    "pods of the same priority stay": ([running("x", "a", priority=100), urgent()], {"p": NOWHERE}),
    "a polite pod evicts none": ([running("x", "a"), urgent(preemptionPolicy="Never")], {"p": NOWHERE}),
    "anti-affinity is a reason to preempt": (
        [running("x", "a", 1, labels=DB), running("y", "a", 1), urgent(cpu=1, affinity=AWAY_FROM_DB)],
        {"p": ("a", ["x"])},
    ),
    "a budget is spent across the plan, and broken only as a last resort": (
        [
            *(running("x", "a", minute=2, labels=DB), running("y", "b", labels=DB), running("z", "c", priority=50)),
            *(budget(1), urgent("p"), urgent("q"), urgent("r")),
        ],
        {"p": ("a", ["x"]), "q": ("c", ["z"]), "r": ("b", ["y"])},
    ),
    "a pod waits for its victims, though others are cheaper": (
        [running("x", "a"), leaving("y", "b", priority=50), urgent(nominated="b")],
        {"p": ("b", ["y"])},
    ),
    "room that is kept for a pod is not taken by its equal": (
        [running("x", "a", 2, priority=100), urgent("q", 2), urgent("p", 2, nominated="a")],
        {"q": NOWHERE, "p": ("a", [])},
    ),
    "a pod that finds no place gives up the room kept for it": (
        [running("x", "a", 2, priority=100), urgent("q", 2), urgent("p", 3, nominated="a"), pod("r", 1)],
        {"q": ("a", []), "p": NOWHERE, "r": NOWHERE},
    ),
    "a pod that is tried again moves planned pods, and does not evict them": (
        [
            *(running("x", "a", 0, priority=100), running("y", "b", 2, priority=100)),
            urgent(cpu=3, affinity={"podAffinity": AWAY_FROM_DB["podAntiAffinity"]}),
            *(pod("q", 1, labels=DB, priority=100, nodeSelector={HOSTNAME: "a"}), pod("r", 2)),
        ],
        {"p": ("a", []), "q": ("a", []), "r": ("b", [])},
    ),
    "a pod does not wait on a node that is too small for it": (
        [running("x", "b"), leaving("y", "a"), urgent(nominated="a"), node("a", room={"cpu": "2"})],
        {"p": ("b", ["x"])},
    ),
    "a pod that still waits for a victim keeps the room": (
        [running("x", "a", 2, priority=100), leaving("y", "a", cpu=1), urgent(cpu=3, nominated="a"), pod("r", 1)],
        {"p": NOWHERE, "r": NOWHERE},
    ),
}


@pytest.mark.parametrize(("manifests", "want"), CASES.values(), ids=CASES)
def test_victims(manifests, want):
    nodes = [node(name) for name in {each["spec"].get("nodeName") for each in manifests} if name]
    assert Planner(*nodes, *manifests).victims() == want


def test_explaining_names_the_victims_and_evicts_none():
    planner = Planner(node("a"), running("x", "a"), urgent())
    explanation = planner.explain("p")
    assert (explanation.nominated_node, [each.name for each in explanation.victims]) == ("a", ["x"])
    assert list(planner.snapshot.pod_rows) == ["default/x"]


def beside_a_terminating_sibling(priority):
    siblings = running("x", "a", 1, priority, labels=DB), leaving("y", "a", cpu=1, labels=DB)
    return Planner(node("a"), *siblings, urgent(cpu=1, **SPREAD))


def test_a_terminating_victim_seems_to_lower_the_skew_so_the_pod_has_to_preempt_again():
    planner = beside_a_terminating_sibling(priority=50)
    assert [each.name for each in planner.explain("p").victims] == ["y"]
    assert planner.victims() == {"p": ("a", ["y", "x"])}


def test_a_preemption_that_leaves_the_skew_too_high_places_nothing_and_is_reported():
    planner = beside_a_terminating_sibling(priority=100)
    assert planner.victims() == {"p": NOWHERE}
    assert sorted(planner.snapshot.pod_rows) == ["default/x", "default/y"]
    assert [each.endswith("lets them stay: default/y") for each in planner.snapshot.warnings] == [True]


def full_gpu_node(publishes_holdings):
    """Two GPUs on each of two NUMA nodes. The two cheapest pods, w and x, are on different ones."""
    zones = {"w": 0, "x": 1, "y": 0, "z": 1}
    holdings = json.dumps({name: {where: {GPU: "1"}} for name, where in zones.items()})
    settings = {"topologyManagerPolicy": "single-numa-node", "podHoldings": holdings if publishes_holdings else None}
    both = [{"name": f"node-{index}"} | zone(gpu=(2, 0)) for index in range(2)]
    version = "topology.node.k8s.io/v1alpha2"
    return Planner(
        node("a", room={GPU: "4"}),
        thing(version, "NodeResourceTopology", "a", attributes=attributes(settings), zones=both),
        *(running(name, "a", "100m", priority, asks={GPU: 1}) for priority, name in enumerate(zones)),
        urgent(cpu="100m", asks={GPU: 2}),
    )


def test_victims_free_one_numa_node():
    planner = full_gpu_node(publishes_holdings=True)
    placement = planner.plan()["p"]
    assert ([each.name for each in placement.victims], placement.numa) == (["y", "w"], {"main": [0]})
    assert (placement.certainty, planner.snapshot.warnings) == ("exact", [])


def test_without_holdings_enough_go_to_free_a_numa_node_wherever_they_were():
    planner = full_gpu_node(publishes_holdings=False)
    placement = planner.plan()["p"]
    assert {"w", "x", "y"} <= {each.name for each in placement.victims}
    assert placement.certainty == "exact"
    assert ["do not publish podHoldings" in each for each in planner.snapshot.warnings] == [True]
