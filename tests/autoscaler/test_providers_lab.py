"""Each provider alone, where it must refuse to delete."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from kubestow.api.errors import InputError
from kubestow.autoscaler.provider import NoAnswer
from tests.autoscaler.calls import delete_all, listing, using
from tests.autoscaler.cloud import CAPI_KINDS, MARK, Group, GrpcCloud, capi, definition, sized
from tests.lab import objects, wait_for

pytestmark = pytest.mark.lab
INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"


@pytest.fixture
def managing(plane):
    """Calls the provider with this cluster as a separate management cluster: the workload's login leads nowhere."""
    login = str(plane.write_kubeconfig({"token": plane.autoscaler_token}))
    yield lambda work, **more: using("clusterapi", work, cloud_config=login, kubeconfig="/nonexistent", **more)
    for kind in CAPI_KINDS:
        plane.api.delete(kind)


def machine(name, owner, **more):
    return capi("Machine", name, {"providerID": f"lab://{name}"}, owner=owner, **more)


def test_cluster_api_finds_each_kind_of_group_and_deletes_in_a_set_and_in_a_pool(plane, managing):
    api, limits = plane.api, sized(0, 5)
    api.create(definition("LabMachineTemplate", INFRASTRUCTURE))
    shape = capi("LabMachineTemplate", "large", status={"capacity": {"cpu": "16", "memory": "64Gi"}})
    api.request("POST", api.path("LabMachineTemplate"), shape | {"apiVersion": f"{INFRASTRUCTURE}/v1beta2"})
    template = {"spec": {"infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": shape["kind"], "name": "large"}}}
    here = {"clusterName": "here", "replicas": 2}
    api.create_all(
        [
            capi("MachineDeployment", "zero", here | {"replicas": 0, "template": template}, annotations=limits),
            capi("MachineDeployment", "elsewhere", here | {"clusterName": "there"}, annotations=limits),
            capi("MachineDeployment", "fixed", here),
            capi("MachineDeployment", "paused", here | {"paused": True}, annotations=limits),
            capi("MachineSet", "owned", here, owner=("MachineDeployment", "zero"), annotations=limits),
            capi("MachineSet", "set", here, annotations=limits),
            capi("MachinePool", "pool", here, annotations=limits),
            capi("MachinePool", "opaque", here | {"providerIDList": ["lab://x", "lab://y"]}, annotations=limits),
            *(machine(f"set-{n}", ("MachineSet", "set")) for n in (1, 2)),
            *(machine(f"pool-{n}", ("MachinePool", "pool")) for n in (1, 2)),
        ]
    )
    groups = managing(listing, discovery=("clusterapi:namespace=default,clusterName=here",))
    assert {id: (len(each.machines), bool(each.unusable), bool(each.no_removal)) for id, each in groups.items()} == {
        "MachineDeployment/default/paused": (0, True, False),
        "MachineDeployment/default/zero": (0, False, False),
        "MachineSet/default/set": (2, False, False),
        "MachinePool/default/opaque": (2, False, True),
        "MachinePool/default/pool": (2, False, False),
    }
    assert groups["MachineDeployment/default/zero"].template.node.allocatable["cpu"].value == 16

    async def delete(provider, groups):
        for id in ("MachineSet/default/set", "MachinePool/default/pool"):
            await provider.delete(groups[id], [each for each in groups[id].machines if each.id.endswith("2")])

    assert managing(delete) is None
    marked = [each["metadata"]["name"] for each in api.list("Machine") if MARK in str(each["metadata"])]
    sizes = [api.get(*each)["spec"]["replicas"] for each in (("MachineSet", "set"), ("MachinePool", "pool"))]
    assert (marked, sizes) == (["pool-2", "set-2"], [1, 1])

    async def spare(provider, groups):
        group = groups["MachineSet/default/set"]
        await provider.spare(group, next(each for each in group.machines if each.marked))

    assert "would delete another Machine" in str(managing(spare))


def test_cluster_api_can_run_in_the_management_cluster(plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    assert using("clusterapi", listing, kubeconfig="/nonexistent", cloud_config_authoritative=True) == {}


OLD, NEW = ("MachineSet", "old"), ("MachineSet", "new")


@pytest.mark.parametrize(
    ("replicas", "other", "want"),
    [
        (2, machine("b", NEW), "a rollout is under way"),
        (2, machine("b", OLD, annotations={MARK: "yes"}), "someone else has marked b"),
        (2, machine("b", OLD, annotations={MARK: "kubestow.io/earlier"}), "an earlier deletion is unfinished"),
        (1, machine("b", OLD), "Machines are changing"),
        (3, machine("b", OLD), "Machines are changing"),
    ],
)
def test_cluster_api_deletes_nothing_where_the_controller_might_choose_another(plane, managing, replicas, other, want):
    sets = [capi(*each, owner=("MachineDeployment", "md")) for each in (OLD, NEW)]
    group = capi("MachineDeployment", "md", {"replicas": replicas}, annotations=sized(0, 5))
    plane.api.create_all([group, *sets, machine("a", OLD), other])

    async def delete(provider, groups):
        [group] = groups.values()
        await provider.delete(group, [each for each in group.machines if each.id == "a"])

    assert want in str(managing(delete))
    assert plane.api.get("MachineDeployment", "md")["spec"]["replicas"] == replicas
    assert MARK not in str(plane.api.get("Machine", "a")["metadata"])


def test_externalgrpc_reads_the_template_needs_its_certificate_and_spares_a_node_without_provider_id(plane, tmp_path):
    def grpc(work, config, nodes=()):
        (file := tmp_path / "cloud.yaml").write_text(json.dumps(config))
        # gRPC connects from threads of its own, which an earlier test may have started outside the lab's network.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            return fresh.submit(using, "externalgrpc", work, nodes, cloud_config=str(file)).result()

    with GrpcCloud(plane, [Group("pool", target=1, stock="mute")]) as cloud:
        wait_for(lambda: cloud.sizes() == {"pool": (1, 1)})
        node = grpc(listing, cloud.config)["lab/pool"].template.node
        assert (node.labels, list(map(str, node.spec.taints))) == ({"pool": "pool"}, ["lab=soft:PreferNoSchedule"])
        assert {name: each.text for name, each in node.allocatable.items()} == {
            "cpu": "4",
            "memory": "16Gi",
            "pods": "110",
        }

        nameless = objects.node("nameless", labels={"pool": "pool"})
        assert "its providerID is that of no instance" in str(grpc(delete_all, cloud.config, [nameless]))
        assert cloud.calls == []

        with pytest.raises(NoAnswer):
            grpc(listing, {"address": cloud.config["address"]})
        with pytest.raises(InputError, match=r"cloud\.yaml: mutual TLS needs all of"):
            grpc(listing, cloud.config | {"cert": ""})
        with pytest.raises(InputError, match="/nonexistent: No such file"):
            grpc(listing, cloud.config | {"key": "/nonexistent"})
