"""The live cache, against a real API server."""

from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import yaml

from kubestow.api.kind import ReadBy
from kubestow.api.kinds import BY_NAME
from kubestow.live import LiveCache
from kubestow.live.decoding import Decoding
from kubestow.manifests.registry import read_by
from tests.kube.support import connect, running, until
from tests.lab import objects

TOPOLOGY_CRD = Path(__file__).parents[2] / "deploy/crds/noderesourcetopologies.topology.node.k8s.io.yaml"


@asynccontextmanager
async def following(cluster, *kinds):
    async with connect(cluster) as client:
        cache = LiveCache(
            client, map(BY_NAME.get, kinds) if kinds else [*read_by(ReadBy.AUTOSCALER), BY_NAME["NodeGroup"]]
        )
        async with running(cache.run()):
            await cache.synced()
            cache.apply()
            yield cache


async def seen(cache, condition):
    def holds():
        cache.apply()
        return condition(cache.cluster())

    await until(holds)
    return cache.cluster()


def workload(kind, name, limits, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [objects.container(limits)]}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template} | spec
    version = "v1" if kind == "ReplicationController" else "apps/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


async def test_the_cluster_holds_stored_objects_and_expands_no_workload(shared_cluster):
    budget = {"spec": {"minAvailable": 1, "selector": {}}, "metadata": {"name": "all"}}
    shared_cluster.api.create_all(
        [
            objects.node("a"),
            objects.pod("running", nodeName="a"),
            objects.pod("waiting"),
            objects.pod("done", nodeName="a") | {"status": {"phase": "Succeeded"}},
            workload("ReplicaSet", "web", {}, replicas=3),
            workload("ReplicationController", "old", {}, replicas=0, selector={"app": "old"}),
            workload("DaemonSet", "logs", {"cpu": "200m"}),
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"} | budget,
        ]
    )
    async with following(shared_cluster) as cache:
        cluster = await seen(cache, lambda cluster: "default/done" not in cluster.bound)
    assert (list(cluster.bound), list(cluster.pending)) == (["default/running"], ["default/waiting"])
    assert {key: each.selector.match_labels for key, each in cluster.controllers.items()} == {
        "ReplicaSet/default/web": {"app": "web"},
        "ReplicationController/default/old": {"app": "old"},
    }
    daemon = cluster.daemon_sets["default/logs"].pod_for(cluster.nodes["a"])
    assert daemon.spec.containers[0].resources.requests["cpu"].milli == 200
    assert cluster.pdbs["default/all"].status.disruptions_allowed == 0
    assert cluster.warnings == []


async def test_changes_wait_until_they_are_applied_and_a_bad_object_fails_alone(shared_cluster):
    async with following(shared_cluster, "Pod") as cache:
        shared_cluster.api.create(objects.pod("vast", {"memory": "7Ei"}))
        shared_cluster.api.create(objects.pod("late"))
        await cache.changed()
        pods = cache.objects(BY_NAME["Pod"])
        assert "default/late" not in pods
        assert cache.apply() == [(BY_NAME["Pod"], None, pods["default/late"])]
        assert cache.cluster().warnings[0].startswith("Pod default/vast: cannot be read: spec.containers[0]")
        shared_cluster.api.delete("Pod", "vast")
        shared_cluster.api.delete("Pod", "late")
        await seen(cache, lambda cluster: "default/late" not in cluster.pending)


async def test_a_kind_is_picked_up_when_it_is_installed_later_and_only_in_an_older_version(shared_cluster):
    definition = yaml.safe_load(TOPOLOGY_CRD.read_text())
    definition["spec"]["versions"] = [definition["spec"]["versions"][-1] | {"name": "v1alpha1", "storage": True}]
    async with following(shared_cluster, "NodeResourceTopology") as cache:
        shared_cluster.api.create(definition)
        topology = {"apiVersion": "topology.node.k8s.io/v1alpha1", "kind": "NodeResourceTopology", "zones": []}
        shared_cluster.api.create(topology | {"metadata": {"name": "a"}})
        await seen(cache, lambda cluster: "a" in cluster.topologies)
        assert cache.resource(BY_NAME["NodeResourceTopology"]).api_version == topology["apiVersion"]


def test_an_older_wire_format_is_converted():
    device = {"name": "gpu-0", "basic": {"attributes": {"model": {"string": "h100"}}, "taints": None}}
    raw = msgspec.Raw(msgspec.json.encode({"spec": {"driver": "gpu.example.com", "devices": [device]}}))
    assert Decoding(BY_NAME["ResourceSlice"])(raw, "v1beta1").spec.devices[0].attributes["model"].string == "h100"
