"""The joining of sources, on states that a real kubelet passes through too quickly or only in other versions."""

import asyncio
import json
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.agent.machine import Machine, NumaNode, PciDevice
from kubestow.agent.proto import kubelet_pb2
from kubestow.agent.topology.adapter import DummyAdapter, KubeletAdapter
from kubestow.agent.topology.admitted_pods import AdmittedPods
from kubestow.agent.topology.checkpoints import Checkpoints, CpuManagerState, MemoryManagerState
from kubestow.agent.topology.formats import crane_topology, custom_node_resource, node_resource_topology
from kubestow.agent.topology.holdings import Allocatable, Block, Holdings, PluginDeviceId, PodRef
from kubestow.agent.topology.kubelet_config import KubeletConfig
from kubestow.agent.topology.memory import memory_groups, split_memory
from kubestow.agent.topology.model import ManagerPolicies, Topology, build_zones
from kubestow.agent.topology.pod_resources import PodResources, Unavailable
from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from tests.lab import wire

GPU = "nvidia.com/gpu"
MACHINE = Machine(
    (
        NumaNode(0, 0, (frozenset({0, 4}), frozenset({1, 5})), 100, distances={0: 10, 1: 12, 250: 80}),
        NumaNode(1, 0, (frozenset({2, 6}), frozenset({3, 7})), 100, {"hugepages-2Mi": 20}, {0: 12, 1: 10, 250: 80}),
        NumaNode(250, memory=50, distances={0: 80, 1: 80, 250: 10}),
    ),
    (PciDevice("0000:01:00.0", "NIC", interfaces=("eth0",), numa_nodes=(1,)),),
)
STATIC = {"topologyManagerPolicy": "restricted", "cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1500m"}}


def pod(name, phase="Running", **metadata):
    metadata = {"name": name, "namespace": "ns", "uid": f"uid-{name}", **metadata}
    return convert({"metadata": metadata, "status": {"phase": phase}}, Pod)


def cpus(*ids):
    return Holdings(cpus=frozenset(ids))


def gpus(**nodes):
    return {PluginDeviceId(GPU, name): where for name, where in nodes.items()}


@dataclass
class Api:
    """Pod-resources answers; none while `resources` is None."""

    resources: Allocatable | None = None
    listed: dict = field(default_factory=dict)
    scans: int = 0

    async def allocatable(self):
        self.scans += 1
        if self.resources is None:
            raise Unavailable("down")
        return self.resources

    async def pods(self):
        return {("ns", name): held for name, held in self.listed.items()}


def adapter(directory, api, pods=(), config=STATIC, **options):
    async def read_config():
        if config is None:
            raise Unavailable("hidden")
        return convert(config, KubeletConfig)

    return KubeletAdapter(
        lambda: pods,
        directory=directory,
        numa_source=lambda: MACHINE,
        config_source=read_config,
        connect=(lambda _: api) if api else PodResources,
        **options,
    )


def scan(source):
    return asyncio.run(source.topology())


def amounts(topology, resource):
    zones = [zone for zone in topology.zones if resource in zone.capacity]
    return {z.node.id: (z.capacity[resource], z.allocatable[resource], z.available[resource]) for z in zones}


def attributes(topology):
    return {each["name"]: each["value"] for each in node_resource_topology(topology)["attributes"]}


def write_cpus(directory, shared, entries):
    state = {"policyName": "static", "defaultCpuSet": shared, "entries": entries}
    (directory / "cpu_manager_state").write_text(json.dumps(state))


def test_an_older_kubelet_lists_an_ended_pod_with_cpus_that_another_has_now(tmp_path):
    api = Api(Allocatable(frozenset(range(1, 8))), {"old": cpus(2, 3, 6), "new": cpus(2, 6)})
    topology = scan(adapter(tmp_path, api, [pod("old", "Succeeded"), pod("new")]))
    assert amounts(topology, "cpu") == {0: (4, 3, 3), 1: (4, 4, 2), 250: (0, 0, 0)}
    assert attributes(topology)["podHoldings"] == '{"uid-new":{"1":{"cpu":"2"}}}'


