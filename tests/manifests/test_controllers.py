"""The real controllers as the judges of which pods a workload makes."""

import pytest

from kubestow.manifests import from_objects, load
from tests.lab import ControlPlane, wait_for
from tests.manifests.builders import node, workload

pytestmark = pytest.mark.lab

CONTROLLERS = ["deployment", "replicaset", "replicationcontroller", "statefulset", "daemonset", "job"]
CLAIM = {
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": 1}}},
}
ONCE = {"restartPolicy": "Never"}
MANIFESTS = [
    node("a"),
    node("b", taints=[{"key": "k", "effect": "NoSchedule"}]),
    workload("Deployment", "deployment", replicas=2, pods={"limits": {"cpu": 1}}),
    workload("ReplicationController", "controller"),
    workload("StatefulSet", "stateful", replicas=2, podManagementPolicy="Parallel", volumeClaimTemplates=[CLAIM]),
    workload("DaemonSet", "daemon"),
    workload("Job", "job", parallelism=3, completions=2, pods=ONCE),
    workload("Job", "indexed", parallelism=2, completions=5, completionMode="Indexed", pods=ONCE),
]
RANDOM = ("pod-template-hash", "controller-revision-hash", "controller-uid", "batch.kubernetes.io/controller-uid")


def summary(cluster):
    def described(pod):
        owner, spec = pod.metadata.controller, pod.spec
        labels = sorted((key, "" if key in RANDOM else value) for key, value in pod.labels.items())
        return repr((owner.api_version, owner.kind, labels, spec.containers, spec.volumes, spec.affinity))

    claims = {key: (claim.labels, claim.spec) for key, claim in cluster.volume_claims.items()}
    return sorted(map(described, cluster.pending.values())), claims


def test_the_real_controllers_make_the_same_pods_and_a_dump_of_them_gains_none(tmp_path):
    predicted = from_objects(MANIFESTS)
    with ControlPlane(controllers=CONTROLLERS) as plane:
        for each in MANIFESTS:
            plane.api.create(each)
        wait_for(lambda: len(plane.api.list("Pod")) >= len(predicted.pending), "the pods")
        for form in ("json", "yaml"):
            (tmp_path / form).write_text(plane.kubectl("get", "all,nodes,pvc", "-A", "-o", form).stdout)
        plane.kubectl("cluster-info", "dump", "--output-directory", tmp_path / "folder")
        stored = {f"default/{pod['metadata']['name']}" for pod in plane.api.list("Pod")}
        workloads = from_objects([*plane.api.list("Pod"), *MANIFESTS])
    for dump in (workloads, *(load([tmp_path / name]) for name in ("json", "yaml", "folder"))):
        assert (set(dump.pending), dump.warnings) == (stored, [])
    assert summary(predicted) == summary(load([tmp_path / "json"]))
