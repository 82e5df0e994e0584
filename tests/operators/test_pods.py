"""The pods that each operator's workload lacks, and the gangs that they are in."""

import contextlib
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.api.errors import InputError
from kubestow.api.resources import pod_requests
from kubestow.kube.login import log_in
from kubestow.live.list_once import list_cluster
from kubestow.manifests import from_objects, load
from kubestow.manifests.operator_kinds import AUTOSCALER_KINDS, RUNTIME_KINDS, WORKLOAD_KINDS
from tests.faults.gate_support import run
from tests.gangs.builders import KUEUE, RACK, REQUIRED, marked
from tests.lab.waiting import size
from tests.manifests.builders import names, owned_by, workload
from tests.operators.builders import (
    custom,
    gang_sizes,
    inference_service,
    job_set,
    knative_service,
    kubeflow,
    leader_worker_set,
    made,
    member,
    pytorch_job,
    ray,
    ray_spec,
    replicated_job,
    rollout,
    serving_runtime,
    template,
    train_job,
    training_runtime,
    volcano_job,
)

STORED = {"uid": "u"}
SET, LWS, FLOW = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/"
ON_VOLCANO = template(schedulerName="volcano")
IN_RACK = template(annotations={REQUIRED: RACK})
PROMETHEUS = custom(
    "monitoring.coreos.com/v1",
    "Prometheus",
    replicas=2,
    shards=3,
    resources={"requests": {"cpu": "2"}},
    thanos={"resources": {"requests": {"cpu": "1"}}},
)
GPU_PAIR = {"containers": [{"name": "worker-container", "resources": {"requests": {"nvidia.com/gpu": 2}}}]}

# The last object is the workload.
NEW = {
    "JobSet": ([job_set(replicated_job("a", 2, 3), replicated_job("b"))], 7),
    "LeaderWorkerSet": ([leader_worker_set(3, 4, leader=template(0))], 12),
    "RayCluster": ([ray(**ray_spec(replicas=9, maxReplicas=3, numOfHosts=2))], 7),
    "RayCluster at its minimum": ([ray(**ray_spec(minReplicas=2))], 3),
    "RayJob": ([ray("RayJob", rayClusterSpec=ray_spec(replicas=2))], 4),
    "RayJob on another cluster": ([ray("RayJob", clusterSelector={"ray.io/cluster": "c"})], 1),
    "RayService": ([ray("RayService", rayClusterConfig=ray_spec(replicas=2))], 3),
    "PyTorchJob": ([pytorch_job(3)], 4),
    "TFJob": ([kubeflow("TFJob", "tf", {"PS": None, "Worker": 2})], 3),
    "MPIJob": ([kubeflow("MPIJob", "mpi", {"Launcher": None, "Worker": None}, version="v2beta1")], 1),
    "TrainJob": ([training_runtime(), train_job(trainer={"numNodes": 5})], 5),
    "Volcano Job": ([volcano_job({"ps": 1, "worker": 2})], 3),
    "Rollout": ([rollout(3)], 3),
    "InferenceService": ([serving_runtime(), inference_service(minReplicas=2)], 2),
    "InferenceService on several nodes": (
        [
            serving_runtime(workerSpec=GPU_PAIR),
            inference_service(workerSpec={"tensorParallelSize": 2, "pipelineParallelSize": 3}),
        ],
        3,
    ),
    "Prometheus": ([PROMETHEUS], 6),
    "Alertmanager": ([custom("monitoring.coreos.com/v1", "Alertmanager", replicas=3)], 3),
    "Knative": ([knative_service(min=2, initial=4)], 4),
}


@pytest.mark.parametrize(("objects", "count"), NEW.values(), ids=NEW)
def test_a_workload_becomes_its_pods(objects, count):
    cluster = from_objects(objects)
    assert (len(cluster.pending), cluster.warnings, cluster.ignored) == (count, [], [])
    assert bool(cluster.gangs) == ("volcano" in objects[-1]["apiVersion"])
    tops = {cluster.workload_of(pod) for pod in cluster.pending.values()}
    assert [(kind.partition(".")[0], key) for kind, key in tops] == [(objects[-1]["kind"], "default/w")]


def set_labels(job, index, completion):
    labels = {f"{SET}jobset-name": "w", f"{SET}replicatedjob-name": job, f"{SET}job-index": str(index)}
    return labels | {"batch.kubernetes.io/job-completion-index": str(completion)}


