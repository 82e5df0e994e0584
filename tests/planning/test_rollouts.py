import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.errors import InputError
from kubestow.cli import main
from kubestow.engine.controllers.rollouts import RolloutController
from kubestow.manifests import from_objects
from tests import objects
from tests.manifests.builders import make, running, workload
from tests.objects import GPU, added_nodes, planner, unplaced
from tests.planning.cases import CASES, Case, rolling

OWNERS = {"Deployment": "ReplicaSet/web-abc", "StatefulSet": "StatefulSet/web", "DaemonSet": "DaemonSet/web"}


def dump(case):
    """The case as it runs before the change."""
    stored = case.manifest("default", 0)
    stored["metadata"]["uid"] = "uid-web"
    spec, fits = stored["spec"]["template"]["spec"], case.gpus[0] <= case.nodes[0]
    spec["containers"][0]["ports"][0]["protocol"] = "TCP"
    spec["containers"][0]["resources"]["requests"] = {}
    asking = [spec["containers"][0] | {"resources": {part: {GPU: case.gpus[0]} for part in ("requests", "limits")}}]
    pods = [
        running(
            f"web-{i}", OWNERS[case.kind], containers=asking, nodeName=(fits and f"default-{i % len(case.nodes)}") or ""
        )
        for i in range(case.replicas)
    ]
    return [*case.machines("default"), *case.quotas("default"), stored, *pods]


def changed(case, *more):
    return planner(dump(case), case.manifest("default", 1), *more)


@pytest.mark.parametrize("name", CASES)
def test_a_changed_template_is_rolled_out_as_far_as_it_goes(name):
    case = CASES[name]
    plan = changed(case).plan()
    (result,) = plan.rollouts
    old = case.replicas - len(result.removed) if case.gpus[0] <= case.nodes[0] else 0
    assert (old, result.updated, sum("nodes are available" in (e.message or "") for e in plan.placements)) == case.want
    assert len(plan.placements) == len(result.rollout.new) and result.complete == (not unplaced(plan))


@given(st.integers(1, 12), st.integers(0, 4), st.integers(0, 4), st.integers(0, 12))
def test_a_deployment_keeps_within_its_surge_and_its_unavailability(replicas, surge, unavailable, room):
    case = Case("Deployment", [12], replicas, (1, 1), {"strategy": rolling(surge, unavailable or int(not surge))}, ())
    (rollout,) = from_objects([*dump(case), case.manifest("default", 1)]).rollouts
    controller, old, new = RolloutController(rollout, lambda pod: pod in rollout.new[:room]), replicas, 0
    while any(step := controller.step()):
        old -= len(step[0])
        assert old + min(new, room) >= replicas - rollout.max_unavailable
        new += len(step[1])
        assert old + new <= replicas + surge
    assert room < replicas or (old, new) == (0, replicas)


def test_going_from_one_gpu_to_eight_fails_the_command_and_says_why():
    case = CASES["one-gpu-to-eight"]
    result = CliRunner().invoke(main, ["plan", "-"], input=json.dumps([*dump(case), case.manifest("default", 1)]))
    assert result.exit_code == 1 and "Insufficient nvidia.com/gpu" in result.stdout
    assert "(maxSurge 1, maxUnavailable 1) stalls at 0 of 4 new pods, with 1 of 4 old pods deleted" in result.stdout


def pool(most, gpus):
    return objects.group("gpu", 5, labels={"case": "default"}, gpus=gpus, spec={"maxSize": most})


@pytest.mark.parametrize(
    ("name", "group", "nodes", "left"),
    [
        ("no-room-to-surge", pool(9, 1), 1, 0),
        ("one-gpu-to-eight", pool(9, 8), 4, 0),
        ("one-gpu-to-eight", pool(3, 8), 3, 0),
        ("one-gpu-to-eight", pool(2, 8), 2, 2),
        ("quota-stops-the-surge", pool(9, 8), 0, 2),
    ],
)
def test_nodes_are_added_only_for_the_pods_that_a_rollout_has_made(name, group, nodes, left):
    plan = changed(CASES[name], group).plan()
    assert (added_nodes(plan).get("gpu", 0), len(unplaced(plan))) == (nodes, left)
    assert all((each.group == "gpu") == ("-new-" in (each.node or "")) for each in plan.placements)


@pytest.mark.parametrize(("gpus", "placed"), [(4, 2), (8, 0)])
def test_the_kubelet_judges_new_pods_in_the_numa_nodes_that_old_ones_leave(gpus, placed):
    case = Case("Deployment", [8], 2, (4, gpus), {"strategy": rolling(0, 2)}, ())
    plan = changed(case, objects.topology("default-0", free=((32, 0), (32, 0)))).plan()
    assert plan.rollouts[0].updated == placed
    assert placed or "TopologyAffinityError" in plan.placements[0].message


def test_a_pod_that_has_waited_longer_takes_the_room_that_a_rollout_frees():
    plan = changed(CASES["both-round-to-zero"], objects.pod("rival", gpus=1)).plan()
    assert "rival" not in unplaced(plan) and not plan.rollouts[0].complete


