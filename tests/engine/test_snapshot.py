import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow import Handle, Lister, NodeInfo, Placer, PodInfo, Snapshot, from_objects
from kubestow.api.dra import ResourceClaim, ResourceSlice
from kubestow.api.meta import convert, signature
from kubestow.engine.scheduling.explain import explain
from kubestow.engine.snapshot.usage import Usage
from kubestow.testing import make_handle, make_node, make_node_info, make_pod
from tests import objects
from tests.engine.mixes import mixed_cluster


def claim(name, uid="", allocated=False):
    results = [{"request": "r", "driver": "d", "pool": "a", "device": name}]
    status = {"allocation": {"devices": {"results": results}}} if allocated else {}
    return convert({"metadata": {"name": name, "namespace": "default", "uid": uid}, "status": status}, ResourceClaim)


def local_slice(node):
    return convert({"metadata": {"name": node}, "spec": {"driver": "d", "nodeName": node}}, ResourceSlice)


def test_a_shared_claim_is_listed_once_in_first_seen_order():
    shared, own = claim("shared", "1"), claim("own", "2")
    node = NodeInfo(make_node("a"), pods=[PodInfo(make_pod("p"), [shared]), PodInfo(make_pod("q"), [own, shared])])
    assert node.claims == [shared, own]
    node.remove_pod("default/q")
    assert node.claims == [shared]


def test_removing_a_pod_that_is_not_there_is_an_error_and_changes_nothing():
    node = make_node_info(make_node("a"), make_pod("p"))
    with pytest.raises(KeyError, match="default/q"):
        node.remove_pod("default/q")
    assert [each.key for each in node.pods] == ["default/p"]


def test_a_deep_copy_is_equal_and_shares_nothing():
    node = NodeInfo(make_node("a"), [local_slice("a")], [PodInfo(make_pod("p", {"cpu": 1}), [claim("c")])])
    twin = node.deep_copy()
    assert (twin.node, twin.slices, twin.claims, twin.pods[0].pod) == (
        node.node,
        node.slices,
        node.claims,
        node.pods[0].pod,
    )
    twin.node.labels["x"] = twin.pods[0].labels["x"] = twin.claims[0].labels["x"] = twin.slices[0].labels["x"] = "y"
    twin.add_pod(PodInfo(make_pod("q")))
    assert not any("x" in each.labels for each in (node.node, node.pods[0], node.claims[0], node.slices[0]))
    assert len(node.pods) == 1


def test_a_claim_is_deallocated_when_its_last_consumer_leaves():
    snapshot = make_handle(make_node("a")).snapshot
    for name in "pq":
        snapshot.add_pod(PodInfo(make_pod(name), [claim("c", allocated=True)]), "a")
    assert [each.name for each in snapshot.cluster.claims["default/c"].status.reserved_for] == ["p", "q"]
    snapshot.remove_pod("default/p")
    assert snapshot.cluster.claims["default/c"].status.allocation
    snapshot.remove_node("a")
    assert not snapshot.cluster.claims["default/c"].status.allocation


@pytest.mark.parametrize("view", ["nodes", "claims", "slices", "device_classes"])
def test_a_lister_without_a_delegate_fails(view):
    with pytest.raises(LookupError, match="lister not set in delegate"):
        getattr(Lister(), view)()


def test_a_lister_shows_whichever_snapshot_is_its_delegate():
    user = make_pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    first = make_handle(NodeInfo(make_node("a"), [local_slice("a")], [PodInfo(user, [claim("c")])])).snapshot
    lister = Lister(first)
    assert [[each.name for each in view] for view in (lister.nodes(), lister.slices(), lister.claims())] == [
        ["a"],
        ["a"],
        ["c"],
    ]
    assert lister.is_volume_claim_used("default/data")
    lister.delegate = make_handle(make_node("b")).snapshot
    assert (lister.node("b").name, lister.slices(), lister.is_volume_claim_used("default/data")) == ("b", [], False)
    lister.delegate = None
    assert not lister.is_volume_claim_used("default/data")


def test_a_commit_keeps_changes_only_as_part_of_the_fork_around_it():
    snapshot = Snapshot()
    snapshot.fork()
    snapshot.fork()
    snapshot.add_node(NodeInfo(make_node("a")))
    snapshot.commit()
    assert list(snapshot.rows) == ["a"]
    snapshot.revert()
    assert snapshot.nodes == []
    with pytest.raises(RuntimeError, match="not forked"):
        snapshot.revert()


