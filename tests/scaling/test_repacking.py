import json

import pytest

from tests.objects import GPU, added_nodes, budget, group, layout, node, planner, pod, topology, unplaced


def fragmented(holdings=True, **changes):
    """Each NUMA node has one GPU too few: one holds two small pods, the other one."""
    zones = {"x": 0, "y": 0, "z": 1}
    held = {f"uid-{name}": {str(zone): {GPU: "1"}} for name, zone in zones.items()}
    attributes = {"podHoldings": json.dumps(held)} if holdings else {}
    size = {"cpu": 64, "gpus": 8}
    running = [pod(name, gpus=1, on="n", **changes.get(name, {})) for name in zones]
    nodes = [
        group("a", topology=layout(), **size),
        node("n", "a", **size),
        topology("n", [(32, 2), (32, 3)], **attributes),
    ]
    return [*nodes, *running, pod("wide", gpus=4)]


@pytest.mark.parametrize(
    ("objects", "evicted", "wanted"),
    [
        (fragmented(), ["z"], {}),
        (fragmented(z={"owner": "Job"}), ["x", "y"], {}),
        (fragmented(z={"owner": None}, x={"owner": None}), [], {"a": 1}),
        ([*fragmented(z={"owner": None}, x={"app": "web"}, y={"app": "web"}), budget("web", 1)], [], {"a": 1}),
        (fragmented(holdings=False), ["x", "y"], {}),
    ],
    ids=["fewest", "not a GPU job", "nothing safe", "not over budget", "the worst case without holdings"],
)
def test_repacking_takes_the_place_of_a_scale_up(objects, evicted, wanted):
    assert added_nodes(planner(objects).plan()) == {"a": 1}
    plan = planner(objects).plan(repack=True)
    moves = [move for each in plan.repackings for move in each.moves]
    assert ([move.placement.pod.name for move in moves], added_nodes(plan), unplaced(plan)) == (evicted, wanted, [])
    assert all(move.placement.node == "n" for move in moves)
