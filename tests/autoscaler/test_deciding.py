"""Where the autoscaler's answer differs from a plain plan's."""

import pytest

from kubestow import Handle, ScalingOptions, from_objects
from kubestow.autoscaler.deciding import decide
from kubestow.autoscaler.engine_input import view_of
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from tests.objects import NOW, ago, bought, group, layout, node, pod, topology

SIZE = {"cpu": 64, "gpus": 8}


def decided(*objects):
    cluster = from_objects([group("a", topology=layout(), **SIZE), node("n", "a", **SIZE), topology("n"), *objects])
    seen = view_of(cluster, [], cluster.node_groups.values(), [])
    seen.pending = cluster.pending
    return decide(NodeGroups(seen, ScalingOptions(now=NOW, removable=frozenset("n"))), Handle())


def just_bound(*args, seconds=2, status=None, **more):
    made = pod("new", *args, on="n", owner=None, metadata={"creationTimestamp": ago(seconds=seconds)}, **more)
    return made | {"status": {"phase": "Pending"} | (status or {})}


STARTED = {"startTime": ago(seconds=1)}
SCHEDULED = {"conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(seconds=2)}]}
BOUND = {
    "too large for the node": (just_bound(1000), {}),
    "and given a start time": (just_bound(1000, status=STARTED), {}),
    "and long pending before it was bound": (just_bound(1000, seconds=900, status=SCHEDULED), {}),
    "too large for a NUMA node": (just_bound(40, gpus=1), {}),
    "admitted, whatever the model says": (just_bound(40, gpus=1, status=STARTED), {"a": 1}),
    "room is being made for it": (just_bound(1000, status={"nominatedNodeName": "n"}), {"a": 1}),
    "it fits": (just_bound("40500m"), {"a": 1}),
    "its kubelet does not answer": (just_bound(1000, seconds=61), {"a": 1}),
}


@pytest.mark.parametrize(("bound", "wanted"), BOUND.values(), ids=BOUND)
def test_nothing_is_bought_for_want_of_the_room_of_a_pod_that_its_kubelet_will_reject(bound, wanted):
    plan = decided(bound, pod("waiting", "30500m"))
    assert bought(plan) == wanted
    assert [hold.reason for hold in plan.departures[0].holds] == ["NotReplicated"]


def test_an_orphan_holds_its_node_in_a_cluster_without_any_controller():
    plan = decided(pod("orphan", on="n"), node("spare"))
    assert [hold.reason for hold in plan.departures[0].holds] == ["ControllerNotFound"]
