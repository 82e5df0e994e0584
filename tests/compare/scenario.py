"""A seeded random cluster with its pending pods, and how it gets into an API server."""

from tests.compare import profiles
from tests.compare.dice import DONGLE, GPU, NODE_LABELS, Dice, thing
from tests.compare.pods import APPS, IMAGES, NAMESPACES, OWNERS, PRIORITIES, Pods, is_exclusive, namespace, selector
from tests.compare.storage import Storage, ephemeral_claims
from tests.lab import ApiError, objects, wait_for
from tests.lab.oracle import held

NAMESPACED = [
    *("Pod", "PersistentVolumeClaim", "Service", "PodDisruptionBudget", "CSIStorageCapacity"),
    *(kind for _, kind in OWNERS.values()),
]
CLUSTER_WIDE = ["Node", "PersistentVolume", "StorageClass", "CSIDriver", "CSINode", "VolumeAttachment"]
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


def prepare(api):
    """Create what all scenarios share."""
    for name, labels in NAMESPACES.items():
        if labels:
            api.create(thing("v1", "Namespace", name, meta={"labels": labels}))
    for name, value in PRIORITIES.items():
        policy = "Never" if name == "polite" else "PreemptLowerPriority"
        api.create(thing("scheduling.k8s.io/v1", "PriorityClass", name, value=value, preemptionPolicy=policy))
    overhead = {"podFixed": {"cpu": "250m", "memory": "120Mi"}}
    api.create(thing("node.k8s.io/v1", "RuntimeClass", "sandbox", handler="sandbox", overhead=overhead))
    needing_all = objects.pod("ready", priorityClassName=list(PRIORITIES)[-1], runtimeClassName="sandbox")
    wait_for(lambda: api.create(needing_all), "admission to know the classes", ignore=ApiError)


class Scenario:
    def __init__(self, seed, probes, acting):
        dice = self.dice = Dice(seed)
        self.nodes = [f"n{index}" for index in range(dice.randint(3, 9))]
        self.configuration = profiles.configuration(dice)
        storage = Storage(dice, self.nodes)
        pods = Pods(dice, self.nodes, storage)
        crowd = dice.pick(2, 4, 6)
        self._running = [pods.running(f"{n}-{i}", n) for n in self.nodes for i in range(dice.randint(0, crowd))]
        self._terminating = [pod for pod in self._running if dice.chance(0.12)]
        for pod in self._terminating:
            pod["status"] |= dice.maybe(0.7, conditions=[PREEMPTED])
        self.rivals = [held(pods.rival(f"rival-{index}")) for index in range(dice.pick(0, 0, 1, 3))]
        self.probes = [held(pods.pending(f"probe-{index}", profiles.NAMES)) for index in range(probes)]
        for pod in self.probes:
            if not acting:
                del pod["status"]  # it never runs, and a status costs a request
            elif is_exclusive(pod):
                pod["spec"]["schedulerName"] = profiles.NAMES[0]  # another profile might bind it where it cannot run
        self._others = [*map(self._node, self.nodes), *storage.objects, *self._owners(), *self._budgets()]

    @staticmethod
    def clear(api):
        for kind in NAMESPACED:
            for space in NAMESPACES:
                api.delete(kind, namespace=space)
        for kind in CLUSTER_WIDE:
            api.delete(kind)

    def install(self, api):
        """Replace the last scenario with this one. `rivals` and `probes` become the stored pods."""
        self.clear(api)
        api.create_all(self._others + self._running)
        self.rivals, self.probes = api.create_all(self.rivals), api.create_all(self.probes)
        api.create_all([claim for pod in self.probes for claim in ephemeral_claims(pod)])
        for pod in self._terminating:
            api.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], grace=86400)

    def dump(self, api):
        """The stored objects. Some ephemeral volumes' claims are left out, for the engine to foresee."""
        return [
            each
            for kind in ("Namespace", *NAMESPACED, *CLUSTER_WIDE)
            for each in api.list(kind)
            if not (kind == "PersistentVolumeClaim" and "ownerReferences" in each["metadata"] and self.dice.chance(0.5))
        ]

    def _node(self, name):
        dice = self.dice
        room = {
            "cpu": str(dice.pick(2, 3, 4, 8)),
            "memory": f"{dice.pick(4, 7, 16)}Gi",
            "pods": str(dice.pick(4, 30, 30)),
        }
        room |= dice.maybe(0.7, **{GPU: "4", DONGLE: "2", "ephemeral-storage": "20Gi", "hugepages-2Mi": "512Mi"})
        node = objects.node(name, room, labels=dice.maybe(0.88, **{k: dice.choice(v) for k, v in NODE_LABELS.items()}))
        effect = dice.pick("NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule")
        taints = [{"key": "dedicated", "value": dice.pick("batch", "infra"), "effect": effect}]
        node["spec"] = dice.maybe(0.25, taints=taints) | dice.maybe(0.08, unschedulable=True)
        node["status"]["images"] = [
            {"names": [image if ":" in image else f"{image}:latest"], "sizeBytes": (len(image) * 150) << 20}
            for image in dice.some(IMAGES, 0, 2)
        ]
        return node

    def _owners(self):
        dice = self.dice
        for space in NAMESPACES:
            for app in dice.some(APPS, 1, 3):
                labels = {"app": app} | dice.maybe(0.3, version="1")
                template = {"metadata": {"labels": labels}, "spec": {"containers": [objects.container()]}}
                chosen = labels if OWNERS[app][0] == "v1" else {"matchLabels": labels}
                yield thing(*OWNERS[app], app, space, spec={"replicas": 0, "selector": chosen, "template": template})
            for index in range(dice.randint(0, 2)):
                chosen = dice.maybe(0.7, app=dice.choice(APPS)) | dice.maybe(0.3, version="2")
                yield thing("v1", "Service", f"s{index}", space, spec={"clusterIP": "None", "selector": chosen})

    def _budgets(self):
        dice = self.dice
        for index in range(dice.randint(0, 4)):
            disrupted = {pod["metadata"]["name"]: "2026-01-01T00:00:00Z" for pod in dice.some(self._running, 0, 3)}
            status = {"observedGeneration": 1, "disruptionsAllowed": dice.pick(0, 0, 1, 2), "disruptedPods": disrupted}
            spec = {"minAvailable": 1} | dice.maybe(0.95, selector=selector(dice))
            yield thing("policy/v1", "PodDisruptionBudget", f"b{index}", namespace(dice), spec=spec, status=status)
