"""Where the autoscaler's answer differs from a plain plan's."""

import json

import pytest

from kubestow import Handle, ScalingOptions, from_objects
from kubestow.autoscaler.decision import decide
from kubestow.autoscaler.engine_input import node_groups_of
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scaling.up.template_mismatch import needs_digest
from kubestow.manifests.scheduler_config import load_scheduler_config
from tests.objects import NOW, added_nodes, ago, group, layout, node, pod, topology

SIZE = {"cpu": 64, "gpus": 8}


def decided(*objects, mismatched=(), handle=None):
    cluster = from_objects([group("a", topology=layout(), **SIZE), node("n", "a", **SIZE), topology("n"), *objects])
    pods = cluster.pending.values()
    node_groups = node_groups_of(
        cluster, [], ScalingOptions(now=NOW), pods=pods, unmanaged=cluster.node_groups.values()
    )
    mismatches = {needs_digest(each): ["a"] for each in pods if each.name in mismatched}
    request = ScaleRequest(removable=frozenset("n"), template_mismatches=mismatches)
    return decide(node_groups, handle or Handle(), request)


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
    "it is only nominated": (just_bound(1000, status={"nominatedNodeName": "n"}), {"a": 1}),
    "it fits": (just_bound("40500m"), {"a": 1}),
    "its kubelet does not answer": (just_bound(1000, seconds=61), {"a": 1}),
}


@pytest.mark.parametrize(("bound", "wanted"), BOUND.values(), ids=BOUND)
def test_no_node_is_added_because_of_a_pod_that_its_kubelet_will_reject(bound, wanted):
    plan = decided(bound, pod("waiting", "30500m"))
    assert added_nodes(plan) == wanted
    assert [hold.reason for hold in plan.scale_down_candidates[0].holds] == ["NotReplicated"]


def test_an_orphan_holds_its_node_in_a_cluster_without_any_controller():
    plan = decided(pod("orphan", on="n"), node("spare"))
    assert [hold.reason for hold in plan.scale_down_candidates[0].holds] == ["ControllerNotFound"]


def test_a_template_mismatch_keeps_a_pod_off_the_new_nodes_of_that_group_alone():
    pods = [pod("first", "40500m"), pod("second", "40500m"), pod("other", "30500m")]
    plan = decided(group("b", 99, **SIZE), *pods, mismatched=("first", "second"))
    assert {each.pod.name: each.group for each in plan.placements} == {"first": None, "second": "b", "other": "a"}


@pytest.mark.parametrize("point", ["multiPoint", "filter"])
def test_no_profile_switches_a_template_mismatch_off(point, tmp_path):
    kept = ["NodeResourcesFit", "PrioritySort", "DefaultBinder"] if point == "multiPoint" else ["NodeResourcesFit"]
    plugins = {point: {"disabled": [{"name": "*"}], "enabled": [{"name": name} for name in kept]}}
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    (path := tmp_path / "config.json").write_text(json.dumps(config | {"profiles": [{"plugins": plugins}]}))
    pods, handle = [pod("first", "40500m"), pod("second", "40500m")], Handle(load_scheduler_config(str(path)))
    assert added_nodes(decided(*pods, handle=handle)) == {"a": 1}
    assert added_nodes(decided(*pods, handle=handle, mismatched=("second",))) == {}
