"""Kueue's nodes, and what the scheduler and the kubelets make of them."""

from tests.faults.gate_support import answer, run, words
from tests.gangs.builders import KUEUE, PREFERRED, RACK, REQUIRED, by_rack, message, planned, racks
from tests.kueue.builders import kueue, nodes_of, queue, queued, racked, stored, verdicts, workload_of, workloads
from tests.objects import apart, group, node, pod, pods, topology

QUEUES = [*racked(), *queue("q", {"gpu": 800})]
# Node totals hold a pod of 8 GPUs; the kubelet of r1-1 wants them on one NUMA node.
SPLIT = [
    *racks(r1=2, r2=3),
    topology("r1-0", [(64, 8)], cpus=64, gpus=8),
    topology("r1-1"),
    *QUEUES,
    queued("train", 2, {REQUIRED: RACK}),
]


def test_a_required_rack_is_the_tightest_and_is_reported():
    document = planned(racks(r1=4, r2=2), QUEUES, queued("a", 2, {REQUIRED: RACK}), queued("b", 5, {REQUIRED: RACK}))
    assert nodes_of(document, "a") == ["r2-0", "r2-1"]
    assert (workloads(document)["a"]["domains"], workloads(document)["a"]["gang"]) == ({RACK: ["r2"]}, True)
    assert workloads(document)["b"]["gang"]
    assert f"needs 5 pods in one {RACK}; r1 has room for 4, r2 has room for 0" in message(document)


def test_slices_keep_runs_of_indexes_together():
    slices = {f"{KUEUE}slice-required-topology": RACK, f"{KUEUE}slice-size": "2"}
    assert nodes_of(planned(racks(r1=3, r2=3), QUEUES, queued("a", 4, slices)), "a") == ["r1-0", "r1-1", "r2-0", "r2-1"]


def test_kueue_admits_what_a_kubelet_rejects():
    [train] = planned(SPLIT)["workloads"]
    assert (train["admitted"], train["placed"], train["domains"]) == (True, 0, {RACK: ["r1"]})
    assert "Kueue will admit this, and the kubelet of r1-1 will reject it" in train["message"]


def test_the_table_and_explain_say_so_too():
    result = run("plan", objects=SPLIT)
    assert result.exit_code == 1
    assert "Kueue WORKLOAD QUEUE ADMITTED FLAVORS Job default/train q yes gpu" in words(result)
    first, second = answer("explain", objects=SPLIT)["pods"]
    assert (first["feasible"], first["admitted"], first["flavors"]["cpu"]) == (["r1-0"], True, "gpu")
    assert "the kubelet of r1-1 will reject it" in second["message"]


def test_explain_names_the_queue_that_holds_a_pod_back():
    objects = [*racks(r1=4), *racked(), *queue(), queued("a", 3)]
    [found] = answer("explain", "--pod", "a", objects=objects)["pods"]
    assert (found["feasible"], found["admitted"]) == ([], False)
    assert "it needs 24, and the queue can have at most 16" in found["message"]
    assert "Kueue admits it with the flavor gpu" in words(run("explain", objects=[*objects[:-1], queued("b", 1)]))


def test_capacity_says_that_it_leaves_the_queue_out():
    found = answer("capacity", "--pod", "a-0", objects=[*racks(r1=4), *racked(), *queue(), queued("a", 1)])
    assert found["count"] == 4
    assert any("quota of its queue" in each for each in found["warnings"])


def test_kueue_overlooks_anti_affinity():
    job = queued("a", 2, pod_spec=pod("", gpus=1)["spec"] | apart("a"))
    job["spec"]["template"]["metadata"]["labels"] = {"app": "a"}
    document = planned(racks(r1=2), QUEUES, job)
    assert nodes_of(document, "a") == ["r1-0", None]
    assert "Kueue will admit this, and the scheduler will not bind it to r1-0" in message(document)


def test_kueue_sees_the_pods_that_were_placed_before_it():
    job, others = queued("a", 2, {REQUIRED: RACK}), pods("web", 1, gpus=1, nodeSelector={RACK: "r1"})
    assert by_rack(planned(racks(r1=2, r2=3), QUEUES, others, job), "a") == {"r2": 2}
    assert by_rack(planned(racks(r1=2, r2=3), QUEUES, job, others), "a") == {"r1": 2}


def test_a_stored_assignment_holds_its_nodes_and_guides_its_pods():
    old = queued("old", 2, {PREFERRED: RACK}, suspend=False, meta=stored("old"))
    held = workload_of(old, admitted="gpu", on=["r1-1", "r2-0"])
    document = planned(racks(r1=2, r2=3), QUEUES, old, held, queued("new", 2, {REQUIRED: RACK}))
    assert (nodes_of(document, "old"), nodes_of(document, "new")) == (["r1-1", "r2-0"], ["r2-1", "r2-2"])


def test_without_a_level_of_nodes_the_scheduler_chooses_within_the_domain():
    nodes = [node(f"r1-{index}", labels={RACK: "r1"}, gpus=12) for index in range(2)]
    document = planned(nodes, racked(levels=[RACK]), queue("q", {"gpu": 80}), queued("a", 3))
    assert [(each["admitted"], each["placed"]) for each in document["workloads"]] == [(True, 2)]


def test_new_nodes_help_only_behind_a_provisioning_request():
    cluster = [*racks(r1=1), group("more", labels={RACK: "r9"}, gpus=8), *racked(), queued("a", 2, {REQUIRED: RACK})]
    plain = planned(cluster, queue())
    assert (verdicts(plain), plain["scaleUp"]) == ({"a": False}, [])
    check = kueue("AdmissionCheck", "nodes", controllerName="kueue.x-k8s.io/provisioning-request")
    provisioned = planned(cluster, check, queue(admissionChecksStrategy={"admissionChecks": [{"name": "nodes"}]}))
    assert [each["count"] for each in provisioned["scaleUp"]] == [2]


def test_contradicting_annotations_are_named():
    assert "only one of" in message(planned(racks(r1=2), QUEUES, queued("a", 2, {REQUIRED: RACK, PREFERRED: RACK})))


def test_a_partly_admitted_gang_starts_with_fewer_pods():
    job = queued("a", 5, {REQUIRED: RACK}, meta={"annotations": {"kueue.x-k8s.io/job-min-parallelism": "2"}})
    assert nodes_of(planned(racks(r1=2, r2=3), QUEUES, job), "a") == ["r2-0", "r2-1", "r2-2"]
