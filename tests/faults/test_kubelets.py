"""What exporters leave out, what pods disprove, and the pods that kubelets have rejected or are about to."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubestow.cli import main
from kubestow.manifests import from_objects
from kubestow.planner import Planner
from tests.objects import ago, node, planner, pod, topology

DATA = Path(__file__).parent / "data"
EXAMPLE = Path(__file__).parents[2] / "examples/gpu-cluster"
FAILED = DATA / "eks/failed.yaml"


def run(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--now", "2026-01-01T12:00:00Z"], catch_exceptions=False)


def answer(*arguments):
    return json.loads(run(*arguments, "-o", "json").stdout)


def rejected(name, reason="TopologyAffinityError", **how):
    made = pod(name, on="a", **how)
    return made | {"status": {"phase": "Failed", "reason": reason, "startTime": ago(hours=1)}}


@pytest.mark.parametrize(
    ("name", "placed_on", "certainty"),
    [
        ("memory-group-from-nfd", None, "exact"),
        ("memory-group-from-rte", "w-1", "exact"),
        ("smt-option-not-published", None, "exact"),
        ("nfd-missed-pinned-cpus", None, "uncertain"),
    ],
)
def test_the_nodes_pods_tell_what_the_exporter_does_not(name, placed_on, certainty):
    plan = answer("plan", DATA / f"clusters/{name}.yaml")
    assert [(each["node"], each["certainty"]) for each in plan["pods"]] == [(placed_on, certainty)]
    assert any("is not believed" in each for each in plan["warnings"]) == (name == "nfd-missed-pinned-cpus")


def test_there_is_no_room_for_a_pod_that_would_split_a_core():
    assert answer("capacity", DATA / "clusters/smt-option-not-published.yaml", "--pod", "app/db-2")["count"] == 0


def test_a_node_whose_pods_ask_for_openshifts_management_cores_can_be_drained():
    assert run("drain", DATA / "clusters/openshift-nodes.yaml", "--node", "worker-1").exit_code == 0


@pytest.mark.parametrize(
    ("resource", "amount", "by_nfd", "certainty"),
    [
        ("vpc.amazonaws.com/pod-eni", 9, False, "exact"),
        ("example.com/licence", 9, True, "exact"),
        ("example.com/bandwidth", "10G", False, "exact"),
        ("example.com/fpga", 9, False, "unverified"),
    ],
)
def test_only_what_a_plugin_may_serve_is_a_device(resource, amount, by_nfd, certainty):
    annotations = {"nfd.node.kubernetes.io/extended-resources": resource} if by_nfd else None
    wanted = pod("p")
    wanted["spec"]["containers"][0]["resources"] = {"limits": {resource: 1}}
    (placement,) = planner(node("a", extra={resource: amount}, annotations=annotations), wanted).plan().placements
    assert (placement.node, placement.certainty) == ("a", certainty)


def test_a_rejection_that_the_report_does_not_explain_is_held_against_pods_of_that_size():
    known = [node("a", cpu=64, gpus=8), topology("a"), rejected("dead", gpus=2)]
    plan = planner(known, pod("small", gpus=1), pod("large", gpus=2)).plan()
    assert [each.certainty for each in plan.placements] == ["exact", "uncertain"]
    assert any("has rejected a pod with TopologyAffinityError" in each for each in plan.warnings)

    later = pod("later", gpus=2, on="a") | {"status": {"phase": "Running", "startTime": ago(minutes=5)}}
    known[1] = topology("a", ((32, 2), (32, 4)))
    assert planner(known, later, pod("large", gpus=2)).plan().placements[0].certainty == "exact"


def test_a_rejection_that_the_reported_policy_rules_out_puts_the_whole_report_in_doubt():
    known = [node("a", cpu=64, gpus=8), topology("a", policy="none"), rejected("dead", gpus=4)]
    assert planner(known, pod("small", gpus=1)).plan().placements[0].certainty == "uncertain"


@pytest.mark.parametrize(("in_use", "waiting"), [(0, {"doomed": None, "next": "a"}), (3, {"next": None})])
def test_a_pod_that_is_about_to_be_rejected_holds_no_room_unless_the_report_counts_it(in_use, waiting):
    bound = pod("doomed", gpus=3 if in_use else 5, on="a") | {"status": {"phase": "Pending"}}
    free = ((32, 1), (32, 0)) if in_use else ((32, 4), (32, 4))
    others = [pod("old", gpus=4, on="a")] if in_use else []
    plan = planner(node("a", cpu=64, gpus=8), topology("a", free), others, bound, pod("next", gpus=4)).plan()
    assert {each.pod.name: each.node for each in plan.placements} == waiting


def test_explain_gives_the_kubelets_reason_and_the_numbers_for_a_failed_pod():
    (found,) = answer("explain", EXAMPLE, FAILED, "--pod", "ml/dead")["pods"]
    rejection = found["kubeletRejection"]
    assert (rejection["node"], rejection["reason"]) == ("h100-1", "TopologyAffinityError")
    assert rejection["detail"] == "needs 4 nvidia.com/gpu on one NUMA node; NUMA node 0 has 3 free, NUMA node 1 has 3"
    gpus = {each["numa"]: each["free"] for each in rejection["resources"] if each["name"] == "nvidia.com/gpu"}
    assert gpus == {None: "6", 0: "3", 1: "3"}
    assert "h100-1" in found["rejected"]
    table = run("explain", EXAMPLE, FAILED, "--pod", "ml/dead").stdout
    assert "Resources cannot be allocated with Topology locality" in table
    assert "does not record what was free" in table
    assert "started there later" not in table  # the example's pods have no times


def test_explain_without_a_pod_lists_the_rejected_ones():
    assert [each["name"] for each in answer("explain", EXAMPLE, FAILED)["rejectedPods"]] == ["dead"]
    assert "Kubelets have rejected 1 pod" in run("explain", EXAMPLE, FAILED).stdout


def test_a_workload_stands_for_its_rejected_pod_and_an_evicted_pod_is_not_one():
    dead, evicted = rejected("web-1", "OutOfcpu", cpu="6500m", app="web"), rejected("other", "Evicted")
    cluster = Planner(from_objects([node("a"), node("b"), pod("big", "4500m", on="a"), dead, evicted]))
    (found,) = cluster.explain("default/web").result
    assert (found.pod.name, found.feasible) == ("web-1", ["b"])
    assert ("cpu", None, 6500, 8000, 3500) in found.kubelet_rejection.numbers
    assert [each.name for each in cluster.rejected_pods()] == ["web-1"]
