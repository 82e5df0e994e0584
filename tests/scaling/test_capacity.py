from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow import Handle, Planner, Plugin, from_objects
from tests.engine.mixes import mixed_cluster
from tests.objects import node, planner, pod, topology


def test_capacity_counts_by_node_and_names_what_runs_out():
    objects = [
        node("numa", cpu=64, gpus=8),
        topology("numa"),
        node("plain", cpu=64, gpus=8),
        node("tiny"),
        pod("p", 20),
    ]
    found = planner(objects).capacity("default/p").result
    assert (found.copies, found.certainty) == ({"numa": 2, "plain": 3}, "unverified")
    assert found.stopped_by["numa"] == ["node(s) would reject the pod with TopologyAffinityError"]
    assert found.stopped_by["plain"] == found.stopped_by["tiny"] == ["Insufficient cpu"]


def test_capacity_of_a_running_pod_leaves_it_in_place():
    found = planner(node("n"), pod("p", "100m", "10Gi", on="n")).capacity("default/p").result
    assert (found.copies, found.first_to_run_out) == ({"n": 2}, "Insufficient memory")


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_capacity_is_what_placing_the_copies_one_by_one_gives(seed):
    cluster = from_objects(mixed_cluster(seed, nodes=3, pods=4))
    one_by_one = Handle(plugins=[type("Idle", (Plugin,), {"name": "Idle"})()])
    for key in cluster.pending:
        assert Planner(cluster).capacity(key).result == Planner(cluster, one_by_one).capacity(key).result
