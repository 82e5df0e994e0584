"""`--strategy pack` in both live roles, on a real API server. Without it, each pod here goes to the emptier node."""

import pytest

from tests.dra import building as b
from tests.lab import ControlPlane, objects
from tests.scheduler.support import (
    GPU,
    install_roles,
    install_topologies,
    start_extender,
    start_scheduler,
    wait_until_bound,
)


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane() as cluster:
        install_topologies(cluster)
        install_roles(cluster)
        cluster.api.create(b.device_class())
        yield cluster


def counted(name, scheduler):
    """One GPU is left on `best`, with a pod of four as the rest of the workload mix."""
    own = {"nodeSelector": {"pool": name}, "schedulerName": scheduler}
    nodes = [objects.node(f"{name}-{each}", {GPU: "4"}, labels={"pool": name}) for each in ("empty", "full", "best")]
    running = [
        objects.pod(f"{name}-{each}", {"cpu": "4500m", GPU: gpus}, nodeName=f"{name}-{each}", **own)
        for each, gpus in (("full", 4), ("best", 3))
    ]
    return nodes + running, [objects.pod(name, {"cpu": "100m", GPU: 1}, **own)]


def claimed(name, scheduler):
    """`best` is the smaller node, but its CPUs are of no use to a GPU."""
    allocatables = {"gpus": {"cpu": "16"}, "best": {"cpu": "8"}}
    nodes = [
        objects.node(f"{name}-{each}", allocatable, labels={"pool": name}) for each, allocatable in allocatables.items()
    ]
    own = {"nodeSelector": {"pool": name}, "schedulerName": scheduler}
    return [*nodes, b.resource_slice(f"{name}-gpus", b.gpus(2))], [objects.pod(name, {"cpu": "6500m"}, **own)]


@pytest.mark.lab
@pytest.mark.parametrize("role", ["scheduler", "extender"])
@pytest.mark.modern
def test_a_live_role_packs(cluster, role):
    scheduler = "kubestow" if role == "scheduler" else "default-scheduler"
    cases = {f"{role}-{case.__name__}": case for case in (counted, claimed)}
    built = {name: case(name, scheduler) for name, case in cases.items()}
    cluster.api.create_all([each for there, _ in built.values() for each in there])
    if role == "scheduler":
        start_scheduler(cluster, "--strategy=pack")
    else:
        cluster.scheduler(start_extender(cluster, "--strategy=pack").configuration)
    cluster.api.create_all([each for _, coming in built.values() for each in coming])
    assert [wait_until_bound(cluster, name) for name in cases] == [f"{name}-best" for name in cases]
