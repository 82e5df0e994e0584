import pytest

from kubestow.api.errors import InputError
from kubestow.api.resources import pod_requests
from kubestow.api.selectors import only_node
from kubestow.manifests import from_objects
from tests.manifests.builders import cron_job, make, names, node, owned_by, pod, running, workload

STORED = {"uid": "uid-web"}
LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
HASHED = {"app": "web", "pod-template-hash": "abc"}
REPLICA = running("web-abc-x", "ReplicaSet/web-abc", HASHED)
DEPLOYMENT = workload("Deployment", meta=STORED, replicas=3)
REPLICA_SET = workload("ReplicaSet", meta=STORED | owned_by("Deployment", "web"), replicas=3)
REPLICA_SET["metadata"]["name"] = "web-abc"
COMPLETE = {"conditions": [{"type": "Complete", "status": "True"}]}
INDEX = "batch.kubernetes.io/job-completion-index"

CASES = {
    "one replica by default": ([workload("Deployment")], ["web-0"]),
    "no replicas": ([workload("Deployment", replicas=0)], []),
    "a whole dump": ([DEPLOYMENT, REPLICA_SET, REPLICA], ["web-0", "web-1"]),
    "a dump without ReplicaSets": ([REPLICA, DEPLOYMENT], ["web-0", "web-1"]),
    "a dump without Deployments": ([REPLICA_SET, REPLICA], ["web-abc-0", "web-abc-1"]),
    "a manifest over a dump": ([DEPLOYMENT, REPLICA_SET, REPLICA, workload("Deployment", replicas=2)], ["web-0"]),
    "a replica in another namespace": ([workload("Deployment", meta={"namespace": "b"}), REPLICA], ["web-0"]),
    "a replica of web-api": ([workload("Deployment"), running("x", "ReplicaSet/web-api-abc", HASHED)], ["web-0"]),
    "a pending replica": ([workload("Deployment"), running("x", "ReplicaSet/web-abc", nodeName="")], ["x"]),
    "a terminating replica": ([workload("Deployment"), running("x", "ReplicaSet/web-abc", meta=LEAVING)], ["web-0"]),
    "a failed replica": ([workload("Deployment"), running("x", "ReplicaSet/web-abc", phase="Failed")], ["web-0"]),
    "a Deployment does not adopt a bare pod": ([workload("Deployment"), running("x")], ["web-0"]),
    "a ReplicaSet adopts a bare pod": ([workload("ReplicaSet"), running("x")], []),
    "a ReplicationController": ([workload("ReplicationController", replicas=2), running("x")], ["web-0"]),
    "a workload being deleted": ([workload("Deployment", meta=LEAVING)], []),
    "nodeName in the template": ([workload("Deployment", pods={"nodeName": "a"})], ["web-0"]),
    "names are not taken twice": (
        [workload("Job"), workload("StatefulSet"), pod("web-1")],
        ["web-2", "web-0", "web-1"],
    ),
    "a gap in a StatefulSet": ([workload("StatefulSet", replicas=3), running("web-1")], ["web-0", "web-2"]),
    "ordinals": ([workload("StatefulSet", replicas=2, ordinals={"start": 5})], ["web-5", "web-6"]),
    "parallelism": ([workload("Job", parallelism=2, completions=9)], ["web-0", "web-1"]),
    "the last completions": (
        [workload("Job", meta=STORED, parallelism=5, completions=9, status={"succeeded": 7}), running("x", "Job/web")],
        ["web-0"],
    ),
    "a work queue that is done": ([workload("Job", parallelism=2, status={"succeeded": 1})], []),
    "a finished Job": ([workload("Job", status=COMPLETE)], []),
    "a Job run again": ([running("x", "Job/web", phase="Succeeded"), workload("Job")], ["web-0"]),
    "a suspended Job": ([workload("Job", meta=STORED, suspend=True)], []),
    "an indexed Job": (
        [
            workload(
                "Job",
                completionMode="Indexed",
                parallelism=3,
                completions=9,
                status={"succeeded": 3, "completedIndexes": "0,2-3"},
            ),
            running("x", "Job/web", {INDEX: "4"}),
        ],
        ["web-1", "web-5"],
    ),
    "a CronJob": ([cron_job()], ["web-0"]),
    "a CronJob that is active": ([cron_job(status={"active": [{"name": "web-1"}]})], []),
    "a CronJob whose pod runs": ([cron_job(), running("x", "Job/web-29000000")], []),
    "a CronJob after a run": (
        [cron_job(), workload("Job", "web-1", owned_by("CronJob", "web"), COMPLETE)],
        ["web-0"],
    ),
    "a DaemonSet": (
        [
            workload("DaemonSet"),
            *(node(name) for name in "abc"),
            node("tainted", taints=[{"key": "k", "effect": "NoSchedule"}]),
            running("on-a", "DaemonSet/web"),
            running(
                "for-b",
                "DaemonSet/web",
                nodeName="",
                affinity={
                    "nodeAffinity": {
                        "requiredDuringSchedulingIgnoredDuringExecution": {
                            "nodeSelectorTerms": [
                                {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}
                            ]
                        }
                    }
                },
            ),
        ],
        ["web-c", "for-b"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_workloads_make_their_missing_pods(case):
    objects, want = CASES[case]
    cluster = from_objects(objects)
    assert (names(cluster.pending), cluster.warnings) == (want, [])


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Job"])
def test_replicas_share_one_spec_and_a_controller_that_selects_them(kind):
    cluster = from_objects([workload(kind, **{"parallelism" if kind == "Job" else "replicas": 2})])
    first, second = cluster.pending.values()
    owner = first.metadata.controller
    assert first.spec is second.spec
    assert cluster.controllers[f"{owner.kind}/default/{owner.name}"].selector.matches(second.labels)


def test_new_replicas_join_the_replica_set_of_the_running_ones():
    made = from_objects([REPLICA, workload("Deployment", replicas=2)]).pending["default/web-0"]
    assert (made.labels, made.metadata.controller.name) == (HASHED, "web-abc")


def test_a_changed_template_gets_a_new_hash_and_a_rollout():
    changed = workload("Deployment", replicas=2, pods={"requests": {"cpu": 2}})
    cluster = from_objects([DEPLOYMENT, REPLICA_SET, REPLICA, changed])
    (rollout,) = cluster.rollouts
    assert (len(rollout.old), [pod_requests(pod) for pod in rollout.new]) == (1, [{"cpu": 2000}] * 2)
    assert rollout.new[0].labels["pod-template-hash"] != "abc" and not cluster.pending and not cluster.warnings


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        ([REPLICA, workload("Deployment", replicas=0)], "scaling down is not simulated"),
        ([cron_job(suspend=True)], "CronJob default/web: suspended"),
        ([workload("Deployment", meta=STORED, pods={"limits": {"gpu": 1}})], "makes no pods, as the API server would"),
    ],
)
def test_a_workload_without_new_pods_says_why(objects, warning):
    cluster = from_objects(objects)
    assert not cluster.pending and [warning in line for line in cluster.warnings] == [True]


def test_a_stateful_set_makes_the_claims_that_are_missing():
    claims = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "fast"}}]
    existing = make("PersistentVolumeClaim", "data-web-0", spec={"volumeName": "pv"})
    cluster = from_objects([workload("StatefulSet", replicas=2, volumeClaimTemplates=claims), existing])
    specs = {claim.name: claim.spec for claim in cluster.volume_claims.values()}
    assert (specs["data-web-0"].volume_name, specs["data-web-1"].storage_class_name) == ("pv", "fast")
    assert cluster.pending["default/web-1"].spec.volumes[0].persistent_volume_claim.claim_name == "data-web-1"


