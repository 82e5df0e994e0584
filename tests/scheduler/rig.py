"""Three real kubelets with agents, and a seeded burst and churn of pods for them."""

import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from kubestow.manifests import from_objects
from kubestow.planner import Planner
from tests.agent import support as agents
from tests.agent.support import GPU, TOPOLOGY, Published
from tests.lab import Hardware, Kubelet, objects, pinning, size, wait_for
from tests.lab.control_plane import NOT_UP
from tests.scheduler.support import install_roles

CORES, GPUS = size(12, 32), size(2, 4)  # of each NUMA node
PODS = size(60, 500)
MACHINES = {
    "a": (4, pinning("single-numa-node")),
    "b": (2, pinning("single-numa-node", "pod", memory=True)),
    "c": (4, pinning("restricted")),
}
# The agent, but each picture is published late, and perhaps as bare as other exporters' are.
SLOW_AGENT = """
import asyncio, sys
from kubestow.agent.topology import exporter, formats
from kubestow.cli import main

delay, bare = float(sys.argv.pop(1)), sys.argv.pop(1) == "True"
changed, attributes = exporter.Exporter._changed, formats._attributes
exporter.Exporter._changed = lambda *arguments: asyncio.get_running_loop().call_later(delay, changed, *arguments)
ours = {"podHoldings", "cpuManagerPolicy", "memoryManagerPolicy", "threadsPerCore", "socket", "memoryGroup"}
if bare:
    formats._attributes = lambda values: attributes({key: each for key, each in values.items() if key not in ours})
main()
"""


def _container(cpus, gpus=0, name="main"):
    return objects.container({"cpu": cpus, "memory": "64Mi"} | ({GPU: gpus} if gpus else {}), name=name)


