"""Runs both roles as they are deployed: with no rights but the shipped ones."""

import json

import yaml

from tests.agent.support import GPU, documents, wait_until_ready
from tests.lab import KUBESTOW, Client, free_port, objects, wait_for

NAME = "kubestow"
TOPOLOGY = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology"}


def install_roles(cluster):
    for each in documents("scheduler/rbac.yaml") + documents("extender/rbac.yaml"):
        cluster.api.create(each)
    cluster.logins = {
        role: cluster.kubeconfig_for(f"kubestow-{role}", "kube-system") for role in ("scheduler", "extender")
    }


def install_topologies(cluster):
    cluster.api.create(*documents("crds/*topology.node.k8s.io.yaml"))


def start(cluster, role, *flags, wait=True):
    """The Process also has `http`, a client of its probes, and `metric(name)`, the sum over a metric's series."""
    port = free_port()
    process = cluster.kubestow(role, f"--listen=127.0.0.1:{port}", *flags, env={"KUBECONFIG": cluster.logins[role]})
    process.http = Client(f"http://127.0.0.1:{port}")

    def metric(name, *labels):
        series = process.http.metrics().items()
        prefix = f"kubestow_scheduler_{name}"
        return sum(value for key, value in series if key.startswith(prefix) and all(each in key for each in labels))

    process.metric = metric
    return wait_until_ready(process) if wait else process


def start_scheduler(cluster, *flags, **options):
    return start(cluster, "scheduler", "--namespace=kube-system", *flags, **options)


def start_extender(cluster, *flags):
    """The Process also has `url`, and `configuration`: what it says kube-scheduler needs."""
    address = f"127.0.0.1:{free_port()}"
    process = start(cluster, "extender", f"--address={address}", *flags)
    printed = cluster.run(*KUBESTOW, "extender", f"--address={address}", *flags, "--print-config")
    process.configuration = yaml.safe_load(printed.stdout)
    process.url = process.configuration["extenders"][0]["urlPrefix"]
    return process


def pinned(name, cpus, gpus=0, **spec):
    return objects.pod(name, {"cpu": cpus, "memory": "64Mi"} | ({GPU: gpus} if gpus else {}), **spec)


def topology(name, free, holdings=None, *, cpus=8, policy="single-numa-node", **attributes):
    """Zones of `cpus` CPUs, of which `free` are free. `holdings` maps a pod's UID to its zone and CPUs."""
    attributes |= {"topologyManagerPolicy": policy}
    if holdings is not None:
        attributes["podHoldings"] = json.dumps({uid: {zone: {"cpu": n}} for uid, (zone, n) in holdings.items()})
    resources = [{"name": "cpu", "capacity": str(cpus), "allocatable": str(cpus), "available": str(n)} for n in free]
    return TOPOLOGY | {
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in attributes.items()],
        "zones": [{"name": f"node-{zone}", "type": "Node", "resources": [each]} for zone, each in enumerate(resources)],
    }


def node_of(cluster, name):
    return cluster.api.get("Pod", name)["spec"].get("nodeName")


def wait_until_bound(cluster, name):
    return wait_for(lambda: node_of(cluster, name), f"{name} to be bound", timeout=45)


def scheduled_condition(pod):
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == "PodScheduled"), {})


def wait_until_told(cluster, name, words):
    def told():
        return words in (found := scheduled_condition(cluster.api.get("Pod", name))).get("message", "") and found

    return wait_for(told, f"{name} to be told {words!r}", timeout=45)


class Pool:
    """A test's own nodes, and pods that go only there."""

    def __init__(self, cluster, name, scheduler):
        self.cluster, self.api, self.name, self._scheduler = cluster, cluster.api, name, scheduler

    def node(self, suffix, free=None, cpus=16):
        name = f"{self.name}-{suffix}"
        if free:
            self.api.create(topology(name, free, {}))
        self.api.create(objects.node(name, {"cpu": str(cpus)}, labels={"pool": self.name}))
        if not free:
            self.api.create(topology(name, [cpus], {}, cpus=cpus, policy="none", cpuManagerPolicy="none"))
        return name

    def pod(self, suffix, cpus="100m", **spec):
        spec = {"schedulerName": self._scheduler, "nodeSelector": {"pool": self.name}} | spec
        return self.api.create(pinned(f"{self.name}-{suffix}", cpus, **spec))["metadata"]["name"]

    def report(self, node, free, holdings):
        """`holdings` is by the pods' names."""
        held = {self.api.get("Pod", name)["metadata"]["uid"]: each for name, each in holdings.items()}
        self.api.patch(TOPOLOGY["kind"], node, topology(node, free, held))

    def priority(self, value):
        name = f"{self.name}-{value}"
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        if not self.api.get("PriorityClass", name):
            self.api.create(kind | {"metadata": {"name": name}, "value": value})
        return {"priorityClassName": name}

    def leaving(self):
        pods = [each["metadata"] for each in self.api.list("Pod")]
        return {each["name"] for each in pods if "deletionTimestamp" in each and each["name"].startswith(self.name)}

    def fragmented(self):
        """A full node: each zone has a 3-CPU pod of low priority and a 5-CPU one of middling priority."""
        node = self.node("a", [8, 8])
        layout = {"small0": (0, 3), "big0": (0, 5), "small1": (1, 3), "big1": (1, 5)}
        held = {
            self.pod(name, cpus, nodeName=node, **self.priority(cpus * 10 + zone)): (zone, cpus)
            for name, (zone, cpus) in layout.items()
        }
        self.report(node, [0, 0], held)
        return node, held
