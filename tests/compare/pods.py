"""Random pods."""

from datetime import UTC, datetime, timedelta

from tests.compare.dice import DONGLE, GPU, HOSTNAME, ZONE, ZONES, thing

NAMESPACES = {"default": {}, "gold": {"tier": "gold"}, "bronze": {"tier": "bronze"}}
PRIORITIES = {"idle": -10, "low": 10, "middle": 100, "high": 1000, "polite": 1000, "top": 10000}
APPS = ["web", "db", "cache"]
OWNERS = {"web": ("apps/v1", "ReplicaSet"), "db": ("apps/v1", "StatefulSet"), "cache": ("v1", "ReplicationController")}
IMAGES = ["app:1", "model:2", "tool"]
REQUIRED, PREFERRED = (f"{each}DuringSchedulingIgnoredDuringExecution" for each in ("required", "preferred"))


def namespace(dice):
    return dice.pick("default", "default", "default", *NAMESPACES)


def selector(dice):
    if dice.chance(0.7):
        return {"matchLabels": {"app": dice.choice(APPS)}}
    operator = dice.pick("In", "NotIn", "Exists", "DoesNotExist")
    values = dice.some(APPS) if operator in ("In", "NotIn") else []
    return dice.maybe(0.85, matchExpressions=[{"key": "app", "operator": operator, "values": values}])


def is_exclusive(pod):
    """Whether it may hold something that no second pod can."""
    spec = pod["spec"]
    return spec["volumes"] or any("ports" in each for each in spec["containers"] + spec["initContainers"])


def _first_use(used, key):
    return key not in used and not used.add(key)


