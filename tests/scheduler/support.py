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
