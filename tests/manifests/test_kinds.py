import copy
import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.cluster import Cluster
from kubestow.api.errors import InputError
from kubestow.api.kinds import BY_NAME
from kubestow.api.resources import pod_requests
from kubestow.manifests import from_objects
from tests.manifests.builders import cron_job, make, names, node, pod, running, workload

SPECS = {"ResourceSlice": {"driver": "d"}, "DeviceTaintRule": {"taint": {"key": "k"}}}
DEVICE = {"attributes": {"numa": {"int": 1}}, "capacity": {"memory": {"value": "80Gi"}}}
REQUEST = {"deviceClassName": "gpu", "count": 2}


def claim_spec(request):
    return {
        "devices": {"requests": [{"name": "a", **request}, {"name": "b", "firstAvailable": [{"name": "c", **REQUEST}]}]}
    }


def test_every_field_of_the_cluster_is_filled_by_some_kind():
    plain = [
        make(name, "x", {"namespace": "team"}, spec=SPECS.get(name)) for name, kind in BY_NAME.items() if kind.field
    ]
    cluster = from_objects([*plain, running("p", nodeName="x"), workload("DaemonSet"), workload("Job")])
    empty = [field.name for field in dataclasses.fields(Cluster) if not getattr(cluster, field.name)]
    assert empty == [
        "rejected",
        "workload_owners",
        "gangs",
        "succeeded_members",
        "queued",
        "assigned_domains",
        "stages",
        "rollouts",
        "surges",
        "replaced",
        "applied",
        "time",
        "version",
        "feature_gates",
        "has_all_controllers",
        "custom",
        "kept_annotations",
        "ignored",
        "mistakes",
    ]
    assert (list(cluster.nodes), list(cluster.claims)) == (["x"], ["team/x"])


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        (
            "ResourceSlice",
            {"driver": "d", "devices": [{"name": "g", "basic": DEVICE}]},
            {"driver": "d", "devices": [{"name": "g", **DEVICE}]},
        ),
        ("ResourceClaim", claim_spec(REQUEST), claim_spec({"exactly": REQUEST})),
        ("ResourceClaimTemplate", {"spec": claim_spec(REQUEST)}, {"spec": claim_spec({"exactly": REQUEST})}),
    ],
)
def test_dra_beta_versions_load_as_v1(kind, old, new):
    want = from_objects([make(kind, "x", spec=new)])
    assert want != Cluster()
    assert from_objects([make(kind, "x", spec=old, apiVersion="resource.k8s.io/v1beta1")]) == want
    assert from_objects([make(kind, "x", spec=new, apiVersion="resource.k8s.io/v1beta2")]) == want


def test_the_first_topology_version_loads():
    old = make("NodeResourceTopology", "a", apiVersion="topology.node.k8s.io/v1alpha1", topologyPolicies=["None"])
    assert from_objects([old]).topologies["a"].topology_policies == ("None",)


def other(api_version, kind, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, **body}


@pytest.mark.parametrize(
    ("found", "warning"),
    [
        (other("v1", "ConfigMap", data={"containers": "[]"}), None),
        (other("example.com/v1alpha1", "NodeResourceTopology", zones=5), None),
        (other("serving.example.com/v1", "Service", spec=workload("Job")["spec"]), "probably makes pods"),
        (other("ray.io/v1", "RayCronJob"), "RayCronJob x: ray.io/v1 RayCronJob probably makes pods"),
        (other("extensions/v1beta1", "Deployment"), "kubestow reads apps/v1 Deployment"),
        (other("db.example.com/v1", "Cluster", spec={"resources": {"requests": {"cpu": 4}}}), "probably makes pods"),
        (other("v1", "Status"), "holds no objects"),
        (other("v1", "ServiceAccount"), None),
        (other("v1", "PodTemplate", template=workload("Job")["spec"]["template"]), None),
        (other("kubestow.io/v1alpha1", "NodeGruop"), "kubestow reads kubestow.io/v1alpha1 NodeGroup"),
        (other("kubestov.io/v1alpha1", "NodeGroup"), "kubestow reads kubestow.io/v1alpha1 NodeGroup"),
        (other("v1", "pod"), "kubestow reads v1 Pod"),
        (other("resource.k8s.io/v1alpha3", "ResourceSlice"), "kubestow reads resource.k8s.io/v1 ResourceSlice"),
        (other("kustomize.config.k8s.io/v1beta1", "Kustomization"), "kubectl kustomize"),
    ],
)
def test_other_kinds_are_ignored_with_a_warning_where_it_matters(found, warning):
    cluster = from_objects([found, found])
    assert [warning in line for line in cluster.warnings] == ([True] if warning else [])
    assert cluster == Cluster(warnings=cluster.warnings, ignored=cluster.ignored)


