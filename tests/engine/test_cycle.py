"""The scheduling cycle, and what it promises to plugins."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kubestow
from kubestow import Handle, InputError, Invalidates, NodePlugin, Placer, Planner, PodInfo, Unschedulable
from kubestow.api import kinds
from kubestow.engine.scheduling.cycle import Outcome, SchedulingCycle
from kubestow.live import Change, LiveCache, SchedulerCache
from kubestow.live.node_topology import TopologyRules
from kubestow.testing import make_handle, make_node, make_pod
from tests.lab import objects


class Licences(NodePlugin):
    name = "Licences"

    def __init__(self, count):
        self.count, self.held = count, set()

    def reserve(self, pod, node, snapshot):
        if len(self.held) == self.count:
            raise Unschedulable("no licence is left")
        self.held.add(pod.key)

    def unreserve(self, pod, node, snapshot):
        self.held.discard(pod.key)


def pods(*cpus):
    return [PodInfo(make_pod(f"p{index}", {"cpu": each})) for index, each in enumerate(cpus)]


def test_a_set_of_pods_is_assumed_whole_or_not_at_all():
    licences = Licences(9)
    handle = make_handle(make_node("a"), make_node("b"), plugins=(licences,))
    results = SchedulingCycle(handle).schedule(pods(5, 5, 5, 1))
    assert [each.outcome for each in results] == [Outcome.UNSCHEDULABLE] * 4
    assert results[2].message == "0/2 nodes are available: 2 Insufficient cpu."
    assert results[0].message == f"it is scheduled only together with default/p2: {results[2].message}"
    assert (handle.snapshot.pod_rows, licences.held) == ({}, set())
    results = SchedulingCycle(handle).schedule(pods(5, 5, 1))
    assert [each.assignment.node for each in results] == ["a", "b", "a"]
    assert licences.held == handle.snapshot.pod_rows.keys()


def test_a_node_that_is_not_permitted_gives_way_to_the_next_best():
    handle, [pod] = make_handle(make_node("a"), make_node("b")), pods(1)
    assert SchedulingCycle(handle, permit=lambda pod, rows: rows == 1).select(pod).assignment.node == "b"
    assert SchedulingCycle(handle, permit=lambda pod, rows: rows < 0).select(pod).outcome is Outcome.NOT_PERMITTED


def test_no_question_leaves_a_plugin_changed():
    licences = Licences(2)
    running = objects.pod("running", {"cpu": 1}, nodeName="a")
    running["metadata"]["annotations"] = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    cluster = kubestow.from_objects([objects.node("a"), objects.node("b"), objects.pod("p", {"cpu": 1}), running])
    planner = Planner(cluster, Handle(plugins=[licences]))
    for _ in range(2):
        assert planner.capacity("default/p").result.copies.total() == 2
        assert licences.held == set()
        assert planner.plan(scale_down=True).placements[0].node
        assert licences.held == set()
        assert planner.drain("a").result[0].moves
        assert licences.held == set()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["fork", "revert", "commit", 0, 1, 2, 3]), max_size=25))
def test_a_plugin_holds_exactly_what_the_placed_pods_reserved(steps):
    licences, waiting = Licences(3), pods(1, 1, 1, 1)
    handle = make_handle(make_node("a"), plugins=(licences,))
    snapshot = handle.snapshot
    for step in steps:
        if isinstance(step, str):
            if step == "fork" or snapshot.journal.marks:
                getattr(snapshot, step)()
        elif waiting[step].key in snapshot.pod_rows:
            snapshot.remove_pod(waiting[step].key)
        else:
            Placer(handle).place(waiting[step])
        assert licences.held == snapshot.pod_rows.keys()


@pytest.mark.parametrize("bound", [False, True])
def test_a_failed_bind_unreserves_and_a_confirmed_one_does_not(bound):
    licences, cache = Licences(1), SchedulerCache(LiveCache(None, []), TopologyRules())
    handle, pod = Handle(plugins=[licences]), make_pod("p")
    pod = pod.replace(metadata=pod.metadata.replace(uid="p"))
    cache.update([Change(kinds.NODE, None, make_node("a"))])
    with handle.using(cache.snapshot):
        cache.assume(*SchedulingCycle(handle).schedule([PodInfo(pod)]))
    assert licences.held == {pod.key}
    if bound:
        cache.update([Change(kinds.POD, pod, cache.assumed_pod("p"))])
    cache.forget("p")
    assert licences.held == ({pod.key} if bound else set())


def test_a_plugin_with_a_built_in_name_is_reported():
    class Namesake(NodePlugin):
        name = "NodeResourcesFit"

    cluster = kubestow.from_objects([objects.node("a"), objects.pod("p", {"cpu": 1})])
    [warning] = Planner(cluster, Handle(plugins=[Namesake()])).plan().warnings
    assert "NodeResourcesFit replaces the built-in plugin" in warning
    assert Handle(strategy="pack").warnings == []
    with pytest.raises(InputError, match="two plugins named Licences"):
        Handle(plugins=[Licences(1), Licences(2)])


def test_pods_that_differ_in_a_declared_annotation_share_no_result():
    class Pinned(NodePlugin):
        name, reads, reads_annotations, invalidates = "Pinned", (), ("example.com/node",), Invalidates.NOTHING

        def filter(self, pod, node):
            return None if pod.pod.metadata.annotations["example.com/node"] == node.name else "another node"

    handle = make_handle(make_node("a"), make_node("b"), plugins=(Pinned(),))
    wanted = [pod.annotated({"example.com/node": node}) for pod, node in zip(pods(1, 1, 1), "bba", strict=True)]
    assert [Placer(handle).place(pod).node for pod in wanted] == ["b", "b", "a"]
    assert len({handle.equivalence_key(pod.pod) for pod in wanted}) == 2
