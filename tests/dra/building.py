"""Short ways to write DRA objects, which the API server accepts too, and to put them to the engine."""

from kubestow.api.versions import parse_version
from kubestow.engine.scheduling.explain import explain
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placer
from kubestow.engine.snapshot import Snapshot
from kubestow.manifests import from_objects
from tests.lab import objects

DRIVER = "gpu.example.com"
ALPHA = {"DRAPartitionableDevices": True, "DRADeviceTaints": True, "DRAConsumableCapacity": True}

node = objects.node


def make(kind, name, version="v1", **body):
    metadata = {"name": name} | ({"namespace": "default"} if kind.startswith("ResourceClaim") else {})
    return {"apiVersion": f"resource.k8s.io/{version}", "kind": kind, "metadata": metadata, **body}


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", driver=DRIVER, resource=None):
    served = {"extendedResourceName": resource} if resource else {}
    return make("DeviceClass", name, spec={"selectors": selectors(f'device.driver == "{driver}"')} | served)


def taint_rule(name, version="v1", effect="NoSchedule", **selector):
    return make(
        "DeviceTaintRule", name, version, spec={"deviceSelector": selector, "taint": {"key": name, "effect": effect}}
    )


def device(name, attributes=None, capacity=None, **fields):
    kinds = {bool: "bool", int: "int", str: "string"}
    attributes = {k: v if isinstance(v, dict) else {kinds[type(v)]: v} for k, v in (attributes or {}).items()}
    capacity = {k: v if isinstance(v, dict) else {"value": v} for k, v in (capacity or {}).items()}
    return {"name": name, "attributes": attributes, "capacity": capacity, **fields}


def gpus(count, **fields):
    return [device(f"gpu-{index}", **fields) for index in range(count)]


def counters(**amounts):
    return {name: {"value": str(amount)} for name, amount in amounts.items()}


def resource_slice(name, devices, *, pool=None, driver=DRIVER, generation=1, of=1, **spec):
    """On the node of its own name, unless `spec` says where."""
    where = {} if spec.keys() & {"nodeSelector", "allNodes", "perDeviceNodeSelection"} else {"nodeName": name}
    pool = {"name": pool or name, "generation": generation, "resourceSliceCount": of}
    return make("ResourceSlice", name, spec={"driver": driver, "pool": pool, "devices": devices} | where | spec)


def in_zone(zone):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]}


def subrequest(count=1, *expressions, of="gpu", **fields):
    """`count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **amount, **fields}


def claim(name, *requests, constraints=()):
    """A request is a subrequest, or a list of them for firstAvailable. They are named r0, r1... and s0, s1..."""
    named = [
        {"name": f"r{index}"}
        | (
            {"firstAvailable": [{"name": f"s{rank}"} | one for rank, one in enumerate(each)]}
            if isinstance(each, list)
            else {"exactly": each}
        )
        for index, each in enumerate(requests)
    ]
    return make("ResourceClaim", name, spec={"devices": {"requests": named, "constraints": list(constraints)}})


def same(attribute, *requests):
    return {"matchAttribute": f"{DRIVER}/{attribute}", "requests": list(requests)}


def allocated(name, pool, *devices, driver=DRIVER, consumers=1, selector=None, **result):
    results = [{"request": "r0", "driver": driver, "pool": pool, "device": each} | result for each in devices]
    allocation = {"devices": {"results": results}} | ({"nodeSelector": selector} if selector else {})
    reserved = [{"resource": "pods", "name": f"other-{n}", "uid": f"uid-{n}"} for n in range(consumers)]
    return claim(name, subrequest(len(devices))) | {"status": {"allocation": allocation, "reservedFor": reserved}}


def pod(name, *claims, limits=None, **spec):
    """It uses the claim of its own name, unless others are given."""
    references = [{"name": each, "resourceClaimName": each} for each in claims or [name]]
    return objects.pod(name, limits, **{"resourceClaims": references} | spec)


def asking(name, *requests, constraints=()):
    """A claim and its pod."""
    return [claim(name, *requests, constraints=constraints), pod(name)]


class World:
    """The engine on some objects."""

    def __init__(self, items, gates=None, version=None, **options):
        self.cluster = from_objects(items)
        self.cluster.version = parse_version(version) if version else self.cluster.version
        self.cluster.feature_gates = gates or {}
        self.handle = Handle(gates=gates, **options)
        self.handle.set_version(self.cluster.version)
        self.snapshot = self.handle.lister.delegate = Snapshot(self.cluster)

    def pod(self, name):
        return self.snapshot.pod_info(self.cluster.pending[f"default/{name}"])

    def explain(self, name):
        return explain(self.handle, self.pod(name))

    def place(self, name):
        return Placer(self.handle).place(self.pod(name))

    def devices(self, name):
        """Place the pod. The names of its devices, or why it has no place."""
        placement = self.place(name)
        return placement.message or [each.device for results in placement.devices.values() for each in results]

    def warned(self, text):
        return any(text in each for each in self.snapshot.warnings)
