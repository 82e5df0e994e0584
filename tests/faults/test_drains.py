"""Drains follow the Eviction API's rules, and the scheduler sees the replacements while the node is still there."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.cli import main
from tests.manifests.builders import workload
from tests.objects import HOST, NOW, ZONE, apart, budget, group, node, planner, pod, pods, spread

DATA = Path(__file__).parent / "data/clusters"
UNREADY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}}
PENDING = {"status": {"phase": "Pending"}}


def run(command, name, *flags):
    arguments = [command, str(DATA / f"{name}.yaml"), f"--now={NOW.isoformat()}", *flags]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def removable(name):
    answer = json.loads(run("plan", name, "--infer-groups", "--scale-down", "-ojson").stdout)
    return [each["name"] for each in answer["scaleDown"]["nodes"] if not each["holds"]], " ".join(answer["warnings"])


def holds(candidates):
    return [hold.reason for each in candidates if each.node == "n" for hold in each.holds]


@pytest.mark.parametrize(
    "name", ["spread-honours-taints", "budget-always-allow", "budget-healthy-enough", "drain-dump-plus-manifest"]
)
def test_these_nodes_can_be_drained(name):
    assert run("drain", name, "--node=n-0").exit_code == 0


def test_a_manifest_does_not_make_its_kind_count_as_dumped():
    assert "no controllers of kind: ReplicaSet" in run("drain", "drain-dump-plus-manifest", "--node=n-0").stderr


def test_a_cordoned_node_is_still_a_spread_domain():
    result = run("drain", "spread-blocks-drain", "--node=n-0", "-ojson")
    assert result.exit_code == 1 and "stays Pending until the Node is deleted" in result.stdout
    nodes, warnings = removable("spread-blocks-drain")
    assert "n-0" in nodes and "stay Pending until their Node is deleted" in warnings


def test_a_drained_nodes_daemon_set_pod_still_repels():
    nodes = [node(name, labels={ZONE: "a"}) for name in "nm"]
    running = [pod("agent", on="n", owner="DaemonSet"), pod("web", on="n", **apart("agent", ZONE))]
    assert holds(planner(nodes, running).drain("n").result) == ["NoPlaceToMovePods"]


def test_a_pod_that_tolerates_the_cordon_needs_another_place():
    tolerant = pod("web", on="n", tolerations=[{"operator": "Exists"}])
    assert holds(planner(node("n"), tolerant).drain("n").result) == ["NoPlaceToMovePods"]
    assert "may return to the drained node" in " ".join(planner(node("n"), node("m"), tolerant).drain("n").warnings)


@pytest.mark.parametrize("name", ["budget-always-allow", "expendable-holds-node"])
def test_scale_down_removes_these_nodes(name):
    assert "n-0" in removable(name)[0]


def edited(allowed, *, name="web", spec=None, **status):
    plain = budget("web", allowed)
    changes = {"metadata": {"name": name}, "spec": spec or {}, "status": status}
    return plain | {part: plain[part] | values for part, values in changes.items()}


ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
EVICTIONS = {
    "pending": (PENDING, [edited(0)], True),
    "pending under two budgets": (PENDING, [edited(0), edited(0, name="other")], True),
    "unready under two budgets": (UNREADY, [edited(1, spec=ALWAYS), edited(1, spec=ALWAYS, name="other")], False),
    "counted already by one of two": ({}, [edited(1, disruptedPods={"web": "x"}), edited(1, name="other")], False),
    "ready under AlwaysAllow": ({}, [edited(0, spec=ALWAYS)], False),
    "too few are healthy": (UNREADY, [edited(0, currentHealthy=1, desiredHealthy=2)], False),
    "none need be healthy, and none is": (UNREADY, [edited(0, currentHealthy=0, desiredHealthy=0)], False),
    "stale": ({}, [edited(1, observedGeneration=0)], False),
    "stale, but unready": (UNREADY, [edited(0, spec=ALWAYS, observedGeneration=0)], True),
    "a new budget that has enough": (UNREADY, [edited(1) | {"status": None}], True),
}


@pytest.mark.parametrize(("state", "budgets", "allowed"), EVICTIONS.values(), ids=EVICTIONS)
def test_the_rules_of_the_eviction_api(state, budgets, allowed):
    asked = planner(node("n"), node("m", cpu=1), pod("web", on="n") | state, pod("b", on="m", app="web"), budgets)
    want = [] if allowed else ["NotEnoughPdb"]
    assert holds(asked.drain("n").result) == holds(asked.plan(scale_down=True).scale_down_candidates) == want


LOW = {"priority": -100}
EXPENDABLE = {
    "it fills the node and has no controller": ([pod("low", 8, on="n", owner=None, **LOW)], []),
    "it is at the cutoff": ([pod("low", 8, on="n", priority=-10)], ["NotUnderutilized"]),
    "it has a budget": ([pod("low", on="n", **LOW), budget("low", 0)], ["NotEnoughPdb"]),
    "it has the room that another needs": ([pod("web", 2, on="n"), pod("low", 8, on="m", **LOW)], []),
    "others are not preempted": (
        [pod("web", 2, on="n", priority=9), pod("low", 1, on="m", **LOW), pod("mid", 7, on="m")],
        ["NoPlaceToMovePods"],
    ),
}


@pytest.mark.parametrize(("objects", "want"), EXPENDABLE.values(), ids=EXPENDABLE)
def test_an_expendable_pod_in_scale_down(objects, want):
    plan = planner(group("a"), node("n", "a"), node("m"), objects, allow_inexact=True).plan(scale_down=True)
    assert holds(plan.scale_down_candidates) == want


RUNNING = st.lists(
    st.tuples(
        st.sampled_from("nnmo"),
        st.sampled_from(["ReplicaSet", "StatefulSet", "Job", "DaemonSet", None]),
        st.sampled_from([{}, spread("web", HOST)]),
        st.sampled_from([{}, UNREADY, PENDING]),
    ),
    min_size=1,
    max_size=6,
)
UNRELATED = [
    *(workload(kind, "other") for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")),
    budget("other", 0) | {"status": None},
    *pods("other", 1, 8),
]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(RUNNING, st.integers(0, 2), st.lists(st.sampled_from(UNRELATED), min_size=1, max_size=3))
def test_an_unrelated_manifest_changes_no_drain(running, allowed, manifests):
    cluster = [*(node(name, cpu=2) for name in "nmo"), budget("web", allowed)]
    for index, (on, owner, spec, state) in enumerate(running):
        cluster.append(pod(f"web-{index}", on=on, owner=owner, app="web", **spec) | state)

    def drained(*more):
        [found] = planner(cluster, *more).drain("n").result
        return found.holds, [(move.placement.pod.key, move.placement.node) for move in found.moves]

    assert drained(manifests) == drained()