RAY_HEAD = {"ray.io/node-type": "head", "ray.io/cluster": "w-abcde"}
RUNNING = {
    "JobSet without its Jobs": (
        [job_set(replicated_job("a", 2, 2)), member("p", "Job.batch/w-a-1", set_labels("a", 1, 0))],
        ["w-a-0-0", "w-a-0-1", "w-a-1-1"],
    ),
    "JobSet with a Job": (
        [
            job_set(replicated_job("a", 2), meta=STORED),
            workload("Job", "w-a-0", STORED | owned_by("JobSet.jobset.x-k8s.io", "w")),
        ],
        ["w-a-1-0", "w-a-0-0"],
    ),
    "JobSet with a Job that is done": (
        [
            job_set(replicated_job("a", 2)),
            member("p", "Job.batch/w-a-0", set_labels("a", 0, 0), phase="Succeeded"),
            member("q", "Job.batch/w-a-1", set_labels("a", 1, 0)),
        ],
        [],
    ),
    "TrainJob without its JobSet": (
        [training_runtime(), train_job(meta=STORED), member("p", "Job.batch/w-node-0", set_labels("node", 0, 0))],
        ["w-node-0-1"],
    ),
    "LeaderWorkerSet": (
        [
            leader_worker_set(2, 2),
            member("w-0", "StatefulSet.apps/w", {f"{LWS}name": "w"}),
            member("w-0-1", "StatefulSet.apps/w-0", {f"{LWS}name": "w"}),
        ],
        ["w-1", "w-1-1"],
    ),
    "RayService without its cluster": (
        [
            ray("RayService", rayClusterConfig=ray_spec(replicas=1)),
            member("h", "RayCluster.ray.io/w-abcde", RAY_HEAD, 0),
        ],
        ["w-gpugroup-0"],
    ),
    "RayJob with its cluster": (
        [
            ray("RayJob", rayClusterSpec=ray_spec(replicas=1), meta=STORED),
            ray(name="w-abcde", meta=STORED | owned_by("RayJob.ray.io", "w"), **ray_spec(replicas=2)),
            member("h", "RayCluster.ray.io/w-abcde", RAY_HEAD, 0),
        ],
        ["w-submitter-0", "w-abcde-gpugroup-0", "w-abcde-gpugroup-1"],
    ),
    "PyTorchJob": (
        [pytorch_job(2), member("w-worker-0", "PyTorchJob.kubeflow.org/w", {f"{FLOW}replica-type": "worker"})],
        ["w-master-0", "w-worker-1"],
    ),
    "Rollout without its ReplicaSet": (
        [rollout(2), member("p", "ReplicaSet.apps/w-abc", {"app": "w", "rollouts-pod-template-hash": "abc"})],
        ["w-0"],
    ),
    "Rollout with its ReplicaSet": (
        [rollout(2), workload("ReplicaSet", "w-abc", STORED | owned_by("Rollout.argoproj.io", "w"), replicas=2)],
        ["w-0", "w-1"],
    ),
    "Knative without its Revision": (
        [
            knative_service(min=2),
            member("p", "ReplicaSet.apps/w-00001-deployment-abc", {"serving.knative.dev/service": "w"}, 0),
        ],
        ["w-0"],
    ),
    "finished": ([pytorch_job(2, meta=STORED, status={"conditions": [{"type": "Failed", "status": "True"}]})], []),
    "suspended": ([job_set(replicated_job("a"), suspend=True)], []),
}


@pytest.mark.parametrize(("objects", "missing"), RUNNING.values(), ids=RUNNING)
def test_pods_that_run_are_not_made_again(objects, missing):
    cluster = from_objects(objects)
    assert names(cluster.pending) == missing and not any(each.blocking for each in cluster.ignored)
    assert len({cluster.workload_of(pod) for pod in (cluster.bound | cluster.pending).values()}) <= 1


def test_operators_add_their_own_containers():
    def first(*objects):
        return next(iter(from_objects(objects).pending.values()))

    assert pod_requests(first(ray(enableInTreeAutoscaling=True, **ray_spec())))["cpu"] == 1500
    assert pod_requests(first(PROMETHEUS))["cpu"] == 3010
    assert pod_requests(first(knative_service()))["cpu"] == 1025
    job = train_job(trainer={"resourcesPerNode": {key: {"nvidia.com/gpu": 4} for key in ("requests", "limits")}})
    assert pod_requests(first(training_runtime(), job))["nvidia.com/gpu"] == 4
    pods = from_objects(pytorch_job(1)).pending.values()
    assert [[each.name for each in pod.spec.init_containers] for pod in pods] == [[], ["init-pytorch"]]


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([train_job()], "ClusterTrainingRuntime torch is not in the input"),
        ([inference_service()], "no ServingRuntime in the input suits it"),
        ([rollout(1, workloadRef={"kind": "Deployment", "name": "d"})], "Deployment d is not in the input"),
        (
            [leader_worker_set(1, 1), member("w-0", "StatefulSet.apps/w", {f"{LWS}name": "w"}, 4)],
            "replacement is not simulated",
        ),
    ],
)
def test_what_cannot_be_known_is_named(objects, reason):
    [ignored] = from_objects(objects).ignored
    assert reason in ignored.reason and ignored.blocking


