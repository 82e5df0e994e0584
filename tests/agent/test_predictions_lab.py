"""`explain`, given nothing but the API's objects, against the verdicts of real kubelets."""

import json
import random
from collections import Counter

from click.testing import CliRunner

from kubestow.api.cpuset import parse_list
from kubestow.api.fingerprint import FINGERPRINT, fingerprint
from kubestow.cli import main
from tests.agent.support import GPU, NIC, Published, install, start_agent, wait_until_equal
from tests.lab import Hardware, Kubelet, objects, pinning, size

# NUMA nodes, policy, scope, pinned memory. The short run takes the first three.
MACHINES = [
    (2, "restricted", "pod", True),
    (4, "single-numa-node", "container", True),
    (8, "single-numa-node", "pod", False),
    (2, "single-numa-node", "container", False),
    (4, "best-effort", "pod", True),
    (8, "restricted", "container", False),
]
MEMORY = [1, 1, 2, 2, 4, 6, 9, 16]


def random_pod(name, random):
    guaranteed = random.random() < 0.85

    def container(name, **fields):
        limits = {"cpu": random.choice(["500m", 1, 1, 2, 2, 3, 4, 5, 7, 10]), "memory": f"{random.choice(MEMORY)}Gi"}
        limits |= {GPU: random.choice([1, 1, 2, 3])} if random.random() < 0.35 else {}
        limits |= {NIC: 1} if random.random() < 0.15 else {}
        limits |= {"hugepages-1Gi": "1Gi"} if random.random() < 0.1 else {}
        made = objects.container(limits, name=name, **fields)
        made["resources"]["requests"] = {} if guaranteed else {"cpu": "100m"}
        return made

    init = [container("sidecar", restartPolicy="Always")] * (random.random() < 0.15)
    init += [container("init")] * (random.random() < 0.2)
    apps = [container(f"app{index}") for index in range(random.choice([1, 1, 1, 2]))]
    return objects.pod(name, containers=apps, initContainers=init)


def start(cluster, nodes, policy, scope, memory):
    hardware = Hardware.uniform(nodes, sockets=2, cores=4, threads=2, huge_pages={"1Gi": 2})
    machine = Kubelet(cluster, f"{policy}-{nodes}", hardware, pinning(policy, scope, memory=memory))
    machine.agent = start_agent(machine.start(wait=False), "--no-devices")
    return machine


def pods_on(machine):
    return machine.cluster.api.list("Pod", fieldSelector=f"spec.nodeName={machine.name}")


def totals_in_checkpoints(machine, uids):
    """What each pod holds in all, worked out apart from the agent."""
    held = {uid: Counter() for uid in uids}
    for uid, containers in (machine.checkpoint("cpu").get("entries") or {}).items():
        held.get(uid, Counter())["cpu"] += len(parse_list(",".join(containers.values())))
    for uid, containers in (machine.checkpoint("memory").get("entries") or {}).items():
        for block in (block for blocks in containers.values() for block in blocks):
            held.get(uid, Counter())[block["type"]] += block["size"]
    entries = machine.checkpoint("device")["Data"]["PodDeviceEntries"] or ()
    ids = {(e["PodUID"], e["ResourceName"], id) for e in entries for ids in e["DeviceIDs"].values() for id in ids}
    for uid, resource, _ in ids:
        held.get(uid, Counter())[resource] += 1
    return {uid: +amounts for uid, amounts in held.items() if +amounts}


def settled_objects(machine):
    """Once every pod runs, the kubelet has released its init containers' memory, and nothing changes any more."""
    machine.process.wait_for(lambda: all(pod["status"]["phase"] == "Running" for pod in pods_on(machine)), "the pods")
    pods = pods_on(machine)
    latest = []

    def published():
        latest.append(now := Published(machine))
        now.assert_consistent()
        totals = {
            uid: sum((Counter({name: int(size) for name, size in held.items()}) for held in zones.values()), Counter())
            for uid, zones in now.holdings.items()
        }
        return now.attributes.get(FINGERPRINT), totals, bool(now.amounts(GPU) and now.amounts(NIC))

    names = fingerprint(("default", pod["metadata"]["name"]) for pod in pods)
    wait_until_equal(published, (names, totals_in_checkpoints(machine, [pod["metadata"]["uid"] for pod in pods]), True))
    return [machine.node(), latest[-1].body, *pods]


def explain(objects, pod):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": [*objects, pod]})
    result = CliRunner().invoke(main, ["explain", "-", "-o", "json"], input=listed)
    assert result.exit_code in (0, 1), result.output
    (answer,) = json.loads(result.stdout)["pods"]
    return answer


def test_explain_predicts_every_verdict_from_the_published_objects(cluster, tmp_path):
    install(cluster)
    machines = [start(cluster, *each) for each in size(MACHINES[:3], MACHINES)]
    for machine in machines:
        nodes = len(machine.hardware.nodes)
        machine.wait_until_ready()
        machine.device_plugin(GPU, {f"gpu{index}": index // 2 for index in range(2 * nodes)})
        machine.device_plugin(NIC, {f"nic{index}": index // 2 * 2 for index in range(nodes)})
    chance, outcomes, wrong = random.Random(5), Counter(), []
    for step in range(size(14, 250)):
        for machine in machines:
            known = settled_objects(machine)
            running = [pod["metadata"]["name"] for pod in known[2:]]
            if chance.random() < min(0.45, len(running) / (4 * len(machine.hardware.nodes))):
                machine.remove(chance.choice(running))
                outcomes["departed"] += 1
                continue
            pod = random_pod(name := f"{machine.name}-{step}", chance)
            answer, verdict = explain(known, pod), machine.verdict(pod)
            outcomes[verdict.reason or "admitted"] += 1
            if bool(answer["feasible"]) != verdict.admitted:
                (file := tmp_path / f"{name}.json").write_text(
                    json.dumps({"kind": "List", "apiVersion": "v1", "items": [*known, pod]})
                )
                wrong.append((str(file), verdict, answer))
            if not verdict:
                cluster.api.delete("Pod", name)
    print(dict(outcomes))
    assert wrong == []
    assert min(outcomes[each] for each in ("admitted", "departed", "TopologyAffinityError")) > 0