def test_an_unchanged_manifest_starts_no_rollout_but_a_lack_of_room_for_one_is_said():
    for name, warned in (("room-to-surge", False), ("no-room-to-surge", True), ("quota-stops-the-surge", True)):
        plan = planner(dump(CASES[name]), CASES[name].manifest("default", 0)).plan()
        assert not plan.rollouts and not plan.placements
        assert ["no change was seen" in each for each in plan.warnings] == [True] * warned


@pytest.mark.parametrize(
    ("kind", "spec", "cause"),
    [
        ("Deployment", {"paused": True}, "paused"),
        ("DaemonSet", {"updateStrategy": {"type": "OnDelete"}}, "OnDelete"),
        ("StatefulSet", {"updateStrategy": {"rollingUpdate": {"partition": 1}}}, "partition"),
    ],
)
def test_a_rollout_that_is_held_is_said(kind, spec, cause):
    plan = changed(Case(kind, [1], 1, (1, 8), spec, ())).plan()
    assert not plan.rollouts and [cause in each for each in plan.warnings] == [True]


def test_without_the_stored_workload_the_running_pods_tell_whether_the_template_has_changed():
    case = CASES["room-to-surge"]
    pods = [each for each in dump(case) if each["kind"] == "Pod"]
    for pod in pods:
        pod["spec"]["nodeSelector"] = {"case": "default"}
    assert [len(from_objects([*pods, case.manifest("default", version)]).rollouts) for version in (0, 1)] == [0, 1]


def test_a_manifest_without_replicas_keeps_those_of_the_cluster():
    case = CASES["room-to-surge"]
    del (manifest := case.manifest("default", 1))["spec"]["replicas"]
    assert len(planner(dump(case), manifest).plan().placements) == 3


def test_an_edited_copy_with_a_uid_is_a_manifest():
    case = CASES["one-gpu-to-eight"]
    (manifest := case.manifest("default", 1))["metadata"]["uid"] = "uid-web"
    assert len(unplaced(planner(dump(case), manifest).plan())) == 4


def test_daemons_leave_the_nodes_that_are_no_longer_selected():
    case = CASES["daemons"]
    (manifest := case.manifest("default", 1))["spec"]["template"]["spec"]["nodeSelector"] = {objects.HOST: "default-1"}
    plan = planner(dump(case), manifest).plan()
    assert ([each.node for each in plan.placements], len(plan.rollouts[0].removed)) == (["default-1"], 3)


@pytest.mark.parametrize("kind", OWNERS)
def test_explain_judges_the_new_template(kind):
    (found,) = changed(Case(kind, [4], 1, (1, 8), {}, ())).explain("default/web").result
    assert "Insufficient nvidia.com/gpu" in found.message


@pytest.mark.parametrize("strategy", [rolling(0, 0), rolling("many", 1), rolling(-1, 1), {"type": "Canary"}])
def test_a_strategy_that_the_server_would_reject_is_an_error(strategy):
    with pytest.raises(InputError, match=r"Deployment.*web: spec\.strategy"):
        from_objects([workload("Deployment", strategy=strategy)])


def quota(hard, used=None):
    return make("ResourceQuota", "q", spec={"hard": hard}, status={"used": used})


TEMPLATE = make(
    "ResourceClaimTemplate",
    "gpus",
    spec={"spec": {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu", "count": 2}}]}}},
)
CLAIMING = {"resourceClaims": [{"name": "c", "resourceClaimTemplateName": "gpus"}]}


@pytest.mark.parametrize(
    ("more", "rejected"),
    [
        ([quota({"pods": 3})], ["web-2"]),
        ([quota({"pods": 3}, used={"pods": 2})], ["web-1", "web-2"]),
        ([quota({"pods": 4}, used={"pods": 1}), objects.pod("held")], []),
        ([TEMPLATE, quota({"gpu.deviceclass.resource.k8s.io/devices": 3})], ["web-1", "web-2"]),
    ],
    ids=["counted from the pods", "counted by the status", "a pod that is replaced", "DRA devices"],
)
def test_a_quota_stops_the_pods_that_it_has_no_room_for(more, rejected):
    web = workload("Deployment", replicas=3, pods=CLAIMING if TEMPLATE in more else {})
    plan = planner(objects.node("a"), objects.pod("held", on="a"), web, more).plan()
    assert [each.pod.name for each in plan.placements if "exceeded quota: q" in (each.message or "")] == rejected


def test_the_other_questions_and_the_other_limits_get_a_warning():
    asked = planner(objects.node("a"), objects.pod("p"), objects.pod("big", 4), quota({"cpu": 2, "services": 1}))
    assert "also limits services, which is not checked" in asked.plan().warnings[0]
    assert "allows only 4 more pods" in asked.capacity("default/p").warnings[0]
    assert asked.explain().warnings[0].endswith("limited: cpu=2): default/big")