VOLCANO_MINIMUM = {"annotations": {"scheduling.volcano.sh/group-min-member": "2"}}
POLICY = {"schedulingPolicy": {"minAvailable": 3}}
GANGS = {
    "Volcano Job": ([volcano_job({"ps": 1, "worker": 3})], [(4, 4)]),
    "elastic Volcano Job": ([volcano_job({"worker": 4}, minAvailable=2)], [(4, 2)]),
    "PyTorchJob on Volcano": ([pytorch_job(3, pods=ON_VOLCANO)], [(4, 4)]),
    "PyTorchJob with a policy": ([pytorch_job(3, runPolicy=POLICY)], [(4, 3)]),
    "a policy that the operator has not followed": (
        [
            pytorch_job(3, runPolicy=POLICY),
            member("w-worker-0", "PyTorchJob.kubeflow.org/w", {f"{FLOW}replica-type": "worker"}),
        ],
        [],
    ),
    "RayJob, but for its submitter": (
        [ray("RayJob", rayClusterSpec=ray_spec(replicas=2), meta={"labels": {"volcano.sh/queue-name": "q"}})],
        [(3, 3)],
    ),
    "each group of a LeaderWorkerSet": ([leader_worker_set(2, 3, IN_RACK)], [(3, 3), (3, 3)]),
    "each Job on Volcano": ([job_set(replicated_job("a", 2, 3, ON_VOLCANO, meta=VOLCANO_MINIMUM))], [(3, 2), (3, 2)]),
    "JobSet on KAI": ([job_set(replicated_job("a", 2, 3, template(schedulerName="kai-scheduler")))], [(6, 6)]),
    "each stage": (
        [job_set(replicated_job("a", 1, 2, IN_RACK), replicated_job("b", 1, 3, IN_RACK, after="a"))],
        [(2, 2), (3, 3)],
    ),
    "TrainJob": ([training_runtime(podGroupPolicy={"coscheduling": {}}), train_job()], [(2, 2)]),
}


@pytest.mark.parametrize(("objects", "sizes"), GANGS.values(), ids=GANGS)
def test_pods_join_the_gangs_that_their_controllers_make(objects, sizes):
    assert gang_sizes(*objects) == sizes


def test_a_slice_of_a_job_set_is_one_job_by_default():
    pods = template(annotations={f"{KUEUE}slice-required-topology": RACK})
    gang = from_objects(job_set(replicated_job("a", 2, 3, pods))).gangs["default/w-a-0-0"]
    assert [each.size for each in gang.topology.slices] == [3]


@pytest.mark.parametrize(
    ("spec", "warning"),
    [
        ({"minResources": {"cpu": "2", "requests.cpu": "2", "count/pods": "2"}}, None),
        ({"minResources": {"cpu": "3"}}, "minResources asks for more than its pods"),
        ({"priorityClassName": "high"}, "own priority is not modelled"),
    ],
)
def test_what_a_pod_group_asks_beyond_its_pods_is_named(spec, warning):
    pods = [{"apiVersion": "v1", "kind": "Pod", **template(), "metadata": {"name": n, "labels": {}}} for n in "ab"]
    group = custom("scheduling.volcano.sh/v1beta1", "PodGroup", minMember=2, **spec)
    cluster = from_objects([group, *marked(pods, annotations={"scheduling.k8s.io/group-name": "w"})])
    assert [warning in line for line in cluster.warnings] == ([True] if warning else [])


def hpa(least, most, kind="Deployment", version="apps/v1"):
    target = {"apiVersion": version, "kind": kind, "name": "w"}
    return custom(
        "autoscaling/v2", "HorizontalPodAutoscaler", scaleTargetRef=target, minReplicas=least, maxReplicas=most
    )


def scaled_object(**more):
    return custom("keda.sh/v1alpha1", "ScaledObject", scaleTargetRef={"name": "w"}, **more)


PAUSED = {"annotations": {"autoscaling.keda.sh/paused-replicas": "2"}}


