"""Clusters that are less regular than those of `workload`: python -m benchmarks.irregular CASE SCALE > cluster.json

Scale 1 is a usual size, mostly 500 nodes, and scale 10 is ten times that.
"""

import json
import random
import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

from benchmarks.workload import HOST, ZONE, make

GPU, DRIVER, DRA = "nvidia.com/gpu", "gpu.nvidia.com", "resource.k8s.io/v1"
CREATED = "2026-01-01T00:00:00Z"
PLAN = "plan -o json"


class Size:
    """`size(n)` is n at this scale."""

    def __init__(self, scale, seed=0):
        self._scale, self.random = scale, random.Random(seed)
        self.nodes = self(500)

    def __call__(self, usual):
        return max(1, int(usual * self._scale))


# Objects


def node(index, cpu=32, gib=128, gpus=0):
    name = f"n{index}"
    labels = {HOST: name, ZONE: f"z{index % 3}", "kubernetes.io/os": "linux"}
    room = allocatable(cpu, gib) | ({GPU: str(gpus)} if gpus else {})
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return make("v1", "Node", name, {"uid": name, "labels": labels, "creationTimestamp": CREATED}, status=status)


def allocatable(cpu, gib):
    return {"cpu": str(cpu), "memory": f"{gib}Gi", "pods": "110"}


def pod_spec(milli, mib=512, gpus=0, *, guaranteed=False, image="app:1", **fields):
    devices = {GPU: str(gpus)} if gpus else {}
    requests = {"cpu": f"{milli}m", "memory": f"{mib}Mi"} | devices
    resources = {"requests": requests, "limits": requests if guaranteed else devices}
    return {"containers": [{"name": "main", "image": image, "resources": resources}], **fields}


def running_pod(name, app, spec, index, kind="ReplicaSet"):
    owner = f"{app}-1" if kind == "ReplicaSet" else app
    meta = {
        "namespace": "default",
        "uid": name,
        "creationTimestamp": CREATED,
        "labels": {"app": app, "pod-template-hash": "1"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}],
    }
    status = {"phase": "Running", "startTime": CREATED, "conditions": [{"type": "Ready", "status": "True"}]}
    return make("v1", "Pod", name, meta, spec=spec | {"nodeName": f"n{index}"}, status=status)


def selector(app):
    return {"matchLabels": {"app": app}}


def workload(app, replicas, spec, kind="Deployment", **fields):
    fields |= {"selector": selector(app), "template": {"metadata": {"labels": {"app": app}}, "spec": spec}}
    fields |= {} if kind == "DaemonSet" else {"replicas": replicas}
    return make("apps/v1", kind, app, {"namespace": "default"}, spec=fields)


def topology(index, free, cpus, gpus, policy="single-numa-node", *, memory=False, **attributes):
    """`free` has the CPUs and the GPUs that are left on each NUMA node."""

    def zone(number, left):
        amounts = [("cpu", cpus, left[0]), (GPU, gpus, left[1]), *[("memory", "64Gi", "64Gi")] * memory]
        resources = [
            {"name": name, "capacity": str(whole), "allocatable": str(whole), "available": str(available)}
            for name, whole, available in amounts
        ]
        return {"name": f"node-{number}", "type": "Node", "resources": resources}

    attributes |= {"topologyManagerPolicy": policy, "topologyManagerScope": "container", "cpuManagerPolicy": "static"}
    attributes["memoryManagerPolicy"] = "Static" if memory else "None"
    return make(
        "topology.node.k8s.io/v1alpha2",
        "NodeResourceTopology",
        f"n{index}",
        attributes=[{"name": name, "value": value} for name, value in attributes.items()],
        zones=[zone(*each) for each in enumerate(free)],
    )


# A workload's rules about its own pods


def apart(app):
    term = {"topologyKey": HOST, "labelSelector": selector(app)}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def preferably_apart(app):
    term = {"weight": 100, "podAffinityTerm": {"topologyKey": HOST, "labelSelector": selector(app)}}
    return {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread(app):
    constraint = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint | {"labelSelector": selector(app)}]}


def no_rule(app):
    return {}


RULES = apart, preferably_apart, spread, no_rule


