"""Every role as the chart deploys it, with the kubelet's own token, mounts and probes."""

import json

import pytest

from tests.agent.support import GPU, TOPOLOGY, by_name
from tests.autoscaler.cloud import CapiCloud, GrpcCloud
from tests.autoscaler.support import reasons
from tests.chart.site import GROUP, SYSTEM, machine, ready_pods, site
from tests.chart.values import EVERYTHING
from tests.lab import ControlPlane, Hardware, chart, objects, size, wait_for

pytestmark = pytest.mark.lab
ROLES = ["agent", "autoscaler", "extender", "scheduler"]
ACCOUNTS = f"system:serviceaccounts:{chart.NAMESPACE}"


@pytest.fixture
def audited(tmp_path):
    """A control plane whose `requests()` are those of the chart's accounts."""
    policy, log = tmp_path / "policy.json", tmp_path / "audit.log"
    rules = [{"level": "Metadata", "userGroups": [ACCOUNTS], "omitStages": ["RequestReceived"]}]
    policy.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}))
    with ControlPlane(controllers=True, flags=[f"--audit-policy-file={policy}", f"--audit-log-path={log}"]) as cluster:
        cluster.requests = lambda: [
            (
                each["user"]["username"].rpartition("-")[2],
                each["verb"],
                each["requestURI"],
                each["responseStatus"]["code"],
            )
            for each in map(json.loads, log.read_text().split("\n")[:-1])
        ]
        yield cluster


@pytest.mark.parametrize("front", size([CapiCloud], [CapiCloud, GrpcCloud]))
def test_a_pod_waits_gets_a_node_is_admitted_and_gives_the_node_back(audited, front):
    api = audited.api

    def run(name, scheduler):
        limits = {"cpu": 6, "memory": "1Gi", GPU: 2}
        api.create(objects.pod(name, limits, schedulerName=scheduler, terminationGracePeriodSeconds=1))
        status = lambda: api.get("Pod", name)["status"]  # noqa: E731
        wait_for(lambda: status()["phase"] != "Pending", f"a verdict on {name}", timeout=180, interval=0.2)
        assert status()["phase"] == "Running", status()
        return api.get("Pod", name)

    with site(audited, least=0, patience="5s", front=front) as cloud:
        assert ready_pods(audited) == [(role, SYSTEM) for role in ROLES]
        assert cloud.sizes() == {GROUP: (0, 0)}
        pods = [run("first", "kubestow"), run("second", "kubestow-extender")]
        [node] = cloud.groups[GROUP].machines
        assert [pod["spec"]["nodeName"] for pod in pods] == [node, node]

        def report():
            found = by_name(api.get(TOPOLOGY, node)["attributes"])
            return len(json.loads(found["podHoldings"])) == 2 and found

        attributes = wait_for(report)
        assert attributes["topologyManagerPolicy"] == "single-numa-node"
        holdings = json.loads(attributes["podHoldings"])
        assert sorted(zone for pod in pods for zone in holdings[pod["metadata"]["uid"]]) == ["0", "1"]
        assert '"Leading"' in audited.kubectl("logs", f"-n={chart.NAMESPACE}", "deployment/kubestow-scheduler").stdout

        api.delete("Pod")
        wait_for(lambda: cloud.sizes() == {GROUP: (0, 0)}, "the node to go", timeout=180, interval=0.2)
        assert cloud.deleted == {node: {"tainted": True, "pods": []}}
        assert cloud.groups[GROUP].made == 1
        assert {"TriggeredScaleUp", "ScaleDownEmpty"} <= reasons(api)

    requests = audited.requests()
    assert [each for each in requests if each[-1] == 403] == []
    assert {role for role, *_ in requests} == set(ROLES)
    binds = [(role, path.split("/")[-2]) for role, _, path, code in requests if "/binding" in path and code == 201]
    assert binds == [("scheduler", "first"), ("extender", "second")]
    assert {role for role, node in ready_pods(audited) if node == SYSTEM} == set(ROLES)


@pytest.mark.skipif(size(True, False), reason="runs under make soak")
def test_the_other_switches_of_the_machines_work(audited):
    """Here /configz is out of the agents' reach, so only `hostPID` shows them the kubelet's policy."""
    audited.scheduler()
    node = machine(audited, "a", Hardware.uniform(), {"topologyManagerScope": "pod", "address": "127.2.0.1"})
    node.path("/run/containerd").mkdir()
    node.path("/run/containerd/containerd.sock").symlink_to(node.runtime.socket)
    values = {role: EVERYTHING[role] for role in ("agent", "enforcer")} | {"kubelet": {"hostPID": True}}
    chart.install(audited, values)
    wait_for(lambda: ready_pods(audited) == [("agent", "a"), ("enforcer", "a")], interval=0.5)
    wait_for(lambda: node.node()["status"]["allocatable"].get("example.com/zero") == "3")
    assert by_name(audited.api.get(TOPOLOGY, "a")["attributes"])["topologyManagerScope"] == "pod"
    assert audited.api.get("CustomNodeResource", "a")["status"]["topologyZone"]
    assert [each for each in audited.requests() if each[-1] == 403] == []
