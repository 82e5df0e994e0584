import threading
import time

import pytest

from tests.autoscaler.cloud import CLOUDS, TAINT, CapiCloud, Group, GrpcCloud
from tests.autoscaler.support import (
    Autoscaler,
    Tap,
    budget,
    delete_deployment,
    deployment,
    opt_in,
    reasons,
    running,
    status_of,
    tainted,
)
from tests.lab import objects, size, wait_for

pytestmark = pytest.mark.lab
STEPS = {
    CapiCloud: ["record size", "scale", "taint", "untaint", "eviction", "record deletion", "mark", "unmark", "scale"],
    GrpcCloud: ["record size", "grow", "taint", "untaint", "eviction", "record deletion", "delete"],
}
RISKIEST = {CapiCloud: ["record size", "mark"], GrpcCloud: ["grow", "eviction", "delete"]}


def node_names(api):
    return sorted(each["metadata"]["name"] for each in api.list("Node"))


@pytest.mark.parametrize("front", CLOUDS)
def test_a_kill_after_each_step_leaves_no_extra_machine_no_wrong_deletion_no_taint_and_no_broken_budget(world, front):
    """Each kind of write is, the first time, the last thing that the process does; it never hears the answer."""
    api, group, killed, dead = world.api, Group("pool", target=1), [], threading.Event()
    phase, fewest, killing = "up", 4, threading.Lock()

    steps = size(RISKIEST[front], [*STEPS[front], "record acceptance"])

    def kill(step):
        if step in steps and (phase, step) not in killed:
            with killing:
                killed.append((phase, step))
                autoscaler.process.kill()
                dead.set()

    def until(condition):
        def revived():
            nonlocal fewest
            with killing:
                if dead.is_set():
                    dead.clear()
                    autoscaler.process.start()
                assert autoscaler.process.running
            fewest = min(fewest, len(running(api, "web"))) if phase == "down" else fewest
            return condition()

        wait_for(revived, timeout=180, interval=0.1)

    with front(world, [group]) as cloud, Tap(world) as tap:
        # The oldest machine is the one that the cloud deletes when it is not told which.
        [oldest] = wait_for(lambda: node_names(api))
        api.create(objects.pod("precious", {"cpu": "100m"}, nodeName=oldest))
        opt_in(cloud, "pool")
        api.create(budget("web", maxUnavailable=1))
        api.create(deployment("ballast", 4, {"cpu": 3}))
        wait_for(lambda: sum("Unschedulable" in str(pod) for pod in api.list("Pod")) == 3)
        tap.after = cloud.after_call = kill
        with Autoscaler(cloud, kubeconfig=tap.kubeconfig) as autoscaler:
            until(lambda: len(running(api, "ballast")) == 4)
            # There is room for one on each node, and those that are evicted go to the oldest.
            home = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [oldest]}]}
            preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": home}]}
            api.create(deployment("web", 4, {"cpu": "600m"}, affinity={"nodeAffinity": preference}))
            until(lambda: len(running(api, "web")) == 4)
            assert group.made == 4

            phase = "down"
            delete_deployment(api, "ballast")
            api.patch("NodeGroup", "pool", {"spec": {"scaleDown": True}})
            until(lambda: cloud.sizes() == {"pool": (1, 1)} and not status_of(cloud, "pool").get("deletions"))
            until(lambda: len(running(api, "web")) == 4 and not dead.is_set())
            autoscaler.let_pass(3)

        assert sorted(step for _, step in killed) == sorted(steps)
        assert set(tap.writes) <= {*STEPS[front], "record acceptance", "status", "event"}
        assert (group.made, node_names(api), tainted(api)) == (4, [oldest], [])
        assert list(cloud.deleted.values()) == [{"tainted": True, "pods": []}] * 3
        assert fewest >= 3
        assert front is GrpcCloud or not cloud.marked()