class Pods:
    def __init__(self, dice, nodes, storage):
        self._dice, self._nodes, self._storage = dice, nodes, storage
        self._ports = set()
        # Victims that started at the same time are taken in random order.
        self._starts = iter(dice.sample(range(100_000), 2000))

    def running(self, name, node):
        dice = self._dice
        pod = self._pod(name, dice.pick(None, "idle", "low", "low", "middle", "high"), rules=0.1, running=True)
        pod["spec"]["nodeName"] = node
        for container in pod["spec"]["containers"] + pod["spec"]["initContainers"]:
            # The kubelet would not have admitted two pods with one port.
            if "ports" in container and not _first_use(self._ports, (node, container["name"])):
                del container["ports"]
        pod["status"]["phase"] = dice.pick(*["Running"] * 20, "Succeeded")
        if dice.chance(0.15):
            pod["status"] |= self._resize(pod["spec"])
        return pod

    def rival(self, name):
        """A pod to be nominated."""
        return self._pod(name, self._dice.pick("low", "middle", "high"), rules=0.2)

    def pending(self, name, schedulers):
        dice, storage = self._dice, self._storage
        pod = self._pod(name, dice.pick(None, "low", "middle", "high", "high", "polite"), rules=0.25)
        spec, space = pod["spec"], pod["metadata"]["namespace"]
        spec["schedulerName"] = dice.pick(schedulers[0], dice.choice(schedulers))
        spec |= dice.maybe(0.12, nodeSelector={ZONE: dice.choice(ZONES)})
        spec["affinity"] |= dice.maybe(0.2, nodeAffinity=dice.node_affinity())
        if dice.chance(0.06):
            fields = dice.several(
                lambda: {"key": "metadata.name", "operator": "In", "values": dice.some(self._nodes, 1, 1)}
            )
            spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [{"matchFields": fields}]}}
        if dice.chance(0.3):
            spec["topologySpreadConstraints"] = [each | self._counted(pod) for each in dice.spread_constraints()]
        if dice.chance(0.25):
            self._mount(spec, dice.several(lambda: storage.waiting_volume(space)))
            # It never finishes binding here, which would make it an odd victim.
            spec["priorityClassName"] = "top"
        if dice.chance(0.05):
            self._mount(spec, [storage.broken_volume(space)])
        return pod

    def _pod(self, name, priority, rules, running=False):
        dice = self._dice
        app, space = dice.choice(APPS), namespace(dice)
        meta = {"labels": dice.maybe(0.92, app=app) | dice.maybe(0.7, version=dice.pick("1", "2"))}
        if dice.chance(0.5):
            owner = dict(zip(("apiVersion", "kind"), OWNERS[app], strict=True), name=app, uid=app)
            meta["ownerReferences"] = [owner | dice.maybe(0.9, controller=True)]
        tolerations = [
            {"key": "dedicated", "value": "batch"},
            {"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"},
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
            {"operator": "Exists"},
        ]
        spec = {
            "automountServiceAccountToken": False,
            "priorityClassName": priority,
            "containers": [self._container(f"c{index}", index) for index in range(dice.pick(1, 1, 2))],
            "initContainers": [
                self._container(f"i{index}", 2 + index) | dice.maybe(0.5, restartPolicy="Always")
                for index in range(dice.pick(0, 0, 0, 1, 2))
            ],
            "tolerations": dice.some(tolerations, 0, 2),
            "affinity": dice.maybe(rules, podAffinity=self._pod_rules(), podAntiAffinity=self._pod_rules()),
            "volumes": [],
        } | dice.maybe(0.12, runtimeClassName="sandbox")
        if dice.chance(0.12):
            spec["resources"] = self._pod_level(spec)
        if dice.chance(0.2):
            self._mount(spec, dice.several(lambda: self._storage.bound_volume(space, running)))
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self._starts))
        return thing("v1", "Pod", name, space, meta=meta, spec=spec, status={"startTime": started.isoformat()})

    def _container(self, name, index):
        dice = self._dice
        requests = dice.maybe(
            0.8, cpu=f"{dice.pick(0, 100, 250, 500, 1000, 1500)}m", memory=f"{dice.randint(1, 2000)}Mi"
        )
        requests |= dice.maybe(0.1, **{"ephemeral-storage": f"{dice.randint(1, 8)}Gi"})
        limits = dice.maybe(0.08, **{GPU: str(dice.randint(1, 2)), DONGLE: "1"})
        limits |= dice.maybe(0.05 * bool(requests.get("memory")), **{"hugepages-2Mi": "256Mi"})
        port = {"containerPort": 80, "hostPort": 8000 + index}
        port |= dice.maybe(0.3, protocol="UDP", hostIP=dice.pick("0.0.0.0", "10.0.0.1", "10.0.0.2"))
        resources = {"requests": requests, "limits": limits}
        return {"name": name, "image": dice.choice(IMAGES), "resources": resources} | dice.maybe(0.15, ports=[port])

    def _pod_level(self, spec):
        """The pod's requests must cover its containers'."""
        dice = self._dice
        asked = [each["resources"]["requests"] for each in spec["containers"] + spec["initContainers"]]
        amounts = {
            name: f"{sum(int(each.get(name, '0').removesuffix(unit)) for each in asked) + dice.randint(1, 900)}{unit}"
            for name, unit in dice.some([("cpu", "m"), ("memory", "Mi")])
        }
        return {dice.pick("requests", "requests", "limits"): amounts}

    def _resize(self, spec):
        dice = self._dice

        def status(container):
            def amounts():
                return dice.maybe(0.8, cpu=f"{dice.randint(1, 1500)}m", memory=f"{dice.randint(1, 2000)}Mi")

            return {"name": container["name"]} | dice.maybe(
                0.85, resources={"requests": amounts()}, allocatedResources=amounts()
            )

        pending = {"type": "PodResizePending", "status": "True", "reason": dice.pick("Infeasible", "Deferred")}
        return {
            "containerStatuses": list(map(status, spec["containers"])),
            "initContainerStatuses": list(map(status, spec["initContainers"])),
        } | dice.maybe(0.6, conditions=[pending])

    def _pod_rules(self):
        dice = self._dice

        def term():
            namespaces = dice.pick({}, {"matchLabels": {"tier": "gold"}}, {"matchLabels": {"tier": "bronze"}})
            made = {"topologyKey": dice.pick(HOSTNAME, HOSTNAME, ZONE, "rack")}
            made |= dice.maybe(0.2, namespaces=dice.some(NAMESPACES), namespaceSelector=namespaces)
            if dice.chance(0.95):
                made["labelSelector"] = selector(dice)
                made |= dice.maybe(0.2, **{dice.pick("matchLabelKeys", "mismatchLabelKeys"): ["version"]})
            return made

        preferred = dice.several(lambda: {"weight": dice.randint(1, 100), "podAffinityTerm": term()})
        return dice.maybe(0.6, **{REQUIRED: dice.several(term), PREFERRED: preferred})

    def _counted(self, pod):
        dice, app = self._dice, pod["metadata"]["labels"].get("app")
        if dice.chance(0.05):
            return {}
        counted = {"matchLabels": {"app": app}} if app and dice.chance(0.6) else selector(dice)
        return {"labelSelector": counted} | dice.maybe(0.2, matchLabelKeys=["version"])

    @staticmethod
    def _mount(spec, sources):
        for source in sources:
            spec["volumes"].append({"name": f"v{len(spec['volumes'])}"} | source)
