"""The kubelet's recorded verdicts, as the objects that a user would hand to the planner."""

import gzip
import json
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kubestow.api.quantity import quantity

DATA = Path(__file__).parent / "data"
HUGE_PAGES = "hugepages-1Gi"


class Step(NamedTuple):
    """One pod put to one kubelet. `running` has the earlier steps whose pods are still there."""

    recording: dict
    running: list[dict]
    step: dict

    @property
    def name(self):
        return self.step["add"]["metadata"]["name"]

    def objects(self, pod_holdings=False):
        """The node, its topology, its running pods and, last, the pending pod. The node is named after that pod."""
        name = self.name
        running = [
            _pod(step, f"{name}-", {"nodeName": name}) | {"status": {"phase": "Running"}} for step in self.running
        ]
        pending = _pod(self.step, "", {"nodeSelector": {"kubernetes.io/hostname": name}})
        holders = {pod["metadata"]["uid"]: step for pod, step in zip(running, self.running, strict=True)}
        zones = topology(self.recording, name, holders, pod_holdings, self.step.get("cells"))
        return [node(self.recording, name), zones, *running, pending]

    def numa(self):
        """Container -> the NUMA nodes where the kubelet gave it something."""
        numa = {}
        for container, holds in self.step["holds"].items():
            zones = {zone for zone, _, _ in units(self.recording, holds)}
            if zones := zones.union(*[block["numa"] for block in holds.get("memory", [])]):
                numa[container] = sorted(zones)
        return numa


@cache
def kubelet_recordings():
    with gzip.open(DATA / "kubelet.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def kubelet_steps(recordings=None):
    for recording in recordings or kubelet_recordings():
        running = {}
        for step in recording["steps"]:
            if "delete" in step:
                del running[step["delete"]]
                continue
            yield Step(recording, list(running.values()), step)
            if step["admitted"]:
                running[step["add"]["metadata"]["name"]] = step


def node(recording, name):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {
            "capacity": recording["capacity"],
            "allocatable": recording["allocatable"],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def topology(recording, name, holders, pod_holdings=False, cells=None):
    """The NodeResourceTopology while the pods of `holders` (UID -> step) run. `cells` are the kubelet's own groups."""
    kubelet, numa = recording["kubelet"], recording["machine"]["numa"]
    capacity, allocatable = sizes(recording)
    free = {zone: Counter(amounts) for zone, amounts in allocatable.items()}
    holdings, groups = {}, {}
    for uid, step in holders.items():
        held = defaultdict(Counter)
        for zone, resource, _ in {unit for holds in step["holds"].values() for unit in units(recording, holds)}:
            held[zone][resource] += 1
            free[zone][resource] -= 1
        holdings[uid] = held
    blocks = [(uid, b) for uid, step in holders.items() for h in step["holds"].values() for b in h.get("memory", [])]
    for _, block in blocks:
        groups |= {zone: ",".join(map(str, cells[zone] if cells else block["numa"])) for zone in block["numa"]}
    # A block over several NUMA nodes fills what the others leave, lowest id first.
    for uid, block in sorted(blocks, key=lambda each: len(each[1]["numa"])):
        left = block["size"]
        for zone in block["numa"]:
            part = min(left, free[zone][block["type"]])
            holdings[uid][zone][block["type"]] += part
            free[zone][block["type"]] -= part
            left -= part

    attributes = {
        "topologyManagerPolicy": kubelet.get("topologyManagerPolicy", "none"),
        "topologyManagerScope": kubelet.get("topologyManagerScope", "container"),
        "cpuManagerPolicy": kubelet.get("cpuManagerPolicy", "none"),
        "memoryManagerPolicy": kubelet.get("memoryManagerPolicy", "None"),
        "threadsPerCore": len(numa[0]["cores"][0]),
        "cpusPerUncoreCache": recording["machine"].get("cpusPerUncoreCache"),
    }
    for options in "topologyManagerPolicyOptions", "cpuManagerPolicyOptions":
        if kubelet.get(options):
            attributes[options] = ",".join(f"{key}={value}" for key, value in kubelet[options].items())
    if pod_holdings:
        attributes["podHoldings"] = json.dumps(
            {
                uid: {zone: {key: str(amount) for key, amount in each.items()} for zone, each in held.items()}
                for uid, held in holdings.items()
                if held
            }
        )
    zones = [
        {
            "name": f"node-{zone['id']}",
            "type": "Node",
            "costs": [{"name": f"node-{to['id']}", "value": d} for to, d in zip(numa, zone["distances"], strict=True)],
            "attributes": _attributes({"socket": zone["socket"], "memoryGroup": groups.get(zone["id"])}),
            "resources": [
                {
                    "name": resource,
                    "capacity": str(amount),
                    "allocatable": str(allocatable[zone["id"]][resource]),
                    "available": str(free[zone["id"]][resource]),
                }
                for resource, amount in capacity[zone["id"]].items()
                if amount
            ],
        }
        for zone in numa
    ]
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": _attributes(attributes),
        "zones": zones,
    }


def _pod(step, prefix, spec):
    pod = step["add"]
    name = prefix + pod["metadata"]["name"]
    return pod | {"metadata": pod["metadata"] | {"name": name, "uid": f"uid-{name}"}, "spec": pod["spec"] | spec}


def _attributes(values):
    return [{"name": name, "value": str(value)} for name, value in values.items() if value is not None]


def sizes(recording):
    """Capacity and allocatable of each NUMA node."""
    kubelet, machine = recording["kubelet"], recording["machine"]
    reserved_cpus = {int(cpu) for cpu in kubelet.get("reservedSystemCPUs", "").split(",") if cpu}
    reserved_memory = {each["numaNode"]: each["limits"]["memory"] for each in kubelet.get("reservedMemory", [])}
    capacity, allocatable = {}, {}
    for zone in machine["numa"]:
        cpus = {cpu for core in zone["cores"] for cpu in core}
        huge = zone[HUGE_PAGES] << 30
        whole = capacity[zone["id"]] = {"cpu": len(cpus), "memory": zone["memory"], HUGE_PAGES: huge}
        memory = zone["memory"] - huge - quantity(reserved_memory.get(zone["id"], 0)).value
        offered = allocatable[zone["id"]] = whole | {"cpu": len(cpus - reserved_cpus), "memory": memory}
        for resource, devices in sorted(machine["devices"].items()):
            here = [device for device in devices if zone["id"] in device["numa"]]
            whole[resource], offered[resource] = len(here), sum(device.get("healthy", True) for device in here)
    return capacity, allocatable


def units(recording, holds):
    """(NUMA id, resource, id) of each CPU and device that a container holds."""
    machine, cpus = recording["machine"], set(holds.get("cpus", ()))
    for zone in machine["numa"] if cpus else ():
        yield from ((zone["id"], "cpu", cpu) for core in zone["cores"] for cpu in core if cpu in cpus)
    for resource, ids in holds.get("devices", {}).items():
        for device in machine["devices"][resource]:
            if device["id"] in ids:
                yield from ((zone, resource, device["id"]) for zone in device["numa"])
