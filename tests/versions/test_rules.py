"""Each row of the table of versions, on both sides of the release that changed it."""

import pytest

from kubestow.api.taints import Taint, Toleration
from kubestow.engine.snapshot import Snapshot
from kubestow.manifests import from_objects
from kubestow.planner import Planner
from tests.compare.dice import thing
from tests.objects import HOST, ZONE, added_nodes, group, node, pod
from tests.planning.cases import Case
from tests.planning.test_rollouts import dump
from tests.plugins.support import attach_limit, claim, mounts, storage_class, volume
from tests.versions.test_finding import restarting

BALANCE = "NodeResourcesBalancedAllocation"
RESTARTS = "RestartAllContainersOnContainerExits"
DRIVER = "disks.example.com"


def planner(version, *objects):
    return Planner(from_objects(objects, kubernetes_version=version))


def explained(version, *objects):
    return planner(version, *objects).explain("default/p").result[0]


def scores(version, plugin, *objects):
    return [each.get(plugin) for each in explained(version, *objects).scores.values()]


def with_status(found, **status):
    return found | {"status": (found["status"] or {}) | status}


@pytest.mark.parametrize(("version", "want"), [("1.35", [100, 75]), ("1.36", [81, 69])])
def test_balance_scores_the_node_and_then_the_change(version, want):
    busy = [pod("memory", 0, "8Gi", on="a"), pod("cpu", 2, 0, on="b")]
    assert scores(version, BALANCE, node("a"), node("b"), *busy, pod("p", 2, 0)) == want


@pytest.mark.parametrize(("version", "want"), [("1.32", [87]), ("1.33", [None])])
def test_balance_skips_a_pod_without_requests(version, want):
    assert scores(version, BALANCE, node("a"), pod("cpu", 2, 0, on="a"), pod("p", 0, 0)) == want


@pytest.mark.parametrize(("version", "want"), [("1.35", 0), ("1.36", 100), ("1.37", 49)])
def test_image_volumes_count_for_locality(version, want):
    holder = with_status(node("a"), images=[{"names": ["model:1"], "sizeBytes": 1000 << 20}])
    user = pod("p", volumes=[{"name": "model", "image": {"reference": "model:1"}}])
    assert scores(version, "ImageLocality", holder, user) == [want]


@pytest.mark.parametrize(("version", "want"), [("1.33", "taint {a: b}"), ("1.34", "taint(s)")])
def test_the_taint_message(version, want):
    tainted = node("a", spec={"taints": [{"key": key, "value": "b", "effect": "NoSchedule"} for key in "ac"]})
    assert explained(version, tainted, pod("p")).rejected == {"a": [f"node(s) had untolerated {want}"]}


@pytest.mark.parametrize(
    ("operator", "value", "want"),
    [("Gt", "901", True), ("Gt", "900", False), ("Lt", "-5", True), ("Lt", "1000", False)]
    + [("Gt", bad, False) for bad in ("", "high", "0950", "+950", "9_50", "9" * 19)],
)
def test_a_toleration_compares_the_taints_value_with_its_own(operator, value, want):
    assert Toleration("sla", operator, "900").tolerates(Taint("sla", value)) == want


@pytest.mark.parametrize(("version", "want"), [("1.35", ["a", "b"]), ("1.36", ["b"])])
def test_a_pod_needs_the_features_that_a_node_declares(version, want):
    nodes = node("a"), with_status(node("b"), declaredFeatures=[RESTARTS])
    assert explained(version, *nodes, restarting()).feasible == want


def resized(*containers, **status):
    """Each container's CPUs as (spec, allocated, actual)."""
    found = pod("r", on="a")
    found["spec"]["containers"] = [
        {"name": f"c{i}", "resources": {"requests": {"cpu": each[0]}}} for i, each in enumerate(containers)
    ]
    statuses = [
        {"name": f"c{i}", "allocatedResources": {"cpu": each[1]}, "resources": {"requests": {"cpu": each[2]}}}
        for i, each in enumerate(containers)
    ]
    return with_status(found, containerStatuses=statuses, **status)


def pod_level(found):
    return found | {"spec": found["spec"] | {"resources": {"requests": {"cpu": 2}}}}


INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
HELD = {"resources": {"requests": {"cpu": 5}}, "allocatedResources": {"cpu": 4}}


@pytest.mark.parametrize(
    ("running", "want"),
    [
        (resized((1, 3, 3), (3, 1, 1)), [6, 6, 4]),
        (resized((7, 1, 2), (1, 1, 1), conditions=INFEASIBLE), [3, 3, 3]),
        (pod_level(resized((1, 1, 1), **HELD)), [2, 5, 5]),
        (resized((1, 1, 1), **HELD), [1, 1, 5]),
    ],
    ids=["moved between containers", "infeasible", "pod-level", "pod-level status alone"],
)
def test_what_a_pod_holds_during_a_resize(running, want):
    snapshots = [Snapshot(from_objects([node("a"), running], kubernetes_version=f"1.{n}")) for n in (35, 36, 37)]
    assert [each.node("a").pods[0].resources.requests["cpu"] / 1000 for each in snapshots] == want


