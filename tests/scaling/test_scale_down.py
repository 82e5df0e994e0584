import pytest

from kubestow import Handle, ScalingOptions
from kubestow.engine.plan.plan import plan as make_plan
from kubestow.engine.scaling.down.scale_down import hourly_saving
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import Range
from kubestow.engine.scaling.request import ScaleRequest
from tests.objects import HOST, NOW, added_nodes, ago, budget, group, node, planner, pod, pods, spread, topology

CA = "cluster-autoscaler.kubernetes.io/"
SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
REPLICA_SET = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "other", "uid": "stored"}}
REPLICA_SET["spec"] = {
    "replicas": 0,
    "selector": {"matchLabels": {"a": "b"}},
    "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod("x")["spec"]},
}


def noted(**annotations):
    return {"annotations": {CA + key.replace("_", "-"): value for key, value in annotations.items()}}


SAFE = noted(safe_to_evict="true")


def holds(*objects, subject=None, **options):
    """What holds node `n`, beside a roomy node that is in no group."""
    size = {"cpu": 64, "gpus": 8}
    fixed = [subject or node("n", "a"), node("spare", **size), topology("spare")]
    if not any(each["kind"] == "NodeGroup" for each in objects):
        fixed.append(group("a", 2.5))
    scale_down_candidates = planner(fixed, *objects, **options).plan(scale_down=True).scale_down_candidates
    return [blocker.reason for each in scale_down_candidates if each.node == "n" for blocker in each.holds]


RULES = {
    "replicated": ([pod("p", on="n")], []),
    "bare": ([pod("p", on="n", owner=None)], ["NotReplicated"]),
    "custom controller": ([pod("p", on="n", owner="RayCluster")], ["NotReplicated"]),
    "bare but safe": ([pod("p", on="n", owner=None, metadata=SAFE)], []),
    "not safe": ([pod("p", on="n", metadata=noted(safe_to_evict="false"))], ["NotSafeToEvictAnnotation"]),
    "do not disrupt": (
        [pod("p", on="n", metadata={"annotations": {"karpenter.sh/do-not-disrupt": "true"}})],
        ["DoNotDisrupt"],
    ),
    "controller gone": ([pod("p", on="n"), REPLICA_SET], ["ControllerNotFound"]),
    "daemon and mirror": ([pod("d", on="n", owner="DaemonSet", **SCRATCH), pod("m", on="n", owner="Node")], []),
    "long terminating": ([pod("p", on="n", owner=None, metadata={"deletionTimestamp": ago(minutes=2)})], []),
    "local storage": ([pod("p", on="n", **SCRATCH)], ["LocalStorageRequested"]),
    "waived local storage": ([pod("p", on="n", metadata=noted(safe_to_evict_local_volumes="scratch"), **SCRATCH)], []),
    "new system pod": (
        [pod("p", on="n", metadata={"namespace": "kube-system", "creationTimestamp": ago(minutes=5)})],
        ["UnmovableKubeSystemPod"],
    ),
    "old system pod": ([pod("p", on="n", metadata={"namespace": "kube-system"})], []),
    "within budget": ([*pods("web", 2, on="n"), budget("web", 2)], []),
    "one after another": ([*pods("web", 3, on="n"), budget("web", 1)], []),
    "no budget left": ([*pods("web", 2, on="n"), budget("web", 0)], ["NotEnoughPdb"] * 2),
    "a pod that is not replaced gives no budget back": (
        [pod("a", on="n", app="web"), pod("b", on="n", app="web", owner=None, metadata=SAFE), budget("web", 1)],
        ["NotEnoughPdb"],
    ),
    "safe but over budget": (
        [pod("web", on="n", metadata=SAFE), budget("web", 0)],
        ["NotEnoughPdb"],
    ),
    "half full": ([pod("p", 4, on="n")], []),
    "more than half full": ([pod("p", "4100m", on="n")], ["NotUnderutilized"]),
    "nowhere to go": ([pod("p", on="n", nodeSelector={"pool": "a"})], ["NoPlaceToMovePods"]),
    "group minimum": ([group("a", spec={"minSize": 1})], ["NodeGroupMinSizeReached"]),
    "needed by a pending pod": ([pod("p", nodeSelector={"pool": "a"})], ["NeededForPendingPods"]),
}


@pytest.mark.parametrize(("objects", "wanted"), RULES.values(), ids=RULES)
def test_rule(objects, wanted):
    assert holds(*objects) == wanted


@pytest.mark.parametrize(
    ("subject", "wanted"),
    [
        (node("n"), "NotAutoscaled"),
        (node("n", "a", **noted(scale_down_disabled="true")), "ScaleDownDisabledAnnotation"),
        (node("n", "a", annotations={"karpenter.sh/do-not-disrupt": "true"}), "DoNotDisrupt"),
        (node("n", "a", created=ago(minutes=9)), "RecentlyAdded"),
    ],
)
def test_the_node_itself_can_hold(subject, wanted):
    assert holds(subject=subject) == [wanted]


