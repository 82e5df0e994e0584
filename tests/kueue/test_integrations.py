"""What Kueue admits as one, for each kind of workload."""

import pytest

from tests.gangs.builders import KUEUE, RACK, REQUIRED, by_rack, declared, job, marked, message, planned, racks
from tests.kueue.builders import QUEUE, flavor, nodes_of, queue, racked, stored, verdicts, warned, workloads
from tests.objects import GPU, pod, pods

NODES = [*racks(r1=8), flavor("gpu")]


def template(gpus=8, annotations=None):
    return {"metadata": {"labels": {"app": "x"}, "annotations": annotations}, "spec": pod("", gpus=gpus)["spec"]}


def labelled(api_version, kind, **spec):
    return declared(api_version, kind, "x", **spec) | {"metadata": {"name": "x", "labels": {QUEUE: "q"}}}


def replicated(name, replicas, **rest):
    return {"name": name, "replicas": replicas, "template": {"spec": {"template": template()}}, **rest}


def leader_worker_set(replicas, size, annotations=None):
    group = {"size": size, "leaderTemplate": template(0, annotations), "workerTemplate": template(8, annotations)}
    return labelled("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", replicas=replicas, leaderWorkerTemplate=group)


RAY = {
    "headGroupSpec": {"template": template()},
    "workerGroupSpecs": [{"groupName": "GPU", "replicas": 2, "template": template()}],
}
ROLES = {"Worker": {"replicas": 2, "template": template()}}
ONE = {"replicas": 1, "template": template()}
AFTER_LOAD = [{"name": "load", "status": "Complete"}]
SELECTED = {"selector": {"matchLabels": {"app": "x"}}, "template": template()}
RUN = {"metadata": {"labels": {QUEUE: "q"}}, "spec": job("x", 3, suspend=True)["spec"]}
RUNTIME = declared(
    "trainer.kubeflow.org/v1alpha1",
    "ClusterTrainingRuntime",
    "torch",
    template={"spec": {"replicatedJobs": [replicated("node", 3)]}},
)
# Each needs 24 GPUs.
JOBS = [
    (labelled("apps/v1", "StatefulSet", replicas=3, **SELECTED), ["main"]),
    (declared("batch/v1", "CronJob", "x", schedule="@daily", jobTemplate=RUN), ["main"]),
    (
        labelled(
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            suspend=True,
            replicatedJobs=[replicated("load", 1), replicated("train", 2, dependsOn=AFTER_LOAD)],
        ),
        ["load", "train"],
    ),
    (labelled("ray.io/v1", "RayCluster", suspend=True, **RAY), ["head", "gpu"]),
    (labelled("ray.io/v1", "RayJob", suspend=True, rayClusterSpec=RAY), ["head", "gpu", "submitter"]),
    (labelled("ray.io/v1", "RayService", rayClusterConfig=RAY), ["head", "gpu"]),
    (
        labelled(
            "kubeflow.org/v1", "PyTorchJob", runPolicy={"suspend": True}, pytorchReplicaSpecs=ROLES | {"Master": ONE}
        ),
        ["master", "worker"],
    ),
    (labelled("kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs=ROLES | {"Launcher": ONE}), ["launcher", "worker"]),
    (labelled("trainer.kubeflow.org/v1alpha1", "TrainJob", suspend=True, runtimeRef={"name": "torch"}), ["node"]),
    (leader_worker_set(1, 4), ["leader", "worker"]),
]


@pytest.mark.parametrize(("workload", "pod_sets"), JOBS, ids=[each["kind"] for each, _ in JOBS])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_job_is_admitted_whole_with_kueues_pod_sets(workload, pod_sets, is_stored):
    [found] = planned(NODES, RUNTIME, queue("q", {"gpu": 24}), workload)["workloads"]
    assert (found["admitted"], list(found["flavors"]), found["placed"]) == (True, pod_sets, found["pods"])
    if is_stored and "'suspend': True" in str(workload):
        workload = workload | {"metadata": workload["metadata"] | stored("x")}
    [found] = planned(NODES, RUNTIME, queue("q", {"gpu": 23}), workload)["workloads"]
    assert (found["admitted"], found["flavors"], found["placed"]) == (False, {}, 0)


def test_each_pod_set_has_its_own_flavor():
    document = planned(
        NODES, flavor("spot"), queue("q", {"gpu": 16, "spot": 16}), labelled("ray.io/v1", "RayCluster", **RAY)
    )
    assert {name: own["cpu"] for name, own in workloads(document)["x"]["flavors"].items()} == {
        "head": "gpu",
        "gpu": "spot",
    }


@pytest.mark.parametrize(
    ("workload", "placed"),
    [(leader_worker_set(2, 3), 3), (labelled("apps/v1", "Deployment", replicas=5, **SELECTED), 3)],
)
def test_groups_and_replicas_are_admitted_one_by_one(workload, placed):
    [found] = planned(NODES, queue("q", {"gpu": 24}), workload)["workloads"]
    assert (found["admitted"], found["placed"]) == (False, placed)


def test_a_leader_shares_the_rack_of_its_workers():
    together = {REQUIRED: RACK, f"{KUEUE}group-name": "all"}
    document = planned(racks(r1=3, r2=2), racked(), queue("q", {"gpu": 80}), leader_worker_set(2, 3, together))
    assert (by_rack(document, "x-0"), by_rack(document, "x-1")) == ({"r2": 3}, {"r1": 3})


def grouped(count, total, **spec):
    labels = {QUEUE: "q", "kueue.x-k8s.io/pod-group-name": "g"}
    return marked(pods("g", count, gpus=8), labels, {"kueue.x-k8s.io/pod-group-total-count": str(total)}, **spec)


def test_a_group_of_pods_is_admitted_once_it_is_whole():
    gated = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
    assert all(nodes_of(planned(NODES, queue(), grouped(2, 2, **gated)), "g"))
    assert verdicts(planned(NODES, queue(), grouped(3, 3))) == {"g": False}
    assert "only 1 of its 2 pods exist" in message(planned(NODES, queue(), grouped(1, 2)))


def test_single_pods_are_admitted_and_keep_other_gates():
    own = marked(pods("p", 3, gpus=8), {QUEUE: "q"})
    own[0]["spec"]["schedulingGates"] = [{"name": "example.com/mine"}, {"name": "kueue.x-k8s.io/admission"}]
    document = planned(NODES, queue(), own)
    first, second, third = sorted(document["pods"], key=lambda each: each["name"])
    assert (first["message"], bool(second["node"])) == ("waiting for scheduling gates: [example.com/mine]", True)
    assert third["message"].startswith("Kueue does not admit Pod default/p-2")


def test_a_new_job_without_a_queue_gets_the_default_one():
    assert verdicts(planned(NODES, queue("default"), job("a", 2), job("b", 1))) == {"a": "gpu", "b": False}
    assert verdicts(planned(NODES, queue("default"), job("a", 3, meta=stored("a")))) == {"a": None}
    assert verdicts(planned(NODES, queue(), job("a", 3))) == {"a": None}


def test_a_suspended_job_without_a_queue_still_makes_no_pods():
    document = planned(NODES, queue(), job("a", 1, suspend=True))
    assert not document["pods"]
    assert warned(document, "suspended")


def test_an_owned_workload_is_admitted_as_a_part_of_its_owner():
    top = labelled("ray.io/v1", "RayJob", suspend=True, rayClusterSpec=RAY)
    top["metadata"] |= stored("x")
    owner = {"apiVersion": "ray.io/v1", "kind": "RayJob", "name": "x", "uid": "uid-x", "controller": True}
    below = labelled("ray.io/v1", "RayCluster", suspend=True, **RAY)
    below["metadata"] |= stored("below") | {"name": "x-abcde", "ownerReferences": [owner]}
    [found] = planned(NODES, queue("q", {"gpu": 24}), top, below)["workloads"]
    assert (found["kind"], found["admitted"], found["placed"]) == ("RayJob", True, 4)


def test_init_containers_that_an_operator_adds_take_no_quota():
    role = {"replicas": 1, "template": {"spec": {"containers": [{"name": "c", "resources": {"limits": {GPU: 8}}}]}}}
    only = {"coveredResources": [GPU], "flavors": [{"name": "gpu", "resources": [{"name": GPU, "nominalQuota": 16}]}]}
    workload = labelled("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs={"Master": role, "Worker": role})
    assert verdicts(planned(NODES, queue(resourceGroups=[only]), workload)) == {"x": "gpu"}


@pytest.mark.parametrize(("nodes", "placed"), [(3, 3), (2, 0)])
def test_stages_are_assigned_their_domains_at_once(nodes, placed):
    jobs = [replicated("load", 1), replicated("train", 2, dependsOn=AFTER_LOAD)]
    for each in jobs:
        each["template"]["spec"]["template"] = template(8, {REQUIRED: RACK})
    workload = labelled("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs)
    [found] = planned(racks(r1=nodes), racked(), queue("q", {"gpu": 80}), workload)["workloads"]
    assert (found["admitted"], found["pods"], found["placed"]) == (bool(placed), 3, placed)
