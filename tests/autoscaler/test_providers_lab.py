"""Each provider alone, where it must refuse to delete."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

from kubestow.api.errors import InputError
from kubestow.autoscaler.provider import NoAnswer
from tests.autoscaler.calls import groups_of_nodes, listing, using
from tests.autoscaler.cloud import CAPI, CAPI_KINDS, MARK, Group, GrpcCloud, capi, definition, sized
from tests.lab import objects, wait_for

pytestmark = pytest.mark.lab
INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
OBEYS = {"kubestow.io/obeys-delete-machine": "true"}


@pytest.fixture
def managing(plane):
    """Calls the provider with this cluster as a separate management cluster: the workload's login leads nowhere."""
    login = str(plane.write_kubeconfig({"token": plane.autoscaler_token}))
    yield lambda work, **more: using("clusterapi", work, cloud_config=login, kubeconfig="/nonexistent", **more)
    for kind in CAPI_KINDS:
        plane.api.delete(kind)


def machine(name, owner, **more):
    return capi("Machine", name, {"providerID": f"lab://{name}"}, owner=owner, **more)


def made_by(kind, name="", **spec):
    return {
        "template": {"spec": {"infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": kind, "name": name}, **spec}}
    }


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
            capi("MachinePool", "pool", here | made_by("AzureMachinePool"), annotations=limits),
            capi("MachinePool", "aws", here | made_by("AWSMachinePool"), annotations=limits),
            capi("MachinePool", "vouched", here | made_by("LabMachinePool"), annotations=limits | OBEYS),
            *(machine(f"{pool}-{n}", ("MachinePool", pool)) for pool in ("aws", "vouched") for n in (1, 2)),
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
        "MachinePool/default/aws": (2, False, True),
        "MachinePool/default/vouched": (2, False, False),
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


def test_cluster_api_leaves_alone_what_a_paused_cluster_or_a_topology_controls(plane, managing):
    api, one, paused = plane.api, {"replicas": 1}, {"conditions": [{"type": "Paused", "status": "True"}]}
    managed = {f"{CAPI}/replicas-managed-by": "false"}
    for name, status in {"paused": paused, "paused-v1beta1": {"v1beta2": paused}, "free": {}}.items():
        body = capi("MachineDeployment", name, one, annotations=sized(0, 5) | managed, status=status)
        api.request("POST", api.path("MachineDeployment"), body)
    for name, spec in {"fixed": one, "unfixed": {"clusterName": "here"}}.items():
        body = capi("MachineDeployment", name, spec, annotations=sized(0, 5))
        api.request("POST", f"{api.path('MachineDeployment')}?fieldManager=capi-topology", body)
    api.patch("MachineDeployment", "unfixed", {"spec": one})
    assert {id.rpartition("/")[2]: each.unusable for id, each in managing(listing).items()} == {
        "paused": "it is paused",
        "paused-v1beta1": "it is paused",
        "free": "",
        "fixed": "its replicas are set in the Cluster's spec.topology",
        "unfixed": "",
    }


def test_cluster_api_reads_a_kind_in_its_own_version_and_notices_changes_in_place(plane, managing):
    api, old = plane.api, definition("OldMachinePool", INFRASTRUCTURE)
    old["spec"]["versions"][0]["name"] = "v1beta1"
    for each in (old, definition("NewMachinePool", INFRASTRUCTURE)):
        api.create(each)
    path = f"/apis/{INFRASTRUCTURE}/v1beta1/namespaces/default/oldmachinepools"
    shape = capi(
        "OldMachinePool", "a", {"template": {"vmSize": "S"}}, status={"capacity": {"cpu": "2", "memory": "1G"}}
    )
    api.request("POST", path, shape | {"apiVersion": f"{INFRASTRUCTURE}/v1beta1"})
    kinds = ("MachineDeployment", "MachinePool")
    api.create_all(
        [capi(kind, "g", {"replicas": 0} | made_by(shape["kind"], "a"), annotations=sized(0, 5)) for kind in kinds]
    )
    seen = managing(listing)
    assert [each.template.node.allocatable["cpu"].value for each in seen.values()] == [2, 2]

    def changed():
        nonlocal seen
        before, seen = seen, managing(listing)
        return [id.partition("/")[0] for id in seen if seen[id].revision_details != before[id].revision_details]

    def edit_pool(spec):
        body = api.request("GET", f"{path}/a")
        api.request("PUT", f"{path}/a", body | {"spec": body["spec"] | spec})

    edit_pool({"providerIDList": ["lab://x"]})
    assert changed() == []
    edit_pool({"template": {"vmSize": "XL"}})
    assert changed() == ["MachinePool"]
    for change in ({"failureDomain": "b"}, {"version": "v1.36.0"}):
        api.patch("MachineDeployment", "g", {"spec": {"template": {"spec": change}}})
        assert changed() == ["MachineDeployment"]


def test_cluster_api_does_not_call_a_deletion_undone_once_it_has_marked(plane, managing):
    pool = capi("MachinePool", "pool", {"replicas": 1} | made_by("AzureMachinePool"), annotations=sized(0, 5))
    plane.api.create_all([pool, machine("a", ("MachinePool", "pool"))])

    async def delete(provider, groups):
        [group], annotate = groups.values(), provider._annotate

        async def annotate_and_resize(*arguments):
            await annotate(*arguments)
            plane.api.patch("MachinePool", "pool", {"spec": {"replicas": 2}})

        provider._annotate = annotate_and_resize
        with pytest.raises(NoAnswer, match="marked, but not scaled down"):
            await provider.delete(group, group.machines)

    assert managing(delete) is None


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


def test_externalgrpc_reads_the_template_needs_its_certificate_and_tells_a_nodes_group(plane, tmp_path):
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

        nodes = [objects.node("nameless", labels={"pool": "pool"}), objects.node("foreign")]
        assert grpc(partial(groups_of_nodes, nodes), cloud.config) == ["lab/pool", None]

        with pytest.raises(NoAnswer):
            grpc(listing, {"address": cloud.config["address"]})
        with pytest.raises(InputError, match=r"cloud\.yaml: mutual TLS needs all of"):
            grpc(listing, cloud.config | {"cert": ""})
        with pytest.raises(InputError, match="/nonexistent: No such file"):
            grpc(listing, cloud.config | {"key": "/nonexistent"})