def test_checkpoints_alone_work_out_the_cpus_reserved_by_amount(tmp_path):
    write_cpus(tmp_path, "0-1,4-5,7", {"uid-a": {"init": "2,6", "main": "2"}, "deleted": {"main": "3"}})
    topology = scan(adapter(tmp_path, Api(), [pod("a")]))
    assert amounts(topology, "cpu") == {0: (4, 2, 2), 1: (4, 4, 2), 250: (0, 0, 0)}
    assert topology.zones[0].reserved_cpus == {0, 4}


def test_a_broken_checkpoint_gives_way_to_the_api_and_without_both_there_is_no_picture(tmp_path, caplog):
    (tmp_path / "cpu_manager_state").write_text('{"policyName": "static", "entr')
    api = Api(Allocatable(frozenset(range(8))), {"a": cpus(1)})
    source = adapter(tmp_path, api, [pod("a")])
    assert amounts(scan(source), "cpu")[0] == (4, 4, 3)
    assert "cpu_manager_state cannot be used" in caplog.text
    api.resources = None
    with pytest.raises(Unavailable):
        scan(source)
    assert "neither" in source.problem


def test_the_zones_come_from_the_first_endpoint_that_answers(tmp_path):
    def serve(socket, cpus):
        answers = {"GetAllocatableResources": kubelet_pb2.AllocatableResourcesResponse(cpu_ids=cpus), "List": None}
        methods = {name: wire.method(lambda *_, it=it: it, kubelet_pb2.Empty) for name, it in answers.items()}
        return wire.serve(socket, {"v1.PodResourcesLister": methods})

    with tempfile.TemporaryDirectory() as folder:  # tmp_path may be too long for a socket
        _, dead, first, second = endpoints = [Path(folder, name) for name in ("absent", "dead", "first", "second")]
        dead.touch()
        servers = [serve(first, [1, 2, 3]), serve(second, [1])]
        try:
            zones = asyncio.run(adapter(tmp_path, None, endpoints=endpoints).zones())
        finally:
            for server in servers:
                server.stop(0).wait()
    assert [zone.allocatable["cpu"] for zone in zones] == [1, 2, 0]


def test_devices_in_the_plugin_folders_checkpoint_count_unless_an_idle_one_has_no_known_place(tmp_path):
    write_cpus(tmp_path, "0-7", {})
    entries = [{"PodUID": "uid-a", "ResourceName": GPU, "DeviceIDs": {"1": ["held"]}}]
    data = {"PodDeviceEntries": entries, "RegisteredDevices": {GPU: ["held"], "a.io/idle": ["x"]}}
    (plugins := tmp_path / "elsewhere").mkdir()
    (plugins / "kubelet_internal_checkpoint").write_text(json.dumps({"Data": data}))
    topology = scan(adapter(tmp_path, Api(), [pod("a")], plugin_directory=plugins))
    assert (amounts(topology, GPU), attributes(topology)["unlocatedResources"]) == ({1: (1, 1, 0)}, "a.io/idle")


def test_a_policy_that_cannot_be_learned_is_unknown(tmp_path):
    write_cpus(tmp_path, "0-7", {})
    source = adapter(tmp_path, Api(Allocatable(frozenset(range(8)))), config=None)
    assert asyncio.run(source.policy()) == ManagerPolicies("unknown", "unknown", "static", "unknown")


def test_devices_count_on_each_of_their_nodes_and_nowhere_without_one(tmp_path):
    devices = gpus(both=(0, 1), one=(1,), loose=(), ghost=(7,)) | {PluginDeviceId("a.io/skipped", "x"): (0,)}
    held = {name: Holdings(devices=frozenset({PluginDeviceId(GPU, name)})) for name in ("both", "loose")}
    api = Api(Allocatable(devices=devices), held)
    topology = scan(adapter(tmp_path, api, [pod("both"), pod("loose")], {}, skip_devices={"a.io/skipped"}))
    assert amounts(topology, GPU) == {0: (1, 1, 0), 1: (2, 2, 1)}
    assert amounts(topology, "a.io/skipped") == {}
    holdings = json.loads(attributes(topology)["podHoldings"])
    assert holdings == {"uid-both": {"0": {GPU: "1"}, "1": {GPU: "1"}}, "uid-loose": {}}


