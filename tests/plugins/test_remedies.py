"""Each case has a pod `p` that node `a` rejects, the advice for it, and the manifests after taking that advice."""

import pytest

from kubestow.api.quantity import quantity
from tests.compare.dice import GPU, HOSTNAME, ZONE, thing
from tests.plugins.support import REQUIRED, Planner, attach_limit, claim, mounts, node, pod, storage_class, volume

DB = {"app": "db"}
TERM = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": DB}}
PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": TERM}]}
LOCAL = storage_class("local", "kubernetes.io/no-provisioner")
USER = pod("p", volumes=mounts("x"))
METERED = [
    storage_class("disk"),
    thing("storage.k8s.io/v1", "CSIDriver", "disks.example.com", spec={"storageCapacity": True}),
    thing("storage.k8s.io/v1", "CSIStorageCapacity", "c", storageClassName="disk", nodeTopology={}, capacity="3Gi"),
]


def other(name="other", cpu=1, **more):
    return pod(name, cpu, nodeName="a", **more)


def gone(name="other"):
    return other(name, status={"phase": "Succeeded"})


def listening(name, port, **spec):
    return pod(name, containers=[{"name": "main", "ports": [{"containerPort": 80, "hostPort": port}]}], **spec)


def spread(skew, **more):
    constraint = TERM | {"topologyKey": ZONE, "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule", **more}
    return pod("p", labels=DB, topologySpreadConstraints=[constraint])


def in_zones(*terms):
    selector = [{"matchExpressions": [{"key": key, "operator": "Exists"} for key in term]} for term in terms]
    return pod("p", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": selector}}})


CASES = {
    "ask for at most 1500m cpu (or free 500m cpu)": ([other(cpu="2500m"), pod("p", 2)], [pod("p", "1500m")]),
    "ask for at most 1 cpu (or free 2 cpu)": ([other(cpu=3), pod("p", 3)], [other(cpu=1)]),
    f"do without {GPU}": ([pod("p", asks={GPU: 1})], [pod("p")]),
    "move one pod away": ([node("a", room={"pods": "1"}), other(), pod("p")], [gone()]),
    "move 2 pods away": ([node("a", room={"pods": "1"}), other(), other("x"), pod("p")], [gone(), gone("x")]),
    "uncordon it": ([node("a", unschedulable=True), pod("p")], [node("a")]),
    "tolerate gpu=yes:NoSchedule": (
        [node("a", taints=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]), pod("p")],
        [pod("p", tolerations=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])],
    ),
    "do without disk=ssd": (
        [pod("p", nodeSelector={HOSTNAME: "a", "disk": "ssd"})],
        [pod("p", nodeSelector={HOSTNAME: "a"})],
    ),
    "do without z Exists": ([in_zones(["x", "y"], [ZONE, "z"])], [in_zones(["x", "y"], [ZONE])]),
    "use another host port than 80/TCP": ([listening("x", 80, nodeName="a"), listening("p", 80)], [listening("p", 81)]),
    "make the pod affinity preferred": (
        [pod("p", affinity={"podAffinity": {REQUIRED: [TERM]}})],
        [pod("p", affinity={"podAffinity": PREFERRED})],
    ),
    "make the pod anti-affinity preferred": (
        [other(labels=DB), pod("p", affinity={"podAntiAffinity": {REQUIRED: [TERM]}})],
        [pod("p", affinity={"podAntiAffinity": PREFERRED})],
    ),
    "relax the anti-affinity of the pods there": (
        [other(affinity={"podAntiAffinity": {REQUIRED: [TERM]}}), pod("p", labels=DB)],
        [other(affinity={"podAntiAffinity": PREFERRED})],
    ),
    f"raise maxSkew over {ZONE} to 3": (
        [other(labels=DB), other("x", labels=DB), spread(1, minDomains=2)],
        [spread(3, minDomains=2)],
    ),
    f"label it with {ZONE}": ([node("a"), spread(1)], [node("a", "east")]),
    "add a volume for claim x": ([LOCAL, claim("x"), USER], [volume("v", "a")]),
    "move the volume of claim x": ([volume("v", "b"), claim("x", volumeName="v"), USER], [volume("v", "a")]),
    "ask for less storage in claim x": ([*METERED, claim("x", "disk"), USER], [claim("x", "disk", "3Gi")]),
    "move the volumes out of west": (
        [volume("v", labels={ZONE: "west"}), claim("x", volumeName="v"), USER],
        [volume("v", labels={ZONE: "east"})],
    ),
    "stop the pod that uses default/x": (
        [volume("v"), claim("x", mode="ReadWriteOncePod", volumeName="v"), other(volumes=mounts("x")), USER],
        [gone()],
    ),
    "use fewer volumes, or move a pod with volumes away": (
        [
            storage_class("disk"),
            attach_limit("a", 1),
            *(claim(n, "disk") for n in "xy"),
            other(volumes=mounts("y")),
            USER,
        ],
        [gone()],
    ),
    "uncordon it; and ask for at most 4 cpu": ([node("a", unschedulable=True), pod("p", 5)], [node("a"), pod("p", 4)]),
}


@pytest.mark.parametrize("remedy", CASES)
def test_taking_the_advice_makes_the_pod_fit(remedy):
    manifests, changes = CASES[remedy]
    assert Planner(node("a", "east"), *manifests).explain("p").failure.advice == [f"on a: {remedy}"]
    assert Planner(node("a", "east"), *manifests, *changes).explain("p").feasible == ["a"]


@pytest.mark.parametrize("free", [999, 1025, 5_000_000, (1 << 30) - 1, 3_333_333_333, (20 << 30) + 1])
def test_advice_on_memory_holds_as_printed(free):
    def explain(used, asked):
        return Planner(node("a"), other(asks={"memory": used}), pod("p", asks={"memory": asked})).explain("p")

    used, asked = (32 << 30) - free, 31 << 30
    words = explain(used, asked).failure.advice[0].split()
    assert explain(used, words[words.index("most") + 1]).feasible == ["a"]
    assert explain(used - quantity(words[words.index("free") + 1]).value, asked).feasible == ["a"]
