from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow import Placer, Snapshot, from_objects
from kubestow.agent.enforcement.pools import Layout, Pools
from kubestow.agent.sysfs import read_machine
from kubestow.agent.topology.kubelet_config import parse_config
from kubestow.api.cpuset import format_list
from kubestow.api.crane import Policy
from tests.cpu_policy.support import handle, layout, machine, pod, result, running
from tests.lab import Hardware


def cpusets(pools, pods):
    return {each.name: format_list(pools.cpus_of(each.name, "main")) for each in pods}


def settled(machine_layout, *pods, default=Policy.NONE):
    pools = Pools(machine_layout)
    return pools, pools.update(pods, (), default)


class Node:
    """The plugin and the pools together."""

    def __init__(self, machine_layout):
        self.pools = Pools(machine_layout)
        self.room = {
            node: len(machine_layout.within([node]) - machine_layout.reserved) for node in machine_layout.cores
        }
        self.handle = handle()
        self.handle.lister.delegate = self.snapshot = Snapshot(from_objects(machine("a", *self.room.values())))

    def add(self, name, cpus, policy, aware=None):
        [new] = from_objects([pod(name, cpus, policy, aware=aware, memory="1Mi")]).pending.values()
        new = new.replace(metadata=new.metadata.replace(uid=name))
        Placer(self.handle, diagnose=False).place(self.snapshot.pod_info(new))

    @property
    def pods(self):
        return [each.pod for each in self.snapshot.node("a").pods]

    def enforce(self):
        return self.pools.update(self.pods, (), Policy.NONE)


@pytest.mark.parametrize(
    ("nodes", "want"),
    [
        (2, {"a": "4-5,12-13", "b": "1,9", "c": "1-3,9-11", "d": "0-3,6-11,14-15"}),
        (4, {"a": "4-5,20-21", "b": "8,24", "c": "12-15,28-31", "d": "0-3,6-19,22-31"}),
    ],
)
def test_the_four_policies_give_the_documented_cpusets(nodes, want, tmp_path):
    Hardware.uniform(nodes, cores=4, threads=2).write(tmp_path)
    config = parse_config({"reservedSystemCPUs": f"0,{nodes * 4}"}, "test")
    node = Node(Layout.of(read_machine(tmp_path / "sys"), config))
    for name, cpus, policy in [("a", 4, "exclusive"), ("b", 2, "immovable"), ("c", 2, "numa"), ("d", 2, "none")]:
        node.add(name, cpus, policy)
    assert node.enforce() == {}
    assert cpusets(node.pools, node.pods) == want


def test_cpus_reserved_by_amount_come_from_the_lowest_cores(tmp_path):
    Hardware.uniform(2, cores=4, threads=2).write(tmp_path)
    config = parse_config({"kubeReserved": {"cpu": "2"}, "systemReserved": {"cpu": "100m"}}, "test")
    assert Layout.of(read_machine(tmp_path / "sys"), config).reserved == {0, 8, 1}


def test_whole_cores_go_first_and_odd_threads_fill_broken_cores():
    pods = [running(name, "exclusive", node0=n) for name, n in zip("abcd", (2, 1, 1, 3), strict=True)]
    pools, _ = settled(layout(2, reserved=[0]), *pods)
    assert cpusets(pools, pods) == {"a": "1,9", "b": "8", "c": "2", "d": "3,10-11"}


def test_only_target_containers_are_pinned_and_others_may_avoid_reserved_cpus():
    pools, _ = settled(layout(1, reserved=[0]), running("a", "exclusive", node0=2))
    assert format_list(pools.cpus_of("a", "sidecar")) == "0,2-4,6-7"
    assert format_list(pools.cpus_of("b", "main", exclude_reserved=True)) == "2-4,6-7"


@pytest.mark.parametrize("policy", [None, "fast"])
def test_a_pod_without_a_known_policy_follows_the_default(policy):
    pods = [running("a", policy, node0=2)]
    assert cpusets(settled(layout(1), *pods)[0], pods) == {"a": "0-7"}
    assert cpusets(settled(layout(1), *pods, default=Policy.EXCLUSIVE)[0], pods) == {"a": "0,4"}


