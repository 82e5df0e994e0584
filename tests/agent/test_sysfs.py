"""Reading sysfs.

To test on copies of real machines too, set KUBESTOW_HWLOC_ARCHIVES to a folder with the archives named in REAL, from
tests/hwloc/linux in github.com/open-mpi/hwloc (commit 3b37b024aa3f).
"""

import json
import os
import tarfile
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from kubestow.agent.machine import NumaNode
from kubestow.agent.sysfs import numa_node_of, read_machine
from kubestow.api.cpuset import format_list, parse_list, parse_mask
from kubestow.api.meta import convert
from kubestow.api.topology import NodeResourceTopology
from kubestow.cli import main

ARCHIVES = os.environ.get("KUBESTOW_HWLOC_ARCHIVES")
SPARSE = [0, 1, 2, 33, 34, 45, 72, 73]
REAL = {
    "128arm-2pa2n8cluster4co": {
        "cpus": {0: 32, 1: 32, 2: 32, 3: 32},
        "sockets": [36, 36, 8442, 8442],
        "threads": 1,
        "distances": [10, 16, 32, 33],
        "kib": 131732940,
        "devices": [],
    },
    "32intel64-2p8co2t+8ve": {
        "cpus": {0: 16, 1: 16},
        "sockets": [0, 1],
        "threads": 2,
        "distances": [10, 21],
        "kib": 47925628,
        "devices": [("Accelerator", (0,))] * 8 + [("NIC", (0,))] * 4,
    },
    "20em64t-hybrid-1p6c2t+2ca4co1t": {
        "cpus": {0: 20},
        "sockets": [0],
        "threads": 1,
        "distances": [10],
        "kib": 32489480,
        "devices": [],
    },
    "48amd64-4pa2n6c-sparse": {
        "cpus": dict.fromkeys(SPARSE, 6),
        "sockets": [0, 0, 1, 1, 2, 2, 3, 3],
        "threads": 1,
        "distances": [10, 16, 16, 22, 16, 22, 16, 22],
        "kib": 8386460,
        "devices": [],
    },
    "nvidiagpunumanodes": {
        "cpus": {0: 16, 8: 16} | dict.fromkeys(range(250, 256), 0),
        "sockets": [0, 8] + [None] * 6,
        "threads": 4,
        "distances": [10, 40] + [80] * 6,
        "kib": 129839104,
        "devices": [("GPU", (0,))] * 3 + [("GPU", (8,))] * 3,
    },
}


def topology(sys, *arguments):
    return CliRunner().invoke(main, ["topology", "--sysfs", str(sys), *arguments])