MISSPELT = {"containers": [{"name": "main", "resouces": {}}]}


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        ([pod(**MISSPELT)], "unknown field spec.containers[0].resouces is ignored; did you mean resources?"),
        ([workload("Job", pods=MISSPELT)], "spec.template.spec.containers[0].resouces"),
        ([workload("Deployment", replica=3)], "did you mean replicas?"),
        ([workload("Deployment", nodeSelector={})], "it belongs in the pod's spec"),
        ([pod(affinity={"podAntiAfinity": {}}, tolerations=None)], "did you mean podAntiAffinity?"),
        ([pod(volumes=[{"name": "v", "awsElasticBlockStore": {}}])], "in-tree awsElasticBlockStore"),
        ([make("PersistentVolume", n, spec={"gcePersistentDisk": {}}) for n in "abcde"], "and 2 more: in-tree"),
        ([workload("Deployment", strategy={"rollingUpdate": {"maxSurg": 1}})], "did you mean maxSurge?"),
        ([workload("StatefulSet", volumeClaimTemplates=[{"spec": {"storageClass": "a"}}])], "mean storageClassName?"),
        ([node(taint=[])], "did you mean taints?"),
        ([make("NodeGroup", "g", spec={"template": {"node": {"labels": {}}}})], "spec.template.node.labels is ignored"),
        ([make("ResourceQuota", "q", spec={"hards": {}})], "did you mean hard?"),
        ([make("PriorityClass", "p", spec={"value": 1})], "unknown field spec is ignored"),
        ([make("ResourceClaim", "c", spec=claim_spec({"exactly": REQUEST | {"selector": []}}))], "mean selectors?"),
        ([make("Node", "a", status={"allocatable": {"cpu": 4}})], "has no `pods`"),
        ([pod(limits={"memory": "512m"})], "did you mean 512Mi?"),
        ([pod(priorityClassName="high")], "PriorityClass high is not in the input"),
        ([pod(runtimeClassName="\x1b[2J")], r"RuntimeClass \x1b[2J is not in the input"),
    ],
)
def test_what_is_dropped_is_said_once(objects, warning):
    (line,) = from_objects(objects).warnings
    assert warning in line


@pytest.mark.parametrize(
    "found",
    [
        make("Node", "a", status={"images": [{"sizeBytes": 2**63}]}),
        make("CSINode", "a", spec={"drivers": [{"name": "d", "allocatable": {"count": 2**63}}]}),
        make("ResourceClaim", "a", spec=claim_spec({"exactly": REQUEST | {"count": 2**63}})),
        make(
            "ResourceSlice", "a", spec={"driver": "d", "devices": [{"name": "g", "attributes": {"n": {"int": 2**63}}}]}
        ),
    ],
    ids=lambda found: found["kind"],
)
def test_a_number_beyond_64_bits_is_rejected(found):
    with pytest.raises(InputError, match="expected a whole number <="):
        from_objects([found])


def test_null_is_the_same_as_absent():
    nulls = pod(containers=[{"name": "main", "image": "app:1", "resources": None}], affinity=None, volumes=[None])
    assert from_objects([nulls | {"status": None}]) == from_objects([pod()])


