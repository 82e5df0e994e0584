"""What Node Feature Discovery (NFD) and the Resource Topology Exporter (RTE) would publish of a recorded kubelet.

Both read the pod-resources API, which has neither ordinary init containers nor unhealthy devices. Their sources are
pkg/resourcemonitor/noderesourcesaggregator.go and pkg/resourcemonitor/resourcemonitor.go.
"""

from collections import Counter
from datetime import UTC, datetime, timedelta

from kubestow.api.fingerprint import FINGERPRINT, FINGERPRINT_METHOD, fingerprint
from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import Certainty, PodRequest, admit, pod_request_of, read_topology
from tests.numa.builders import attributes
from tests.numa.judge import managers_reason
from tests.recordings import kubelet_steps, node, sizes, units

EXPORTERS = ["NFD", "RTE"]


def published(exporter, recording, running, *, started_early=False):
    """With `started_early`, the exporter has read what is allocatable before any device became unhealthy."""
    kubelet = recording["kubelet"]
    capacity, allocatable = sizes(recording)
    managed = set(recording["machine"]["devices"])
    for zone, amounts in allocatable.items():
        if started_early:
            amounts |= {name: capacity[zone][name] for name in managed}
        capacity[zone] |= {name: amounts[name] for name in managed}
    if kubelet.get("cpuManagerPolicy") == "static":
        managed.add("cpu")
    if kubelet.get("memoryManagerPolicy") == "Static":
        managed |= {"memory", "hugepages-1Gi"}

    free, exclusive = {zone: Counter(amounts) for zone, amounts in allocatable.items()}, set()
    for step in running:
        for holds in _listed_containers(step):
            for zone, resource, _ in units(recording, holds):
                free[zone][resource] -= 1
                exclusive.add(_name(step))
            for block in holds.get("memory", []):
                left = block["size"]
                for zone in block["numa"]:
                    part = min(left, free[zone][block["type"]])
                    free[zone][block["type"]] -= part
                    left -= part if exporter == "NFD" else 0
                exclusive.add(_name(step))

    settings = {
        "topologyManagerPolicy": kubelet.get("topologyManagerPolicy", "none"),
        "topologyManagerScope": kubelet.get("topologyManagerScope", "container"),
    }
    if exporter == "RTE":
        settings |= {FINGERPRINT: fingerprint(exclusive), FINGERPRINT_METHOD: "with-exclusive-resources"}
    elif running:
        settings[FINGERPRINT] = fingerprint(map(_name, running))
    numa = recording["machine"]["numa"]
    zones = [
        {
            "name": f"node-{zone['id']}",
            "type": "Node",
            "costs": [{"name": f"node-{to['id']}", "value": d} for to, d in zip(numa, zone["distances"], strict=True)],
            "resources": [
                {"name": name, "capacity": capacity[at][name], "allocatable": amount, "available": free[at][name]}
                for at in [zone["id"]]
                for name, amount in allocatable[at].items()
                if amount and name in managed
            ],
        }
        for zone in numa
    ]
    return convert({"attributes": attributes(settings), "zones": zones}, NodeResourceTopology)


def _name(step):
    return "default", step["add"]["metadata"]["name"]


def _listed_containers(step):
    init = step["add"]["spec"].get("initContainers") or ()
    hidden = {each["name"] for each in init if each.get("restartPolicy") != "Always"}
    return [holds for container, holds in step["holds"].items() if container not in hidden]


def _pod(recording, step, status):
    time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=recording["steps"].index(step))
    metadata = dict(zip(("namespace", "name"), _name(step), strict=True))
    return convert(step["add"] | {"metadata": metadata, "status": status | {"startTime": time.isoformat()}}, Pod)


def judge(exporter, recordings, *, keep_failed=False):
    """How often each (certainty, whether it was right) occurred. No exact verdict may be wrong."""
    tally = Counter()
    for number, recording in enumerate(recordings):
        machine, failed = convert(node(recording, "n"), Node), []
        for step in kubelet_steps([recording]):
            topology = published(exporter, recording, step.running, started_early=number % 3 == 0)
            pods = [_pod(recording, each, {"phase": "Running"}) for each in step.running]
            state = read_topology(topology, machine, pods + failed).state
            admission = admit(state, pod_request_of(convert(step.step["add"], Pod).spec) or PodRequest(()))
            right = admission.admitted == (managers_reason(step.step) is None)
            assert right or admission.certainty == Certainty.UNCERTAIN, (exporter, step.name)
            tally[admission.certainty.value, right] += 1
            if keep_failed and not step.step["admitted"]:
                status = {"phase": "Failed", "reason": step.step["reason"], "message": step.step.get("message", "")}
                failed.append(_pod(recording, step.step, status))
    return tally