def test_a_daemon_set_is_defaulted_for_nodes_that_come_later():
    daemon_set = from_objects([workload("DaemonSet", pods={"limits": {"cpu": 1}})]).daemon_sets["default/web"]
    made = daemon_set.pod_for(from_objects([node("new")]).nodes["new"])
    assert (pod_requests(made), made.spec.affinity.node_affinity.required) == ({"cpu": 1000}, only_node("new"))


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_too_many_replicas_are_rejected_before_any_is_made(kind):
    with pytest.raises(InputError, match=f"{kind} default/web: .*2,000,000,000 new pods, beyond the limit"):
        from_objects([workload(kind, replicas=2_000_000_000)])


DRY_RUN = {"currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0}


@pytest.mark.parametrize(
    ("spec", "status", "allowed"),
    [
        ({"minAvailable": 1}, None, 3),
        ({"minAvailable": 1}, DRY_RUN, 3),
        ({"minAvailable": 1}, DRY_RUN | {"observedGeneration": 1}, 0),
        ({"minAvailable": "50%"}, None, 1),
        ({"maxUnavailable": 1}, None, 0),
        ({"maxUnavailable": "50%"}, None, 2),
        ({"minAvailable": 0, "selector": None}, None, 0),
    ],
)
def test_a_new_budget_gets_its_status_from_four_running_replicas_of_five(spec, status, allowed):
    budget = make("PodDisruptionBudget", "b", spec={"selector": {"matchLabels": {"app": "web"}}} | spec, status=status)
    replicas = [running(f"r{n}", "ReplicaSet/web-abc", HASHED) for n in range(4)]
    cluster = from_objects([budget, workload("Deployment", replicas=5), *replicas])
    assert cluster.pdbs["default/b"].status.disruptions_allowed == allowed
