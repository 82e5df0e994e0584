"""Where real kubelets put pinned CPUs under the CPU Manager's options, predicted from the agent's own report."""

import dataclasses

import pytest

from kubestow.agent.sysfs import read_machine
from kubestow.agent.topology.formats import node_resource_topology
from kubestow.agent.topology.holdings import Allocatable
from kubestow.agent.topology.model import ManagerPolicies, Topology, build_zones
from kubestow.api.cpuset import parse_list
from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import admit, read_topology
from tests.lab import Hardware, Kubelet, NumaNode, objects, pinning
from tests.numa.builders import pod_request

CACHED = dataclasses.replace(Hardware.uniform(2, cores=8, threads=2), cores_per_cache=4)
GB200 = Hardware([NumaNode(8)] * 2 + [NumaNode(0, 16 * (index % 8 == 0)) for index in range(32)])
MACHINES = {
    "strict-cpu-reservation": (CACHED, "single-numa-node", [16, 16, 15, 1]),
    "distribute-cpus-across-numa": (CACHED, "restricted", [20, 4, 2]),
    "prefer-align-cpus-by-uncorecache": (CACHED, "none", [8, 8, 6]),
    "": (GB200, "restricted", [4, 6, 5, 2]),
}


@pytest.mark.modern
def test_the_verdicts_and_the_split_over_numa_nodes_are_the_kubelets(cluster, tmp_path):
    kubelets = {}
    for option, (hardware, policy, _) in MACHINES.items():
        settings = pinning(policy) | {"cpuManagerPolicyOptions": {option: "true"} if option else {}}
        settings["topologyManagerPolicyOptions"] = {} if option else {"max-allowable-numa-nodes": "34"}
        kubelets[option] = Kubelet(cluster, option or "gb200", hardware, settings).start(wait=False)
    for option, (hardware, policy, sizes) in MACHINES.items():
        kubelet = kubelets[option]
        hardware.write(tmp_path / kubelet.name)
        machine = read_machine(tmp_path / kubelet.name / "sys")
        cpus = frozenset().union(*[node.cpus for node in machine.numa_nodes]) - {0}
        policies = ManagerPolicies(
            policy, "container", "static", "None", {}, kubelet.configuration["cpuManagerPolicyOptions"]
        )
        report = node_resource_topology(Topology(machine, policies, build_zones(machine, Allocatable(cpus), {})))
        state = read_topology(convert(report, NodeResourceTopology), Node(), []).state
        kubelet.wait_until_ready()
        for index, size in enumerate(sizes):
            admission = admit(state, pod_request(cpu=size))
            verdict = kubelet.verdict(objects.pod(f"{kubelet.name}-{index}", {"cpu": size, "memory": "1Gi"}))
            assert (admission.admitted, admission.certainty) == (verdict.admitted, "exact"), (option, index)
            state, shared = admission.state, parse_list(kubelet.checkpoint("cpu")["defaultCpuSet"]) & cpus
            predicted = [zone.resources["cpu"].free // 1000 for zone in state.zones]
            assert predicted == [len(shared.intersection(hardware.cpus(zone))) for zone in (0, 1)], (option, index)