def test_the_clusters_minimum_holds():
    assert holds(cores=Range(65, 999)) == ["MinimalResourceLimitExceeded"]


@pytest.mark.parametrize(
    ("running", "wanted"),
    [
        (pod("p", 7, gpus=2, on="n"), []),
        (pod("p", gpus=3, on="n"), ["NotUnderutilized"]),
        (pod("p", gpus=1, on="n", owner="Job"), ["RunningGpuJob"]),
        (pod("p", gpus=1, on="n", owner="Job", metadata=SAFE), []),
    ],
)
def test_a_gpu_node_is_judged_by_its_gpus(running, wanted):
    assert holds(running, subject=node("n", "a", gpus=4)) == wanted


@pytest.mark.parametrize(("allowed", "wanted"), [(False, ["PlaceNotExact"]), (True, [])])
def test_a_pod_goes_to_an_unverified_place_only_if_allowed(allowed, wanted):
    objects = [node("n", gpus=4), node("other", gpus=4), pod("p", gpus=1, on="n")]
    (candidate,) = planner(objects, allow_inexact=allowed).drain("n").result
    assert [each.reason for each in candidate.holds] == wanted


def test_a_budget_is_shared_between_nodes_and_the_costliest_node_goes():
    nodes = [group("cheap", 1), group("dear", 4), node("a", "cheap"), node("b", "dear"), node("spare")]
    running = [pod(f"web-{name}", on=name, app="web") for name in "ab"]
    scale_down_candidates = planner(nodes, running, budget("web", 1)).plan(scale_down=True).scale_down_candidates
    assert [each.node for each in scale_down_candidates if not each.holds] == ["b"]
    assert hourly_saving(scale_down_candidates) == 4


@pytest.mark.parametrize(
    ("rule", "allowed", "wanted"),
    [
        ({}, 1, []),
        (spread("web", HOST), 2, []),
        (spread("web", HOST), 1, ["NoPlaceToMovePods"]),
        ({"tolerations": [{"operator": "Exists"}]}, 1, ["NoPlaceToMovePods"]),
    ],
    ids=["free to go", "all at once", "spread counts the node until it has gone", "it would come back"],
)
def test_pods_go_in_turns_only_if_each_finds_a_place_while_the_node_is_there(rule, allowed, wanted):
    running = [pod(f"{name}-{n}", app="web", on=name, **rule) for name in "nm" for n in range(2)]
    asked = planner(group("a"), node("n", "a"), node("m"), running, budget("web", allowed))
    plan = asked.plan(scale_down=True)
    candidate = plan.scale_down_candidates[1]
    assert (candidate.node, [blocker.reason for blocker in candidate.holds]) == ("n", wanted)
    # A plain drain leaves the Node, so there spreading blocks the pods even if they all go at once.
    assert {blocker.reason for blocker in asked.drain("n").result[0].holds} == (
        {"NoPlaceToMovePods"} if rule else set()
    )
    assert any("replacements are ready: default/n-1" in each for each in plan.warnings) == (allowed == 1 and not wanted)


def test_nodes_that_their_minimum_holds_do_not_keep_others_from_being_tried():
    full = [group("dear", 9, spec={"minSize": 2}), node("a", "dear"), node("b", "dear")]
    others = [group("cheap", 1), node("c", "cheap"), node("d", "cheap")]
    running = [pod(f"p-{name}", on=name) for name in "abcd"]
    node_groups = NodeGroups(planner(full, others, running).cluster, ScalingOptions(now=NOW))
    scale_down_candidates = make_plan(
        node_groups, Handle(), ScaleRequest(max_drains=1), with_scale_down=True
    ).scale_down_candidates
    assert [[blocker.reason for blocker in each.holds] for each in scale_down_candidates] == [
        ["NodeGroupMinSizeReached"],
        ["NodeGroupMinSizeReached"],
        [],
        ["NotExamined"],
    ]


def test_a_pod_is_reported_once_at_its_last_place():
    objects = [[node(name), pod(f"p-{name}", "1500m", on=name)] for name in "abc"]
    scale_down_candidates = planner(*objects).plan(scale_down=True).scale_down_candidates
    assert [(move.origin, move.placement.node) for each in scale_down_candidates for move in each.moves] == [
        ("a", "c"),
        ("b", "c"),
    ]


def test_no_pod_is_moved_to_a_node_that_is_only_planned():
    plan = planner(group("a"), group("big", cpu=64), node("n", "a"), pod("old", on="n"), pod("new", 20)).plan(
        scale_down=True
    )
    assert added_nodes(plan) == {"big": 1}
    (blocker,) = plan.scale_down_candidates[0].holds
    assert (blocker.reason, "1 node(s) were unschedulable" in blocker.detail) == ("NoPlaceToMovePods", True)


def test_drained_nodes_do_not_take_each_others_pods():
    objects = [node("a"), node("b"), node("c"), pod("p", "4500m", on="a"), pod("q", "4500m", on="b")]
    assert [each.holds for each in planner(objects).drain("a").result] == [[]]
    assert [len(each.holds) for each in planner(objects).drain("a", "b").result] == [0, 1]