def test_a_missing_device_is_unhealthy_while_the_node_counts_it(tmp_path):
    api, capacity = Api(Allocatable(devices=gpus(a=(0,), b=(0,)))), {GPU: "2"}
    source = adapter(tmp_path, api, config={}, node=lambda: convert({"status": {"capacity": capacity}}, Node))
    scan(source)
    api.resources = Allocatable(devices=gpus(a=(0,)))
    assert amounts(scan(source), GPU) == {0: (2, 1, 1)}
    capacity[GPU] = "1"
    assert amounts(scan(source), GPU) == {0: (1, 1, 1)}


def test_a_pod_filter_changes_holdings_and_availability_together(tmp_path):
    def only_bound(each, held):
        return None if each.name == "hidden" else held if each.labels else replace(held, cpus=frozenset())

    api = Api(Allocatable(frozenset(range(8))), {"hidden": cpus(0), "shared": cpus(1), "bound": cpus(4)})
    pods = [pod("hidden"), pod("shared"), pod("bound", labels={"numa": "bound"})]
    topology = scan(adapter(tmp_path, api, pods, pod_filter=only_bound))
    assert [each.name for each in topology.pods] == ["shared", "bound"]
    assert amounts(topology, "cpu")[0] == (4, 4, 3)


@pytest.mark.parametrize(
    ("pods", "listed", "at_once", "later"),
    [
        pytest.param([pod("a")], {}, ["uid-a"], ["uid-a"], id="admitted"),
        pytest.param([pod("a", "Pending")], {}, [], ["uid-a"], id="being admitted"),
        pytest.param([pod("a", "Failed")], {}, [], [], id="rejected"),
        pytest.param([], {}, [], [], id="deleted"),
        pytest.param([pod("a", uid="again")], {("ns", "a"): cpus(1)}, [], [], id="its name reused"),
        pytest.param([], {("ns", "a"): cpus(1)}, [], ["uid-a"], id="static, without a mirror"),
        pytest.param(
            [pod("a", uid="mirror", annotations={"kubernetes.io/config.mirror": "uid-a"})],
            {("ns", "a"): cpus(1)},
            ["mirror"],
            ["mirror"],
            id="static",
        ),
    ],
)
def test_a_pod_counts_whole_or_not_at_all(pods, listed, at_once, later):
    admitted, checkpoints = (
        AdmittedPods(3),
        Checkpoints(CpuManagerState("static", frozenset(), {"uid-a": frozenset({1, 2})})),
    )
    for now, want in ((0, at_once), (3, later)):
        found = admitted.update(pods, checkpoints, listed, now)
        assert {ref.uid: held for ref, (_, held) in found.items() if held} == dict.fromkeys(want, cpus(1, 2))


def test_a_memory_group_outlives_the_pod_that_made_it_but_not_its_last_block():
    wide, small = Block("memory", 150, (0, 1)), Block("memory", 20, (0, 1))
    whole = {0: {"memory": 100}, 1: {"memory": 100}}
    used = {0: {"memory": 100}, 1: {"memory": 70}}
    state = MemoryManagerState("Static", whole, used, {0: (0, 1), 1: (0, 1)}, {"wide": (wide,), "small": (small,)})
    ref = PodRef("ns", "small", "small")
    assert split_memory({ref: [small]}, whole, state) == {ref: {1: {"memory": 20}}}
    assert split_memory({ref: [wide]}, whole, None) == {ref: {0: {"memory": 100}, 1: {"memory": 50}}}
    assert memory_groups([small], state) == {0: (0, 1), 1: (0, 1)}
    assert memory_groups([], state) == {}


