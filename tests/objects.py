"""Kubernetes objects as plain values, for tests that go through the loader."""

from datetime import UTC, datetime, timedelta

from kubestow.engine.scaling.options import ScalingOptions
from kubestow.manifests import from_objects
from kubestow.questions import Questions

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)


def ago(**span):
    return (NOW - timedelta(**span)).isoformat()


def planner(*objects, handle=None, **options):
    flat = [each for given in objects for each in (given if isinstance(given, list) else [given])]
    return Questions(from_objects(flat), handle, ScalingOptions(now=NOW, **options))


def room(cpu=8, memory="32Gi", gpus=0, extra=None):
    return {"cpu": cpu, "memory": memory, "pods": 110} | ({GPU: gpus} if gpus else {}) | (extra or {})


def node(name, pool=None, *, labels=None, annotations=None, created=None, ready="True", spec=None, **size):
    labels = {HOST: name} | ({"pool": pool} if pool else {}) | (labels or {})
    metadata = {"name": name, "labels": labels, "annotations": annotations, "creationTimestamp": created or ago(days=1)}
    status = {"capacity": room(**size), "allocatable": room(**size), "conditions": [{"type": "Ready", "status": ready}]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def group(name, cost=None, *, labels=None, spec=None, topology=None, slices=None, learned=False, **size):
    declared = {"metadata": {"labels": labels}, "status": {"capacity": room(**size), "allocatable": room(**size)}}
    template = {"node": None if learned else declared, "topology": topology, "resourceSlices": slices}
    return {
        "apiVersion": "kubestow.io/v1alpha1",
        "kind": "NodeGroup",
        "metadata": {"name": name},
        "spec": {"hourlyCost": cost, "nodeSelector": {"pool": name}, "template": template} | (spec or {}),
    }


def pod(name, cpu="500m", memory="1Gi", gpus=0, *, on=None, owner="ReplicaSet", metadata=None, app=None, **spec):
    """Guaranteed, so a whole number of CPUs is pinned. A pod that is `on` a node has a controller and a UID."""
    resources = {"cpu": cpu, "memory": memory} | ({GPU: gpus} if gpus else {})
    container = {"name": "main", "image": "app:1", "resources": {"requests": resources, "limits": resources}}
    meta = {"name": name, "namespace": "default", "labels": {"app": app or name}}
    if on:
        owners = [{"apiVersion": "apps/v1", "kind": owner, "name": app or name, "controller": True}] if owner else []
        meta |= {"uid": f"uid-{name}", "ownerReferences": owners, "creationTimestamp": ago(days=1)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": meta | (metadata or {}),
        "spec": {"containers": [container], "nodeName": on, **spec},
        "status": {"phase": "Running"} if on else None,
    }


def pods(app, count, *args, **kwargs):
    return [pod(f"{app}-{index}", *args, app=app, **kwargs) for index in range(count)]


def budget(app, allowed):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default", "uid": f"budget-{app}", "generation": 1},
        "spec": {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": allowed},
        "status": {"disruptionsAllowed": allowed, "observedGeneration": 1, "expectedPods": 9},
    }


def layout(free=((32, 4), (32, 4)), policy="single-numa-node", cpus=32, gpus=4, **attributes):
    """NUMA nodes of equal size, each with (CPUs, GPUs) free."""
    settings = {"topologyManagerPolicy": policy, "topologyManagerScope": "pod", "cpuManagerPolicy": "static"}
    zones = [
        {
            "name": f"node-{index}",
            "type": "Node",
            "resources": [
                {"name": name, "capacity": size, "allocatable": size, "available": left}
                for name, size, left in zip(("cpu", GPU), (cpus, gpus), amounts, strict=True)
            ],
        }
        for index, amounts in enumerate(free)
    ]
    return {"attributes": [{"name": k, "value": v} for k, v in (settings | attributes).items()], "zones": zones}


def topology(name, *args, **kwargs):
    header = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", "metadata": {"name": name}}
    return header | layout(*args, **kwargs)


def apart(app, key=HOST):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def near(app, key=HOST):
    return {"affinity": {"podAffinity": apart(app, key)["affinity"]["podAntiAffinity"]}}


def spread(app, key=ZONE, action="DoNotSchedule"):
    selector = {"matchLabels": {"app": app}}
    constraint = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": action, "labelSelector": selector}
    return {"topologySpreadConstraints": [constraint]}


def added_nodes(plan):
    return {each.group: len(each.nodes) for each in plan.scale_up}


def unplaced(plan):
    return [each.pod.name for each in plan.placements if not each.node]
