import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import REGISTRY

from kubestow.engine.snapshot import Snapshot
from kubestow.live import usage_metrics
from kubestow.scheduler.lock import CacheLock
from kubestow.scheduler.usage import measure
from tests.faults.gate_support import E, answer, run
from tests.objects import GPU, group, node, planner, pod, pods, topology
from tests.planning.test_occupancy import BIG, TOO_WIDE, holding


def test_the_eks_cluster():
    found = answer("usage", E)
    assert found["resources"][GPU] == {"allocatable": 176, "requested": 29, "free": 147, "stranded": 2}
    assert [(each["name"], each["nodes"]) for each in found["groups"]] == [("general", 6), ("infer", 4), ("train", 20)]
    assert [(each["reason"], each["nodes"]) for each in found["stranded"]] == [("Insufficient cpu", ["g6e-0"])]
    assert [(each["pods"], each["domain"]) for each in found["largestGangs"]] == [(16, None), (10, "r1")]
    assert (run("usage", E).exit_code, run("usage", E, "--strict").exit_code) == (0, 1)


@pytest.mark.parametrize(
    ("objects", "resource", "amount", "reason"),
    [
        ([*holding((30, 1), (30, 1)), pod("two", 2, gpus=2)], GPU, 2, "NUMA alignment"),
        ([*holding((30, 1), (30, 1)), TOO_WIDE], GPU, 2, f"Insufficient {GPU}"),
        ([node("a", **BIG), *pods("p", 2, memory="100Gi", gpus=1, on="a")], GPU, 6, "Insufficient memory"),
        ([node("a"), pod("p", 7, on="a")], "memory", 31 << 30, "Insufficient cpu"),
        ([node("a", **BIG, spec={"unschedulable": True})], GPU, 8, "Cordoned"),
        ([node("a", **BIG, ready="Unknown")], "cpu", 64, "NotReady"),
    ],
)
def test_why_something_is_stranded(objects, resource, amount, reason):
    stranded = answer("usage", objects=objects)["stranded"]
    assert [(each["amount"], each["reason"]) for each in stranded if each["resource"] == resource] == [(amount, reason)]


def test_a_price_goes_by_the_accelerators_and_a_missing_one_is_counted():
    objects = [group("g", 80.0, **BIG), node("a", "g", **BIG), node("b"), pod("p", 60, gpus=2, on="a")]
    found = answer("usage", objects=objects)
    assert (found["hourlyCost"], found["unpricedNodes"]) == ({"total": 80, "free": 60, "stranded": 60}, 1)


def test_a_name_in_a_suggested_command_is_quoted():
    [command, _] = answer("usage", objects=[node("a;b", spec={"unschedulable": True})])["commands"]
    assert command["command"] == "kubectl uncordon 'a;b'"


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 31), st.integers(0, 4)), min_size=2, max_size=2),
    st.sampled_from(["single-numa-node", "restricted", "best-effort"]),
)
def test_the_largest_pod_and_gang_fit_and_nothing_larger_does(free, policy):
    machine, _, *held = holding(*free)
    objects = [machine, topology("a", free, policy), *held]
    usage = planner(objects).usage().result

    def placed(*new):
        return sum(bool(each.node) for each in planner(objects, *new).plan().placements)

    asked = next((each.requests for each in usage.largest_pods if each.resource == GPU), {GPU: 0})
    assert not placed(pod("more", "1m", "1Mi", asked[GPU] + 1))
    for gang in usage.largest_gangs:
        assert placed(pod("largest", f"{asked['cpu']}m", asked["memory"], asked[GPU]))
        assert not placed(pod("wider", asked["cpu"] // 1000 + 1, "1Mi", asked[GPU]))
        size = f"{gang.requests['cpu']}m", gang.requests["memory"], gang.requests[GPU]
        assert placed(*pods("gang", gang.pods + 1, *size)) == gang.pods


def test_the_live_roles_export_the_same_figures():
    def sample(name, **labels):
        return REGISTRY.get_sample_value(f"kubestow_usage_{name}", labels)

    asked = planner(group("g", 80.0, **BIG), node("a", "g", **BIG), pod("p", 60, gpus=2, on="a"))
    usage_metrics.show_cluster(asked.usage().result)
    assert (sample("stranded", group="g", resource=GPU), sample("hourly_cost", group="g", part="free")) == (6, 60)
    assert sample("largest_pod", resource="cpu") == 4
    usage_metrics.show_nodes(asyncio.run(measure(Snapshot(asked.cluster), CacheLock())))
    assert (sample("stranded", group="", resource=GPU), sample("stranded", group="g", resource=GPU)) == (6, None)
    assert sample("requested", group="", resource="cpu") == 60