def busy(size, per_node, milli, rules=RULES, **fields):
    """Nodes with running workloads of five pods each, which take turns at the rules."""
    yield from map(node, range(size.nodes))
    for index in range(size.nodes * per_node):
        app, rule = f"a{index // 5}", rules[index // 5 % len(rules)]
        yield running_pod(f"r{index}", app, pod_spec(milli, **rule(app), **fields), index % size.nodes)


def new_workloads(count, replicas, milli, rules=RULES, **fields):
    """`milli` gives each one's CPU request by its number."""
    for number in range(count):
        app = f"w{number}"
        yield workload(app, replicas, pod_spec(milli(number), **rules[number % len(rules)](app), **fields))


# Cases


def small_workloads(rule, size):
    yield from map(node, range(size.nodes))
    for app in (f"w{number}" for number in range(size(1000))):
        milli, mib = size.random.choice([100, 250, 500, 1000]), size.random.choice([256, 1024])
        yield workload(app, 3, pod_spec(milli, mib, **rule(app)))


def onto_running(size):
    return chain(busy(size, 20, 500), new_workloads(size(200), 3, lambda _: 500))


def preempting(replicas, rule, size):
    vip = new_workloads(1, size(replicas), lambda _: 6000, [rule], priority=1000)
    return chain(busy(size, 8, 4000, [no_rule]), vip)


def preempt_rules(size):
    yield from busy(size, 8, 4000)
    for app in (f"a{number}" for number in range(size(800))):
        spec = {"maxUnavailable": 1, "selector": selector(app)}
        yield make("policy/v1", "PodDisruptionBudget", app, {"namespace": "default"}, spec=spec)
    yield from new_workloads(size(20), 10, lambda _: 6000, priority=1000)


def unschedulable(size):
    return chain(busy(size, 8, 3900), new_workloads(size(200), 5, lambda number: 2000 + number))


def unschedulable_vip(size):
    """Each node has a pod that they may preempt, but that frees too little."""
    yield from busy(size, 7, 4000, priority=2000)
    yield from (running_pod(f"low{index}", "low", pod_spec(1000, 64), index) for index in range(size.nodes))
    yield from new_workloads(size(20), 5, lambda number: 8000 + number, [no_rule], priority=1000)


def half_fitting(size):
    rules = [rule for rule in RULES for _ in range(2)]
    return chain(busy(size, 8, 3500), new_workloads(size(20), 5, lambda n: n + (6000 if n % 2 else 500), rules))


def tiny_pod(rule, size):
    return chain(busy(size, 4, 500), [workload("tiny", 1, pod_spec(10, 16, **rule("tiny")))])


def fragmented(size):
    """Each NUMA node has one GPU in use, and the pending pods need all four of one."""
    small = pod_spec(4000, 4096, 1, guaranteed=True)
    for index in range(size.nodes):
        app, holdings = f"a{index}", {f"r{index}-{zone}": {zone: {"cpu": "4", GPU: "1"}} for zone in "01"}
        yield node(index, 96, 768, 8)
        yield topology(index, [(44, 3)] * 2, 48, 4, podHoldings=json.dumps(holdings))
        replica_set = workload(app, 2, small, "ReplicaSet")
        replica_set["metadata"] |= {"name": f"{app}-1", "uid": f"{app}-1"}
        yield replica_set
        yield from (running_pod(name, app, small, index) for name in holdings)
    yield workload("wide", size(20), pod_spec(8000, 4096, 4, guaranteed=True))


def rollout(rule, size, **fields):
    yield from busy(size, 4, 500)
    for index in range(size(200)):
        yield running_pod(f"web-1-{index}", "web", pod_spec(1000, **rule("web")), index % size.nodes)
    yield workload("web", size(200), pod_spec(1000, image="app:2", **rule("web")), **fields)


def rollout_daemonset(size):
    yield from busy(size, 4, 500)
    yield from (
        running_pod(f"log-{index}", "log", pod_spec(100, 64), index, "DaemonSet") for index in range(size.nodes)
    )
    yield workload("log", None, pod_spec(200, 64, image="app:2"), "DaemonSet")


def new_daemonsets(size):
    return chain(busy(size, 4, 500), (workload(app, None, pod_spec(100, 64), "DaemonSet") for app in "xyz"))


def databases(size, provisioner):
    yield from map(node, range(size.nodes))
    yield storage("StorageClass", "disk", provisioner=provisioner, volumeBindingMode="WaitForFirstConsumer")
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "disk",
        "resources": {"requests": {"storage": "10Gi"}},
    }
    claims = [{"metadata": {"name": "data"}, "spec": spec}]
    for app in (f"db{number}" for number in range(size(50))):
        yield workload(app, 10, pod_spec(1000, 1024, **apart(app)), "StatefulSet", volumeClaimTemplates=claims)


def storage(kind, name, **body):
    return make("storage.k8s.io/v1", kind, name, **body)


def pvc_csi(size):
    yield from databases(size, driver := "ebs.csi.aws.com")
    for name in (f"n{index}" for index in range(size.nodes)):
        yield storage(
            "CSINode", name, spec={"drivers": [{"name": driver, "nodeID": name, "allocatable": {"count": 25}}]}
        )


