"""The topology half, between a real kubelet and a real API server."""

import json
import time

import pytest

from kubestow.api.fingerprint import FINGERPRINT, fingerprint
from tests.agent.support import (
    GPU,
    GUARDED,
    NAMESPACE,
    NIC,
    TOPOLOGY,
    Published,
    documents,
    install,
    start_agent,
    uid,
    wait_until_equal,
    wait_until_ready,
)
from tests.lab import ApiError, Hardware, Kubelet, NumaNode, objects, pinning, size, wait_for

GI = 1 << 30
CRANE, KATALYST = "NodeResourceTopology.topology.crane.io", "CustomNodeResource"
OPTIONS = {"topologyManagerPolicyOptions": {"prefer-closest-numa-nodes": "true"}}
ROLES = [each for each in documents("agent/rbac*.yaml") if each["metadata"]["name"] != "kubestow-agent-dra"]
RULES = [rule for role in ROLES for rule in role.get("rules", [])]
RIGHTS = [
    {"apiGroups": rule["apiGroups"], "resources": [resource], "verbs": [verb]}
    for rule in RULES
    for resource in rule["resources"]
    for verb in rule["verbs"]
]


@pytest.fixture(scope="module")
def machines(shared_cluster):
    install(shared_cluster)
    hardware = Hardware([NumaNode(4, 16, huge_pages={"2Mi": 512}), NumaNode(4, 16)], threads=2)
    configuration = pinning("best-effort", memory=True, reserved_cpus="0,8") | GUARDED | OPTIONS
    pinned = Kubelet(shared_cluster, "pinned", hardware, configuration | {"staticPodPath": "/var/lib/static"})
    pinned.path("/var/lib/static").mkdir()
    # Its managers are off, one NUMA node has no CPUs, and it makes its own certificate.
    self_signed = GUARDED | {"tlsCertFile": "", "tlsPrivateKeyFile": ""}
    plain = Kubelet(
        shared_cluster,
        "plain",
        Hardware([NumaNode(4, 16), NumaNode(0, 8)]),
        self_signed,
        flags=["--topology-manager-scope=pod"],
    )
    for machine in (pinned, plain):
        machine.start(wait=False)
    pinned.agent = start_agent(pinned, "--no-devices", "--publish=katalyst", "--publish=crane", "--takeover-after=3")
    for machine in (pinned, plain):
        machine.wait_until_ready()
    wait_until_ready(pinned.agent)
    pinned.gpus = pinned.device_plugin(GPU, {"g0": 0, "g1": 0, "g2": 1})  # late
    pinned.device_plugin(NIC, {"both": [0, 1], "nowhere": None})
    return pinned, plain


@pytest.fixture
def machine(machines):
    pinned = machines[0]
    wait_for_amounts(pinned, GPU, {0: (2, 2, 2), 1: (1, 1, 1)})
    yield pinned
    pinned.cluster.api.delete("Pod")
    wait_until_equal(lambda: Published(pinned).holdings, {})


def wait_for_amounts(machine, resource, want):
    wait_until_equal(lambda: Published(machine).amounts(resource), want)
    Published(machine).assert_consistent()


def guaranteed(cpu, memory="1Gi", **more):
    return {"cpu": cpu, "memory": memory, **more}


def test_an_empty_node_is_published_with_its_policy_and_owned_by_its_node(machine):
    wait_for_amounts(machine, NIC, {0: (1, 1, 1), 1: (1, 1, 1)})
    published = Published(machine)
    assert published.attributes == {
        "topologyManagerPolicy": "best-effort",
        "topologyManagerScope": "container",
        "topologyManagerPolicyOptions": "prefer-closest-numa-nodes=true",
        "cpuManagerPolicy": "static",
        "memoryManagerPolicy": "Static",
        "threadsPerCore": "2",
        "nodeTopologyPodsFingerprint": "pfp0v001ef46db3751d8e999",
        "nodeTopologyPodsFingerprintMethod": "all",
        "podHoldings": "{}",
    }
    assert published.amounts("cpu") == {0: (8, 6, 6), 1: (8, 8, 8)}
    assert published.amounts("memory") == {0: (16 * GI, 14 * GI, 14 * GI), 1: (16 * GI, 16 * GI, 16 * GI)}
    assert published.amounts("hugepages-2Mi") == {0: (GI, GI, GI)}
    assert published.zone_attributes() == [{"socket": "0"}, {"socket": "1"}]
    assert published.body["zones"][1]["costs"] == [{"name": "node-0", "value": 21}, {"name": "node-1", "value": 10}]
    api, node = machine.cluster.api, machine.node()["metadata"]["uid"]
    lease = api.get("Lease", "kubestow-agent-pinned", NAMESPACE)
    for each in (published.body, api.get(CRANE, "pinned"), api.get(KATALYST, "pinned"), lease):
        assert [(owner["kind"], owner["uid"]) for owner in each["metadata"]["ownerReferences"]] == [("Node", node)]


