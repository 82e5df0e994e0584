"""Random scheduler configurations."""

from tests.compare.dice import DONGLE, GPU

SCORES = [
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
]
FILTERS = [
    *SCORES[:5],
    "NodeUnschedulable",
    "NodePorts",
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeZone",
]
RESOURCES = ["cpu", "memory", "ephemeral-storage", "hugepages-2Mi", GPU, DONGLE]
NAMES = ["default-scheduler", "first", "second", "third"]


def configuration(dice):
    profiles = [{"schedulerName": NAMES[0]}, *(_profile(dice, name) for name in NAMES[1:])]
    # With no verbs this extender is never called.
    extender = {"managedResources": [{"name": GPU, "ignoredByScheduler": True}, {"name": DONGLE}]}
    return {"profiles": profiles} | dice.maybe(0.15, extenders=[extender])


def _profile(dice, name):
    def entries(names, weighted=False):
        return [{"name": each} | dice.maybe(0.8 * weighted, weight=dice.randint(1, 9)) for each in names]

    everywhere = {"disabled": entries(dice.some(sorted({*SCORES, *FILTERS, "DefaultPreemption"}), 0, 2))}
    everywhere["enabled"] = entries(dice.some(SCORES, 0, 2), weighted=True)
    off = {each["name"] for each in everywhere["disabled"]} - {each["name"] for each in everywhere["enabled"]}

    def still_on(names):
        """kube-scheduler fails on every pod where a plugin filters or scores without its preparation."""
        return [each for each in names if each not in off]

    score = {
        "enabled": entries(dice.some(still_on(SCORES), 1, 3), weighted=True),
        "disabled": entries(dice.pick(["*"], dice.some(SCORES), [])),
    }
    filters = {
        "enabled": entries(dice.some(still_on(["InterPodAffinity", "NodePorts", "NodeResourcesFit"]), 0, 2)),
        "disabled": entries(dice.some(FILTERS, 0, 1)),
    }
    arguments = dice.maybe(
        0.6,
        NodeResourcesFit={"scoringStrategy": _strategy(dice)}
        | dice.maybe(0.3, ignoredResources=[dice.pick(DONGLE, "cpu")], ignoredResourceGroups=["nvidia.com"]),
        NodeResourcesBalancedAllocation={"resources": [{"name": each} for each in dice.some(RESOURCES, 1, 5)]},
        InterPodAffinity=dice.maybe(
            0.6, hardPodAffinityWeight=dice.pick(0, 7, 100), ignorePreferredTermsOfExistingPods=True
        ),
        PodTopologySpread={"defaultingType": "List"} | dice.maybe(0.8, defaultConstraints=dice.spread_constraints()),
        VolumeBinding={"bindTimeoutSeconds": 3600},
    ) | dice.maybe(0.3, NodeAffinity={"addedAffinity": dice.node_affinity()})
    return {
        "schedulerName": name,
        "plugins": {"multiPoint": everywhere} | dice.maybe(0.5, score=score, filter=filters),
        "pluginConfig": [{"name": plugin, "args": args} for plugin, args in arguments.items()],
    }


def _strategy(dice):
    kind = dice.pick("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")
    resources = [{"name": each} | dice.maybe(0.7, weight=dice.randint(1, 10)) for each in dice.some(RESOURCES, 1, 4)]
    shape = [{"utilization": each, "score": dice.randint(0, 10)} for each in sorted(dice.some(range(101), 1, 4))]
    curve = {"requestedToCapacityRatio": {"shape": shape}} if kind == "RequestedToCapacityRatio" else {}
    return {"type": kind} | dice.maybe(0.8, resources=resources) | curve
