"""Both roles with the plugin on, a real API server, and the shipped rights."""

import json
from contextlib import ExitStack

import pytest

from kubestow.api import crane
from tests.cpu_policy.lab import annotated, events, install, result_of
from tests.cpu_policy.support import PLUGIN, result, topology
from tests.lab import KUBESTOW, objects, wait_for
from tests.scheduler.support import NAME, node_of, start_extender, start_scheduler, wait_until_bound, wait_until_told

SHORT = "node(s) had insufficient resource of NUMA node"


@pytest.fixture(scope="module")
def plane(shared_cluster):
    return install(shared_cluster)


@pytest.mark.parametrize("role", ["scheduler", "extender"])
def test_pods_are_bound_with_their_zones_and_no_zone_is_given_twice(plane, role):
    api = plane.api

    def create(name, cpus, policy="exclusive"):
        spec = {"schedulerName": NAME if role == "scheduler" else "default-scheduler", "nodeSelector": {"role": role}}
        return api.create(annotated(f"{role}-{name}", cpus, policy, **spec))["metadata"]["name"]

    api.create(objects.node(role, {"cpu": "32"}, labels={"role": role}))
    with ExitStack() as stack:
        process = stack.enter_context((start_scheduler if role == "scheduler" else start_extender)(plane, plane.plugin))
        if role == "extender":
            stack.enter_context(plane.scheduler(process.configuration))
        burst = [create(str(number), 3) for number in range(3)]
        for name in burst:
            wait_until_told(plane, name, "node(s) failed to get NRT")

        api.create(topology(role, 4, 4))
        wait_for(lambda: sum(bool(node_of(plane, name)) for name in burst) >= 2, "two binds")
        [waiting] = [name for name in burst if not node_of(plane, name)]
        wait_until_told(plane, waiting, SHORT)
        holders = {result_of(plane, name): name for name in burst}
        assert holders.keys() == {result(node0=3), result(node1=3), None}

        api.delete("Pod", holders[result(node1=3)], grace=0)
        wait_until_bound(plane, waiting)
        assert result_of(plane, waiting) == result(node1=3)

        if role == "scheduler":
            wait_until_bound(plane, odd := create("odd", 1, "fast"))
            assert wait_for(lambda: events(plane, odd).get("InvalidCPUPolicy")) == crane.UNKNOWN_POLICY


def test_the_planner_reads_zones_and_results_back_from_a_snapshot_of_the_cluster(plane):
    plane.api.create_all([objects.node("live", labels={"role": "live"}), topology("live", 4, 3)])
    held = annotated("held", 2, "numa", nodeName="live")
    held["metadata"]["annotations"][crane.RESULT] = result(node0=2)
    plane.api.create_all([held, annotated("asking", 2, "exclusive", nodeSelector={"role": "live"})])
    plane.run(*KUBESTOW, "snapshot", file := plane.scratch("cluster.json"))
    answer = plane.run(*KUBESTOW, "explain", file, "--pod=asking", "-o", "json", plane.plugin)
    [found] = json.loads(answer.stdout)["pods"]
    assert (found["cpuZones"], found["cpusDecidedBy"]["live"]) == ({"live": {"node1": 2}}, PLUGIN)
