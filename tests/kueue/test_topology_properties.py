"""Whatever is asked of whichever racks, an assignment is whole, fits its nodes and keeps to its levels."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.api.gang import Slice, TopologyRequest
from kubestow.api.kueue.objects import ResourceFlavor
from kubestow.api.kueue.queued import QueuedPodSet
from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.engine.kueue.domains import DomainTree, FreeResources
from kubestow.engine.kueue.topology import TopologyDoesNotFit, assign_topology
from tests.gangs.builders import BLOCK, RACK
from tests.lab import size
from tests.objects import HOST

LEVELS = BLOCK, RACK, HOST


def asking(cpu):
    return convert({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}, Pod)


def tree_of(nodes):
    made = [
        {
            "metadata": {"name": f"n{index}", "labels": {BLOCK: f"b{block}", RACK: f"r{rack}", HOST: f"n{index}"}},
            "status": {"allocatable": {"cpu": cpu, "pods": 99}},
        }
        for index, (block, rack, cpu) in enumerate(nodes)
    ]
    return DomainTree(ResourceFlavor(), LEVELS, FreeResources(convert(made, list[Node])))


@settings(max_examples=size(150, 5_000))
@given(
    nodes=st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2), st.integers(0, 7)), min_size=1, max_size=9),
    mode=st.sampled_from(["required", "preferred", ""]),
    level=st.integers(0, 1),
    slices=st.sampled_from([(), (Slice(2, RACK),), (Slice(2, HOST),), (Slice(4, RACK), Slice(2, HOST))]),
    runs=st.integers(1, 5),
    leader_cpu=st.integers(0, 4),
)
def test_an_assignment_is_whole_and_fits(nodes, mode, level, slices, runs, leader_cpu):
    tree, count = tree_of(nodes), runs * (slices[0].size if slices else 1)
    request = TopologyRequest(slices=slices, **{mode: LEVELS[level]} if mode else {})
    workers, leader = QueuedPodSet("w", asking(1), count, topology=request), QueuedPodSet("l", asking(leader_cpu), 1)
    try:
        shares = assign_topology(tree, workers, leader if leader_cpu else None)
    except TopologyDoesNotFit:
        room = Counter()
        for *path, cpu in nodes:
            room[tuple(path[: level + 1]) if mode == "required" else ()] += cpu
        assert leader_cpu or slices or max(room.values()) < count
        return
    paths = [tree.values[-1][each.domain] for each in shares]
    assert (sum(each.pods for each in shares), sum(each.leader for each in shares)) == (count, bool(leader_cpu))
    assert len(set(paths)) == len(paths)
    assert mode != "required" or len({path[: level + 1] for path in paths}) == 1
    for path, each in zip(paths, shares, strict=True):
        assert each.pods + each.leader * leader_cpu <= nodes[int(path[-1][1:])][2]
    for layer in slices:
        pods = Counter()
        for path, each in zip(paths, shares, strict=True):
            pods[path[: LEVELS.index(layer.required) + 1]] += each.pods
        assert not any(each % layer.size for each in pods.values())