SHAPES = {
    **{f"cpu{cpus}": {"containers": [_container(cpus)]} for cpus in (1, 2, 3, 5, 7, CORES // 2 + 1)},
    **{f"gpu{gpus}cpu{cpus}": {"containers": [_container(cpus, gpus)]} for gpus, cpus in ((1, 2), (1, 6), (2, 4))},
    "whole": {"containers": [_container(CORES // 2, GPUS)]},
    "wide": {"containers": [_container(CORES + 2)]},
    "shared": {"containers": [objects.container({GPU: 1})]},
    "pair": {"containers": [_container(3), _container(4, name="second")]},
    "init": {"initContainers": [_container(1, name="first")], "containers": [_container(6)]},
}


def shaped(shape, name, **spec):
    return objects.pod(name, labels={"shape": shape}, terminationGracePeriodSeconds=1, **SHAPES[shape], **spec)


class Rig:
    def __init__(self, cluster):
        self.cluster, self.api, self.agents = cluster, cluster.api, []
        agents.install(cluster)
        install_roles(cluster)
        self.machines = [
            Kubelet(cluster, name, Hardware.uniform(zones, cores=CORES), configuration).start(wait=False)
            for name, (zones, configuration) in MACHINES.items()
        ]

        def equip(machine):
            machine.wait_until_ready()
            machine.device_plugin(GPU, {f"gpu{n}": n // GPUS for n in range(GPUS * MACHINES[machine.name][0])})

        with ThreadPoolExecutor() as pool:
            list(pool.map(equip, self.machines))
        self.bound, self._exporting = set(), None
        self.supervise = lambda: None

    def reset(self, *, delay=0, bare=False):
        """No pods, and agents of this sort whose reports say so."""
        for kind in ("StatefulSet", "Pod", "Event"):  # on a busy machine the server gives up on a large collection
            wait_for(lambda kind=kind: self.api.delete(kind) or True, f"no {kind}", timeout=600, ignore=NOT_UP)
        if self._exporting != (delay, bare):
            self._exporting = delay, bare
            for agent in self.agents:
                agent.kill()
            self.api.delete(TOPOLOGY)
            flags = ["agent", "--no-devices", "--listen=", f"--namespace={agents.NAMESPACE}"]
            command = [sys.executable, "-c", SLOW_AGENT, str(delay), str(bare), *flags]
            login = {"KUBECONFIG": self.cluster.agent_kubeconfig}
            self.agents = [machine.spawn(*command, env=login, name="agent") for machine in self.machines]

        def empty(machine):
            report = Published(machine)
            counts = [*report.amounts("cpu").values(), *report.amounts(GPU).values()]
            return report.amounts(GPU) and all(allocatable == free for _, allocatable, free in counts)

        wait_for(lambda: not self.pods() and all(map(empty, self.machines)), "empty nodes", interval=0.2)
        self.bound.clear()

    def pods(self):
        self.supervise()
        pods = self.api.list("Pod", "default")
        self.bound.update(pod["metadata"]["uid"] for pod in pods if "nodeName" in pod["spec"])
        return pods

    def rejected(self):
        return [pod for pod in self.pods() if pod["status"]["phase"] == "Failed" and pod["status"].get("reason")]

    def burst_and_churn(self, schedulers, *, in_burst=lambda: None, in_churn=(), seed=0):
        """Half of the pods come at once. The rest replace running ones, with no pause for anything to settle.

        `in_burst` is called once binding has begun, and each of `in_churn` in a round of its own.
        """
        chance = random.Random(seed)
        waiting = [
            shaped(chance.choice(list(SHAPES)), f"pod-{n}", schedulerName=chance.choice(schedulers))
            for n in range(PODS)
        ]
        first, waiting, steps = waiting[: PODS // 2], waiting[PODS // 2 :], list(in_churn)
        with ThreadPoolExecutor() as pool:
            creating = pool.submit(self.api.create_all, first)
            wait_for(lambda: sum("nodeName" in pod["spec"] for pod in self.pods()) >= 3, "the first binds")
            in_burst()
            creating.result()
        self.api.create(_stateful_set(schedulers[0]))
        count = PODS // size(6, 20)
        while waiting or steps:
            running = wait_for(lambda: self._running(count // 3), "running pods", interval=0.5, timeout=300)
            for name in chance.sample(running, min(count, len(running) // 2)):
                self.api.delete("Pod", name, grace=None)
            self.api.create_all(waiting[:count])
            del waiting[:count]
            if steps:
                steps.pop(0)()
            self._wait_until_none_is_leaving()

    def delete_shape(self, shape):
        """Rejected pods stay, to be counted."""
        for pod in self.pods():
            if pod["metadata"]["labels"]["shape"] == shape and pod["status"]["phase"] != "Failed":
                self.api.delete("Pod", pod["metadata"]["name"], grace=None)
        self._wait_until_none_is_leaving()

    def _running(self, least):
        pods = [pod for pod in self.pods() if "deletionTimestamp" not in pod["metadata"]]
        names = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"]
        return names if len(names) >= least else None

    def _wait_until_none_is_leaving(self):
        wait_for(lambda: all("deletionTimestamp" not in pod["metadata"] for pod in self.pods()), interval=0.5)

    def wait_until_full(self, role=None, ignoring=()):
        """Until every bound pod has its verdict and, given a role, no other fits and its ledger is empty."""

        def done():
            pods = [
                pod for pod in self.pods() if pod["spec"]["schedulerName"] not in ignoring or "nodeName" in pod["spec"]
            ]
            if any("nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending" for pod in pods):
                return False
            if not role:
                return all(pod["status"].get("conditions") or pod["status"].get("reason") for pod in pods)
            if role.metric("assumed_pods") or role.metric("unreported_pods"):
                return False
            plan = Planner(from_objects(pods + self.api.list("Node") + self.api.list(TOPOLOGY))).plan()
            return not any(each.node for each in plan.placements)

        wait_for(done, "no pending pod to fit", interval=0.5, timeout=size(120, 600), ignore=OSError)

    def pending_shapes_that_a_kubelet_admits(self, scheduler):
        """Asks the kubelets themselves. Stop the scheduler first."""
        pending = [
            pod for pod in self.pods() if pod["spec"]["schedulerName"] == scheduler and "nodeName" not in pod["spec"]
        ]
        shapes = sorted({pod["metadata"]["labels"]["shape"] for pod in pending})
        assert shapes, "the run was to leave some pods over"

        def admitted(machine):
            return [
                (shape, machine.name) for shape in shapes if machine.verdict(shaped(shape, f"{machine.name}-{shape}"))
            ]

        with ThreadPoolExecutor() as pool:
            return [each for found in pool.map(admitted, self.machines) for each in found]

    def binds_by_pod(self):
        events = self.api.list("Event", "default", fieldSelector="reason=Scheduled")
        return Counter(each["involvedObject"]["uid"] for each in events for _ in range(each.get("count") or 1))


def _stateful_set(scheduler):
    """Its pods come back under their old names."""
    pod = shaped("cpu3", "", schedulerName=scheduler)
    labels = {"shape": "cpu3", "app": "db"}
    spec = {"replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod["spec"]}
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}
