import json
import time
from datetime import UTC, datetime

import pytest

from tests.autoscaler.cloud import CLOUDS, GPU, CapiCloud, Group, GrpcCloud
from tests.autoscaler.support import (
    UNSCHEDULABLE,
    Autoscaler,
    Tap,
    delete_deployment,
    deployment,
    opt_in,
    reasons,
    running,
    status_of,
)
from tests.lab import KUBESTOW, Hardware, Kubelet, objects, pinning, size, wait_for

pytestmark = pytest.mark.lab
both = pytest.mark.parametrize("front", CLOUDS)


def plan(cluster, *items):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    return json.loads(cluster.run(*KUBESTOW, "plan", "-", "-o", "json", input=text, check=False).stdout)


@pytest.mark.parametrize("front", size([GrpcCloud], CLOUDS))
def test_pinned_gpu_pods_get_the_planned_nodes_from_zero_and_give_them_back(world, front):
    def boot(group, name):
        flags = [f"--provider-id=lab://{name}"]
        machine = Kubelet(world, name, Hardware.uniform(2, cores=4), pinning(), labels={"pool": "gpu"}, flags=flags)
        machine.kubestow("agent", "--no-devices", "--listen=", "--namespace=kubestow")
        machine.start(wait=False)  # the lab's probe is a pod that fills the node
        machine.process.wait_for(machine.node)
        time.sleep(size(2, 30))
        machine.device_plugin(GPU, {"gpu0": 0, "gpu1": 0, "gpu2": 1, "gpu3": 1})
        return machine

    api, replicas = world.api, size(3, 5)
    work = deployment("train", replicas, {"cpu": 3, "memory": "1Gi", GPU: 2}, terminationGracePeriodSeconds=1)
    group = Group("gpu", {"cpu": "7", "memory": "30Gi", GPU: "4"})
    with front(world, [group], boot) as cloud, Autoscaler(cloud) as autoscaler:
        opt_in(cloud, "gpu", scaleDown=True)
        autoscaler.wait_for(lambda: status_of(cloud, "gpu")["state"] == "Ready")
        [planned] = plan(world, api.get("NodeGroup", "gpu"), work)["scaleUp"]
        api.create(work)
        autoscaler.wait_for(lambda: any(GPU in why for _, why in autoscaler.waits()), "a node without its GPUs")
        assert "learned" not in status_of(cloud, "gpu") or GPU in json.dumps(status_of(cloud, "gpu")["learned"]["node"])
        autoscaler.wait_for(lambda: len(running(api, "train")) == replicas, timeout=400)
        assert len(api.list("Pod", "default")) == replicas, "a kubelet has rejected a pod"
        assert group.made == len(set(running(api, "train"))) == planned["count"] == size(2, 3)

        autoscaler.wait_for(lambda: GPU in json.dumps(status_of(cloud, "gpu")["learned"]["topology"]))
        delete_deployment(api, "train")
        autoscaler.wait_for(lambda: cloud.sizes() == {"gpu": (0, 0)}, timeout=400)
        assert list(cloud.deleted.values()) == [{"tainted": True, "pods": []}] * planned["count"]
        assert {"TriggeredScaleUp", "ScaledUpGroup", "ScaleDownEmpty"} <= reasons(api)

        # By the node's totals this pod fits, and only the learned topology shows that it does not.
        autoscaler.process.restart()
        api.create(deployment("wide", 1, {"cpu": 5, "memory": "1Gi", GPU: 1}))
        autoscaler.wait_for(lambda: [state for state, _ in autoscaler.waits()] == ["NoPlace"])
        assert "NUMA" in autoscaler.waits()[0][1]
        assert group.made == planned["count"]
        assert {each["certainty"] for each in plan(world, api.get("NodeGroup", "gpu"), work)["pods"]} == {"exact"}


@both
def test_groups_that_are_out_of_stock_or_never_register_back_off_and_the_next_is_used(world, front):
    groups = [Group("cheap", stock="none"), Group("mute", stock="mute", provision_seconds=2), Group("dear")]
    with front(world, groups) as cloud:
        for cost, group in enumerate(groups, 1):
            opt_in(cloud, group.name, hourlyCost=cost)
        world.api.create(deployment("web", 2, {"cpu": 3}))
        wait_for(lambda: sum("Unschedulable" in json.dumps(pod) for pod in world.api.list("Pod")) == 2)
        with Autoscaler(cloud, "--enforce-node-group-min-size") as autoscaler:
            autoscaler.wait_for(lambda: len(running(world.api, "web")) == 2)
            autoscaler.wait_for(lambda: cloud.sizes() == {"cheap": (0, 0), "mute": (0, 0), "dear": (2, 2)})
            assert [group.made for group in groups] == [2, 2, 2]
            assert [status_of(cloud, group.name)["state"] for group in groups] == ["BackingOff", "BackingOff", "Ready"]
            assert "OutOfStock" in status_of(cloud, "cheap")["message"]
            wanted = {"FailedToScaleUpGroup", "ScaleUpTimedOut", "DeleteUnregistered"}
            autoscaler.wait_for(lambda: wanted <= reasons(world.api))
            world.api.patch("NodeGroup", "dear", {"spec": {"minSize": 3}})
            autoscaler.wait_for(lambda: cloud.sizes()["dear"] == (3, 3))