@pytest.mark.parametrize(
    ("rejected", "why"),
    [
        (running("a", "exclusive", node0=8), "no CPU would be left"),
        (running("a", "immovable", node0=9), "has 8 free CPUs"),
        (running("a", "numa", node5=1), "no NUMA node 5"),
        (running("a", "exclusive", 1, node0=4), "has 4 CPUs, but the containers ask for 1"),
        (running("a", "exclusive", 1, written=result(zone0=1)), "does not name whole CPUs"),
        (running("a", "exclusive", 1, written="{"), "has no zones"),
        (running("a", "exclusive", "500m", node0=1), "no container asks for whole CPUs"),
    ],
)
def test_a_policy_that_cannot_be_met_leaves_the_pod_in_the_shared_pool(rejected, why):
    pools, unmet = settled(layout(1), rejected)
    assert why in unmet["a"] and cpusets(pools, [rejected]) == {"a": "0-7"}


def test_cpus_are_held_until_the_containers_have_stopped():
    pools, _ = settled(layout(1, reserved=[0]), running("old", "exclusive", node0=7))
    new = running("new", "exclusive", node0=1)
    assert "has 0 free CPUs" in pools.update([new], ["old"], Policy.NONE)["new"]
    assert (pools.update([new], [], Policy.NONE), list(pools.assignments)) == ({}, ["new"])


def test_a_newly_reserved_cpu_moves_only_its_holder():
    pods = [running(name, "exclusive", node0=2) for name in "ab"]
    pools, _ = settled(layout(1), *pods)
    pools.fit_to(layout(1, reserved=[0]))
    pools.update(pods, (), Policy.NONE)
    assert cpusets(pools, pods) == {"a": "2,6", "b": "1,5"}


POLICIES = st.sampled_from(list(Policy))
STEPS = st.lists(
    st.tuples(st.integers(1, 10), POLICIES, st.sampled_from(["true", "false"])) | st.integers(0), max_size=16
)


def assert_sound(pools, pods):
    sets = {each.name: pools.cpus_of(each.name, "main", exclude_reserved=True) for each in pods}
    sets["stranger"] = pools.cpus_of("stranger", "main")
    assert all(cpus and cpus <= pools.layout.cpus for cpus in sets.values())
    fixed = [cpu for held in pools.assignments.values() for cpu in held.cpus]
    assert len(fixed) == len(set(fixed)) and pools.layout.reserved.isdisjoint(fixed)
    for name, held in pools.assignments.items():
        if held.policy is Policy.EXCLUSIVE:
            assert all(sets[name].isdisjoint(cpus) for other, cpus in sets.items() if other != name)
        if held.policy is not Policy.NUMA:
            assert {node: len(sets[name] & pools.layout.within([node])) for node in held.zones} == held.zones


@given(st.sampled_from([2, 4]), st.sets(st.integers(0, 15), min_size=1, max_size=3), STEPS)
def test_what_the_plugin_places_is_granted_and_no_zone_is_overbooked(nodes, reserved, steps):
    node = Node(layout(nodes, reserved=reserved))
    for number, step in enumerate(steps):
        before = dict(node.pools.assignments)
        if isinstance(step, tuple):
            node.add(f"p{number}", step[0], step[1].value, step[2])
        elif node.pods:
            node.snapshot.remove_pod(node.pods[step % len(node.pods)].key)
        assert node.enforce() == {}
        assert_sound(node.pools, node.pods)
        booked = sum((Counter(held.zones) for held in node.pools.assignments.values()), Counter())
        assert all(booked[zone] <= room for zone, room in node.room.items())
        assert all(node.pools.assignments.get(name, held) == held for name, held in before.items())


@given(st.sets(st.integers(0, 7)), st.lists(st.tuples(POLICIES, st.integers(0, 4), st.integers(0, 4)), max_size=8))
def test_no_results_however_wrong_share_an_exclusive_cpu_or_empty_a_cpuset(reserved, wishes):
    pods = [running(f"p{i}", policy.value, node0=a, node1=b) for i, (policy, a, b) in enumerate(wishes)]
    assert_sound(settled(layout(2, cores=2, reserved=reserved), *pods)[0], pods)
