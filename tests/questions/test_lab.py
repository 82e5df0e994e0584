"""Outages and waves against the real controllers and kube-scheduler, and `--reschedule` against real kubelets."""

import contextlib
import json
import random
import time
from collections import Counter

import pytest

from tests.agent.support import GPU, NIC, install, start_agent
from tests.agent.test_predictions_lab import random_pod, settled_objects
from tests.faults.gate_support import answer
from tests.faults.test_drains_lab import STATES
from tests.lab import KUBESTOW, ApiError, ControlPlane, Hardware, Kubelet, objects, pinning, size, wait_for
from tests.manifests.builders import make, workload
from tests.objects import ZONE, apart
from tests.questions.test_outage import mounting, zonal_volume
from tests.scheduler.support import install_roles, install_topologies, start_scheduler

pytestmark = pytest.mark.lab

CONTROLLERS = ["deployment", "replicaset", "statefulset", "disruption", "podgc"]


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(controllers=CONTROLLERS) as plane:
        plane.scheduler()
        yield plane


class Site:
    """A namespace with nodes of its own. The test plays their kubelets."""

    def __init__(self, plane, name, nodes):
        self.plane, self.api, self.name, self.wanted = plane, plane.api, name, 0
        self.api.create(make("Namespace", name))
        for node, (room, labels) in nodes.items():
            self.api.create(objects.node(f"{name}-{node}", room, labels=labels | {"site": name}))

    def run(self, name, replicas, limits, kind="Deployment", **spec):
        spec |= {"nodeSelector": {"site": self.name} | spec.get("nodeSelector", {}), "terminationGracePeriodSeconds": 0}
        made = workload(kind, name, {"namespace": self.name}, replicas=replicas)
        made["spec"]["template"]["spec"] = objects.pod(name, limits, **spec)["spec"]
        self.api.create(made)
        self.wanted += replicas

    def pods(self):
        found = self.api.list("Pod", self.name)
        for pod in found:
            if "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
                with contextlib.suppress(ApiError):
                    self.api.patch(
                        "Pod", pod["metadata"]["name"], {"status": STATES["ready"]}, self.name, subresource="status"
                    )
        return found

    def pending(self):
        """By workload, once every pod is there and runs or is unschedulable."""
        found = self.pods()
        waiting = [pod for pod in found if pod["status"]["phase"] != "Running"]
        judged = all(
            [each.get("reason") for each in pod["status"].get("conditions", ())] == ["Unschedulable"]
            and not pod["status"].get("nominatedNodeName")
            for pod in waiting
        )
        return (
            Counter(pod["metadata"]["labels"]["app"] for pod in waiting)
            if judged and len(found) == self.wanted
            else None
        )

    def settle(self, want):
        """It could pass through the wanted state, so that must also last."""
        deadline, passes = time.monotonic() + 120, 0
        while passes < 5:
            passes = passes + 1 if (found := self.pending()) == want else 0
            assert passes or time.monotonic() < deadline, found
            time.sleep(0.1)

    def ask(self, *arguments):
        return json.loads(self.plane.run(*KUBESTOW, "drain", *arguments, "-o", "json", check=False).stdout)


def test_the_scheduler_exports_usage(plane):
    """It comes first, since the pods of the other tests would fit beside its own."""
    install_topologies(plane)
    install_roles(plane)
    site = Site(plane, "usage", {"a": ({GPU: "8"}, {"karpenter.sh/nodepool": "gpu"})})
    site.run("hog", 1, {"cpu": 7, GPU: 2})
    site.settle({})
    scheduler = start_scheduler(plane)
    series = f'kubestow_usage_stranded{{group="gpu",resource="{GPU}"}}'
    scheduler.wait_for(lambda: series in scheduler.http.metrics(), "the usage")
    assert scheduler.http.metrics()[series] == 6
    scheduler.stop()


@pytest.mark.parametrize("lost", size("a", "ab"))
def test_deleting_a_zones_nodes_leaves_pending_what_the_outage_named(plane, lost):
    name, api = f"outage-{lost}", plane.api
    rooms = {"a1": {GPU: "4"}, "a2": {}, "b1": {GPU: "4"}, "b2": {}, "c1": {}}
    site = Site(plane, name, {node: (room, {ZONE: f"{name}-{node[0]}"}) for node, room in rooms.items()})
    api.create_all([make("PriorityClass", name, value=1000), *zonal_volume(name, f"{name}-a", name)])
    site.run("web", 8, {"cpu": "500m"})
    site.run("quorum", 3, {"cpu": "500m"}, **apart("quorum", ZONE))
    site.run("db", 1, {"cpu": 1}, "StatefulSet", **mounting(name))
    site.run("batch", 2, {GPU: 2}, nodeSelector={ZONE: f"{name}-b"})
    site.settle({})
    site.run("serve", 1, {GPU: 2}, priorityClassName=name, affinity=_preferring(f"{name}-a"))
    site.settle({})

    found = site.ask("--outage", "-l", f"{ZONE}={name}-{lost}")
    named = {each["name"]: each["missing"] for each in found["shortWorkloads"]}
    gone = [each["name"] for each in found["nodes"]]
    for node in gone:
        api.delete("Node", node)

    def orphans():
        return [pod["metadata"]["name"] for pod in site.pods() if pod["spec"].get("nodeName") in gone]

    def collected():
        # The pod garbage collector takes a minute, so only the long run waits for it.
        for pod in size(orphans(), ()):
            with contextlib.suppress(ApiError):
                api.delete("Pod", pod, name)
        return not orphans()

    wait_for(collected, interval=0.5)
    site.settle(named)
    assert named == {"a": {"quorum": 1, "db": 1, "batch": 1}, "b": {"quorum": 1, "batch": 2}}[lost]
    assert len(found["stuckVolumes"]) == (lost == "a")