def test_a_pod_that_does_not_fit_the_nodes_added_for_it_does_not_scale_that_group_up_again(world):
    liar, honest = Group("liar", real={"cpu": "2"}), Group("honest")
    with CapiCloud(world, [liar, honest]) as cloud, Autoscaler(cloud) as autoscaler:
        claim = {"node": {"status": {"capacity": {"cpu": "4", "memory": "16Gi"}}}}
        opt_in(cloud, "liar", scaleDown=True, hourlyCost=1, template=claim)
        world.api.create(deployment("web", 1, {"cpu": 3}))
        autoscaler.wait_for(lambda: liar.made and cloud.sizes()["liar"] == (0, 0), "the useless node to come and go")
        autoscaler.process.restart()
        autoscaler.wait_for(lambda: "did not fit the nodes that were added for it" in str(autoscaler.waits()))
        assert honest.made == 0, "it has not opted in"
        opt_in(cloud, "honest", hourlyCost=2)
        autoscaler.wait_for(lambda: running(world.api, "web"))
        assert (liar.made, honest.made) == (1, 1)


def test_a_dry_run_reports_without_writing_and_a_real_one_gives_way_to_cluster_autoscaler(world):
    api, groups = world.api, [Group("small", target=1, promised={"cpu": "1", "memory": "1Gi"}), Group("big")]
    with GrpcCloud(world, groups) as cloud, Tap(world) as tap:
        rival = {"name": "cluster-autoscaler-status", "namespace": "kube-system"}
        rival["annotations"] = {"cluster-autoscaler.kubernetes.io/last-updated": f"{datetime.now(UTC):%F %T} +0000 UTC"}
        data = {"status": "nodeGroups:\n- name: lab/big\n  health: {}\n"}
        api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": rival, "data": data})
        opt_in(cloud, "big")
        with Autoscaler(cloud, "--dry-run", "--leader-elect", kubeconfig=tap.kubeconfig) as autoscaler:
            autoscaler.wait_for(lambda: [each["action"] for each in autoscaler.status()["decisions"]] == ["ScaleDown"])
            api.create(deployment("web", 2, {"cpu": 3}))
            decision = {"action": "ScaleUp", "group": "big", "count": 2}
            autoscaler.wait_for(lambda: decision in autoscaler.status()["decisions"])
            autoscaler.let_pass(2)
            assert "Dry run: would act" in autoscaler.process.output()
            assert autoscaler.process.stop() == 0
        assert tap.writes == cloud.calls == []

        with Autoscaler(cloud, "--leader-elect") as autoscaler:
            autoscaler.wait_for(lambda: "another autoscaler is at work" in str(autoscaler.waits()))
            assert cloud.calls == []
            api.delete("ConfigMap", "cluster-autoscaler-status", "kube-system")
            autoscaler.wait_for(lambda: len(running(api, "web")) == 2)
            assert autoscaler.process.stop() == 0
        assert cloud.sizes() == {"small": (1, 1), "big": (2, 2)}


def test_repacking_replaces_a_scale_up_and_not_twice_in_its_interval(world):
    api, group = world.api, Group("pool", {"cpu": "8", "memory": "16Gi"}, target=2)

    def fragment(node):
        """A pod of 2 CPUs on each of two NUMA nodes of 4."""
        holdings = {}
        for zone in "01":
            pod = objects.pod(f"{node}-{zone}", {"cpu": 2, "memory": "1Gi"}, labels={"app": "small"}, nodeName=node)
            pod["metadata"]["annotations"] = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
            holdings[api.create(pod)["metadata"]["uid"]] = {zone: {"cpu": "2"}}
        settings = {"topologyManagerPolicy": "single-numa-node", "podHoldings": json.dumps(holdings)}
        cpus = [{"name": "cpu", "capacity": "4", "allocatable": "4", "available": "2"}]
        topology = {
            "metadata": {"name": node},
            "attributes": [{"name": name, "value": value} for name, value in settings.items()],
            "zones": [{"name": f"node-{zone}", "type": "Node", "resources": cpus} for zone in "01"],
        }
        api.create({"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", **topology})

    def reject(name):
        api.create(objects.pod(name, {"cpu": 4, "memory": "1Gi"}, schedulerName="numa") | {"status": UNSCHEDULABLE})

    with GrpcCloud(world, [group]) as cloud:
        wait_for(lambda: cloud.sizes() == {"pool": (2, 2)})
        for node in group.machines:
            fragment(node)
        opt_in(cloud, "pool", repack=True)
        reject("first")
        with Autoscaler(cloud, "--provider-settle-time=10m") as autoscaler:
            autoscaler.wait_for(lambda: "Repacked" in reasons(api) and len(running(api, "small")) == 3)
            autoscaler.let_pass(2)
            assert (cloud.calls, autoscaler.waits()[0][0]) == ([], "Repacking")
            reject("second")
            reject("third")
            autoscaler.wait_for(lambda: cloud.calls)
            assert len(running(api, "small")) == 3
