"""One set of new pods, checked against written expectations and against the real API server."""

import json
import re

import pytest

from kubestow.api.errors import InputError
from kubestow.api.kinds import BY_NAME
from kubestow.api.meta import convert
from kubestow.api.pod import PodSpec
from kubestow.api.quantity import quantity
from kubestow.api.resources import pod_requests
from kubestow.manifests import from_objects
from kubestow.manifests.decode import unknown_fields
from tests.lab import ApiError, wait_for
from tests.manifests.builders import container, make, node, pod, running, workload

GPU, PAGES, MI = "nvidia.com/gpu", "hugepages-2Mi", 2**20
RANGED = {"namespace": "ranged"}
LIMITS = [
    {
        "type": "Container",
        "default": {"cpu": "2"},
        "defaultRequest": {"cpu": "1"},
        "max": {"memory": "8Mi"},
        "min": {"cpu": "100m", "ephemeral-storage": "1Mi"},
        "maxLimitRequestRatio": {"cpu": "4"},
    },
    {"type": "Pod", "max": {"cpu": "6"}},
]
SETTING = [
    make("Namespace", "ranged"),
    make("LimitRange", "range", RANGED, spec={"limits": LIMITS}),
    make("PriorityClass", "usual", value=10, globalDefault=True),
    make("PriorityClass", "polite", value=500, preemptionPolicy="Never"),
    make(
        "RuntimeClass",
        "kata",
        handler="kata",
        overhead={"podFixed": {"cpu": "250m"}},
        scheduling={"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm", "operator": "Exists"}]},
    ),
]
KEYED = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["rev", "absent"]}
TERM = KEYED | {"mismatchLabelKeys": ["team"]}
FROM_RANGE = {"memory": 8 * MI, "ephemeral-storage": MI}

ACCEPTED = {
    "requests from limits": (pod(requests={"cpu": 1}, limits={"cpu": 2, GPU: 1}), {"cpu": 1000, GPU: 1}),
    "init containers too": (pod(initContainers=[container("init", limits={"cpu": 3})]), {"cpu": 3000}),
    "fractions": (pod(requests={"cpu": 0.001, "memory": "1.5Ki"}), {"cpu": 1, "memory": 1536}),
    "pod-level limits": (
        pod(requests={"cpu": 1}, resources={"limits": {"cpu": 4, "memory": "2Mi"}}),
        {"cpu": 1000, "memory": 2 * MI},
    ),
    "pod-level requests": (pod(requests={"memory": 5}, resources={"requests": {"cpu": 4}}), {"cpu": 4000, "memory": 5}),
    "pod-level huge pages": (
        pod(limits={"cpu": 1, PAGES: "4Mi"}, resources={"requests": {"cpu": 2}}),
        {"cpu": 2000, PAGES: 4 * MI},
    ),
    "a LimitRange": (pod(meta=RANGED), {"cpu": 1000} | FROM_RANGE),
    "a limit beats the default request": (pod(meta=RANGED, limits={"cpu": 3}), {"cpu": 3000} | FROM_RANGE),
    "a RuntimeClass": (pod(runtimeClassName="kata", nodeSelector={"a": "b"}), {"cpu": 250}),
    "a PriorityClass": (pod(priorityClassName="polite"), {}),
    "a system class": (pod(priorityClassName="system-node-critical"), {}),
    "host network": (
        pod(hostNetwork=True, containers=[container(ports=[{"containerPort": 80, "protocol": "UDP"}])]),
        {},
    ),
    "tolerates everything": (pod(tolerations=[{"operator": "Exists"}]), {}),
    "tolerates one": (pod(tolerations=[{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]), {}),
    "label keys": (
        pod(
            meta={"labels": {"rev": "7", "team": "a"}},
            topologySpreadConstraints=[KEYED | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
            affinity={
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]},
                "podAffinity": {
                    "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": TERM}]
                },
            },
        ),
        {},
    ),
}
REJECTED = {
    "containers[0].resources.requests[cpu]: 2 is above the limit of 1": pod(requests={"cpu": 2}, limits={"cpu": 1}),
    "requests[memory]: -1 is negative": pod(requests={"memory": -1}),
    "0.5 is not a whole number": pod(limits={GPU: 0.5}),
    "must equal the request of 1, but it is 2": pod(requests={GPU: 1}, limits={GPU: 2}),
    "must equal the request of 1, but there is none": pod(requests={GPU: 1}),
    "'gpu' is not a resource": pod(limits={"gpu": 1}),
    "at least one container": pod(containers=[]),
    "a name of its own": pod(initContainers=[container()]),
    "cannot be set for a whole pod": pod(resources={"limits": {GPU: 1}}),
    "1 is below the containers' 2": pod(requests={"cpu": 2}, resources={"requests": {"cpu": 1}}),
    "3 is above the limit of 2": pod(meta=RANGED, requests={"cpu": 3}),
    "a cpu request of at least 100m": pod(meta=RANGED, limits={"cpu": "50m"}),
    "a memory limit of at most 8Mi": pod(meta=RANGED, limits={"memory": "9Mi"}),
    "at most 4 times the request": pod(meta=RANGED, requests={"cpu": "400m"}),
    "for each pod, a cpu limit of at most 6": pod(meta=RANGED, limits={"cpu": 7}),
    "RuntimeClass kata wants 'yes'": pod(runtimeClassName="kata", nodeSelector={"vm": "no"}),
}


def admitted(manifest):
    cluster = from_objects([*SETTING, manifest])
    assert not cluster.warnings
    (found,) = (cluster.pending | cluster.bound).values()
    return found


@pytest.mark.parametrize("case", ACCEPTED)
def test_new_pods_ask_for_what_the_defaults_say(case):
    manifest, want = ACCEPTED[case]
    assert pod_requests(admitted(manifest)) == want