@given(st.lists(st.tuples(st.integers(1, 150), st.sampled_from([(0, 1), (2,), (3,)]), st.booleans()), max_size=8))
def test_live_pods_hold_all_their_memory_and_no_node_is_overdrawn(requests):
    whole = {node: {"memory": 100} for node in range(4)}
    used, recorded, alive = Counter(), {}, {}
    for index, (size, nodes, lives) in enumerate(requests):
        if size <= sum(100 - used[node] for node in nodes):
            recorded[str(index)] = (Block("memory", size, nodes),)
            alive |= {PodRef("ns", "p", str(index)): recorded[str(index)]} if lives else {}
            for node in nodes:
                part = min(size, 100 - used[node])
                used[node], size = used[node] + part, size - part
    state = MemoryManagerState("Static", whole, {node: {"memory": used[node]} for node in whole}, {}, recorded)
    shares = split_memory(alive, whole, state)
    for ref, (block,) in alive.items():
        assert sum(shares[ref].get(node, {}).get("memory", 0) for node in block.numa_nodes) == block.size
    assert all(sum(share.get(node, {}).get("memory", 0) for share in shares.values()) <= used[node] for node in whole)


def test_the_callback_hears_of_changes_only(tmp_path):
    async def changes():
        api, heard = Api(Allocatable(frozenset(range(8)))), asyncio.Queue()
        source = adapter(tmp_path, api, [pod("a")], watched=[tmp_path / "notify"])
        running = asyncio.create_task(source.run(heard.put_nowait))
        first = await heard.get()
        (tmp_path / "notify").write_text("nothing new")
        async with asyncio.timeout(20):
            while api.scans < 2:
                await asyncio.sleep(0.01)
        api.listed = {"a": cpus(1)}
        (tmp_path / "notify").write_text("the pod has a CPU")
        second = await asyncio.wait_for(heard.get(), 20)
        running.cancel()
        return [amounts(each, "cpu")[0] for each in (first, second)]

    assert asyncio.run(changes()) == [(4, 4, 4), (4, 4, 3)]


def test_the_dummy_adapter_needs_no_node():
    assert (asyncio.run(DummyAdapter().zones()), asyncio.run(DummyAdapter().policy())) == ((), ManagerPolicies())
    given, heard = Topology.of_hardware(MACHINE), []
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(DummyAdapter(given).run(heard.append), 0.05))
    assert heard == [given]


def test_katalyst_gets_a_tree_of_sockets_numa_nodes_and_devices():
    pods = {PodRef("ns", "a", "1"): Holdings(frozenset({2}), devices=frozenset({PluginDeviceId(GPU, "g")}))}
    zones = build_zones(MACHINE, Allocatable(frozenset(range(1, 8)), devices=gpus(g=(1,))), pods)
    topology = Topology(MACHINE, ManagerPolicies("single-numa-node", "pod"), zones, pods)
    status = custom_node_resource(topology, sibling_distance=12)["status"]
    assert status["topologyPolicy"] == "SingleNUMANodePodLevel"
    loose, socket = status["topologyZone"]
    assert [(zone["type"], zone["name"]) for zone in (loose, socket)] == [("Numa", "250"), ("Socket", "0")]
    first, second = socket["children"]
    assert [each["value"] for each in first["attributes"]] == ["10,12,80", "0"]
    assert [each["name"] for each in first["siblings"]] == ["1"]
    assert second["allocations"] == [{"consumer": "ns/a/1", "requests": {"cpu": "1", GPU: "1"}}]
    assert second["resources"]["allocatable"] == {"cpu": "4", "memory": "80", "hugepages-2Mi": "20", GPU: "1"}
    assert [(zone["type"], zone["name"]) for zone in second["children"]] == [("GPU", "g"), ("NIC", "eth0")]
    assert second["children"][0]["allocations"] == [{"consumer": "ns/a/1", "requests": {GPU: "1"}}]


def test_crane_takes_reservations_from_the_lowest_zones():
    topology = replace(
        Topology.of_hardware(MACHINE), policy=ManagerPolicies(cpu="none"), reserved={"cpu": "4500m", "memory": "30"}
    )
    body = crane_topology(topology, {"topology.crane.io/topology-awareness": "false"})
    assert body["craneManagerPolicy"] == {"cpuManagerPolicy": "Static", "topologyManagerPolicy": "None"}
    found = {
        z["name"]: (*z["resources"]["allocatable"].values(), z["resources"]["reservedCPUNums"]) for z in body["zones"]
    }
    assert found == {"node0": ("0", "70", 4), "node1": ("3500m", "80", 1), "node250": ("0", "50", 0)}
