"""Extended resources that DRA serves, and the inputs in tests/data/devices."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.api.resources import peak_requests
from kubestow.api.scheduler_config import PluginConfig, Profile, SchedulerConfig
from kubestow.api.versions import Version, features_of
from kubestow.engine.dra.extended_resources import extended_resource_claim, request_mappings
from kubestow.manifests import from_objects
from tests.cli.test_commands import run
from tests.dra import building as b
from tests.lab import objects

GPU = "nvidia.com/gpu"
DATA = Path(__file__).parents[1] / "data" / "devices"
NOW = "--now=2026-01-01T12:00:00Z"


def gpu_node(name, count, **options):
    return [b.node(name, **options), b.resource_slice(name, b.gpus(count))]


def asking(name, count=1, resource=GPU, **spec):
    return objects.pod(name, {resource: count}, **spec)


def command(*arguments, items=None):
    arguments += ("--kubernetes-version=1.37",) if items else ()
    return json.loads(run(*arguments, "-o", "json", objects=items and [b.device_class(resource=GPU), *items]).stdout)


def nodes_of(result):
    return {each["name"]: each["node"] for each in result["pods"]}


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("counters-135.json", [["gpu-0"], [], []]),
        ("extended.json", [["gpu-0"]]),
        ("incomplete.json", [[]]),
        ("lists.json", [["gpu-0"]]),
        ("rule-v1.json", [[]]),
        ("tainted.json", [["gpu-1"]]),
    ],
)
def test_the_devices_that_each_pod_gets(name, want):
    world = b.World(json.loads((DATA / name).read_text())["items"], version="1.37")
    placements = [world.place(each.name) for each in world.cluster.pending.values()]
    assert [[one.device for results in each.devices.values() for one in results] for each in placements] == want
    assert {each.certainty for each in placements} == {"exact"}
    assert not world.snapshot.warnings


@pytest.mark.parametrize("flag", ["--kubernetes-version=1.37", "--feature-gates=DRAPartitionableDevices=true"])
def test_a_gpu_with_dynamic_mig_is_given_out_once(flag):
    placed = nodes_of(command("plan", str(DATA / "nvidia-dynamic-mig-split-overcommit.yaml"), NOW, flag))
    assert sorted(map(bool, placed.values())) == [False, True]


def test_a_new_node_with_an_empty_slice_is_waited_for():
    result = command("plan", str(DATA / "nvidia-dra-empty-slice.yaml"), NOW, "--infer-groups")
    assert not result["scaleUp"]
    assert list(nodes_of(result).values()) == ["gpu-2"]


def test_a_compute_domain_makes_the_template_that_its_pods_name():
    assert list(nodes_of(command("plan", str(DATA / "nvidia-compute-domain.yaml"), NOW)).values()) == ["gpu-1"]


def test_a_device_plugin_comes_first_and_the_other_nodes_get_a_claim():
    items = [b.device_class(resource=GPU), b.node("plugin", {GPU: "1"}), b.resource_slice("plugin", b.gpus(8))]
    world = b.World([*items, *gpu_node("dra", 2), *map(asking, "pqrs")], version="1.36")
    placements = [world.place(name) for name in "pqrs"]
    assert sorted((each.node, len(each.devices)) for each in placements[:3]) == [("dra", 1), ("dra", 1), ("plugin", 0)]
    assert placements[3].message.endswith(f"1 Insufficient {GPU}, 1 cannot allocate all claims.")
    world.snapshot.remove_pod(next(each.pod.key for each in placements if each.node == "dra"))
    assert world.place("s").node == "dra"


def test_the_newer_class_wins_then_the_first_by_name_and_every_class_has_a_resource_of_its_own():
    def made(name, year):
        found = b.device_class(name, f"{name}.example.com", GPU)
        found["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
        return [found, b.resource_slice(name, [b.device(name)], driver=f"{name}.example.com", nodeName="n")]

    pods = [asking("p"), asking("q", resource="deviceclass.resource.kubernetes.io/a")]
    world = b.World([b.node("n"), *made("a", 2025), *made("c", 2026), *made("b", 2026), *pods], version="1.36")
    assert (world.devices("p"), world.devices("q")) == (["b"], ["a"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=4),
    st.lists(st.integers(0, 3), min_size=1, max_size=3),
)
def test_a_claim_has_the_pods_peak_and_each_container_at_least_its_count(init, counts):
    def container(name, count):
        return {"name": name, "image": "x", "resources": {"limits": {GPU: count}}}

    first = [
        container(f"i{n}", count) | ({"restartPolicy": "Always"} if side else {})
        for n, (count, side) in enumerate(init)
    ]
    written = objects.pod("p", None, initContainers=first)
    written["spec"]["containers"] = [container(f"c{n}", count) for n, count in enumerate(counts)]
    [pod], gates = from_objects([written]).pending.values(), features_of(Version(1, 36))
    claim = extended_resource_claim(pod, {GPU: "gpu"}, gates)
    sizes = {each.name: each.exactly.count for each in claim.spec.devices.requests}
    assert sum(sizes.values()) == peak_requests(pod.spec)[GPU]
    mappings = list(request_mappings(pod.spec, claim, gates))
    for each in pod.spec.init_containers + pod.spec.containers:
        assert (
            sum(sizes[one.request] for one in mappings if one.container == each.name)
            >= each.resources.requests[GPU].value
        )


def test_a_running_pod_that_leaves_frees_its_devices():
    pod = asking("old", nodeName="a") | {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}}
    items = [b.device_class(resource=GPU), *gpu_node("a", 1), pod, b.allocated("made", "a", "gpu-0", consumers=0)]
    world = b.World([*items, asking("new")], version="1.36")
    assert not world.explain("new").feasible
    assert not world.snapshot.warnings
    world.snapshot.remove_pod("default/old")
    assert world.devices("new") == ["gpu-0"]


def test_resource_scores_count_the_devices():
    strategy = {"type": "MostAllocated", "resources": [{"name": GPU}]}
    config = SchedulerConfig(
        (Profile(plugin_config=(PluginConfig("NodeResourcesFit", {"scoringStrategy": strategy}),)),)
    )
    items = [b.device_class(resource=GPU), *gpu_node("a", 4), b.node("b", {GPU: "5"}), asking("p"), asking("q")]
    world = b.World(items, version="1.36", config=config)
    for name, want in ("p", [25, 20]), ("q", [50, 20]):
        assert [each["NodeResourcesFit"] for _, each in sorted(world.explain(name).scores.items())] == want
        assert world.place(name).node == "a"


def test_pack_keeps_a_whole_node_for_the_large_pod():
    items = [*gpu_node("a", 4), *gpu_node("b", 4), asking("p"), asking("q"), asking("whole", 4)]
    assert not nodes_of(command("plan", items=items))["whole"]
    assert all(nodes_of(command("plan", "--strategy=pack", items=items)).values())


def test_scale_up_buys_as_many_nodes_as_the_devices_need():
    member = gpu_node("a", 4, labels={"cloud.google.com/gke-nodepool": "gpu"})
    result = command("plan", "--infer-groups", items=[*member, *(asking(f"p{n}", 2) for n in range(7))])
    assert [each["count"] for each in result["scaleUp"]] == [3]
    assert all(nodes_of(result).values())


@pytest.mark.parametrize(("spare", "moves"), [(2, True), (1, False)])
def test_a_running_pod_moves_only_where_its_devices_are_free(spare, moves):
    pod = asking("p", 2, nodeName="a") | {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}}
    pod["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "1", "controller": True}
    ]
    items = [*gpu_node("a", 2), *gpu_node("b", spare), pod, b.allocated("made", "a", "gpu-0", "gpu-1", consumers=0)]
    done = run("drain", "--kubernetes-version=1.37", "--node=a", objects=[b.device_class(resource=GPU), *items])
    assert done.exit_code == (0 if moves else 1), done.output


@pytest.mark.parametrize(
    "name",
    [f"requests.{GPU}", "requests.deviceclass.resource.kubernetes.io/gpu", "gpu.deviceclass.resource.k8s.io/devices"],
)
def test_a_quota_counts_claims_and_extended_resources_alike(name):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {name: "3"}}}
    template = b.make("ResourceClaimTemplate", "t", spec={"spec": b.claim("t", b.subrequest(2))["spec"]})
    claiming = objects.pod("a", None, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])
    result = command("plan", items=[*gpu_node("n", 8), quota, template, claiming, asking("b"), asking("c")])
    assert nodes_of(result) == {"a": "n", "b": "n", "c": None}