def pvc_local(size):
    yield from databases(size, "kubernetes.io/no-provisioner")
    disk = {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "disk"}
    for number in range(2 * size.nodes):
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [f"n{number // 2}"]}]}
        spec = disk | {"local": {"path": "/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        yield make("v1", "PersistentVolume", f"pv{number}", spec=spec, status={"phase": "Available"})


def pvc_capacity(size):
    yield from databases(size, driver := "topolvm.io")
    yield storage("CSIDriver", driver, spec={"storageCapacity": True})
    for name in (f"n{index}" for index in range(size.nodes)):
        served = {"matchLabels": {HOST: name}}
        yield storage("CSIStorageCapacity", name, storageClassName="disk", capacity="500Gi", nodeTopology=served)


def gpu_nodes(size):
    for index in range(size.nodes):
        yield from (node(index, 96, 768, 8), topology(index, [(48, 4)] * 2, 48, 4))


def varied_gpu_pods(size):
    yield from gpu_nodes(size)
    for number in range(size(300)):
        gpus = size.random.choice([1, 1, 1, 2, 2, 4])
        cpus, gib = gpus * size.random.randint(2, 11), gpus * size.random.randint(8, 90)
        yield workload(f"w{number}", 5, pod_spec(1000 * cpus, 1024 * gib, gpus, guaranteed=True))


def large_plan(size):
    yield from gpu_nodes(size)
    for number in range(size(40)):
        milli, gpus = size.random.choice([4000, 8000]), size.random.choice([1, 2, 4])
        yield workload(f"gpu{number}", 25, pod_spec(milli, 8192, gpus, guaranteed=True))
        yield workload(f"cpu{number}", 50, pod_spec(250))


def resource_slice(index, devices, part=0, parts=1, **fields):
    pool = {"name": f"n{index}", "generation": 1, "resourceSliceCount": parts}
    spec = {"driver": DRIVER, "nodeName": f"n{index}", "pool": pool, "devices": devices, **fields}
    return make(DRA, "ResourceSlice", f"n{index}-{part}", spec=spec)


def claiming(requests):
    """A class, and a workload of 20 pods for each CEL expression and count of devices."""
    yield make(DRA, "DeviceClass", "gpu", spec={"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]})
    for number, (expression, count) in enumerate(requests):
        exactly = {"deviceClassName": "gpu", "count": count, "selectors": [{"cel": {"expression": expression}}]}
        claim = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
        yield make(DRA, "ResourceClaimTemplate", app := f"w{number}", spec={"spec": claim})
        yield workload(app, 20, pod_spec(500, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": app}]))


def dra(size):
    """Each device has a UUID, as real ones do."""
    capacity = {"memory": {"value": "80Gi"}}
    for index in range(size.nodes):
        attributes = ({"uuid": {"string": f"GPU-{index}-{gpu}"}, "index": {"int": gpu}} for gpu in range(8))
        devices = [{"name": f"gpu-{n}", "attributes": each, "capacity": capacity} for n, each in enumerate(attributes)]
        yield from (node(index), resource_slice(index, devices))
    enough = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("{{}}Gi")) >= 0'
    yield from claiming((enough.format(10 + n % 60), size.random.choice([1, 2, 4])) for n in range(size(50)))


def mig(size):
    """Each GPU is offered as the 14 placements of its MIG profiles, over 8 slices of memory."""
    placements = {"1g": (1, range(7)), "2g": (2, (0, 2, 4)), "3g": (4, (0, 4)), "4g": (4, (0,)), "7g": (8, (0,))}

    def counters(start, width):
        return {f"memory{each}": {"value": "1"} for each in range(start, start + width)}

    for index in range(size(50)):
        yield node(index, 96, 768)
        for part, gpu in enumerate(f"gpu{number}" for number in range(8)):
            devices = [
                {
                    "name": f"{gpu}-{profile}-{start}",
                    "attributes": {"profile": {"string": profile}, "parentUUID": {"string": f"{index}-{gpu}"}},
                    "consumesCounters": [{"counterSet": gpu, "counters": counters(start, width)}],
                }
                for profile, (width, starts) in placements.items()
                for start in starts
            ]
            yield resource_slice(index, devices, part, 8, sharedCounters=[{"name": gpu, "counters": counters(0, 8)}])
    profiles = size.random.choices(["1g", "2g", "3g", "7g"], [2, 1, 1, 1], k=size(50))
    yield from claiming((f'device.attributes["{DRIVER}"].profile == "{each}"', 1) for each in profiles)


def many_numa_nodes(zones, policy, size):
    choice, randint = size.random.choice, size.random.randint
    for index in range(size(50)):
        yield node(index, 16 * zones, 64 * zones, zones)
        yield topology(index, [(randint(0, 16), randint(0, 1)) for _ in range(zones)], 16, 1, policy, memory=True)
    for number in range(size(10)):
        cpus, gpus = choice([2, 4, 8, 12, 20, 24]), choice([0, 0, 1, 2])
        yield workload(f"w{number}", 5, pod_spec(1000 * cpus, 4096, gpus, guaranteed=True))


def node_groups():
    for zone, cpu in ((f"z{number}", cpu) for number in range(3) for cpu in (4, 16, 64)):
        name = f"c{cpu}-{zone}"
        template = {
            "metadata": {"labels": {"pool": name, ZONE: zone}},
            "status": {"allocatable": allocatable(cpu, 4 * cpu)},
        }
        spec = {"hourlyCost": cpu / 20, "nodeSelector": {"pool": name}, "template": {"node": template}}
        yield make("kubestow.io/v1alpha1", "NodeGroup", name, spec=spec)


def from_zero(rule, size):
    sizes = [250, 500, 1000, 2000, 4000]
    return chain(node_groups(), new_workloads(size(50), 10, lambda _: size.random.choice(sizes), [rule]))


def zero_one_anti(size):
    return chain(node_groups(), new_workloads(1, size(500), lambda _: 1000, [apart]))


def most_replicas(size):
    """At scale 10, as many as a plan may have."""
    return chain(map(node, range(size(10))), [workload("w", size(100_000), pod_spec(10, 16))])


class Case(NamedTuple):
    objects: Callable[[Size], Iterable[dict]]
    command: str = PLAN
    """`{tenth}` stands for the names of a tenth of the nodes."""

    def arguments(self, size):
        return self.command.format(tenth=",".join(f"n{index}" for index in range(size(50)))).split()


ONE_BY_ONE = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
CASES = {
    "own_anti": Case(partial(small_workloads, apart)),
    "own_soft": Case(partial(small_workloads, preferably_apart)),
    "own_spread": Case(partial(small_workloads, spread)),
    "onto_running": Case(onto_running),
    "preempt": Case(partial(preempting, 500, no_rule)),
    "preempt_rules": Case(preempt_rules),
    "preempt_anti": Case(partial(preempting, 200, apart)),
    "unschedulable": Case(unschedulable),
    "unschedulable_vip": Case(unschedulable_vip),
    "explain_all": Case(half_fitting, "explain"),
    "explain_json": Case(half_fitting, "explain -o json"),
    "capacity_plain": Case(partial(tiny_pod, no_rule), "capacity --pod tiny"),
    "capacity_spread": Case(partial(tiny_pod, spread), "capacity --pod tiny"),
    "drain": Case(partial(busy, per_node=20, milli=500), "drain --node {tenth}"),
    "scale_down": Case(partial(busy, per_node=10, milli=1000), f"{PLAN} --scale-down"),
    "scale_down_plain": Case(partial(busy, per_node=10, milli=1000, rules=[no_rule]), f"{PLAN} --scale-down"),
    "repack": Case(fragmented, f"{PLAN} --repack"),
    "rollout": Case(partial(rollout, apart)),
    "rollout_one_by_one": Case(partial(rollout, spread, strategy=ONE_BY_ONE)),
    "rollout_daemonset": Case(rollout_daemonset),
    "new_daemonsets": Case(new_daemonsets),
    "pvc_csi": Case(pvc_csi),
    "pvc_local": Case(pvc_local),
    "pvc_capacity": Case(pvc_capacity),
    "pack": Case(varied_gpu_pods, f"{PLAN} --strategy pack"),
    "dra": Case(dra),
    "mig": Case(mig, f"{PLAN} --feature-gates DRAPartitionableDevices=true"),
    "numa8": Case(partial(many_numa_nodes, 8, "restricted")),
    "numa16": Case(partial(many_numa_nodes, 16, "restricted")),
    "numa16_best_effort": Case(partial(many_numa_nodes, 16, "best-effort")),
    "numa16_single": Case(partial(many_numa_nodes, 16, "single-numa-node")),
    "out_json": Case(large_plan),
    "out_yaml": Case(large_plan, "plan -o yaml"),
    "out_html": Case(large_plan, "plan -o html"),
    "zero_plain": Case(partial(from_zero, no_rule)),
    "zero_anti": Case(partial(from_zero, apart)),
    "zero_spread": Case(partial(from_zero, spread)),
    "zero_one_anti": Case(zero_one_anti),
    "most_replicas": Case(most_replicas),
}

if __name__ == "__main__":
    items = list(CASES[sys.argv[1]].objects(Size(float(sys.argv[2]))))
    json.dump({"apiVersion": "v1", "kind": "List", "items": items}, sys.stdout)
