"""Small clusters as manifests, and what the planner makes of them."""

from kubestow.api.meta import convert
from kubestow.api.scheduler_config import SchedulerConfig
from kubestow.engine.scheduling.explain import explain
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placer
from kubestow.engine.snapshot import Snapshot
from kubestow.manifests import from_objects
from tests.compare.dice import HOSTNAME, ZONE, thing
from tests.lab import objects

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node(name, zone=None, *, room=None, **spec):
    return objects.node(name, {"cpu": "4"} | (room or {}), labels={ZONE: zone} if zone else {}) | {"spec": spec}


def pod(name, cpu=1, *, labels=None, meta=None, status=None, asks=None, **spec):
    """A pod as the API server stored it, whose UID is its name."""
    amounts = {key: str(amount) for key, amount in {"cpu": cpu, "memory": "1Gi", **(asks or {})}.items()}
    container = {"name": "main", "image": "app:1", "resources": {"requests": amounts, "limits": amounts}}
    meta = {"uid": name, "labels": labels or {}, **(meta or {})}
    return thing("v1", "Pod", name, "default", meta=meta, spec={"containers": [container], **spec}, status=status or {})


def storage_class(name, provisioner="disks.example.com", mode="WaitForFirstConsumer", zones=(), **fields):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}] if zones else []
    fields |= {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": allowed}
    return thing("storage.k8s.io/v1", "StorageClass", name, **fields)


def volume(name, on=None, size="10Gi", storage_class="local", labels=None, **spec):
    spec |= {"storageClassName": storage_class, "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
    if on:
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [on]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return thing("v1", "PersistentVolume", name, meta={"labels": labels or {}}, spec=spec)


def claim(name, storage_class="local", size="5Gi", mode="ReadWriteOnce", **spec):
    spec |= {"storageClassName": storage_class, "accessModes": [mode], "resources": {"requests": {"storage": size}}}
    return thing("v1", "PersistentVolumeClaim", name, "default", spec=spec)


def attach_limit(node, count):
    driver = {"name": "disks.example.com", "allocatable": {"count": count}}
    return thing("storage.k8s.io/v1", "CSINode", node, spec={"drivers": [driver]})


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


class Planner:
    def __init__(self, *manifests, config=None):
        self.cluster = from_objects(manifests)
        self.handle = Handle(convert(config or {}, SchedulerConfig))
        self.snapshot = self.handle.lister.delegate = Snapshot(self.cluster)

    def plan(self):
        return {each.pod.name: each for each in Placer(self.handle).place_all(self.cluster.pending.values())}

    def nodes(self):
        return {name: each.node for name, each in self.plan().items()}

    def victims(self):
        return {name: (each.node, [victim.name for victim in each.victims]) for name, each in self.plan().items()}

    def info(self, name):
        return self.snapshot.pod_info(self.cluster.pending[f"default/{name}"])

    def explain(self, name):
        return explain(self.handle, self.info(name))
