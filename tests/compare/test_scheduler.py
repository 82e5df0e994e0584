"""The engine against a live kube-scheduler, on seeded random clusters. A disagreement names its seed and pod."""

import pytest

from tests.compare.dice import HOSTNAME
from tests.compare.judge import Judge
from tests.compare.profiles import SCORES
from tests.compare.scenario import PREEMPTED, Scenario, prepare
from tests.lab import ControlPlane, objects, size, wait_for
from tests.lab.oracle import GATES, Oracle, held
from tests.plugins.support import Planner

pytestmark = [pytest.mark.compare, pytest.mark.lab]

PODS_A_CLUSTER = 100

VOLUME_AFFINITY = "node(s) didn't match PersistentVolume's node affinity"
VOLUME_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)
COMMON = [
    *(f"ranked by {plugin}" for plugin in SCORES),
    "preempted several",
    "scored with overhead",
    "scored with pod-level resources",
    "scored beside a resize",
    "scored by a custom profile",
    "spread by default",
    "had a namespace selector",
    "had an ephemeral volume",
    "went to its nominated node",
    "lost its nomination",
    "kept its nomination",
    "would not preempt",
    "node(s) didn't have free ports for the requested pod ports",
    "node(s) didn't find available persistent volumes to bind",
    VOLUME_AFFINITY,
    "node(s) didn't match pod affinity rules",
    "node(s) didn't match pod anti-affinity rules",
    "node(s) didn't match pod topology spread constraints",
    "node(s) exceed max volume count",
    "preempted against a budget",
    "met a nominated pod",
    "scored beside a terminating pod",
    "node(s) did not have enough free storage",
    "node(s) had no available volume zone",
    "node(s) didn't match scheduler-enforced node affinity",
    VOLUME_IN_USE,
    "pod has unbound immediate PersistentVolumeClaims",
    "persistentvolumeclaim X not found",
    "persistentvolume X not found",
    "persistentvolumeclaim X bound to non-existent persistentvolume X",
]
SINCE = {"scored beside a resize": 33, "scored with pod-level resources": 34, VOLUME_AFFINITY: 33, VOLUME_IN_USE: 34}
"""The minor version from which the API server keeps these fields, or kube-scheduler uses these words."""
RARE = [
    "preempted with a choice of nodes",
    "preempted a terminating pod",
    "node(s) didn't satisfy existing pods anti-affinity rules",
]


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(feature_gates=GATES) as cluster:
        prepare(cluster.api)
        yield cluster


def compare(judge, seeds, features):
    for seed in seeds:
        judge.run(seed, PODS_A_CLUSTER)
    print(*(f"{count:6} {feature}" for feature, count in judge.seen.most_common()), sep="\n")
    assert not judge.disagreements, "\n".join(judge.disagreements)
    assert [each for each in features if not judge.seen[each] and SINCE.get(each, 0) <= judge.minor] == []


def test_pods_judged_alone_get_the_same_nodes_messages_scores_and_victims(plane):
    compare(Judge(plane, acting=False), range(size(4, 40)), size(COMMON, COMMON + RARE))


def test_pods_bound_one_after_another_go_to_one_of_our_best_nodes(plane):
    # Ties are broken at random, so only the long run is sure to meet the rarer turns.
    features = size(["bound"], ["bound", "preempted with a choice of nodes", "preempted against a budget"])
    compare(Judge(plane, acting=True), range(100, 100 + size(2, 15)), features)


def test_a_pod_waits_for_its_terminating_victim_and_evicts_no_other(plane):
    api = plane.api
    Scenario.clear(api)
    api.create_all([objects.node(name) for name in "ab"])
    api.create(objects.pod("cheap", {"cpu": 8}, nodeName="a"))
    victim = objects.pod("leaving", {"cpu": 8}, nodeName="b", priorityClassName="middle")
    api.create(victim | {"status": {"conditions": [PREEMPTED]}})
    api.delete("Pod", "leaving", grace=86400)
    pod = api.create(held(objects.pod("p", {"cpu": 8}, priorityClassName="high")))
    with Oracle(plane) as oracle:
        oracle.nominate(pod, "b")
        answer = oracle.ask(pod)
    assert (answer.nominated, answer.candidates) == ("b", {})
    assert Planner(*api.list("Node"), *api.list("Pod"), answer.pod).victims() == {"p": ("b", ["leaving"])}


def test_a_pod_misled_by_a_terminating_sibling_preempts_again(plane):
    api, labels = plane.api, {"app": "db"}
    Scenario.clear(api)
    api.create(objects.node("a"))
    api.create(objects.pod("staying", labels=labels, nodeName="a", priorityClassName="low"))
    api.create(objects.pod("leaving", labels=labels, nodeName="a"))
    api.delete("Pod", "leaving", grace=86400)
    spread = {"maxSkew": 1, "minDomains": 2, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": labels}
    api.create(objects.pod("p", labels=labels, priorityClassName="high", topologySpreadConstraints=[spread]))
    assert Planner(*api.list("Node"), *api.list("Pod")).victims() == {"p": ("a", ["leaving", "staying"])}

    def marked():
        return [each["metadata"]["name"] for each in api.list("Pod") if PREEMPTED["reason"] in str(each["status"])]

    with plane.scheduler():
        for victim in "leaving", "staying":
            assert wait_for(marked, "a victim") == [victim]
            wait_for(lambda: "nominatedNodeName" in api.get("Pod", "p")["status"], "the nomination")
            api.delete("Pod", victim)
        assert wait_for(lambda: api.get("Pod", "p")["spec"].get("nodeName"), "the binding") == "a"


def test_an_empty_spread_selector_counts_nominated_pods_and_no_others(plane):
    api = plane.api
    Scenario.clear(api)
    api.create_all([objects.node(name) for name in "abc"])
    api.create(objects.pod("running", nodeName="b"))
    rival = api.create(held(objects.pod("rival", priorityClassName="high")))
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}
    pod = api.create(held(objects.pod("p", topologySpreadConstraints=[spread])))
    with Oracle(plane) as oracle:
        oracle.nominate(rival, "a")
        answer = oracle.ask(pod)
    planner = Planner(*api.list("Node"), *api.list("Pod"), answer.pod)
    assert planner.explain("p").feasible == sorted(answer.feasible) == ["b", "c"]