@pytest.mark.parametrize(
    ("objects", "now", "most"),
    [
        ([hpa(3, 5), workload("Deployment", "w")], 3, 5),
        ([hpa(3, 5), workload("Deployment", "w", replicas=4)], 4, 5),
        ([hpa(3, 5), workload("Deployment", "w", replicas=0)], 0, 0),
        ([hpa(2, 3, "LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1"), leader_worker_set(1, 4)], 8, 12),
        ([scaled_object(minReplicaCount=2), workload("Deployment", "w", replicas=0)], 2, 100),
        ([scaled_object(minReplicaCount=5, meta=PAUSED), workload("Deployment", "w")], 2, 2),
        ([ray(enableInTreeAutoscaling=True, **ray_spec(maxReplicas=4))], 1, 5),
        ([serving_runtime(), inference_service(maxReplicas=3)], 1, 3),
        ([knative_service(max=7)], 1, 7),
    ],
)
def test_replicas_are_within_an_autoscalers_bounds(objects, now, most):
    assert (len(made(*objects)), len(made(*objects, at_max_replicas=True))) == (now, most)


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        (job_set(replicated_job("a", after="b")), r"JobSet default/w: spec.replicatedJobs\[0\].dependsOn: b is no"),
        (job_set(replicated_job("a"), replicated_job("a")), "each needs a name of its own"),
        (leader_worker_set(1, 0), "spec.leaderWorkerTemplate.size"),
        (leader_worker_set(2**30, 2**30), "beyond the limit"),
        (pytorch_job(1, pods={"spec": {}}), "spec.pytorchReplicaSpecs.Master.template.spec.containers"),
        (rollout(1, strategy={"canary": {"maxSurge": 0, "maxUnavailable": 0}}), "spec.strategy.canary"),
        (knative_service(min="few"), r"min-scale\]: expected a whole number"),
    ],
)
def test_a_bad_workload_is_an_error_that_names_the_field(found, cause):
    with pytest.raises(InputError, match=cause):
        from_objects(found)


def test_a_stored_workload_that_its_operator_refuses_does_not_stop_the_answer():
    cluster = from_objects([job_set(replicated_job("a", after="b"), meta=STORED), rollout(1, name="other")])
    assert names(cluster.pending) == ["other-0"] and [each.blocking for each in cluster.ignored] == [True]


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(inner)


@settings(max_examples=size(150, 5000), derandomize=True, deadline=None)
@given(st.sampled_from([*NEW.values(), *RUNNING.values(), *GANGS.values()]), st.data())
def test_no_wrong_value_gives_a_traceback(case, data):
    objects = json.loads(json.dumps(case[0]))
    holder, key = data.draw(st.sampled_from([place for each in objects for place in places(each)]))
    holder[key] = copy.copy(data.draw(st.sampled_from([None, 0, -1, 3, "", "x", True, [], {}, [{}], ["x"], {"x": 1}])))
    with contextlib.suppress(InputError):
        cluster = from_objects(objects)
        assert cluster.pending.keys().isdisjoint(cluster.bound)


@pytest.mark.lab
def test_files_a_live_cluster_and_its_snapshot_give_the_same_pods(shared_cluster, tmp_path):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in (*WORKLOAD_KINDS, *RUNTIME_KINDS, *AUTOSCALER_KINDS[1:]):
        spec = {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": next(iter(kind.versions)), "served": True, "storage": True, "schema": schema}],
        }
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        shared_cluster.api.create(header | {"metadata": {"name": f"{kind.plural}.{kind.group}"}, "spec": spec})
    cases = {each[-1]["apiVersion"] + each[-1]["kind"]: each for each, _ in reversed(NEW.values())}
    cases["serving.knative.dev/v1Service"] = [knative_service(min=2)]
    objects = json.loads(json.dumps([found for each in cases.values() for found in each]))
    for number, found in enumerate(objects):
        found["metadata"]["name"] += "" if "Runtime" in found["kind"] else str(number)
    objects += [rollout(1), hpa(2, 3, "Rollout", "argoproj.io/v1alpha1")]
    for found in objects:
        shared_cluster.api.create(found)
    (file := tmp_path / "saved.json").write_text(run("snapshot", "--kubeconfig", shared_cluster.kubeconfig).stdout)
    live = load([], over=list_cluster(log_in(str(shared_cluster.kubeconfig), None)))

    def requests(cluster):
        return {key: pod_requests(pod) for key, pod in cluster.pending.items()}

    assert requests(live) == requests(load(file)) == requests(from_objects(objects))
    assert len(live.pending) > 60 and "hunter2" not in file.read_text()
