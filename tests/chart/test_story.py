"""Every role as the chart deploys it, with the kubelet's own token, mounts and probes."""

import json
import re
from pathlib import Path

import pytest

from tests.agent.support import GPU, TOPOLOGY, by_name
from tests.agent.test_dra_lab import CC, LOG, claim, output, real_pod
from tests.autoscaler.cloud import CapiCloud, GrpcCloud
from tests.autoscaler.support import reasons
from tests.chart.site import GROUP, ROLES, SYSTEM, machine, ready_pods, site
from tests.chart.values import EVERYTHING
from tests.lab import Client, ControlPlane, Hardware, chart, objects, size, wait_for

pytestmark = pytest.mark.lab
ACCOUNTS = f"system:serviceaccounts:{chart.NAMESPACE}"
CONFINED = {"Uid": "65532", "Seccomp": "2", "NoNewPrivs": "1", "CapEff": "0" * 16, "root": "ro", "memory": None}


def confinement(machine):
    """What the kernel says of each of the chart's containers, by name."""
    found, ctr = {}, machine.runtime.ctr
    pids = dict(line.split()[:2] for line in ctr("tasks", "list").stdout.splitlines())
    for pod in machine.cluster.api.list("Pod", chart.NAMESPACE, fieldSelector=f"spec.nodeName={machine.name}"):
        for container in pod["status"]["containerStatuses"]:
            process = machine.path(f"/proc/{pids[container['containerID'].removeprefix('containerd://')]}")
            status = dict(re.findall(r"^(\w+):\s(\S+)", (process / "status").read_text(), re.MULTILINE))
            [root] = re.findall(r"^\S+ / \S+ (r[ow])", (process / "mounts").read_text(), re.MULTILINE)
            facts = status | {"root": root, "memory": _memory_limit((process / "cgroup").read_text())}
            found[container["name"]] = {key: facts[key] for key in CONFINED}
    return found


def _memory_limit(cgroups):
    if v1 := re.search(":memory:(.*)", cgroups):
        limit = Path(f"/sys/fs/cgroup/memory{v1[1]}/memory.limit_in_bytes").read_text()
    else:
        limit = Path(f"/sys/fs/cgroup{re.search('0::(.*)', cgroups)[1]}/memory.max").read_text()
    return int(limit) if limit != "max\n" and int(limit) < 2**60 else None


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


@pytest.mark.parametrize(("front", "from_image"), size([(CapiCloud, False)], [(CapiCloud, True), (GrpcCloud, False)]))
def test_a_pod_waits_gets_a_node_is_admitted_and_gives_the_node_back(audited, front, from_image):
    api = audited.api

    def run(name, scheduler):
        limits = {"cpu": 6, "memory": "1Gi", GPU: 2}
        api.create(objects.pod(name, limits, schedulerName=scheduler, terminationGracePeriodSeconds=1))
        status = lambda: api.get("Pod", name)["status"]  # noqa: E731
        wait_for(lambda: status()["phase"] != "Pending", f"a verdict on {name}", timeout=180, interval=0.2)
        assert status()["phase"] == "Running", status()
        return api.get("Pod", name)

    with site(audited, least=0, patience="5s", front=front, from_image=from_image) as cloud:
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
        if from_image:
            assert confinement(cloud.system) == {
                "agent": CONFINED | {"Uid": "0", "memory": 160 << 20},
                **dict.fromkeys(["scheduler", "extender", "kube-scheduler", "autoscaler"], CONFINED),
            }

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


@pytest.mark.modern
@pytest.mark.skipif(size(True, False), reason="runs under make soak")
def test_the_dra_driver_and_the_enforcer_work_from_the_image(audited):
    audited.scheduler()
    node = machine(audited, "a", None, {})
    roles = {"agent": {"devices": True, "dra": True}, "enforcer": {"enabled": True}}
    chart.install(audited, roles | {"image": chart.IMAGE, "monitoring": {"services": True}})
    wait_for(lambda: ready_pods(audited) == [("agent", "a"), ("enforcer", "a")], interval=0.5, timeout=240)
    found = confinement(node)
    assert found["enforcer"] == CONFINED | {"Uid": "0", "memory": 160 << 20}
    assert (found["agent"]["root"], found["agent"]["memory"]) == ("ro", 160 << 20)
    assert output(node, real_pod("attests", f"cat /dev/tpmrm0 {LOG}", claims=[claim(node, "vtpm", CC)])) == ["measured"]
    [behind] = audited.api.list("EndpointSlice", labelSelector="kubernetes.io/service-name=kubestow-enforcer")
    [[address]], [port] = [each["addresses"] for each in behind["endpoints"]], behind["ports"]
    assert Client(f"http://{address}:{port['port']}").metrics()["kubestow_agent_nri_connected"] == 1
    assert [each for each in audited.requests() if each[-1] == 403] == []
