"""Fresh verdicts of real kubelets, on seeded machines that have what the recordings lack."""

import json
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubestow.engine.numa import Certainty, admit
from tests.lab import Hardware, Kubelet, NumaNode, objects, pinning, size
from tests.numa.judge import managers_reason, read, replay
from tests.recordings import HUGE_PAGES, kubelet_steps

GPU, NIC = "nvidia.com/gpu", "example.com/nic"
POLICIES = ["single-numa-node", "restricted", "best-effort", "none"]


def random_machine(dice, policy):
    """The kubelet's hardware and settings, and its devices."""
    zones, threads = dice.choice([1, 2, 2, 3, 4, 4, 8]), dice.choice([1, 2, 2])
    cores, pages, per_socket = dice.choice([3, 4, 6]), dice.choice([0, 4]), dice.choice([1, 2])
    nodes = [NumaNode(cores + (dice.random() < 0.15), 24, zone // per_socket, {"1Gi": pages}) for zone in range(zones)]
    apart = [[dice.choice([11, 12, 21, 32]) for _ in nodes] for _ in nodes]
    distances = [[10 if a == b else apart[min(a, b)][max(a, b)] for b in range(zones)] for a in range(zones)]
    hardware = Hardware(nodes, threads, distances)
    reserved = dice.choice([[0], [0, 1], hardware.cpus(0)[:: nodes[0].cores]])
    scope, memory = dice.choice(["container", "pod"]), dice.random() < 0.6
    settings = pinning(policy, scope, memory=memory, reserved_cpus=",".join(map(str, reserved)))
    if dice.random() < 0.2:
        settings["cpuManagerPolicyOptions"] = {"full-pcpus-only": "true"}
    if dice.random() < 0.4:
        settings["topologyManagerPolicyOptions"] = {"prefer-closest-numa-nodes": "true"}
    # The kubelet's merge of five lists of hints on 8 NUMA nodes would take hours.
    resources = [GPU, NIC] if zones < 8 else [] if memory else [GPU]
    devices = {}
    for resource in resources:
        places = [[zone] for zone in range(zones) for _ in range(dice.choice([0, 1, 2, 2, 4]))]
        places += [[]] * dice.choice([0, 0, 0, 2] if places else [2])
        devices[resource] = [
            {"id": f"d{index}", "numa": numa, "healthy": index == 0 or dice.random() > 0.1}
            for index, numa in enumerate(places)
        ]
    return hardware, settings, devices


def random_pod(dice, name, hardware, devices):
    kind = dice.choice(["guaranteed"] * 12 + ["burstable", "pod-level", "overhead"])
    per_zone = len(hardware.cpus(0))

    def container(name, **fields):
        wide = dice.random() < 0.2
        cpus = dice.randint(per_zone - 1, per_zone + 3) if wide else dice.choice([1, 1, 2, 2, 3, 4, "500m"])
        limits = {"cpu": cpus, "memory": f"{dice.choice([26, 26, 2] if wide else [1, 2, 5, 9])}Gi"}
        if hardware.nodes[0].huge_pages["1Gi"] and len(hardware.nodes) < 8 and dice.random() < 0.25:
            limits[HUGE_PAGES] = f"{dice.choice([1, 3, 5])}Gi"
        limits |= {each: dice.choice([1, 1, 2, 5 if wide else 1]) for each in devices if dice.random() < 0.3}
        made = objects.container(limits, name=name, **fields)
        limits = made["resources"]["limits"]
        made["resources"]["requests"] = limits | ({"cpu": "100m"} if kind == "burstable" else {})
        return made

    spec = {"containers": [container(f"app{index}") for index in range(dice.choice([1, 1, 1, 2]))]}
    spec["initContainers"] = [
        container(f"init{index}", **dice.choice([{}, {}, {"restartPolicy": "Always"}]))
        for index in range(dice.choice([0, 0, 0, 1, 1, 2]))
    ]
    if kind == "pod-level":
        spec["resources"] = {"limits": {"memory": "110Gi"}}
    if kind == "overhead":
        spec["runtimeClassName"] = "heavy"
    return objects.pod(name, **spec)


def holds(kubelet, uid):
    """Container -> what the kubelet's checkpoints say it has."""
    found = defaultdict(dict)
    for container, text in kubelet.checkpoint("cpu").get("entries", {}).get(uid, {}).items():
        ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
        found[container]["cpus"] = [cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)]
    for container, blocks in kubelet.checkpoint("memory").get("entries", {}).get(uid, {}).items():
        found[container]["memory"] = [{**block, "numa": block["numaAffinity"]} for block in blocks]
    for entry in (kubelet.checkpoint("device")["Data"]["PodDeviceEntries"] if kubelet.plugins else None) or ():
        if entry["PodUID"] == uid:
            ids = [each for ids in entry["DeviceIDs"].values() for each in ids]
            found[entry["ContainerName"]].setdefault("devices", {})[entry["ResourceName"]] = ids
    return dict(found)


def cells(kubelet):
    """The memory group of each NUMA node, as the kubelet has it."""
    state = kubelet.checkpoint("memory").get("machineState") or {}
    return [state[zone]["cells"] for zone in sorted(state, key=int)]


def has_broken_group(step):
    """Under best-effort even a rejected pod can break a group up for good, which a replay of admitted pods misses."""
    blocks = [b for each in step.running for holds in each["holds"].values() for b in holds.get("memory", [])]
    return any(step.step["cells"][zone] != block["numa"] for block in blocks for zone in block["numa"])


def record(cluster, seed, pods, make_machine=random_machine):
    """One machine's history, in the format of the recordings."""
    dice = random.Random(seed)
    hardware, settings, devices = make_machine(dice, POLICIES[seed % len(POLICIES)])
    kubelet = Kubelet(cluster, f"m{seed}", hardware, settings).start()
    for resource, listed in devices.items():
        plugin = kubelet.device_plugin(resource, {device["id"]: device["numa"] for device in listed})
        for device in listed:
            if not device["healthy"]:
                plugin.set_health(device["id"], False)
    steps, running = [], []
    for number in range(pods):
        if running and dice.random() < 0.15 * len(running):
            steps.append({"delete": running.pop(dice.randrange(len(running)))})
            kubelet.remove(steps[-1]["delete"])
        name = f"m{seed}-p{number}"
        pod = random_pod(dice, name, hardware, devices)
        before = cells(kubelet)
        verdict = kubelet.verdict(pod)
        if "resources" not in cluster.api.get("Pod", name)["spec"]:
            pod["spec"].pop("resources", None)  # before 1.34 the API server drops it
        step = {"add": pod, "admitted": verdict.admitted, "reason": verdict.reason, "message": verdict.message}
        step["cells"] = before
        if verdict:
            uid = cluster.api.get("Pod", name)["metadata"]["uid"]
            step["holds"] = holds(kubelet, uid)
            if pod["spec"]["initContainers"] and "memoryManagerPolicy" in settings:
                kubelet.wait_for_phase(name)  # by then the init containers' memory has been given back
                step["holds"] = holds(kubelet, uid)
            running.append(name)
        steps.append(step)
    status = kubelet.node()["status"]
    kubelet.close()
    numa = [
        {
            "id": zone,
            "socket": node.socket,
            "cores": [hardware.cpus(zone)[core :: node.cores] for core in range(node.cores)],
            "memory": node.memory_gib << 30,
            HUGE_PAGES: node.huge_pages["1Gi"],
            "distances": hardware.distances[zone],
        }
        for zone, node in enumerate(hardware.nodes)
    ]
    machine = {"numa": numa, "devices": devices}
    if hardware.cores_per_cache:
        machine["cpusPerUncoreCache"] = hardware.cores_per_cache * hardware.threads
    return {"machine": machine, "kubelet": settings, "steps": steps} | {
        k: status[k] for k in ("capacity", "allocatable")
    }


def compare(recordings):
    """How often each (certainty, whether it was right) occurred when the model saw the state before each step."""
    tally = Counter()
    for step in kubelet_steps(recordings):
        for pod_holdings in False, True:
            topology_state, pod_request = read(step, pod_holdings)
            admission = admit(topology_state.state, pod_request)
            right = admission.admitted == (managers_reason(step.step) is None)
            assert right or admission.certainty == Certainty.UNCERTAIN, step.name
        tally[admission.certainty, right] += 1
        if topology_state.state.policy == "single-numa-node" and step.step["admitted"] and admission.admitted:
            assert admission.numa.items() >= {k: v for k, v in step.numa().items() if k.startswith("app")}.items()
    return tally


def add_runtime_class(cluster):
    overhead = {"podFixed": {"cpu": "1", "memory": "1Gi"}}
    heavy = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "heavy", "overhead": overhead}
    cluster.api.create(heavy | {"metadata": {"name": "heavy"}})


@pytest.mark.parametrize("batch", range(size(1, 10)))
def test_fresh_verdicts_agree_with_the_kubelet(cluster, batch, tmp_path):
    add_runtime_class(cluster)
    machines, pods = size((4, 10), (8, 40))
    with ThreadPoolExecutor(machines) as threads:
        seeds = range(batch * machines, (batch + 1) * machines)
        recordings = list(threads.map(lambda seed: record(cluster, seed, pods), seeds))
    (tmp_path / "recordings.json").write_text(json.dumps(recordings))
    tally = compare(recordings)
    print(tally, sum((replay(each, has_broken_group) for each in recordings), Counter()))
    assert tally[Certainty.EXACT, True] >= 0.95 * machines * pods
