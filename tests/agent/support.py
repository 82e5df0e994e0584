"""Runs the agent in the lab as it is deployed: with the shipped CRDs, and no rights but the shipped ones."""

import json
from pathlib import Path

import yaml

from tests.lab import ApiError, Client, free_port, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
TOPOLOGY = "NodeResourceTopology.topology.node.k8s.io"
ACCOUNT, NAMESPACE = "kubestow-agent", "kubestow"
GPU, NIC = "nvidia.com/gpu", "example.com/nic"
# With this, the kubelet asks the API server who may read /configz, as it does in real clusters.
GUARDED = {
    "authentication": {"anonymous": {"enabled": False}, "webhook": {"enabled": True}},
    "authorization": {"mode": "Webhook"},
}
# A /dev and a securityfs of this machine's own, whose confidential devices are really the null device.
STAND_INS = """
    mount -t tmpfs -o mode=755 tmpfs "$1"
    cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/kmsg /dev/fd "$1"
    mknod "$1/tpmrm0" c 1 3
    mknod "$1/tdx_guest" c 1 3
    mount --bind "$1" /dev
    mount -t tmpfs tmpfs /sys/kernel/security
    mkdir /sys/kernel/security/tpm0
    echo measured > /sys/kernel/security/tpm0/binary_bios_measurements
"""


def documents(pattern):
    return [each for file in sorted(DEPLOY.glob(pattern)) for each in yaml.safe_load_all(file.read_text())]


def install(cluster):
    roles = sorted(documents("agent/rbac*.yaml"), key=lambda each: each["kind"] != "Namespace")
    for each in documents("crds/*topolog*.yaml") + documents("crds/customnode*.yaml") + roles:
        cluster.api.create(each)
    cluster.agent_kubeconfig = cluster.kubeconfig_for(ACCOUNT, NAMESPACE)
    return cluster


def add_confidential_devices(machine):
    """A vTPM with its event log, and TDX, but no SEV-SNP."""
    (dev := machine.scratch("dev")).mkdir()
    machine.run("sh", "-ec", STAND_INS, "sh", dev)


def start_agent(machine, *flags, kubeconfig=None):
    """The Process also has `http`, a client of its probes and metrics."""
    port = free_port()
    login = {"KUBECONFIG": kubeconfig or machine.cluster.agent_kubeconfig}
    agent = machine.kubestow(
        "agent", f"--listen=127.0.0.1:{port}", "--log-level=debug", f"--namespace={NAMESPACE}", *flags, env=login
    )
    agent.http = Client(f"http://127.0.0.1:{port}")
    return agent


def wait_until_ready(agent):
    agent.wait_for(lambda: agent.http.request("GET", "/readyz"), "readiness", ignore=(OSError, ApiError))
    return agent


def wait_until_equal(read, want, timeout=60):
    try:
        wait_for(lambda: read() == want, timeout=timeout)
    except TimeoutError:
        assert read() == want


class Published:
    """A node's NodeResourceTopology as it is now."""

    def __init__(self, machine):
        self.body = machine.cluster.api.get(TOPOLOGY, machine.name) or {"metadata": {}, "zones": []}
        self.attributes = by_name(self.body.get("attributes", []))
        self.holdings = json.loads(self.attributes.get("podHoldings", "{}"))

    def amounts(self, resource):
        """Capacity, allocatable and available, by NUMA node."""
        return {
            int(zone["name"].removeprefix("node-")): tuple(
                int(each[k]) for k in ("capacity", "allocatable", "available")
            )
            for zone in self.body["zones"]
            for each in zone.get("resources", [])
            if each["name"] == resource
        }

    def zone_attributes(self):
        return [by_name(zone["attributes"]) for zone in self.body["zones"]]

    def assert_consistent(self):
        for resource in {each["name"] for zone in self.body["zones"] for each in zone["resources"]}:
            for node, (capacity, allocatable, available) in self.amounts(resource).items():
                held = sum(int(pod.get(str(node), {}).get(resource, 0)) for pod in self.holdings.values())
                assert capacity >= allocatable >= available == allocatable - held >= 0, (node, resource)


def by_name(attributes):
    return {each["name"]: each["value"] for each in attributes}


def uid(machine, pod):
    return machine.cluster.api.get("Pod", pod)["metadata"]["uid"]
