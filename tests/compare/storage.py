"""Random volumes, claims and what CSI drivers publish."""

from tests.compare.dice import HOSTNAME, ZONE, ZONES, thing

STORAGE = "storage.k8s.io/v1"
DISKS, METERED = "ebs.csi.aws.com", "metered.example.com"
PROVISIONERS = {"local": "kubernetes.io/no-provisioner", "zonal": DISKS, "metered": METERED, "at-once": DISKS}
PROVISIONERS["in-tree"] = "kubernetes.io/aws-ebs"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


class Storage:
    """`objects` grows as pods ask for volumes."""

    def __init__(self, dice, nodes):
        self._dice, self._nodes = dice, nodes
        self._shared, self._exclusive = {}, set()
        self.objects = [*self._classes(), *self._drivers()]
        for _ in range(dice.randint(4, 14)):
            self._volume(dice.pick("local", "local", "zonal"), dice.pick(*["Available"] * 7, "Released"))

    def bound_volume(self, namespace, running):
        """A claim that has its volume, and that other pods may use too."""
        dice, shared = self._dice, self._shared.setdefault(namespace, [])
        usable = [each for each in shared if not (running and each in self._exclusive)]
        if not usable or dice.chance(0.5):
            name, mode = self._name("bound"), dice.pick("ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod")
            volume = self._volume("zonal", "Bound", claimRef={"namespace": namespace, "name": name}, accessModes=[mode])
            spec = self._claim_spec("zonal") | {"accessModes": [mode], "volumeName": volume}
            self._claim(name, namespace, spec, "Bound", {"pv.kubernetes.io/bind-completed": "yes"})
            shared.append(name)
            usable = [name]
            if mode == "ReadWriteOncePod":
                self._exclusive.add(name)
            if dice.chance(0.3):
                source = {"persistentVolumeName": volume}
                spec = {"attacher": DISKS, "nodeName": dice.choice(self._nodes), "source": source}
                self.objects.append(thing(STORAGE, "VolumeAttachment", name, spec=spec))
        return {"persistentVolumeClaim": {"claimName": dice.choice(usable)}}

    def waiting_volume(self, namespace):
        """A claim of one pod's own that waits for it."""
        dice = self._dice
        spec, name = self._claim_spec(dice.pick("local", "zonal", "metered", "in-tree")), self._name("waiting")
        if dice.chance(0.3):
            return {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
        self._claim(name, namespace, spec, None, dice.maybe(0.1, **{SELECTED_NODE: dice.choice(self._nodes)}))
        if dice.chance(0.15):
            self._volume(spec["storageClassName"], "Available", claimRef={"namespace": namespace, "name": name})
        return {"persistentVolumeClaim": {"claimName": name}}

    def broken_volume(self, namespace):
        name, completed = self._name("broken"), {"pv.kubernetes.io/bind-completed": "yes"}
        orphaned = self._claim_spec("zonal") | {"volumeName": "gone"}
        match self._dice.pick("missing", "immediate", "classless", "lost", "orphaned"):
            case "immediate":
                self._claim(name, namespace, self._claim_spec("at-once"))
            case "classless":
                self._claim(name, namespace, self._claim_spec(self._dice.pick("", "no-such-class")))
            case "lost":
                self._claim(name, namespace, orphaned, "Lost", completed)
            case "orphaned":
                self._claim(name, namespace, orphaned, "Bound", completed)
        return {"persistentVolumeClaim": {"claimName": name}}

    def _name(self, prefix):
        return f"{prefix}-{self._dice.getrandbits(32):08x}"

    def _claim_spec(self, storage_class):
        dice = self._dice
        return {
            "storageClassName": storage_class,
            "accessModes": [dice.pick(*["ReadWriteOnce"] * 5, "ReadWriteMany")],
            "resources": {"requests": {"storage": f"{dice.randint(1000, 12000)}Mi"}},
        } | dice.maybe(0.08, volumeMode="Block", selector={"matchLabels": {"speed": "fast"}})

    def _claim(self, name, namespace, spec, phase=None, annotations=None):
        status = {"status": {"phase": phase}} if phase else {}
        meta = {"annotations": annotations or {}}
        self.objects.append(thing("v1", "PersistentVolumeClaim", name, namespace, meta=meta, spec=spec, **status))

    def _volume(self, storage_class, phase, **more):
        dice, name = self._dice, self._name("volume")
        spec = {
            "storageClassName": storage_class,
            "accessModes": dice.pick(["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"]),
            # Between volumes of one size the choice is random, so no two have one.
            "capacity": {"storage": str((dice.randint(3, 16) << 30) + len(self.objects))},
        } | dice.maybe(0.1, volumeMode="Block")
        labels = dice.maybe(0.4, speed="fast")
        if storage_class == "local":
            spec |= {"local": {"path": "/disk"}, "nodeAffinity": _reach(HOSTNAME, dice.some(self._nodes))}
        else:
            if storage_class == "in-tree" or (storage_class == "zonal" and dice.chance(0.25)):
                spec |= {"awsElasticBlockStore": {"volumeID": f"vol-{name[-8:]}"}}
            else:
                spec |= {"csi": {"driver": PROVISIONERS[storage_class], "volumeHandle": name}}
            spec |= dice.maybe(0.4, nodeAffinity=_reach(ZONE, dice.some(ZONES)))
            key = dice.pick(ZONE, "failure-domain.beta.kubernetes.io/zone")
            labels |= dice.maybe(0.3, **{key: "__".join(dice.some(ZONES))})
        meta, status = {"labels": labels}, {"phase": phase}
        self.objects.append(thing("v1", "PersistentVolume", name, meta=meta, spec=spec | more, status=status))
        return name

    def _classes(self):
        for name, provisioner in PROVISIONERS.items():
            mode = "Immediate" if name == "at-once" else "WaitForFirstConsumer"
            allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": self._dice.some(ZONES)}]}]
            limits = self._dice.maybe(0.5, allowedTopologies=allowed)
            yield thing(STORAGE, "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **limits)

    def _drivers(self):
        dice = self._dice
        yield thing(STORAGE, "CSIDriver", METERED, spec={"storageCapacity": True})
        for node in dice.some(self._nodes, len(self._nodes) - 1, len(self._nodes)):
            drivers = [
                {"name": driver, "nodeID": node} | dice.maybe(0.8, allocatable={"count": dice.randint(0, 3)})
                for driver in (DISKS, METERED)
            ]
            yield thing(STORAGE, "CSINode", node, spec={"drivers": drivers})
        for key, value in dice.some([*((ZONE, each) for each in ZONES), *((HOSTNAME, n) for n in self._nodes)], 1, 4):
            fields = {"storageClassName": "metered", "nodeTopology": {"matchLabels": {key: value}}}
            fields |= dice.maybe(0.9, capacity=f"{dice.randint(2, 14)}Gi") | dice.maybe(0.3, maximumVolumeSize="6Gi")
            yield thing(STORAGE, "CSIStorageCapacity", value, "default", **fields)


def _reach(key, values):
    return {
        "required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]}
    }


def ephemeral_claims(pod):
    """What the controller would make for a stored pod."""
    meta = pod["metadata"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"], "controller": True}
    for volume in pod["spec"].get("volumes", ()):
        if source := volume.get("ephemeral"):
            name, spec = f"{meta['name']}-{volume['name']}", source["volumeClaimTemplate"]["spec"]
            yield thing(
                "v1", "PersistentVolumeClaim", name, meta["namespace"], meta={"ownerReferences": [owner]}, spec=spec
            )
