"""Crane's objects, and made-up machines."""

import json

from kubestow.agent.enforcement.pools import Layout
from kubestow.api import crane
from kubestow.api.meta import convert
from kubestow.api.pod import Pod
from kubestow.api.scheduler_config import SchedulerConfig
from kubestow.engine.scheduling.handle import Handle
from tests import objects

PLUGIN = "NodeResourceTopologyMatch"


def configuration(**args):
    plugins = {"multiPoint": {"enabled": [{"name": PLUGIN, "weight": 2}]}}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"plugins": plugins, "pluginConfig": [{"name": PLUGIN, "args": args}]}],
    }


def handle(**args):
    return Handle(convert(configuration(**args), SchedulerConfig))


def topology(name, *zones, aware=True, manager="Static"):
    """Each zone is its allocatable CPUs, or a map of resources."""
    policy = {"cpuManagerPolicy": manager, "topologyManagerPolicy": "SingleNUMANodePodLevel" if aware else "None"}
    rooms = [each if isinstance(each, dict) else {"cpu": str(each)} for each in zones]
    return {
        "apiVersion": "topology.crane.io/v1alpha1",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "craneManagerPolicy": policy,
        "zones": [{"name": f"node{i}", "type": "Node", "resources": {"allocatable": r}} for i, r in enumerate(rooms)],
    }


def machine(name, *zones, pool=None, **options):
    return [objects.node(name, pool, cpu=64), topology(name, *zones, **options)]


def result(**cpus):
    zones = [{"name": name, "type": "Node", "resources": {"capacity": {"cpu": str(n)}}} for name, n in cpus.items()]
    return json.dumps(zones, separators=(",", ":"))


def annotations(policy=None, aware=None, result=None, exclude=None):
    given = {crane.POLICY: policy, crane.AWARENESS: aware, crane.RESULT: result, crane.EXCLUDE_RESERVED: exclude}
    return {key: value for key, value in given.items() if value is not None}


def pod(name, cpus, policy=None, *, aware=None, result=None, exclude=None, **more):
    return objects.pod(name, cpus, metadata={"annotations": annotations(policy, aware, result, exclude)}, **more)


def running(name, policy, cpus=None, *, exclude=None, written=None, **zones):
    """A pod as the enforcer sees it. Its UID is its name."""
    body = pod(name, cpus or sum(zones.values()), policy, result=written or result(**zones), exclude=exclude, on="a")
    return convert(body | {"metadata": body["metadata"] | {"uid": name}}, Pod)


def layout(nodes, cores=4, reserved=()):
    """Two threads a core, numbered as on x86: CPU n and CPU n + all cores are siblings."""
    siblings = [frozenset({core, core + nodes * cores}) for core in range(nodes * cores)]
    return Layout({node: siblings[node * cores :][:cores] for node in range(nodes)}, frozenset(reserved))
