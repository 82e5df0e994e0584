"""The version of a real API server, and the real programs with the gates on that later releases have by default."""

import asyncio
import json

import pytest

from kubestow.api import kinds
from kubestow.api.versions import Version
from kubestow.engine.scheduling.handle import Handle
from kubestow.live import server_version
from kubestow.live.node_topology import TopologyRules
from kubestow.manifests import from_objects
from kubestow.planner import Planner
from kubestow.scheduler.live_cluster import EventHandler, LiveCluster
from tests.compare.dice import HOSTNAME, ZONE, thing
from tests.kube.support import connect, running, until
from tests.lab import KUBESTOW, ControlPlane, objects, wait_for
from tests.lab.oracle import GATES, Oracle
from tests.manifests.builders import make
from tests.planning.cases import Case
from tests.planning.test_rollouts_lab import READY
from tests.plugins.support import claim, mounts, storage_class, volume
from tests.versions.test_rules import DRIVER, rolling

pytestmark = [pytest.mark.lab, pytest.mark.modern]

LATER = dict.fromkeys(("MaxUnavailableStatefulSet", "PodTopologyLabelsAdmission", "StorageCapacityScoring"), True)


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(feature_gates=GATES | LATER, controllers=["statefulset"]) as plane:
        yield plane


def planner(api, kinds, *more):
    return Planner(
        from_objects([*(each for kind in kinds for each in api.list(kind)), *more], feature_gates=LATER),
        Handle(gates=LATER),
    )


async def test_the_server_tells_its_version_and_a_live_role_follows_an_upgrade(monkeypatch):
    monkeypatch.setattr(server_version, "POLL_SECONDS", 0.2)
    with ControlPlane(flags=["--emulated-version=1.33"]) as plane:
        saved = plane.scratch("saved.json")
        plane.run(*KUBESTOW, "snapshot", saved)
        assert json.loads(plane.run(*KUBESTOW, "plan", saved, "-o", "json").stdout)["kubernetesVersion"] == "1.33"
        async with connect(plane) as client:
            live = LiveCluster(client, Handle(), [kinds.NODE, kinds.POD], TopologyRules())

            async def follow():
                async with live.following(EventHandler()):
                    await asyncio.Event().wait()

            async with running(follow()):
                await until(lambda: live.ready)
                assert (live.handle.version, live.handle.gates["PodLevelResources"]) == (Version(1, 33), False)
                plane.apiserver.command = [
                    each for each in plane.apiserver.command if each != "--emulated-version=1.33"
                ]
                await asyncio.to_thread(plane.restart_apiserver)
                await until(lambda: live.handle.gates["PodLevelResources"])
                assert live.snapshot.cluster.version == Version(1, plane.minor)


def test_storage_capacity_scores_and_copied_labels_agree(plane):
    api = plane.api
    api.create_all([objects.node(name, labels={ZONE: f"zone-{name}"}) for name in "abcd"])
    api.create_all([thing("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"storageCapacity": True})])
    for name, sizes in {"disk": ("20Gi", "100Gi", "11Gi", "70Gi"), "fast": ("9Gi", "3Gi", "50Gi", "7Gi")}.items():
        api.create(storage_class(name))
        for node, size in zip("abcd", sizes, strict=True):
            fields = {"storageClassName": name, "capacity": size, "nodeTopology": {"matchLabels": {HOSTNAME: node}}}
            api.create(thing("storage.k8s.io/v1", "CSIStorageCapacity", f"{name}-{node}", "default", **fields))
    for name, node, size in ("u", "c", "6Gi"), ("v", "c", "19Gi"), ("w", "d", "7Gi"):
        api.create(volume(name, node, size, "disk", csi={"driver": DRIVER, "volumeHandle": name}))
        api.patch("PersistentVolume", name, {"status": {"phase": "Available"}}, subresource="status")
    api.create_all([claim("x", "disk"), claim("y", "disk", "4Gi"), claim("z", "fast", "2Gi")])
    pod = objects.pod("stored", volumes=mounts(*"xyz"))
    storage = ["StorageClass", "CSIDriver", "CSIStorageCapacity", "PersistentVolume", "PersistentVolumeClaim"]
    [ours] = planner(api, ["Node", *storage], pod).explain().result
    with Oracle(plane, acting=True) as oracle:
        answer = oracle.ask(pod)
        assert ours.scores == answer.scores
        assert len({each["VolumeBinding"] for each in answer.scores.values()}) == 4

        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {ZONE: "zone-b"}}}
        near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        pods = objects.pod("first", nodeSelector={ZONE: "zone-b"}), objects.pod("second", affinity=near)
        planned = [each.node for each in planner(api, ["Node"], *pods).plan().placements]
        oracle.ask(pods[0])
        oracle.catch_up()
        assert planned == ["b", oracle.ask(pods[1]).chosen] == ["b", "b"]


@pytest.mark.parametrize("policy", ["Parallel", "OrderedReady"])
def test_a_stuck_stateful_set_loses_the_pods_that_the_plan_says(plane, policy):
    api, name = plane.api, policy.lower()
    case = Case("StatefulSet", [8], 5, (1, 9), rolling("50%", policy), ())
    api.create_all([make("Namespace", name), *case.machines(name)])

    def images():
        found = {}
        for pod in (each for each in api.list("Pod") if each["metadata"]["namespace"] == name):
            if "nodeName" in pod["spec"] and pod["status"]["phase"] != "Running":
                api.patch("Pod", pod["metadata"]["name"], READY, name, subresource="status")
            found[pod["metadata"]["name"]] = pod["spec"]["containers"][0]["image"]
        return found

    with plane.scheduler():
        api.create(case.manifest(name, 0))
        wait_for(lambda: images() and api.get("StatefulSet", "web", name)["status"].get("readyReplicas") == 5)
        plan = planner(api, ["Node", "StatefulSet", "Pod"], case.manifest(name, 1)).plan()
        want = {key: image for key, image in images().items() if key not in {p.name for p in plan.rollouts[0].removed}}
        tried = (each.pod for each in plan.placements if "nodes are available" in (each.message or ""))
        want |= {pod.name: "app:1" for pod in tried if pod.namespace == name}
        assert len(want) == (5 if policy == "Parallel" else 4)
        api.patch("StatefulSet", "web", {"spec": case.manifest(name, 1)["spec"]}, name)
        wait_for(lambda: images() == want and api.get("StatefulSet", "web", name)["status"].get("readyReplicas") == 3)
