import pytest

from tests.manifests.builders import make
from tests.objects import GPU, node, planner, pod, pods, topology

BIG = {"cpu": 64, "memory": "256Gi", "gpus": 8}
TOO_WIDE = pod("wide", 2, gpus=4)


def holding(*free):
    """A node whose NUMA nodes have these (CPUs, GPUs) free, with the pods that hold the rest."""
    taken = [(32 - cpus, 4 - gpus) for cpus, gpus in free]
    held = [pod(f"held-{i}", cpus, gpus=gpus, on="a") for i, (cpus, gpus) in enumerate(taken) if cpus]
    return [node("a", **BIG), topology("a", free), *held]


@pytest.mark.parametrize(
    ("objects", "total", "zones"),
    [
        ([*holding((30, 3), (32, 4)), pod("new", 2, gpus=2)], (1, 2, 5, 0), [(1, 2, 1, 0), (0, 0, 4, 0)]),
        (holding((0, 3), (32, 4)), (1, 0, 1, 6), [(1, 0, 0, 3), (0, 0, 1, 3)]),
        ([*holding((30, 1), (30, 1)), TOO_WIDE], (6, 0, 0, 2), [(3, 0, 0, 1), (3, 0, 0, 1)]),
        (holding((0, 4), (32, 4)), (0, 0, 8, 0), [(0, 0, 4, 0), (0, 0, 4, 0)]),
        ([node("a", **BIG), *pods("p", 2, memory="100Gi", gpus=1)], (0, 2, 0, 6), []),
        ([node("a", gpus=5), pod("two", gpus=2), pod("three", 99, gpus=3), pod("small", gpus=3)], (0, 5, 0, 0), []),
    ],
    ids=["planned", "no CPUs beside them", "too few in a zone", "nobody asks", "no memory left", "full"],
)
def test_gpus_are_used_planned_free_or_stranded(objects, total, zones):
    (occupancy,) = planner(objects).plan(nodes=True).nodes
    assert (occupancy.totals[GPU], [each[GPU] for each in occupancy.zones.values()]) == (total, zones)


def test_dra_gpus_go_by_their_driver():
    devices = [{"name": f"gpu-{index}"} for index in range(4)]
    spec = {"driver": "gpu.example.com", "nodeName": "a", "pool": {"name": "a"}, "devices": devices}
    request = {"name": "r", "exactly": {"deviceClassName": "gpu"}}
    (occupancy,) = (
        planner(
            node("a"),
            make("DeviceClass", "gpu"),
            make("ResourceSlice", "a", spec=spec),
            make("ResourceClaim", "c", spec={"devices": {"requests": [request]}}),
            pod("p", 3, resourceClaims=[{"name": "c", "resourceClaimName": "c"}]),
        )
        .plan(nodes=True)
        .nodes
    )
    assert (occupancy.totals["gpu.example.com"], occupancy.totals["cpu"]) == ((0, 1, 1, 2), (0, 3000, 5000, 0))


@pytest.mark.parametrize(
    ("objects", "total", "zones"),
    [
        ([node("a", **BIG), *pods("p", 2, cpu=2, memory="100Gi")], (0, 4, 0, 60), []),
        ([node("a", **BIG), *pods("p", 2, cpu=2, memory="100Gi"), pod("lean", 1)], (0, 5, 59, 0), []),
        (holding((12, 4), (12, 4)), (40, 0, 0, 24), [(20, 0, 0, 12)] * 2),
        ([node("a", **BIG)], (0, 0, 64, 0), []),
    ],
    ids=["no memory left", "room for a smaller pod", "too few in each zone", "nobody asks"],
)
def test_cpus_are_stranded_once_no_further_pod_fits(objects, total, zones):
    (occupancy,) = planner(objects).plan(nodes=True).nodes
    whole = [tuple(part // 1000 for part in each["cpu"]) for each in (occupancy.totals, *occupancy.zones.values())]
    assert whole == [total, *zones]