@pytest.mark.parametrize(
    ("version", "want"),
    [("1.33", None), ("1.36", [{"cpu": 3}, {}]), ("1.37", [{"cpu": 3, "memory": 1 << 30}] * 2)],
)
def test_pod_level_defaults(version, want):
    cluster = from_objects([pod("p", 2, resources={"requests": {"cpu": 3}})], kubernetes_version=version)
    found = cluster.pending["default/p"].spec.resources
    assert (found and [{k: v.value for k, v in part.items()} for part in (found.requests, found.limits)]) == want
    assert any("PodLevelResources is off" in each for each in cluster.warnings) == (want is None)


def required_driver():
    driver = thing("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"preventPodSchedulingIfMissing": True})
    return [driver, storage_class("disk"), claim("x", "disk"), pod("p", volumes=mounts("x"))]


@pytest.mark.parametrize(("version", "want"), [("1.36", ""), ("1.37", "bc")])
def test_a_node_must_run_a_driver_that_asks_for_it(version, want):
    csi_nodes = attach_limit("a", 5), thing("storage.k8s.io/v1", "CSINode", "b", spec={"drivers": []})
    found = explained(version, *map(node, "abc"), *csi_nodes, *required_driver())
    assert found.rejected == {name: [f"{DRIVER} CSI driver is not installed on the node"] for name in want}


def test_a_new_node_is_taken_to_get_the_driver():
    plan = planner("1.37", group("new"), *required_driver()).plan()
    assert added_nodes(plan) == {"new": 1}
    assert f"new nodes are taken to run these CSI drivers: {DRIVER}" in plan.warnings


@pytest.mark.parametrize(("version", "want"), [("1.36", [None] * 3), ("1.37", [50, 90, 34])])
def test_storage_capacity_scores(version, want):
    capacities = [
        thing("storage.k8s.io/v1", "CSIStorageCapacity", name, "default", storageClassName="disk", capacity=size)
        | {"nodeTopology": {"matchLabels": {HOST: name}}}
        for name, size in (("a", "20Gi"), ("b", "100Gi"))
    ]
    driver = thing("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"storageCapacity": True})
    static = [volume(name, "c", size, "disk") for name, size in (("u", "5Gi"), ("v", "10Gi"))]
    storage = [driver, storage_class("disk"), claim("x", "disk"), claim("y", "disk"), *capacities, *static]
    assert scores(version, "VolumeBinding", *map(node, "abc"), *storage, pod("p", volumes=mounts("x", "y"))) == want


@pytest.mark.parametrize(("version", "want"), [("1.34", "a"), ("1.35", None)])
def test_a_bound_pod_carries_its_nodes_zone(version, want):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {ZONE: "east"}}}
    shy = pod("p", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    plan = planner(version, node("a", labels={ZONE: "east"}), pod("first"), shy).plan()
    assert [each.node for each in plan.placements] == ["a", want]


def test_a_gated_pods_nomination_keeps_its_room():
    gated = with_status(pod("gated", 8, schedulingGates=[{"name": "hold"}]), nominatedNodeName="a")
    assert explained("1.37", node("a"), gated, pod("p")).feasible == []


def rolling(limit, policy="Parallel"):
    return {"podManagementPolicy": policy, "updateStrategy": {"rollingUpdate": {"maxUnavailable": limit}}}


@pytest.mark.parametrize(
    ("version", "spec", "deleted", "tried"),
    [
        ("1.36", rolling(3), "4", "4"),
        ("1.37", rolling(3), "432", "432"),
        ("1.37", rolling("50%"), "43", "43"),
        ("1.37", rolling("1%"), "4", "4"),
        ("1.37", rolling(3, "OrderedReady"), "234", "2"),
        ("1.37", {"updateStrategy": {"type": "Recreate"}}, "01234", "01234"),
    ],
)
def test_how_many_pods_a_stuck_stateful_set_loses(version, spec, deleted, tried):
    case = Case("StatefulSet", [8], 5, (1, 9), spec, ())
    plan = planner(version, *dump(case), case.manifest("default", 1)).plan()
    assert "".join(each.name[-1] for each in plan.rollouts[0].removed) == deleted
    assert {each.pod.name[-1] for each in plan.placements if "nodes are available" in each.message} == set(tried)


def test_an_ordered_stateful_set_gets_through_all_its_batches():
    case = Case("StatefulSet", [8], 5, (1, 1), rolling(2, "OrderedReady"), ())
    manifest = case.manifest("default", 1)
    [result] = planner("1.37", *dump(case), manifest).plan().rollouts
    assert (result.complete, [each.name[-1] for each in result.removed]) == (True, list("34120"))


@pytest.mark.parametrize(
    ("version", "members", "want"),
    [
        ("1.36", [], 1),
        ("1.36", [("v1.35.1", [])], 0),
        ("1.36", [("v1.36.1", [])], 0),
        ("1.36", [("v1.35.1", []), ("v1.36.1", [RESTARTS])], 1),
    ],
    ids=["from zero", "old kubelets", "gate off", "being upgraded"],
)
def test_a_new_node_declares_what_its_kubelet_would(version, members, want):
    nodes = [
        with_status(node(f"n{i}", "new"), nodeInfo={"kubeletVersion": kubelet}, declaredFeatures=features)
        for i, (kubelet, features) in enumerate(members)
    ]
    busy = [pod(f"busy-{i}", 8, on=f"n{i}") for i in range(len(nodes))]
    assert sum(added_nodes(planner(version, group("new"), *nodes, *busy, restarting()).plan()).values()) == want