def test_pods_are_sorted_into_bound_and_pending_in_input_order():
    leaving = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    cluster = from_objects(
        [
            pod("z"),
            workload("Deployment"),
            pod("", {"generateName": "g-"}),
            pod("", {"generateName": "g-"}),
            pod("withdrawn", leaving),
            running("done", phase="Succeeded"),
            running("stopping", meta=leaving),
        ]
    )
    assert (names(cluster.pending), names(cluster.bound)) == (["z", "web-0", "g-new1", "g-new2"], ["stopping"])
    assert cluster.namespaces["default"].labels == {"kubernetes.io/metadata.name": "default"}


def test_a_pod_manifest_replaces_the_running_pod():
    cluster = from_objects([running("p"), pod("p")])
    assert (names(cluster.pending), names(cluster.bound)) == (["p"], [])


@pytest.mark.parametrize(("uid", "pending"), [("real", ["p"]), ("", [])])
def test_a_manifest_that_names_a_real_node_has_yet_to_be_admitted_there(uid, pending):
    cluster = from_objects([node() | {"metadata": {"name": "a", "uid": uid}}, pod(nodeName="a")])
    assert names(cluster.pending) == pending and len(cluster.bound | cluster.pending) == 1


def test_a_manifest_keeps_what_the_cluster_has_bound_or_reported():
    stored = {"uid": "1"}
    cluster = from_objects(
        [
            make("PersistentVolumeClaim", "data", stored, spec={"volumeName": "pv"}),
            make("ResourceClaim", "gpu", stored, status={"allocation": {}}),
            node() | {"metadata": {"name": "a", **stored}},
            make("PersistentVolumeClaim", "data"),
            make("ResourceClaim", "gpu"),
            make("Node", "a", spec={"unschedulable": True}),
        ]
    )
    assert cluster.volume_claims["default/data"].spec.volume_name == "pv"
    assert cluster.claims["default/gpu"].status.allocation
    assert cluster.nodes["a"].spec.unschedulable and cluster.nodes["a"].allocatable


def test_running_pods_share_what_is_equal_and_keep_only_a_resize():
    def with_status(name, cpu):
        last_applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}", "kept": "1"}}
        status = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}
        return running(name, meta=last_applied, requests={"cpu": 1}, nodeName=name) | {"status": status}

    steady, shrinking = from_objects([with_status("a", "1000m"), with_status("b", 3)]).bound.values()
    assert steady.spec.containers is shrinking.spec.containers and steady.labels is shrinking.labels
    assert (steady.metadata.annotations, steady.status.container_statuses) == ({"kept": "1"}, ())
    assert pod_requests(shrinking) == {"cpu": 3000}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


SAMPLES = [
    node(),
    running("p", "ReplicaSet/web-1", limits={"cpu": 1}),
    cron_job(),
    workload("StatefulSet", volumeClaimTemplates=[{"metadata": {"name": "data"}}]),
    workload("ReplicationController"),
    workload("Job", completionMode="Indexed", completions=2, status={"completedIndexes": "0"}),
    make("PodDisruptionBudget", "b", spec={"selector": {}, "minAvailable": "50%"}, status={"expectedPods": 0}),
    make("ResourceClaim", "c", spec=claim_spec(REQUEST), apiVersion="resource.k8s.io/v1beta1"),
]


@given(st.integers(0, 10_000), st.sampled_from([None, True, -1, 1.5, 10**30, "", "x", [], [1], {}, {"a": []}]))
def test_a_wrong_value_anywhere_loads_or_is_rejected_but_never_crashes(position, wrong):
    objects = copy.deepcopy(SAMPLES)
    every = list(places(objects))
    holder, key = every[position % len(every)]
    holder[key] = wrong
    try:
        assert from_objects(objects).pending
    except InputError as error:
        assert str(error).startswith("objects: ")