def test_the_taint_comes_off_on_each_failure_and_on_a_stop_and_no_other_taint_does(world):
    api = world.api
    with GrpcCloud(world, [Group("pool", target=3)]) as cloud, Tap(world) as tap:
        wait_for(lambda: len(node_names(api)) == 3)
        spare, home, foreign = node_names(api)
        api.patch("Node", foreign, {"spec": {"taints": [{"key": TAINT, "value": "1", "effect": "NoSchedule"}]}})
        api.create(objects.pod("precious", {"cpu": "100m"}, nodeName=home))
        api.create(deployment("web", 2, {"cpu": "600m"}))
        wait_for(lambda: sorted(running(api, "web")) == [spare, home])
        opt_in(cloud, "pool")
        with Autoscaler(cloud, "--max-pod-eviction-time=1s", kubeconfig=tap.kubeconfig) as autoscaler:

            def given_up(why):
                autoscaler.wait_for(lambda: why in autoscaler.process.output(), why)
                seen = len(tap.writes)
                autoscaler.wait_for(lambda: "untaint" in tap.writes[seen - 2 :])

            autoscaler.let_pass(4)
            assert "taint" not in tap.writes, "scale-down needs an opt-in of its own"

            def arrive(step):
                if step == "taint" and not api.get("Pod", "latecomer"):
                    api.create(objects.pod("latecomer", nodeName=spare))

            tap.after = arrive
            api.patch("NodeGroup", "pool", {"spec": {"scaleDown": True}})
            given_up("given up: pod default/latecomer")
            assert "eviction" not in tap.writes

            tap.after, tap.before = lambda step: None, lambda step, path: step == "eviction" and 429
            api.delete("Pod", "latecomer")
            given_up("cannot be evicted")

            autoscaler.wait_for(lambda: spare in tainted(api))
            tap.before = lambda step, path: 429 if step == "eviction" else "/services" in path and 403
            service = {"metadata": {"name": "stir"}, "spec": {"ports": [{"port": 80}]}}
            api.create({"apiVersion": "v1", "kind": "Service", **service})
            autoscaler.wait_for(lambda: "Service is not in sync" in str(autoscaler.status()["halted"]))
            assert tainted(api) == [foreign]
            tap.before = lambda step, path: step == "eviction" and 429

            autoscaler.wait_for(lambda: spare in tainted(api))
            assert autoscaler.process.stop() == 0
        assert (tainted(api), cloud.calls, len(running(api, "web"))) == ([foreign], [], 2)
        assert "ScaleDownFailed" in reasons(api)


def test_pods_under_one_budget_leave_one_after_another(world):
    api = world.api
    with GrpcCloud(world, [Group("pool", target=1)]) as cloud, Tap(world) as tap:
        wait_for(lambda: node_names(api))
        api.create(deployment("web", 3, {"cpu": "300m"}))
        api.create(budget("web", maxUnavailable=1))
        wait_for(lambda: len(running(api, "web")) == 3)
        api.create(objects.node("home"))
        opt_in(cloud, "pool", scaleDown=True)
        unavailable = []
        tap.after = lambda step: step == "eviction" and unavailable.append(3 - len(running(api, "web")))
        with Autoscaler(cloud, kubeconfig=tap.kubeconfig) as autoscaler:
            autoscaler.wait_for(lambda: cloud.sizes() == {"pool": (0, 0)} and running(api, "web") == ["home"] * 3)
        assert (len(unavailable), max(unavailable) <= 1, tap.writes.count("taint")) == (3, True, 1)
        assert list(cloud.deleted.values()) == [{"tainted": True, "pods": []}]


def test_too_many_unready_nodes_halt_it_a_foreign_taint_blocks_the_group_and_the_minimum_holds(world):
    api = world.api

    def set_ready(status):
        for name in node_names(api):
            api.patch(
                "Node", name, {"status": {"conditions": [{"type": "Ready", "status": status}]}}, subresource="status"
            )

    with GrpcCloud(world, [Group("pool", target=4, least=2)]) as cloud:
        wait_for(lambda: len(node_names(api)) == 4)
        set_ready("False")
        opt_in(cloud, "pool", scaleDown=True)
        flags = ["--max-node-provision-time=0", "--scale-down-unready-time=0"]
        with Autoscaler(cloud, *flags) as autoscaler:
            autoscaler.wait_for(lambda: autoscaler.status()["halted"] == "4 of 4 nodes are unready")
            first, taint = node_names(api)[0], {"key": TAINT, "value": str(int(time.time())), "effect": "NoSchedule"}
            api.patch("Node", first, {"spec": {"taints": [taint]}})
            set_ready("True")
            autoscaler.wait_for(lambda: "another autoscaler" in status_of(cloud, "pool")["message"])
            autoscaler.let_pass(4)
            assert (cloud.calls, tainted(api)) == ([], [first])
            api.patch("Node", first, {"spec": {"taints": []}})
            autoscaler.wait_for(lambda: cloud.sizes() == {"pool": (2, 2)})
            autoscaler.let_pass(4)
            assert (cloud.sizes(), tainted(api)) == ({"pool": (2, 2)}, [])