def test_holdings_include_what_init_containers_keep_and_end_with_the_pod(machine):
    init = [objects.container(guaranteed(4, **{GPU: 2}), name="init")]
    assert machine.verdict(objects.pod("job", guaranteed(1, "2Gi"), initContainers=init, restartPolicy="Never"))
    assert machine.verdict(objects.pod("idle"))
    machine.wait_for_phase("job")
    want = {uid(machine, "job"): {"0": {"cpu": "4", "memory": str(2 * GI), GPU: "2"}}}
    wait_until_equal(lambda: Published(machine).holdings, want)
    wait_until_equal(
        lambda: Published(machine).attributes[FINGERPRINT], fingerprint([("default", "job"), ("default", "idle")])
    )
    assert Published(machine).zone_attributes() == [{"socket": "0", "memoryGroup": "0"}, {"socket": "1"}]

    def katalyst():
        return machine.cluster.api.get(KATALYST, "pinned")["status"]["topologyZone"][0]["children"][0]

    consumer = f"default/job/{uid(machine, 'job')}"
    wait_until_equal(lambda: [each["consumer"] for each in katalyst()["allocations"]], [consumer])
    gpus = [zone for zone in katalyst()["children"] if zone["type"] == "GPU"]
    assert [(zone["name"], len(zone["allocations"])) for zone in gpus] == [("g0", 1), ("g1", 1)]
    crane = machine.cluster.api.get(CRANE, "pinned")
    assert (crane["reserved"], crane["zones"][0]["resources"]["reservedCPUNums"]) == (
        {"cpu": "2", "memory": str(GI)},
        2,
    )

    machine.runtime.finish("job")
    wait_for_amounts(machine, GPU, {0: (2, 2, 2), 1: (1, 1, 1)})
    assert Published(machine).holdings == {}


def test_wide_memory_ties_its_numa_nodes(machine):
    assert machine.verdict(objects.pod("wide", guaranteed("500m", "20Gi")))
    wait_for_amounts(machine, "memory", {0: (16 * GI, 14 * GI, 0), 1: (16 * GI, 16 * GI, 10 * GI)})
    assert [each["memoryGroup"] for each in Published(machine).zone_attributes()] == ["0,1", "0,1"]


def test_an_unhealthy_device_stays_in_the_capacity(machine):
    machine.gpus.set_health("g1", False)
    wait_for_amounts(machine, GPU, {0: (2, 1, 1), 1: (1, 1, 1)})
    machine.gpus.set_health("g1", True)


def test_checkpoints_serve_alone_while_the_pod_resources_api_is_down(machine):
    socket = machine.path("/var/lib/kubelet/pod-resources/kubelet.sock")
    moved = socket.rename(socket.with_name("elsewhere"))
    try:
        machine.agent.wait_for(lambda: "only the checkpoints are used" in machine.agent.output())
        assert machine.verdict(objects.pod("unseen", guaranteed(7, **{GPU: 1})))
        wait_for_amounts(machine, "cpu", {0: (8, 6, 6), 1: (8, 8, 1)})
        assert Published(machine).amounts(GPU) == {0: (2, 2, 2), 1: (1, 1, 0)}
    finally:
        moved.rename(socket)


def test_when_idle_it_writes_only_its_heartbeat_and_a_deleted_object_comes_back(machine):
    api = machine.cluster.api

    def versions():
        return [api.get(kind, "pinned")["metadata"]["resourceVersion"] for kind in (TOPOLOGY, CRANE, KATALYST)]

    def renewed():
        return api.get("Lease", "kubestow-agent-pinned", NAMESPACE)["spec"]["renewTime"]

    wait_until_ready(machine.agent.restart())
    before, heartbeat = versions(), renewed()
    wait_for(lambda: renewed() != heartbeat)
    assert versions() == before
    assert {value for name, value in machine.agent.http.metrics().items() if "topology_writes_total" in name} == {0}
    for kind in (TOPOLOGY, KATALYST):
        api.delete(kind, "pinned")
    wait_for_amounts(machine, GPU, {0: (2, 2, 2), 1: (1, 1, 1)})
    wait_for(lambda: (api.get(KATALYST, "pinned") or {}).get("status"))


def test_it_is_on_standby_while_another_exporter_writes_and_takes_over_afterwards(machine):
    api, agent = machine.cluster.api, machine.agent

    def other_writes():
        zones = [{"name": f"theirs-{time.time()}", "type": "Node"}]
        path = api.path(TOPOLOGY, "pinned")
        api.request("PATCH", path, {"zones": zones}, "application/merge-patch+json", fieldManager="other")

    def writes():
        return agent.http.metrics()[
            'kubestow_agent_topology_writes_total{resource="noderesourcetopologies.topology.node.k8s.io"}'
        ]

    before = writes()
    other_writes()
    api.create(objects.pod("meanwhile", guaranteed(2), nodeName="pinned"))

    def katalyst_has_the_pod():
        other_writes()
        return "meanwhile" in json.dumps(api.get(KATALYST, "pinned"))

    wait_for(katalyst_has_the_pod, interval=0.2)
    assert writes() == before
    assert "on standby for noderesourcetopologies.topology.node.k8s.io pinned: other writes it" in agent.output()
    wait_for(lambda: writes() > before)
    wait_for_amounts(machine, "cpu", {0: (8, 6, 4), 1: (8, 8, 8)})


