"""Each platform's formula, against the figures that the platforms publish."""

import pytest

from kubestow.api.catalog import InstanceType
from kubestow.api.kubelet_config import KubeletConfiguration
from kubestow.api.versions import Version
from kubestow.engine.scaling.catalog.allocatable import GIB, MIB, NodeSetup, node_resources
from kubestow.engine.scaling.catalog.built_in import built_in

P5 = built_in().types["p5.48xlarge"]


def reserved(kind, **setup):
    capacity, allocatable, _ = node_resources(kind, NodeSetup(**setup))
    memory = (capacity["memory"] - allocatable["memory"]) // MIB
    return capacity["cpu"] - allocatable["cpu"], memory, allocatable["pods"]


@pytest.mark.parametrize(
    ("name", "want"), [("p5.48xlarge", (191_450, 1_938_410, 100)), ("inf2.24xlarge", (95_690, 355_262, 737))]
)
def test_karpenter_as_its_reference_of_instance_types_has_it(name, want):
    found = node_resources(built_in().types[name], NodeSetup(platform="karpenter-aws", disk_bytes=20 * GIB)).allocatable
    assert (found["cpu"], found["memory"] // MIB, found["pods"], found["ephemeral-storage"]) == (*want, 17 * GIB)


@pytest.mark.parametrize(
    ("kind", "setup", "want"),
    [
        (built_in().types["m5.large"], {}, (70, 255 + 11 * 29 + 100, 29)),
        (built_in().types["m5.4xlarge"], {"platform": "eks-managed"}, (110, 255 + 11 * 110 + 100, 110)),
        (built_in().types["g6.48xlarge"], {"platform": "eks-managed"}, (550, 255 + 11 * 250 + 100, 250)),
        (InstanceType("n2-standard-8", 8, 32768), {}, (90, 3645 + 100, 110)),
        (InstanceType("n2-standard-8", 8, 32768), {"version": Version(1, 37)}, (90, 15 * 110 + 500 + 100, 110)),
        (InstanceType("e2-medium", 2, 4096), {}, (1060, 1024 + 100, 110)),
        (InstanceType("Standard_D8s_v5", 8, 32768), {}, (180, 20 * 110 + 50 + 100, 110)),
        (InstanceType("Standard_D2s_v5", 2, 8192), {}, (100, 2048 + 100, 110)),
        (InstanceType("Standard_D2s_v5", 2, 8192), {"version": Version(1, 28)}, (100, 1843 + 750, 110)),
    ],
)
def test_what_is_reserved(kind, setup, want):
    assert reserved(kind, **setup) == want


def test_the_kubelets_settings_outrank_the_formula():
    kubelet = KubeletConfiguration(
        max_pods=50,
        kube_reserved={"cpu": 1},
        system_reserved={"memory": "1Gi"},
        eviction_hard={"memory.available": "1%"},
    )
    assert reserved(P5, kubelet=kubelet) == (1000, 255 + 11 * 100 + 1024 + 20480, 50)
    assert reserved(P5, kubelet=KubeletConfiguration(reserved_system_cpus="0-1,96-97"))[0] == 4000


def test_an_expression_is_named_and_not_guessed():
    found = node_resources(P5, NodeSetup(kubelet=KubeletConfiguration(max_pods="vcpus * 2")))
    assert found.allocatable["pods"] == 100 and "'vcpus * 2' is not evaluated" in found.assumptions[0]


def test_the_built_in_layouts_add_up_and_have_sources():
    for kind in built_in().types.values():
        for name, counts in kind.numa.devices.items() if kind.numa else ():
            assert (len(counts), sum(counts)) == (kind.numa.size, kind.devices[name]) and kind.numa.source
    assert all("2026-" in rate.source for each in built_in().rates.values() for rate in each.values())
