"""Stages, exclusive topology and rollouts in a plan, and workloads by name in `explain` and `capacity`."""

import json
from collections import defaultdict

import pytest

from kubestow.manifests import load
from tests.faults.gate_support import EKS, E, answer, run, words
from tests.gangs.builders import RACK, REQUIRED, gang, planned, racks
from tests.manifests.builders import make, workload
from tests.objects import group
from tests.operators.builders import (
    job_set,
    leader_worker_set,
    member,
    pytorch_job,
    replicated_job,
    rollout,
    template,
    volcano_job,
)

IN_RACK = template(annotations={REQUIRED: RACK})
JOB_EXCLUSIVE = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}}
GROUP_EXCLUSIVE = {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": RACK}}
CHAT = workload("Deployment", "chat", pods={"limits": {"nvidia.com/gpu": 4}}, replicas=2)


def staged(first, second, pods=None):
    return job_set(replicated_job("a", 1, first, pods), replicated_job("b", 1, second, pods, after="a"))


def unplaced(plan):
    return {each["name"]: each["message"] for each in plan["pods"] if not each["node"]}


@pytest.mark.parametrize("pods", [None, IN_RACK])
def test_stages_need_no_room_and_no_quota_together(pods):
    quota = make("ResourceQuota", "q", spec={"hard": {"pods": "2"}})
    plan = planned(racks(r1=2), quota, staged(2, 2, pods), nodes=True, scale_down=True)
    assert (len(plan["pods"]), unplaced(plan)) == (4, {})


def test_a_stage_is_not_created_if_the_one_before_cannot_complete():
    assert unplaced(planned(racks(r1=1), staged(2, 1)))["w-b-0-0"].startswith("not created, as it waits for")


def test_nodes_are_added_for_the_largest_stage_and_for_what_runs_beside_the_first():
    gpus = group("gpu", cpu=64, memory="512Gi", gpus=8)
    assert planned(gpus, staged(2, 3))["scaleUp"][0]["count"] == 3
    plan = planned(racks(r1=2), gpus | {"spec": gpus["spec"] | {"maxSize": 0}}, staged(2, 1), pytorch_job(0, name="x"))
    assert list(unplaced(plan)) == ["x-master-0"]


def test_the_node_of_a_running_stage_is_not_scaled_down():
    labels = {"jobset.sigs.k8s.io/jobset-name": "w", "jobset.sigs.k8s.io/replicatedjob-name": "a"}
    running = [member(f"p{i}", "Job.batch/w-a-0", labels, nodeName=f"r1-{i}") for i in range(2)]
    pool = group("gpu", cpu=64, memory="512Gi", gpus=8, spec={"nodeSelector": {RACK: "r1"}})
    plan = planned(racks(r1=4), pool, staged(2, 1), running, scale_down=True)
    removable = {each["name"] for each in plan["scaleDown"]["nodes"] if each["removable"]}
    assert not unplaced(plan) and removable == {"r1-2", "r1-3"} - {plan["pods"][0]["node"]}


@pytest.mark.parametrize(("nodes", "held"), [(4, None), (5, "8 GPUs")])
def test_only_an_incomplete_group_holds_gpus_idle(nodes, held):
    warnings = planned(racks(r1=nodes), leader_worker_set(3, 2))["warnings"]
    assert [held in each for each in warnings if "GPUs idle" in each] == ([True] if held else [])


def test_the_page_shows_a_plan_with_stages():
    result = run("plan", "-o", "html", objects=[*racks(r1=2), staged(2, 2)])
    assert result.exit_code == 0 and "w-b-0-0" in result.stdout


@pytest.mark.parametrize(
    "found",
    [
        job_set(replicated_job("a", 3, 2, template(1)), meta=JOB_EXCLUSIVE),
        leader_worker_set(3, 2, template(1), meta=GROUP_EXCLUSIVE),
    ],
)
def test_each_job_or_group_has_its_exclusive_domain(found):
    plan, groups = planned(racks(r1=2, r2=2), found), defaultdict(list)
    for each in plan["pods"]:
        groups[each["name"].removeprefix("w-").removeprefix("a-")[0]].append(each["node"] and each["node"][:2])
    assert sorted(groups.values(), key=str) == [["r1", "r1"], ["r2", "r2"], [None, None]]


@pytest.mark.parametrize(
    ("strategy", "status"), [({"canary": {"maxSurge": 1, "maxUnavailable": 0}}, 0), ({"blueGreen": {}}, 1)]
)
def test_a_blue_green_rollout_needs_room_for_both_versions(strategy, status):
    labels = {"app": "w", "rollouts-pod-template-hash": "abc"}
    old = [member(f"p{i}", "ReplicaSet.apps/w-abc", labels, 7, nodeName=f"r1-{i}") for i in range(2)]
    for each in old:
        each["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    assert run("plan", objects=[*racks(r1=3), *old, rollout(2, strategy=strategy)]).exit_code == status


@pytest.mark.parametrize(
    ("objects", "name", "count", "size"),
    [
        ([CHAT], "chat", 16, 1),
        ([CHAT], "deployment/chat", 16, 1),
        ([CHAT], "default/deploy/chat", 16, 1),
        ([CHAT, workload("Job", "chat", pods={"limits": {"nvidia.com/gpu": 8}})], "jobs.batch/chat", 8, 1),
        ([pytorch_job(2)], "pytorchjob/w", 2, 3),
        ([volcano_job({"worker": 4})], "vcjob/w", 2, 4),
        ([job_set(replicated_job("a", 1, 4, IN_RACK))], "w", 1, 4),
        (gang("g", 4, annotations={REQUIRED: RACK}), "podgroup/g", 1, 4),
        ([leader_worker_set(5, 2, IN_RACK)], "lws/w", 3, 2),
        ([leader_worker_set(5, 2, template(1), meta=GROUP_EXCLUSIVE)], "lws/w", 2, 2),
        ([job_set(replicated_job("a", 1, 2, template(1)), meta=JOB_EXCLUSIVE)], "jobset/w", 2, 2),
        ([staged(4, 2)], "w", 2, 4),
        ([volcano_job({"worker": 9})], "w", 0, 9),
    ],
)
def test_capacity_counts_whole_copies(objects, name, count, size):
    found = answer("capacity", "--pod", name, objects=[*racks(r1=5, r2=3), *objects])
    assert (found["count"], found["podsPerCopy"]) == (count, size)
    assert sum(each["count"] for each in found["nodes"]) == count * size


def test_copies_of_a_running_gang_are_not_tied_to_its_domain():
    running = gang("g", 2, on=["r1-0", "r1-1"], annotations={REQUIRED: RACK}, nodeSelector={RACK: "r1"})
    for each in running[1:]:
        each["metadata"]["uid"] = each["metadata"]["name"]
    result = run("capacity", "--pod", "podgroup/g", objects=[*racks(r1=3, r2=3), *running])
    assert "Room for 1 more of PodGroup default/g, of 2 pods each" in words(result)


def test_two_kinds_with_one_name_are_told_apart():
    result = run("explain", "--pod", "chat", objects=[*racks(r1=1), CHAT, workload("Job", "chat")])
    assert result.exit_code == 2 and "write default/deployment/chat" in result.stderr


def test_explain_judges_each_shape_of_a_workload():
    found = answer(
        "explain", "--pod", "lws/w", objects=[*racks(r1=1), leader_worker_set(2, 3, template(9), template(0))]
    )
    assert [(each["name"], each["feasible"]) for each in found["pods"]] == [("w-0", ["r1-0"]), ("w-0-1", [])]


@pytest.mark.parametrize(("pods", "status"), [(2, 0), (3, 1)])
def test_explain_fails_for_a_gang_whose_pods_fit_only_alone(pods, status):
    result = run("explain", "--pod", "w", objects=[*racks(r1=2, r2=2), job_set(replicated_job("a", 1, pods, IN_RACK))])
    assert (result.exit_code, "needs 3 nodes in one rack" in words(result)) == (status, bool(status))


@pytest.mark.parametrize(("file", "workload_name", "pods"), [("lws-100", "huge", 400), ("keda", "llama-70b", 200)])
def test_what_the_eks_cluster_cannot_hold_does_not_fit(file, workload_name, pods):
    result = run("plan", E, EKS / f"{file}.yaml", "-o", "json")
    plan = json.loads(result.stdout)
    [found] = [each for each in plan["workloads"] if each["name"] == workload_name]
    assert result.exit_code == 1 and found["placed"] < found["pods"]
    assert found["pods"] + running_pods(workload_name) == pods


def running_pods(prefix):
    return sum(pod.name.startswith(prefix) for pod in load(E).bound.values())