def test_a_second_agent_waits_for_the_first_to_end(machine):
    second = start_agent(machine, "--no-devices", "--skip-device", GPU)
    second.wait_for(lambda: "another agent runs on this machine" in second.output())
    assert Published(machine).amounts(GPU)
    machine.agent.kill()
    wait_for_amounts(machine, GPU, {})
    assert second.stop() == 0
    wait_until_ready(machine.agent.start())


def test_the_policy_comes_from_configz_else_from_file_and_flags_else_it_is_unknown(machines):
    machine = machines[1]
    without_configz = machine.cluster.kubeconfig_for(
        "blind", NAMESPACE, rules=[rule for rule in RULES if rule["resources"] != ["nodes/configz"]]
    )
    file = machine.path("/var/lib/kubelet/config.yaml")

    def policy(**login):
        machine.cluster.api.delete(TOPOLOGY, "plain")
        with start_agent(machine, "--no-devices", **login) as agent:
            attributes = agent.wait_for(lambda: Published(machine).attributes)
        return [attributes[name] for name in ("topologyManagerPolicy", "topologyManagerScope", "cpuManagerPolicy")]

    assert policy(kubeconfig=without_configz) == ["none", "pod", "none"]
    file.unlink()
    assert policy(kubeconfig=without_configz) == ["unknown", "unknown", "none"]
    honoured = machine.cluster.minor >= 33  # before that, a kubelet does not ask about `nodes/configz`
    assert policy() == (["none", "pod", "none"] if honoured else ["unknown", "unknown", "none"])
    assert Published(machine).amounts("cpu") == {0: (4, 4, 4), 1: (0, 0, 0)}
    assert Published(machine).amounts("memory")[1] == (8 * GI,) * 3


@pytest.mark.parametrize(
    "right", size(RIGHTS[-1:], RIGHTS), ids=lambda right: "-".join(each[0] for each in right.values())
)
def test_each_shipped_right_is_needed(machines, right):
    machine, api = machines[1], machines[1].cluster.api
    for kind in (TOPOLOGY, CRANE, KATALYST):
        api.delete(kind, "plain")
    api.delete("Lease", "kubestow-agent-plain", NAMESPACE)
    others = [each for each in RIGHTS if each != right]
    login = machine.cluster.kubeconfig_for(f"without-{RIGHTS.index(right)}", NAMESPACE, rules=others)
    with start_agent(machine, "--no-devices", "--publish=katalyst", "--publish=crane", kubeconfig=login) as agent:
        agent.wait_for(lambda: "forbidden" in agent.output().lower(), "a rejection")
        if right["resources"] != ["nodes/configz"]:
            with pytest.raises(ApiError, match="503"):
                agent.http.request("GET", "/readyz")


def test_a_failed_heartbeat_no_longer_counts_once_it_is_on_standby(machines):
    machine, api = machines[1], machines[1].cluster.api
    api.delete(TOPOLOGY, "plain")
    rules = [rule for rule in RULES if rule["resources"] != ["leases"]]
    login = machine.cluster.kubeconfig_for("without-leases", NAMESPACE, rules=rules)
    with start_agent(machine, "--no-devices", kubeconfig=login) as agent:
        agent.wait_for(lambda: "the Lease cannot be renewed" in agent.output())
        api.patch(TOPOLOGY, "plain", {"zones": []})
        wait_until_ready(agent)


def test_a_static_pod_is_listed_under_the_uid_of_its_mirror(machine):
    file = machine.path("/var/lib/static/etcd.json")
    file.write_text(json.dumps(objects.pod("etcd", guaranteed(2))))
    wait_for(lambda: machine.cluster.api.get("Pod", "etcd-pinned"))
    want = {uid(machine, "etcd-pinned"): {"0": {"cpu": "2", "memory": str(GI)}}}
    wait_until_equal(lambda: Published(machine).holdings, want)
    file.unlink()


def test_a_restarted_kubelet_is_published_with_its_new_policy(machine):
    machine.configure(machine.configuration | {"topologyManagerPolicy": "restricted"})
    machine.restart()
    wait_until_equal(lambda: Published(machine).attributes["topologyManagerPolicy"], "restricted")
    wait_for_amounts(machine, GPU, {0: (2, 2, 2), 1: (1, 1, 1)})
