"""Which node and which device `pack` takes, in cases small enough to see the answer."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from kubestow.api.errors import InputError
from kubestow.api.scheduler_config import PluginEntry, PluginSet, Profile, SchedulerConfig
from kubestow.cli import main
from kubestow.engine.packing.fragmentation import MEAN_MISSES, by_size
from kubestow.engine.scheduling.handle import Handle
from tests.dra import building as b
from tests.objects import GPU, group, node, planner, pod, pods, topology


def first_place(*objects, strategy="pack", config=None):
    return planner(*objects, handle=Handle(config, strategy=strategy)).plan().placements[0].node


def preferring(name):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    preferred = [{"weight": 100, "preference": term}]
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}}


def renamed(objects, resource):
    return json.loads(json.dumps(objects).replace(GPU, resource))


WHOLE_NODE = [
    [node("default", gpus=4), node("pack", gpus=4), pod("old", gpus=1, on="pack")],
    [pod("p", gpus=1), pod("large", gpus=4)],
]
CASES = {
    "a whole node is kept for a large pod": WHOLE_NODE,
    "and so for AMD's GPUs": renamed(WHOLE_NODE, "amd.com/gpu"),
    "and for an unknown vendor's": renamed(WHOLE_NODE, "example.com/gpu"),
    "and for a large pod like one that runs": [
        [*WHOLE_NODE[0], node("full", gpus=4), pod("large", gpus=4, on="full"), pod("p", gpus=1)]
    ],
    "a whole NUMA node is kept, though the totals are equal": [
        [node("default", cpu=64, gpus=8), topology("default", [(32, 4), (32, 0)])],
        [node("pack", cpu=64, gpus=8), topology("pack", [(32, 2), (32, 2)])],
        [pod(f"on-{name}-{n}", gpus=2, on=name) for name in ("default", "pack") for n in range(2)],
        [pod("p", 4, gpus=2), pod("large", 4, gpus=4)],
    ],
    "CPUs are left for the GPUs beside them": [
        [node("default", cpu=32, gpus=4), node("pack", cpu=16), pod("p", 12), *pods("train", 4, 8, gpus=1)]
    ],
    "even before any pod has asked for a GPU": [[node("default", cpu=32, gpus=4), node("pack", cpu=16), pod("p", 12)]],
    "and so is memory": [
        [node("default", memory="128Gi", gpus=4), node("pack", memory="64Gi")],
        [pod("p", memory="48Gi"), *pods("train", 4, memory="32Gi", gpus=1)],
    ],
    "the model that others insist on is left to them": [
        [node("default", "rare", gpus=2), node("pack", "plain", gpus=2)],
        [pod("p", gpus=1), *pods("choosy", 2, gpus=1, nodeSelector={"pool": "rare"})],
    ],
    "a preference does not outweigh it": [WHOLE_NODE[0], [pod("p", gpus=1, **preferring("default")), WHOLE_NODE[1][1]]],
    "hundreds of shares on a node are no obstacle": [
        *renamed([node("default", cpu=32, gpus=400), node("pack", cpu=16)], "nvidia.com/gpu.shared"),
        *renamed([pod("p", 12), pod("small", "80m", "10Mi", gpus=1)], "nvidia.com/gpu.shared"),
    ],
}


@pytest.mark.parametrize("objects", CASES.values(), ids=CASES)
@pytest.mark.parametrize("strategy", ["default", "pack"])
def test_each_strategy_takes_the_node_of_its_name(objects, strategy):
    assert first_place(*objects, strategy=strategy) == strategy


@pytest.mark.parametrize("gpus", [0, 1])
def test_the_other_scores_break_ties(gpus):
    assert first_place([node(name, gpus=4 * gpus) for name in "abc"], pod("p", gpus=gpus, **preferring("b"))) == "b"


@pytest.mark.parametrize("point", ["score", "multiPoint"])
def test_it_decides_first_whatever_a_profile_weighs_and_disables(point):
    heavy = PluginSet((PluginEntry("NodeResourcesFit", 100_000),), (PluginEntry("*"),))
    assert first_place(*WHOLE_NODE, config=SchedulerConfig((Profile(plugins={point: heavy}),))) == "pack"


def test_new_nodes_are_packed_too():
    wanted = [*pods("small", 4, gpus=1), *pods("large", 2, gpus=4)]
    plan = planner(group("gpu", 1, gpus=4), wanted, handle=Handle(strategy="pack")).plan()
    assert len({each.node for each in plan.placements}) == len(plan.scale_up[0].nodes) == 3


def test_an_unknown_strategy_is_rejected():
    with pytest.raises(InputError, match="no strategy tight; choose default or pack"):
        Handle(strategy="tight")


@pytest.mark.parametrize("strategy", ["default", "pack"])
def test_plan_takes_the_flag(strategy, tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": WHOLE_NODE[0] + WHOLE_NODE[1]}))
    result = CliRunner().invoke(main, ["plan", str(path), "--strategy", strategy, "-o", "json"])
    placed = {each["name"]: each["node"] for each in json.loads(result.stdout)["pods"]}
    assert placed == {"p": strategy, "large": "default" if strategy == "pack" else None}


def test_fragmentation_follows_the_pods_to_the_end():
    """With pods of 2 and 3, a hole of 4 takes both sizes, but only two pods of 2 fill it."""
    left = by_size(np.array([2, 3]), np.ones(2), 4)
    of_two = 2 / (MEAN_MISSES + 1)
    assert left.tolist() == pytest.approx([0, 1, of_two, 1 / 2, (of_two + 1) / 2])


def world(devices, *objects, **options):
    items = [b.device_class(), b.node("a"), b.resource_slice("a", devices), *objects]
    return b.World(items, b.ALPHA, strategy="pack", **options)


def share(amount):
    return b.subrequest(capacity={"requests": {"memory": str(amount)}})


def held(device, amount):
    return b.allocated(device, "a", device, shareID=device, consumedCapacity={"memory": str(amount)})


@pytest.mark.parametrize(("choose_devices", "want"), [(True, "gpu-1"), (False, "gpu-0")])
def test_a_share_goes_where_the_rest_can_be_used_and_not_where_it_fits_tightest(choose_devices, want):
    """gpu-0 has 4 left and gpu-1 has 7. A share of 3 leaves a useless 1 of the first, and 4 of the second."""
    devices = b.gpus(2, capacity={"memory": "10"}, allowMultipleAllocations=True)
    later = [each for name in "qr" for each in b.asking(name, share(4))]
    given = held("gpu-0", 6), held("gpu-1", 3), *b.asking("p", share(3)), *later
    assert world(devices, *given, choose_devices=choose_devices).devices("p") == [want]


def zoned(count=8):
    return [b.device(f"gpu-{index}", {"numa": index // 4}) for index in range(count)]


def test_whole_devices_are_taken_from_the_numa_node_that_is_already_broken():
    large = b.asking("large", b.subrequest(4), constraints=[b.same("numa")])
    found = world(zoned(), b.allocated("old", "a", "gpu-4"), *b.asking("p", b.subrequest(2)), *large)
    assert found.devices("p") == ["gpu-5", "gpu-6"]
    assert found.devices("large") == ["gpu-0", "gpu-1", "gpu-2", "gpu-3"]


def test_the_order_of_devices_never_costs_a_preferred_subrequest():
    second = [b.subrequest(1, f'device.attributes["{b.DRIVER}"].numa == 1'), b.subrequest()]
    large = b.asking("large", b.subrequest(4), constraints=[b.same("numa")])
    assert world(zoned(5), *b.asking("p", b.subrequest(), second), *large).devices("p") == ["gpu-0", "gpu-4"]


def test_large_devices_are_left_to_the_claims_that_need_them():
    small = b.node("b"), b.resource_slice("b", b.gpus(2, capacity={"memory": "24Gi"}))
    needy = b.subrequest(1, f'device.capacity["{b.DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0')
    claims = *b.asking("p", b.subrequest()), *b.asking("q", needy), *b.asking("r", needy)
    assert world(b.gpus(2, capacity={"memory": "80Gi"}), *small, *claims).place("p").node == "b"


def test_claims_that_cannot_be_met_do_not_disturb_the_others():
    odd = (
        *b.asking("unknown", b.subrequest(of="none")),
        *b.asking("broken", b.subrequest(1, "device.attributes.x.y")),
        b.pod("lost"),
    )
    found = world(b.gpus(2), *odd, *b.asking("p", b.subrequest()))
    assert found.devices("p") == ["gpu-0"]
    assert not any(found.place(name).node for name in ("unknown", "broken", "lost"))


def test_it_says_that_it_does_not_pack_partitions():
    devices = b.gpus(2, consumesCounters=[{"counterSet": "card", "counters": b.counters(memory=1)}])
    whole = b.resource_slice("a", devices, sharedCounters=[{"name": "card", "counters": b.counters(memory=2)}])
    found = b.World([b.device_class(), b.node("a"), whole, *b.asking("p", b.subrequest())], b.ALPHA, strategy="pack")
    assert found.devices("p") == ["gpu-0"]
    assert found.warned("leaves partitionable devices to the default order")