def write(root, files):
    for name, text in files.items():
        path = root / name.replace("@", "devices/system/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


def assert_is_read_as(sys, want):
    machine = read_machine(sys)
    assert machine.warnings == ()
    assert {
        "cpus": {node.id: len(node.cpus) for node in machine.numa_nodes},
        "sockets": [node.socket for node in machine.numa_nodes],
        "threads": machine.threads_per_core,
        "distances": list(machine.numa_nodes[0].distances.values()),
        "kib": machine.numa_nodes[0].memory // 1024,
        "devices": sorted((device.kind, device.numa_nodes) for device in machine.devices),
    } == want

    printed = json.loads(topology(sys, "-o", "json").stdout)
    assert printed == yaml.safe_load(topology(sys, "-o", "yaml").stdout)
    zones = convert(printed, NodeResourceTopology).zones
    assert {zone.name: zone.resources[0].capacity.value for zone in zones} == {
        f"node-{node}": cpus for node, cpus in want["cpus"].items()
    }
    for zone in zones:
        assert [cost.name for cost in zone.costs] == [each.name for each in zones]
        assert min(zone.costs, key=lambda cost: cost.value).name == zone.name
    assert topology(sys).stdout.count("── NUMA node ") == len(zones)


def machine_files(nodes, cards=()):
    """`nodes` has a socket and the CPU list of each core, by NUMA id. `cards` has PCI classes and NUMA ids."""
    files, online = {}, set()
    for node, (socket, cores) in nodes.items():
        cpus = parse_list(",".join(cores))
        online |= cpus
        distances = (10 if other == node else 12 if its == socket else 32 for other, (its, _) in nodes.items())
        files[f"@node/node{node}/cpulist"] = f"{format_list(cpus)}\n"
        files[f"@node/node{node}/distance"] = " ".join(map(str, distances)) + "\n"
        files[f"@node/node{node}/meminfo"] = f"Node {node} MemTotal:   8000000 kB\nNode {node} MemFree:   7000 kB\n"
        for core in cores:
            for cpu in parse_list(core):
                files[f"@cpu/cpu{cpu}/topology/physical_package_id"] = f"{socket}\n"
                files[f"@cpu/cpu{cpu}/topology/thread_siblings_list"] = f"{core}\n"
    for bus, (pci_class, node) in enumerate(cards):
        files[f"bus/pci/devices/0000:{bus:02x}:00.0/class"] = f"{pci_class:#08x}\n"
        files[f"bus/pci/devices/0000:{bus:02x}:00.0/numa_node"] = f"{node}\n"
    return files | {"@cpu/online": f"{format_list(online)}\n"}


@pytest.mark.parametrize(
    ("files", "want"),
    [
        pytest.param(
            machine_files(
                {0: (0, ["0,4", "1,5"]), 1: (1, ["2,6", "3,7"])}, [(0x0B4000, 0), (0x020000, 1), (0x060400, 0)]
            ),
            {
                "cpus": {0: 4, 1: 4},
                "sockets": [0, 1],
                "threads": 2,
                "distances": [10, 32],
                "devices": [("Accelerator", (0,)), ("NIC", (1,))],
            },
            id="two threads a core, and cards behind a bridge",
        ),
        pytest.param(
            machine_files({0: (0, ["0-1", "2-3", "4", "5"])}, [(0x030000, -1)]),
            {"cpus": {0: 6}, "sockets": [0], "threads": 1, "distances": [10], "devices": [("GPU", (0,))]},
            id="cores with one thread beside cores with two",
        ),
        pytest.param(
            machine_files({0: (40, ["0"]), 3: (40, ["1"]), 17: (900, ["2"]), 100: (900, ["3"])}),
            {
                "cpus": {0: 1, 3: 1, 17: 1, 100: 1},
                "sockets": [40, 40, 900, 900],
                "threads": 1,
                "distances": [10, 12, 32, 32],
                "devices": [],
            },
            id="sparse ids of NUMA nodes and sockets",
        ),
        pytest.param(
            machine_files({0: (0, ["0-3"]), 4: (4, ["4-7"]), 200: (None, [])}, [(0x030200, 4)]),
            {
                "cpus": {0: 4, 4: 4, 200: 0},
                "sockets": [0, 4, None],
                "threads": 4,
                "distances": [10, 32, 32],
                "devices": [("GPU", (4,))],
            },
            id="GPU memory as a NUMA node without CPUs",
        ),
    ],
)
def test_machines_are_read_and_printed_correctly(tmp_path, files, want):
    assert_is_read_as(write(tmp_path, files), want | {"kib": 8_000_000})


@pytest.mark.skipif(not ARCHIVES, reason="KUBESTOW_HWLOC_ARCHIVES is not set")
@pytest.mark.parametrize("name", REAL)
def test_real_machines_are_read_correctly(name, tmp_path):
    with tarfile.open(Path(ARCHIVES, f"{name}.tar.bz2")) as archive:
        archive.extraction_filter = lambda member, _: None if "/cache/" in member.name else member
        archive.extractall(tmp_path)
    (sys,) = tmp_path.glob("*/sys")
    assert_is_read_as(sys, REAL[name])


@pytest.mark.parametrize(
    ("files", "cpus", "warning"),
    [
        pytest.param({"@cpu/online": "0,2\n", "@node/node0/cpulist": "0-3\n"}, {0: "0,2"}, None, id="offline CPUs"),
        pytest.param({"@cpu/online": "0-1\n\0", "@node/node0/cpulist": "0-1\n\0"}, {0: "0-1"}, None, id="NUL bytes"),
        pytest.param(
            {"@cpu/cpu0/x": "", "@cpu/cpu1/online": "0", "@cpu/cpu32/online": "1", "@node/node0/cpumap": "1,00000003"},
            {0: "0,32"},
            None,
            id="an old kernel",
        ),
        pytest.param(
            {"@cpu/online": "0-3", "@node/node1/cpulist": "1,3"}, {1: "1,3"}, "CPUs 0,2 are in no", id="no node0"
        ),
        pytest.param({"@cpu/online": "0-3"}, {}, "CPUs 0-3 are in no", id="a kernel without NUMA"),
        pytest.param(
            {"@cpu/online": "0-1", "@node/node0/cpulist": "0-1", "@node/node1/cpulist": "0-1"},
            {0: "0-1", 1: ""},
            "in a lower node too",
            id="CPUs in two nodes",
        ),
    ],
)
def test_odd_machines_have_the_cpus_that_are_online(tmp_path, files, cpus, warning):
    machine = read_machine(write(tmp_path, files))
    assert {node.id: format_list(node.cpus) for node in machine.numa_nodes} == cpus
    assert [warning in each for each in machine.warnings if "CPUs" in each] == ([True] if warning else [])


def test_distances_skip_the_column_of_an_offline_node(tmp_path):
    files = {"@cpu/online": "1", "@node/possible": "0-1", "@node/node1/cpulist": "1", "@node/node1/distance": "21 10"}
    assert read_machine(write(tmp_path, files)).numa_nodes[0].distances == {1: 10}


def test_the_tree_shows_huge_pages_and_devices_and_keeps_names_as_text(tmp_path):
    files = {
        "@cpu/online": "0-1",
        "@cpu/cpu0/topology/physical_package_id": "3",
        "@node/node0/cpulist": "0",
        "@node/node0/distance": "10 21",
        "@node/node0/meminfo": "Node 0 MemTotal: 4194304 kB",
        "@node/node0/hugepages/hugepages-2048kB/nr_hugepages": "512",
        "@node/node0/hugepages/hugepages-1048576kB/nr_hugepages": "0",
        "@node/node1/cpulist": "1",
        "bus/pci/devices/a/class": "0x030200",
        "bus/pci/devices/a/vendor": "0x10de",
        "bus/pci/devices/a/numa_node": "0",
        "bus/pci/devices/b/class": "0x020000",
        "bus/pci/devices/b/numa_node": "-1",
        "bus/pci/devices/b/local_cpulist": "0-1",
        "bus/pci/devices/b/net/[red]\x1b/x": "",
    }
    result = topology(write(tmp_path, files), "--node-name", "box")
    assert [line.rstrip() for line in result.stdout.splitlines()] == [
        "box  1 socket, 2 NUMA nodes, 2 CPUs, 4Gi",
        "├── Socket 3",
        "│   └── NUMA node 0  1 CPU (0) on 1 core, 4Gi, 1Gi of it in hugepages-2Mi",
        "│       ├── GPU a  NVIDIA",
        "│       └── distances  0:10  1:21",
        "├── No socket",
        "│   └── NUMA node 1  1 CPU (1) on 1 core, no memory",
        "└── No NUMA node",
        "    └── NIC b  [red]\\x1b",
    ]
    assert "NUMA node 1 does not say how much memory" in result.stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"sys/devices/system/cpu/online": "0"}, "/sys"),
        ({"@cpu/online": "zero"}, "cpu/online: 'zero' is not a list"),
        ({"@cpu/online": "0-99999999999"}, "is not a list"),
    ],
)
def test_a_folder_that_is_no_sysfs_is_bad_input(tmp_path, files, message):
    result = topology(write(tmp_path, files))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_device_node_is_where_its_nearest_ancestor_is(tmp_path):
    null = Path("/dev/null").stat()
    write(tmp_path, {"devices/pci/numa_node": "3", "devices/pci/card/numa_node": "-1", "devices/pci/card/misc/x/a": ""})
    assert numa_node_of(null, tmp_path) is None
    (tmp_path / "dev/char").mkdir(parents=True)
    link = tmp_path / f"dev/char/{os.major(null.st_rdev)}:{os.minor(null.st_rdev)}"
    link.symlink_to("../../devices/pci/card/misc/x")
    assert numa_node_of(null, tmp_path) == 3


@pytest.mark.parametrize(("within", "want"), [(0, []), (11, []), (12, [1, 2]), (40, [1, 2])])
def test_siblings_are_the_nearest_nodes_within_reach(within, want):
    assert NumaNode(0, distances={0: 10, 1: 12, 2: 12, 3: 32}).siblings(within) == want


@given(st.frozensets(st.integers(0, 300)))
def test_cpu_sets_survive_both_notations(cpus):
    digits = f"{sum(1 << cpu for cpu in cpus):080x}"
    assert parse_list(format_list(cpus)) == cpus
    assert parse_mask(",".join(digits[at : at + 8] for at in range(0, 80, 8))) == cpus
