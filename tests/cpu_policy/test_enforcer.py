"""What is hard to bring about with a real runtime: failures at chosen moments."""

import asyncio
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from kubestow import InputError
from kubestow.agent.enforcement.enforcer import Enforcer, NewContainer
from kubestow.agent.enforcement.runtime import RuntimeContainer, RuntimeFailure
from kubestow.agent.enforcement.state import locked
from kubestow.api.cpuset import format_list
from kubestow.api.crane import Policy
from kubestow.cli import main
from tests.cpu_policy.support import layout, running
from tests.lab import Hardware

A, B = running("a", "exclusive", node0=2), running("b", "exclusive", node0=2)
VERSION_1 = '{"version":1,"pods":{"b":{"policy":"exclusive","containers":["main"],"zones":{"0":2},"cpus":[3,7]}}}'


class Rig:
    """An enforcer with a runtime in memory, which has one container for each of `pods`."""

    def __init__(self, state, *pods):
        self.pods, self.calls, self.events, self.failing = pods, [], [], set()
        self.enforcer = Enforcer(self, state, layout(1), Policy.NONE, lambda *event: self.events.append(event[1]))

    async def containers(self):
        return [RuntimeContainer(name, name, "main", True) for name in self.pods]

    async def set_cpuset(self, container, cpuset):
        if container.id in self.failing:
            raise RuntimeFailure("busy")
        self.calls.append((container.id, *map(format_list, filter(None, cpuset))))

    def create(self, pod, pods):
        """What NRI would be told: the new container's CPUs and memory nodes, and its neighbours' CPUs."""
        name = pod.metadata.uid
        new = NewContainer(name, name, "main", pod.metadata.annotations)
        own, neighbours = asyncio.run(self.enforcer.adjust(new, pods))
        self.pods += (name,)
        return *map(format_list, own), {id: format_list(each.cpus) for id, each in neighbours.items()}

    def round(self, pods):
        self.calls.clear()
        self.problems = asyncio.run(self.enforcer.reconcile(pods))
        return self.calls


@pytest.fixture
def state(tmp_path):
    with locked(tmp_path) as held:
        yield held


def test_neighbours_leave_first_and_nothing_is_done_or_said_twice(state):
    rig = Rig(state, "a", "web")
    assert rig.round([A]) == [("web", "1-3,5-7"), ("a", "0,4")]
    assert rig.round([A, running("odd", "fast", 1, written="[")]) == []
    assert rig.events == ["CPUsAssigned", "InvalidCPUPolicy", "InvalidCPUPolicy"]


def test_a_new_container_has_its_cpus_at_once_and_takes_them_from_neighbours_that_are_still_there(state):
    rig = Rig(state, "web")
    rig.round([])
    assert rig.create(A, [A]) == ("0,4", "", {"web": "1-3,5-7"})
    assert state.load().keys() == {"a"}
    assert rig.round([A, B]) == [("web", "2-3,6-7")]
    assert rig.create(B, [A, B]) == ("1,5", "", {})
    assert rig.round([A, B]) == []
    rig.enforcer.doubt_adjustments()
    assert rig.round([A, B]) == [("a", "0,4"), ("b", "1,5")]


def test_without_the_api_server_a_new_container_is_kept_off_exclusive_cpus(state):
    rig = Rig(state, "a")
    rig.round([A])
    assert rig.create(B, None) == ("1-3,5-7", "", {})


@pytest.mark.parametrize(("memory", "mems"), [({0, 1}, "1"), ({0, 1, 5}, "1,5"), ({0}, "")])
def test_memory_is_bound_to_the_pods_zones_if_they_have_any_and_is_freed_with_them(state, memory, mems):
    rig, far = Rig(state), running("far", "numa", node1=1)
    rig.enforcer.refresh(replace(layout(2), memory_nodes=frozenset(memory)))
    rig.enforcer.bind_memory()
    assert rig.create(far, [far]) == ("4-7,12-15", mems, {})
    assert rig.round([running("far", "none", 1)]) == [("far", "0-15", *[format_list(memory)] * bool(mems))]


def test_a_pod_can_keep_off_reserved_cpus(state):
    rig = Rig(state, "a", "b")
    rig.enforcer.refresh(layout(1, reserved=[0]))
    pods = [running("a", None, 1, exclude="true"), running("b", None, 1, exclude="True")]
    assert rig.round(pods) == [("a", "1-7"), ("b", "0-7")]


def test_a_failed_update_is_reported_and_tried_again(state):
    rig = Rig(state, "a", "web")
    rig.failing = {"web"}
    assert (rig.round([A]), rig.problems) == ([("a", "0,4")], ["container main of pod web: busy"])
    rig.failing = set()
    assert (rig.round([A]), rig.problems) == ([("web", "1-3,5-7")], [])


def test_the_next_process_keeps_the_assignments_even_without_the_api_server(state):
    first = Rig(state, "b")
    first.round([A, B])
    assert first.round([B]) == []
    second = Rig(state, "b", "web")
    assert second.round(None) == [("web", "0,2-4,6-7"), ("b", "1,5")]
    assert second.round([B]) == []


def test_what_cannot_be_stored_does_not_take_effect(state, tmp_path):
    rig = Rig(state, "a")
    (tmp_path / "cpu-assignments.new").mkdir()
    assert rig.round([A]) == [("a", "0-7")] and "cannot be stored" in rig.problems[0]
    (tmp_path / "cpu-assignments.new").rmdir()
    assert rig.round([A]) == [("a", "0,4")]


def test_the_first_format_is_read(state, tmp_path):
    (tmp_path / "cpu-assignments.json").write_text(VERSION_1)
    assert Rig(state, "b").round([B]) == [("b", "3,7")]


@pytest.mark.parametrize(("text", "why"), [(VERSION_1[:40], "truncated"), ('{"version":2}', "format version 2")])
def test_a_file_that_cannot_be_used_is_named_and_kept(state, tmp_path, text, why):
    (file := tmp_path / "cpu-assignments.json").write_text(text)
    with pytest.raises(InputError, match=f"cpu-assignments.json cannot be used.*{why}"):
        state.load()
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("policy", "status", "words"), [("static", 0, "left alone"), ("none", 2, "are kept"), (None, 2, "is unknown")]
)
def test_undoing_spares_a_pinning_kubelet_and_loses_nothing_if_it_fails(policy, status, words, tmp_path):
    Hardware.uniform().write(tmp_path)
    (file := tmp_path / "cpu-assignments.json").write_text(VERSION_1)
    if policy:
        (tmp_path / "cpu_manager_state").write_text(json.dumps({"policyName": policy, "defaultCpuSet": ""}))
    paths = {"runtime-endpoint": "absent.sock", "kubelet-dir": "", "state-dir": "", "sysfs": "sys"}
    flags = [f"--{flag}={tmp_path / path}" for flag, path in paths.items()]
    answer = CliRunner().invoke(main, ["agent", "--undo-cpu-policy", *flags])
    assert (answer.exit_code, file.exists()) == (status, bool(status)) and words in answer.output