@pytest.mark.parametrize("message", REJECTED)
def test_what_the_server_would_reject_is_an_error(message):
    with pytest.raises(InputError, match=rf"objects: Pod \w+/p: spec\..*{re.escape(message)}"):
        admitted(REJECTED[message])


@pytest.mark.parametrize(
    ("manifest", "want"),
    [
        (pod(), (10, "PreemptLowerPriority")),
        (pod(priority=7), (7, "PreemptLowerPriority")),
        (pod(priorityClassName="polite"), (500, "Never")),
    ],
)
def test_priority(manifest, want):
    found = admitted(manifest)
    assert (found.priority, found.spec.preemption_policy) == want


def test_a_class_that_the_dump_lacks_is_learnt_from_its_pods():
    cluster = from_objects([running("old", priorityClassName="high", priority=99), pod(priorityClassName="high")])
    assert (cluster.pending["default/p"].priority, cluster.warnings) == (99, [])


def test_only_pods_without_a_uid_get_defaults():
    assert pod_requests(admitted(pod(nodeName="a", limits={"cpu": 1}))) == {"cpu": 1000}
    assert pod_requests(admitted(running("p", limits={"cpu": 1}))) == {}


def test_equal_pods_share_a_spec_unless_their_label_keys_differ():
    spread = [KEYED | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    pods = [pod(f"p{n}", {"labels": {"rev": rev}}, topologySpreadConstraints=spread) for n, rev in enumerate("112")]
    first, same, other = (each.spec for each in from_objects(pods).pending.values())
    assert first is same
    selectors = [spec.topology_spread_constraints[0].label_selector for spec in (first, other)]
    assert [each.matches({"rev": "2"}) for each in selectors] == [False, True]


@pytest.mark.parametrize(
    ("manifest", "field"),
    [
        (pod(requests={"cpu": "1P"}), "spec.containers[0].resources.requests[cpu]"),
        (running("p", requests={"memory": "1Ei"}), "spec.containers[0].resources.requests[memory]"),
        (workload("Job", pods={"limits": {"memory": "9Ei"}}), "spec.template.spec.containers[0].resources.limits"),
        (node() | {"status": {"allocatable": {"memory": "1Ei"}}}, "status.allocatable[memory]"),
    ],
)
def test_amounts_that_would_overflow_are_rejected(manifest, field):
    with pytest.raises(InputError, match=rf"{re.escape(field)}.*beyond the limit"):
        from_objects([manifest])


@pytest.fixture(scope="module")
def dry_run(shared_cluster):
    api = shared_cluster.api

    def create(manifest):
        path = api.path("Pod", namespace=manifest["metadata"].get("namespace", "default"))
        return api.request("POST", path, manifest, dryRun="All")

    for each in SETTING:
        api.create(each)
    probe = pod(meta=RANGED, runtimeClassName="kata", priorityClassName="polite")
    wait_for(lambda: create(probe)["spec"]["containers"][0]["resources"], "the admission caches", ignore=ApiError)
    return create


def by_version(cases):
    """Older servers drop pod-level resources, and leave a spread constraint's label keys to the scheduler."""
    modern = ("pod-level", "label keys", "cannot be set for a whole pod", "1 is below the containers'")
    return [pytest.param(case, marks=[pytest.mark.modern] * case.startswith(modern)) for case in cases]


@pytest.mark.parametrize("case", by_version(ACCEPTED))
def test_the_real_server_adds_the_same(dry_run, case):
    manifest, _ = ACCEPTED[case]
    assert admitted(manifest).spec == convert(dry_run(manifest)["spec"], PodSpec)


@pytest.mark.parametrize("message", by_version(REJECTED))
def test_the_real_server_rejects_the_same(dry_run, message):
    with pytest.raises(ApiError, match=r"^(403|422)"):
        dry_run(REJECTED[message])


@pytest.mark.parametrize(
    "written", ["1.", ".5", "+2k", "1e3", "1E-2", "1E", "0.1Mi", "007", "1K", "1ki", "1 Gi", "1e", "Gi"]
)
def test_the_real_server_reads_quantities_the_same(dry_run, written):
    try:
        stored = dry_run(pod(requests={"memory": written}))["spec"]["containers"][0]["resources"]["requests"]
    except ApiError:
        with pytest.raises(ValueError, match="not a quantity"):
            quantity(written)
    else:
        assert quantity(written).milli == quantity(stored["memory"]).milli


def test_no_field_that_the_real_server_knows_is_called_misspelt(shared_cluster):
    def filled(schema):
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            return filled(schemas[reference.rpartition("/")[2]])
        if "items" in schema:
            return [filled(schema["items"])]
        return {name: filled(inner) for name, inner in schema.get("properties", {}).items()}

    served = shared_cluster.api.request("GET", "/")["paths"]
    built_in = unknown_fields.CHECKED_KINDS - {unknown_fields.NODE_POOL, unknown_fields.CLUSTER_CONFIG}
    for kind in sorted({each.name for each in built_in} - {"NodeGroup"}):
        group = BY_NAME[kind].group
        path = f"apis/{group}/v1" if group else "api/v1"
        if group == "resource.k8s.io" and f"/{path}" not in served:
            continue  # before Kubernetes 1.34
        schemas = shared_cluster.api.request("GET", f"/openapi/v3/{path}")["components"]["schemas"]
        (schema,) = (schema for name, schema in schemas.items() if name.endswith(f".v1.{kind}"))
        warnings = unknown_fields.in_object(BY_NAME[kind], json.dumps(filled(schema)).encode())
        has_volumes = BY_NAME[kind] in unknown_fields.ALWAYS_CHECKED
        assert {warning.split()[0] for warning in warnings} == ({"in-tree"} if has_volumes else set()), warnings
