"""The chart before a real API server."""

import hashlib

import pytest

from tests.agent.support import TOPOLOGY, documents
from tests.chart.values import EVERYTHING
from tests.lab import ApiError, chart, objects, program, wait_for
from tests.lab.chart import NAMESPACE

CRD = "CustomResourceDefinition"
FOREIGN = "noderesourcetopologies.topology.crane.io"
LONG = ".".join(["n" * 60] * 4)
CRANE = {"cpuManagerPolicy": "None", "topologyManagerPolicy": "None"}
KINDS = {
    "nrt": {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", "zones": []},
    "crane": {"apiVersion": "topology.crane.io/v1alpha1", "kind": "NodeResourceTopology", "craneManagerPolicy": CRANE},
    "katalyst": {"apiVersion": "node.katalyst.kubewharf.io/v1alpha1", "kind": "CustomNodeResource"},
    "lease": {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"},
}


@pytest.fixture(scope="module")
def installed(shared_cluster):
    """First the defaults and then all roles, beside a CRD that someone else installed."""
    cluster = shared_cluster
    cluster.foreign = cluster.api.create(*documents(f"crds/{FOREIGN}.yaml"))
    chart.install(cluster)
    chart.install(cluster, EVERYTHING)
    cluster.agents = {None: cluster.client(cluster.token_for("kubestow-agent", NAMESPACE))}
    for number, node in enumerate(["a", "b", LONG]):
        cluster.api.create(objects.node(node) | {"metadata": {"name": node}})
        pod = objects.pod(f"agent-{number}", namespace=NAMESPACE, nodeName=node, serviceAccountName="kubestow-agent")
        cluster.api.create(pod)
        cluster.agents[node] = cluster.client(cluster.token_for("kubestow-agent", NAMESPACE, pod=f"agent-{number}"))
    wait_for(lambda: "bound to its pod" in rejection(cluster.agents[None], "nrt", "a", dryRun="All"), "the policy")
    return cluster


def rejection(client, kind, name, owner="a", subresource=None, **query):
    """Writes an object as the agent does. Empty if that is allowed."""
    body = KINDS[kind]
    owners = [{"apiVersion": "v1", "kind": "Node", "name": owner, "uid": "1"}]
    path = client.path(body["kind"], name, NAMESPACE, subresource, body["apiVersion"])
    body = body | {"metadata": {"name": name, "ownerReferences": owners}}
    try:
        client.request("PATCH", path, body, "application/apply-patch+yaml", fieldManager="test", force="true", **query)
    except ApiError as error:
        assert error.status == 403, error
        return str(error)
    return ""


@pytest.mark.parametrize("kind", KINDS)
def test_an_agent_writes_its_own_nodes_objects_and_no_others(installed, kind):
    a, b = (installed.agents[node] for node in "ab")
    name = "kubestow-agent-b" if kind == "lease" else "b"
    assert "the agent of a may write only" in rejection(a, kind, name)
    assert rejection(b, kind, name, "b") == ""
    assert "the agent of a may write only" in rejection(a, kind, name)
    assert "bound to its pod" in rejection(installed.agents[None], kind, name)
    if kind == "katalyst":
        assert rejection(b, kind, name, "b", "status") == ""
        assert "the agent of a may write only" in rejection(a, kind, name, subresource="status")
    assert rejection(installed.api, kind, name) == ""


def test_an_agent_cannot_write_another_roles_lease_even_with_a_hashed_one_of_its_own(installed):
    hashed = f"kubestow-agent-{hashlib.sha256(LONG.encode()).hexdigest()}"
    assert rejection(installed.agents[LONG], "lease", hashed, LONG) == ""
    assert rejection(installed.agents["a"], "lease", hashed, LONG)
    assert rejection(installed.api, "lease", hashed, "another") == ""
    assert rejection(installed.agents[LONG], "lease", hashed, LONG)
    for node in ("a", LONG):
        assert rejection(installed.agents[node], "lease", "kubestow-scheduler", node)


def test_the_deployments_meet_the_restricted_pod_security_standard(installed):
    api, labels = installed.api, {"pod-security.kubernetes.io/enforce": "restricted"}
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}})

    def admit(workload):
        name = workload["metadata"]["name"]
        api.create(objects.pod(name, namespace="strict", **workload["spec"]["template"]["spec"]))
        return name.removeprefix("kubestow-")

    assert sorted(map(admit, api.list("Deployment", NAMESPACE))) == ["autoscaler", "extender", "scheduler"]
    with pytest.raises(ApiError, match="violates PodSecurity"):
        admit(api.get("DaemonSet", "kubestow-agent", NAMESPACE))


def test_a_foreign_crd_is_left_alone_and_the_charts_own_outlive_it(installed):
    """Last, since it takes the release away."""
    api = installed.api
    api.create(KINDS["nrt"] | {"metadata": {"name": "kept"}})
    installed.run(program("helm"), "uninstall", "kubestow", f"--namespace={NAMESPACE}", timeout=300)
    assert api.list("Deployment") == api.list("DaemonSet") == api.list("ValidatingAdmissionPolicy") == []
    chart.install(installed)
    assert len(api.list(CRD)) == 4
    assert api.get(TOPOLOGY, "kept")
    foreign = api.get(CRD, FOREIGN)["metadata"]
    assert (foreign["generation"], foreign.get("annotations")) == (1, installed.foreign["metadata"].get("annotations"))