def test_a_node_or_pod_cannot_be_added_twice():
    snapshot = make_handle(make_node_info(make_node("a"), make_pod("p"))).snapshot
    with pytest.raises(ValueError, match="node a"):
        snapshot.add_node(NodeInfo(make_node("a")))
    with pytest.raises(ValueError, match="default/p"):
        snapshot.add_pod(PodInfo(make_pod("p")), "a")


def test_setting_a_node_keeps_its_pods_and_changes_the_answers():
    handle = make_handle(make_node_info(make_node("a", {"cpu": 2}), make_pod("p", {"cpu": 2})))
    pod = PodInfo(make_pod("q", {"cpu": 1}))
    assert not handle.filter(pod).feasible.any()
    handle.snapshot.set_node(make_node("a", {"cpu": 3}))
    assert [Placer(handle).place(each).node for each in (pod, PodInfo(make_pod("r", {"cpu": 1})))] == ["a", None]


def test_pods_on_nodes_that_are_missing_are_named_in_a_warning():
    assert "default/p" in Snapshot(from_objects([objects.pod("p", on="gone")])).warnings[0]


def state(handle, probes):
    """All that a snapshot holds, and all that follows from it for some pods."""
    snapshot, cluster = handle.snapshot, handle.snapshot.cluster
    usage = snapshot.tracker(Usage)
    nodes = {
        name: (row, node.node, node.slices, [(p.pod, p.claims) for p in node.pods], snapshot.numa_states[row])
        for name, row in snapshot.rows.items()
        for node in [snapshot.node(name)]
    }
    free = {name: column[snapshot.alive].tolist() for name, column in usage.free.items() if np.any(column)}
    tables = [dict(table) for table in (cluster.claims, cluster.volumes, cluster.volume_claims, cluster.pdbs)]
    answers = [explain(handle, snapshot.pod_info(pod)) for pod in probes]
    return nodes, free, tables, dict(snapshot.numa_states.holdings), dict(snapshot.pod_rows), answers


STEPS = st.lists(
    st.tuples(st.sampled_from(["place", "place", "evict", "add", "remove", "set", "fork", "end"]), st.integers(0, 99)),
    max_size=25,
)


def apply(steps, handle, pending):
    snapshot, depth = handle.snapshot, 0
    for number, (step, pick) in enumerate(steps):
        nodes, placed = snapshot.nodes, sorted(snapshot.pod_rows)
        waiting = [pod for pod in pending if pod.key not in snapshot.pod_rows]
        if step == "place" and waiting:
            Placer(handle, diagnose=False).place(snapshot.pod_info(waiting[pick % len(waiting)]))
        elif step == "evict" and placed:
            snapshot.remove_pod(placed[pick % len(placed)])
        elif step == "add":
            snapshot.add_node(NodeInfo(make_node(f"extra-{number}", labels={objects.ZONE: f"z{pick % 4}"})))
        elif step == "remove" and nodes:
            snapshot.remove_node(nodes[pick % len(nodes)].name)
        elif step == "set" and nodes:
            snapshot.set_node(make_node(nodes[pick % len(nodes)].name, {"cpu": pick}))
        elif step == "fork":
            snapshot.fork()
            depth += 1
        elif step == "end" and depth:
            (snapshot.commit if pick % 2 else snapshot.revert)()
            depth -= 1


@given(st.integers(0, 30), STEPS)
def test_fork_then_revert_restores_the_snapshot_exactly(seed, steps):
    cluster = from_objects(mixed_cluster(seed, nodes=4, pods=14))
    pending, handle = list(cluster.pending.values()), Handle()
    with handle.using(Snapshot(cluster)):
        Placer(handle, diagnose=False).place_all(pending[:6])
        before = state(handle, pending[-3:])
        with handle.snapshot.trial():
            apply(steps, handle, pending[6:])
        assert state(handle, pending[-3:]) == before


def test_the_cluster_that_a_snapshot_was_made_from_stays_as_it_was():
    cluster = from_objects(mixed_cluster(1, nodes=4, pods=30))
    before, handle = signature(vars(cluster)), Handle()
    with handle.using(Snapshot(cluster)):
        assert any(each.devices for each in Placer(handle).place_all(cluster.pending.values()))
    assert signature(vars(cluster)) == before
