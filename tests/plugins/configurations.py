"""Configurations with kube-scheduler's verdict on each, which tests/compare checks against the real program."""

from tests.compare.dice import GPU, ZONE

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def plugins(**points):
    return {"profiles": [{"plugins": points}]}


def arguments(plugin, **args):
    return {"profiles": [{"pluginConfig": [{"name": plugin, "args": args}]}]}


def _on(*names, **fields):
    return {"enabled": [{"name": name, **fields} for name in names]}


def _fit(**strategy):
    return arguments("NodeResourcesFit", scoringStrategy=strategy)


def _spreading(*constraints):
    return arguments("PodTopologySpread", defaultingType="List", defaultConstraints=constraints)


_SPREAD = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
_ALL_OFF = {"disabled": [{"name": "*"}]}
_NO_VALUES = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In"}]}]}

REJECTED = {
    "an old version": ({"apiVersion": "kubescheduler.config.k8s.io/v1beta3"}, "apiVersion"),
    "a misspelt field": ({"profile": []}, "unknown field `profile`"),
    "a misspelt inner field": ({"leaderElection": {"leaderelect": False}}, "leaderElection: "),
    "a misspelt point": (plugins(scores=_on("ImageLocality")), "plugins.scores"),
    "a misspelt argument": (_fit(type="MostAllocated", resource=[]), "unknown field `resource`"),
    "a misspelt field of a pod type": (_spreading(_SPREAD | {"minDomain": 2}), "defaultConstraints[0].minDomain"),
    "a percentage above 100": ({"percentageOfNodesToScore": 101}, "percentageOfNodesToScore"),
    "a backoff above its limit": ({"podInitialBackoffSeconds": 11}, "podMaxBackoffSeconds"),
    "a negative weight": (plugins(score=_on("ImageLocality", weight=-1)), "enabled[0].weight"),
    "a profile twice": ({"profiles": [{"schedulerName": "x"}] * 2}, "two profiles named x"),
    "a nameless profile among several": ({"profiles": [{"schedulerName": "x"}, {}]}, "profiles[1].schedulerName"),
    "a plugin twice": (plugins(filter=_on("NodePorts", "NodePorts")), "filter.enabled names NodePorts twice"),
    "arguments twice": ({"profiles": [{"pluginConfig": [{"name": "NodeAffinity"}] * 2}]}, "NodeAffinity twice"),
    "arguments twice, beside an extender that adds some": (
        {
            "profiles": [{"pluginConfig": [{"name": "NodeAffinity"}] * 2}],
            "extenders": [{"managedResources": [{"name": GPU, "ignoredByScheduler": True}]}],
        },
        "NodeAffinity twice",
    ),
    "a plugin at the wrong point": (plugins(score=_on("NodePorts")), "score.enabled: NodePorts"),
    "no queue": (plugins(multiPoint=_ALL_OFF | _on("DefaultBinder")), "plugins.queueSort"),
    "no binder": (plugins(bind=_ALL_OFF), "plugins.bind"),
    "another plugin's arguments": (arguments("NodeAffinity", kind="VolumeBindingArgs"), "args.kind"),
    "a strategy without a type": (_fit(resources=[{"name": "cpu"}]), "`type`"),
    "a curve that runs backwards": (
        _fit(type="RequestedToCapacityRatio", requestedToCapacityRatio={"shape": [{"utilization": 9}, {}]}),
        "shape",
    ),
    "a resource as a group": (arguments("NodeResourcesFit", ignoredResourceGroups=[GPU]), "ignoredResourceGroups"),
    "a weight in the balance": (
        arguments("NodeResourcesBalancedAllocation", resources=[{"name": "cpu", "weight": 2}]),
        "weight must be 1",
    ),
    "constraints beside the system's": (arguments("PodTopologySpread", defaultConstraints=[_SPREAD]), "defaultingType"),
    "a default constraint twice": (_spreading(_SPREAD, _SPREAD), "twice"),
    "a default constraint with a selector": (_spreading(_SPREAD | {"labelSelector": {}}), "labelSelector"),
    "In without values": (
        arguments("NodeAffinity", addedAffinity={"requiredDuringSchedulingIgnoredDuringExecution": _NO_VALUES}),
        "addedAffinity",
    ),
    "no candidates for preemption": (
        arguments("DefaultPreemption", minCandidateNodesPercentage=0, minCandidateNodesAbsolute=0),
        "both be 0",
    ),
    "a negative timeout": (arguments("VolumeBinding", bindTimeoutSeconds=-1), "bindTimeoutSeconds"),
    "an extender that scores without a weight": ({"extenders": [{"prioritizeVerb": "p"}]}, "extenders[0].weight"),
    "an extender for CPU": ({"extenders": [{"managedResources": [{"name": "cpu"}]}]}, "managedResources"),
    "two extenders that bind": ({"extenders": [{"bindVerb": "b"}] * 2}, "bindVerb"),
}
"""With words that the error must have."""

ACCEPTED = {
    "nothing": {},
    "nulls": {"profiles": [{"plugins": None, "pluginConfig": [{"name": "NodeAffinity", "args": None}]}]},
    "a timeout": arguments("VolumeBinding", kind="VolumeBindingArgs", bindTimeoutSeconds=30),
    "arguments that nothing reads": arguments("TaintToleration", anything=1),
    "few plugins": plugins(multiPoint=_ALL_OFF | _on("PrioritySort", "DefaultBinder", "NodeResourcesFit")),
    "the process's settings": {"parallelism": 4, "leaderElection": {"leaseDuration": "20s"}, "enableProfiling": False},
}
