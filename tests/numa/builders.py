"""Small NUMA states and pods, stated by what matters."""

from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import admit, pod_request_of, read_topology

GPU = "nvidia.com/gpu"
NAMES = {"gpu": GPU, "nic": "example.com/nic", "pages": "hugepages-1Gi"}


def attributes(values):
    return [{"name": name, "value": str(value)} for name, value in values.items() if value is not None]


def zone(group=None, costs=(), **resources):
    """Each resource is one amount, (allocatable, available), or (capacity, allocatable, available)."""
    rows = []
    for name, given in resources.items():
        amounts = given if isinstance(given, tuple) else (given,)
        amounts = (amounts[0],) * (3 - len(amounts)) + amounts
        row = dict(zip(("capacity", "allocatable", "available"), map(str, amounts), strict=True))
        rows.append(row | {"name": NAMES.get(name, name)})
    costs = [{"name": f"node-{other}", "value": cost} for other, cost in enumerate(costs)]
    return {"type": "Node", "resources": rows, "costs": costs, "attributes": attributes({"memoryGroup": group})}


def topology(zones, policy="single-numa-node", scope=None, *, old=(), **more):
    """`zones` is a list, or a dict by NUMA id."""
    numbered = zones.items() if isinstance(zones, dict) else enumerate(zones)
    made = {
        "attributes": attributes(
            {"topologyManagerPolicy": policy, "topologyManagerScope": scope, "threadsPerCore": 1, **more}
        ),
        "topologyPolicies": old,
        "zones": [{"name": f"node-{numa_id}"} | each for numa_id, each in numbered],
    }
    return convert(made, NodeResourceTopology)


def node(**allocatable):
    return convert({"status": {"allocatable": {NAMES[name]: amount for name, amount in allocatable.items()}}}, Node)


def numa_state(zones, *settings, pods=(), **more):
    topology_state = read_topology(topology(zones, *settings, **more), node(), pods)
    assert topology_state.warnings == []
    return topology_state.state


def container(name="main", cpu="500m", memory="1Gi", sidecar=False, **more):
    amounts = {NAMES.get(key, key): str(amount) for key, amount in {"cpu": cpu, "memory": memory, **more}.items()}
    return {"name": name, "resources": {"requests": amounts, "limits": amounts}, "restartPolicy": "Always" * sidecar}


def pod(name="p", minute=0, *, init=(), apps=(), spec=None, phase="Running", **main):
    """A Guaranteed pod, whose UID is its name."""
    made = {
        "metadata": {"name": name, "namespace": "default", "uid": name},
        "spec": {"initContainers": init, "containers": apps or [container(**main)], **(spec or {})},
        "status": {"phase": phase, "startTime": f"2026-01-01T00:{minute:02}:00Z"},
    }
    return convert(made, Pod)


def pod_request(**how):
    return pod_request_of(pod(**how).spec)


def free(state, resource="cpu"):
    """(least, most) for each NUMA node, in whole CPUs and devices and in GiB."""
    resource = NAMES.get(resource, resource)
    unit = {"cpu": 1000, "memory": 1 << 30}.get(resource, 1)
    amounts = [zone.resources[resource] for zone in state.zones]
    return [(amount.least_free // unit, amount.most_free // unit) for amount in amounts]


def verdict(state, pod_request):
    admission = admit(state, pod_request)
    return admission.admitted, admission.certainty
