"""Turns that a nomination gives to kube-scheduler's answers, too rare for the short comparison to meet."""

import pytest

from tests.compare.dice import HOSTNAME
from tests.plugins.support import REQUIRED, Planner, claim, mounts, node, pod, volume

ON_A = {"nominatedNodeName": "a"}
AVOIDING_ALL = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {}}]}}


@pytest.mark.parametrize(
    ("rival", "own"),
    [({"affinity": AVOIDING_ALL}, {}), ({"volumes": mounts("x")}, {"volumes": mounts("x")})],
    ids=["anti-affinity", "ReadWriteOncePod"],
)
def test_a_filter_with_nothing_else_to_check_overlooks_a_nominated_pod(rival, own):
    others = node("a"), volume("v"), claim("x", mode="ReadWriteOncePod", volumeName="v"), pod("p", **own)
    assert Planner(*others, pod("rival", status=ON_A, **rival)).explain("p").feasible == ["a"]
    assert Planner(*others, pod("rival", nodeName="a", **rival)).explain("p").feasible == []


def test_the_plugin_that_rejects_the_nominated_node_is_named_with_those_that_narrow():
    only_a = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]}
    planner = Planner(node("a"), node("b"), pod("p", 5, status=ON_A, affinity={"nodeAffinity": {REQUIRED: only_a}}))
    assert planner.explain("p").rejected["b"] == ["node(s) didn't satisfy plugin(s) [NodeAffinity NodeResourcesFit]"]


def test_a_lost_nomination_shows_in_no_message():
    wide = pod("wide", 3, status=ON_A, priority=5, asks={"example.com/fpga": 1})
    other = pod("other", 1, priority=5, asks={"example.com/fpga": 1})
    placements = Planner(node("a"), pod("low", 1, nodeName="a"), other, wide).plan()
    messages = {each.message for each in placements.values()}
    assert messages == {"0/1 nodes are available: 1 Insufficient example.com/fpga."}
