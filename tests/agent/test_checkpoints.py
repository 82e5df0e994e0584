"""The checkpoints of 1.36 and 1.37, as pkg/kubelet/cm/{cpumanager,memorymanager}/state/checkpoint.go lay them out."""

import json

import pytest

from kubestow.agent.topology.checkpoints import CPU_FILE, MEMORY_FILE, read_checkpoints
from kubestow.agent.topology.holdings import Block, Holdings
from kubestow.agent.topology.pod_resources import PodResources


def blocks(size):
    return [{"numaAffinity": [0], "type": "memory", "size": size}]


CPU = {"policyName": "static", "defaultCpuSet": "0,6-7", "entries": {"a": {"main": "1-2"}, "b": {"main": "5"}}}
MEMORY = {"policyName": "Static", "machineState": {}, "entries": {"a": {"main": blocks(2)}, "b": {"main": blocks(1)}}}
POD_LEVEL = {CPU_FILE: (CPU, {"cpuSet": "1-4"}), MEMORY_FILE: (MEMORY, {"memoryBlocks": blocks(8)})}


@pytest.mark.parametrize("form", ["top level", "data beside the old fields", "data alone"])
def test_a_pod_holds_its_pod_level_cpus_and_memory(tmp_path, form):
    for file, (old, entry) in POD_LEVEL.items():
        whole = old | {"podEntries": {"a": entry}}
        data = {"data": json.dumps(whole), "dataChecksum": 1}
        (tmp_path / file).write_text(json.dumps({"top level": whole, "data alone": data}.get(form, old | data)))
    found = read_checkpoints(tmp_path, tmp_path)
    assert found.holdings("a", Holdings()) == Holdings(frozenset({1, 2, 3, 4}), (Block("memory", 8, (0,)),))
    assert found.holdings("b", Holdings()) == Holdings(frozenset({5}), (Block("memory", 1, (0,)),))


def test_damaged_data_is_not_replaced_by_the_old_fields(tmp_path):
    (tmp_path / CPU_FILE).write_text(json.dumps(CPU | {"data": "{"}))
    found = read_checkpoints(tmp_path, tmp_path)
    assert (found.cpu, len(found.warnings)) == (None, 1)


async def test_the_pod_resources_api_gives_pod_level_cpus_and_memory_too():
    def memory(size):
        return [{"memory_type": "memory", "size": size, "topology": {"nodes": [{"ID": 0}]}}]

    class Answering(PodResources):
        async def _call(self, method, answer):
            containers = [{"cpu_ids": [1], "memory": memory(2)}]
            listed = {"namespace": "ml", "name": "a", "cpu_ids": [1, 2], "memory": memory(8), "containers": containers}
            return answer(pod_resources=[listed])

    assert await Answering([]).pods() == {("ml", "a"): Holdings(frozenset({1, 2}), (Block("memory", 8, (0,)),))}