def _preferring(zone):
    term = {"weight": 100, "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}


def evict(site, pod):
    name = pod["metadata"]["name"]
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": site.name}}
    try:
        site.api.request("POST", site.api.path("Pod", name, site.name, "eviction"), body)
    except ApiError as error:
        assert error.status == 429, error
        return False
    return True


def budgets_are_whole(site):
    statuses = [each["status"] for each in site.api.list("PodDisruptionBudget", site.name)]
    return all(each["disruptionsAllowed"] and each["currentHealthy"] == each["expectedPods"] for each in statuses)


def cordon(site, nodes, value=True):
    for node in nodes:
        site.api.patch("Node", node, {"spec": {"unschedulable": value}})


def evict_all(site, nodes):
    """Returns how many evictions were refused."""
    return sum(not evict(site, pod) for pod in site.pods() if pod["spec"].get("nodeName") in nodes)


@pytest.mark.parametrize("seed", range(size(1, 8)))
def test_draining_by_the_planned_waves_is_never_blocked(plane, seed):
    dice = random.Random(seed)
    count = dice.randint(5, 8)
    site = Site(plane, f"waves-{seed}", {f"n{index}": ({}, {}) for index in range(count)})
    apps = {"api": (count - 2, apart("api")), "db": (3, apart("db")), "web": (2 * count, {})}
    for app, (replicas, rules) in apps.items():
        site.run(app, replicas, {"cpu": 1}, **rules)
        allowed = {"api": 2, "db": 1, "web": dice.choice([4, "50%"])}[app]
        spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": allowed}
        site.api.create(make("PodDisruptionBudget", app, {"namespace": site.name}, spec=spec))
    site.settle({})
    wait_for(lambda: budgets_are_whole(site))

    found = site.ask("--waves", "-l", f"site={site.name}")
    waves = [each["nodes"] for each in found["waves"]]
    assert not found["blocked"] and len(waves) < sum(map(len, waves)) == count
    for number, wave in enumerate(waves):
        cordon(site, wave)
        refused = evict_all(site, wave)
        # Later, the scheduler may have broken a tie another way, so that an eviction waits for a replacement.
        assert number or refused <= len(found["waves"][0]["waitingPods"])
        wait_for(lambda wave=wave: not evict_all(site, wave), f"wave {number}")
        wait_for(lambda: site.pending() == {}, f"the replacements of wave {number}")
        wait_for(lambda: budgets_are_whole(site))
        cordon(site, wave, False)

    everything = [name for wave in waves for name in wave]
    cordon(site, everything)
    assert evict_all(site, everything)  # so the budgets do bind


@pytest.mark.parametrize(
    ("seed", "change"),
    size(
        [(1, {"topologyManagerPolicy": "single-numa-node"})],
        [
            (1, {"topologyManagerPolicy": "single-numa-node"}),
            (2, {"topologyManagerPolicy": "single-numa-node", "topologyManagerScope": "pod"}),
            (3, {"topologyManagerPolicy": "restricted", "topologyManagerScope": "pod"}),
            (4, {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}),
        ],
    ),
)
def test_a_kubelet_with_a_new_policy_rejects_the_pods_that_reschedule_named(cluster, seed, change):
    install(cluster)
    hardware = Hardware.uniform(2, sockets=2, cores=8, threads=2, memory_gib=64, huge_pages={"1Gi": 4})
    machine = Kubelet(cluster, "a", hardware, pinning("best-effort")).start(wait=False)
    start_agent(machine, "--no-devices")
    machine.wait_until_ready()
    machine.device_plugin(GPU, {f"gpu{index}": index // 3 for index in range(6)})
    machine.device_plugin(NIC, {f"nic{index}": index // 2 for index in range(4)})
    settled_objects(machine)
    dice, running = random.Random(seed), {}
    wide = objects.pod("pod-00", {"cpu": 3, "memory": "1Gi", GPU: 4})
    for pod in [wide, *(random_pod(f"pod-{index:02}", dice) for index in range(1, size(9, 16)))]:
        if machine.verdict(pod):
            running[pod["metadata"]["name"]] = pod
        else:
            cluster.api.delete("Pod", pod["metadata"]["name"])

    flat = {name: value for name, value in change.items() if isinstance(value, str)}
    flat |= {f"{name}.{key}": each for name in change.keys() - flat.keys() for key, each in change[name].items()}
    settings = [f"--kubelet-set={name}={value}" for name, value in flat.items()]
    found = answer("plan", "--reschedule", *settings, objects=settled_objects(machine))
    named = {each["name"]: each["reason"] for each in found["reschedule"]["rejected"]}

    machine.remove(*running)
    machine.configure(pinning("best-effort") | change)
    machine.restart()
    settled_objects(machine)
    verdicts = {}
    for name, pod in running.items():
        if not (verdict := machine.verdict(pod)):
            verdicts[name] = verdict.reason
    print(f"{len(verdicts)} of {len(running)} rejected")
    assert named == verdicts and 0 < len(named) < len(running)
    assert {each["name"] for each in found["pods"] if not each["node"]} == set(named)
