import asyncio
import os
from pathlib import Path

import pytest
import yaml

from kubestow.agent.devices import (
    CONFIDENTIAL_COMPUTING,
    Allocation,
    DeviceNode,
    DeviceSpec,
    EventLog,
    HostDevices,
    Mount,
    Refused,
    ResourceSpec,
    read_config,
)
from kubestow.api.errors import InputError


@pytest.fixture
def dev(tmp_path):
    """Makes stand-in device nodes, and returns their folder."""

    def make(*names):
        for name in names:
            (tmp_path / name).symlink_to("/dev/null")
        return tmp_path

    return make


def plugin(folder, **fields):
    return HostDevices(ResourceSpec("example.com/thing", (DeviceSpec(**fields),)), sys=folder / "sys")


def allocate(devices, *ids):
    return asyncio.run(devices.allocate(ids))


def test_the_default_resources_have_cc_device_plugins_names_paths_and_ids(dev):
    assert {each.name: each.devices[0].optional for each in CONFIDENTIAL_COMPUTING} == {
        "google.com/cc": ("/dev/tpmrm0",),
        "intel.com/tdx": ("/dev/tdx-guest", "/dev/tdx_guest"),
        "amd.com/sev-snp": ("/dev/sev-guest",),
    }
    tpm = CONFIDENTIAL_COMPUTING[0]
    moved = tpm.devices[0].replace(optional=(f"{dev('tpmrm0')}/tpmrm0",), event_log=None)
    devices = HostDevices(tpm.replace(devices=(moved,))).scan()
    assert [each.id for each in devices] == [f"02714aa1d73a0afd23ea9d42b3bd9806d1ff9010-{n}" for n in range(256)]
    assert {(each.healthy, each.numa_nodes) for each in devices} == {(True, ())}
    (single,) = HostDevices(tpm.replace(devices=(moved.replace(slots=1),))).scan()
    assert single.id == "02714aa1d73a0afd23ea9d42b3bd9806d1ff9010"


def test_each_match_is_a_device_and_a_container_gets_what_they_share_once(dev):
    at = dev("card0", "card1", "control")
    devices = plugin(
        at,
        each=f"{at}/card*",
        group=(f"{at}/control",),
        optional=(f"{at}/absent",),
        slots=2,
        permissions="rw",
        container_paths={f"{at}/control": "/dev/ctl"},
        mounts=(Mount("/opt/lib"),),
        env={"CARDS": "{name}", "MODE": "fast"},
        annotations={"example.com/paths": "{path}"},
        cdi=("example.com/card={name}",),
    )
    ids = [each.id for each in devices.scan()]
    assert len(set(ids)) == 4
    assert allocate(devices, *reversed(ids)) == Allocation(
        nodes=[
            DeviceNode(f"{at}/card0", f"{at}/card0", "rw"),
            DeviceNode(f"{at}/control", "/dev/ctl", "rw"),
            DeviceNode(f"{at}/card1", f"{at}/card1", "rw"),
        ],
        mounts=[Mount("/opt/lib")],
        env={"CARDS": "card0,card1", "MODE": "fast"},
        annotations={"example.com/paths": f"{at}/card0,{at}/card1"},
        cdi=["example.com/card=card0", "example.com/card=card1"],
    )


def test_a_group_is_offered_only_when_it_is_complete(dev):
    at = dev("a")
    devices = plugin(at, group=(f"{at}/a", f"{at}/b*"))
    assert devices.scan() == []
    dev("b0", "b1")
    (device,) = devices.scan()
    assert [Path(node.host_path).name for node in allocate(devices, device.id).nodes] == ["a", "b0", "b1"]


def test_a_lost_device_is_unhealthy_and_rejected_and_comes_back_under_its_id(dev):
    at = dev("card0", "card1")
    devices = plugin(at, each=f"{at}/card*")
    before = devices.scan()
    (at / "card0").unlink()
    with pytest.raises(Refused, match=r"card0 .* disappeared"):
        allocate(devices, before[0].id)
    with pytest.raises(Refused, match="no device 'other'"):
        allocate(devices, "other")
    assert [each.healthy for each in devices.scan()] == [False, True]
    assert plugin(at, each=f"{at}/card*").scan() == before[1:]
    (at / "card0").write_text("not a device")
    assert [each.healthy for each in devices.scan()] == [False, True]
    (at / "card0").unlink()
    dev("card0")
    assert devices.scan() == before


def test_the_numa_node_comes_from_sysfs_unless_it_is_given(dev):
    at, null = dev("card0"), Path("/dev/null").stat().st_rdev
    folder = at / f"sys/dev/char/{os.major(null)}:{os.minor(null)}"
    folder.mkdir(parents=True)
    (folder / "numa_node").write_text("0\n")
    found = [plugin(at, each=f"{at}/card*", numa_nodes=given).scan()[0].numa_nodes for given in (None, (), (1, 2))]
    assert found == [(0,), (), (1, 2)]


def test_the_event_log_is_copied_on_change_and_readers_never_see_a_part(dev):
    at = dev("tpm")
    source, copy = at / "log", at / "run/copies/log"
    devices = plugin(at, optional=(f"{at}/tpm",), event_log=EventLog(str(source), str(copy)))
    (device,) = devices.scan()
    assert allocate(devices, device.id).mounts == []

    source.write_bytes(b"first")
    assert allocate(devices, device.id).mounts == [Mount(str(copy.parent), read_only=True)]
    assert (copy.stat().st_mode & 0o777, copy.parent.stat().st_mode & 0o777) == (0o444, 0o755)
    with copy.open("rb") as reader:
        devices.scan()
        assert os.fstat(reader.fileno()).st_ino == copy.stat().st_ino
        source.write_bytes(b"second")
        os.utime(source, (2e9, 2e9))
        devices.scan()
        assert (reader.read(), copy.read_bytes()) == (b"first", b"second")
    copy.unlink()
    devices.scan()
    assert [(path.name, path.read_bytes()) for path in copy.parent.iterdir()] == [("log", b"second")]


def config(*resources):
    return yaml.safe_dump({"apiVersion": "kubestow.io/v1alpha1", "kind": "DeviceConfig", "resources": list(resources)})


def thing(**device):
    return {"name": "example.com/thing", "devices": [device]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Expected `object`"),
        ("a: [", "line 1"),
        (config(thing(each="/dev/a", slot=2)), "unknown field `slot` - at `$.resources[0].devices[0]`"),
        (config(thing(each="/dev/a", slots=0)), "$.resources[0].devices[0].slots"),
        (config(thing(each="dev/a")), "$.resources[0].devices[0].each"),
        (config(thing(slots=2)), "needs `each`, `group` or `optional`"),
        (config(thing(each="/dev/a", cdi=["card0"])), "cdi[0]"),
        (config(thing(each="/dev/a", eventLog={"source": "/a/log", "copy": "/log"})), "a folder of its own"),
        (config(thing(each="/dev/a") | {"name": "thing"}), "not an extended resource"),
        (config(thing(each="/dev/a") | {"name": "kubernetes.io/thing"}), "not an extended resource"),
        (config(thing(each="/dev/a"), thing(each="/dev/b")), "twice"),
        (config({"name": "a.io/b", "devices": [{"optional": ["/a"]}, {"optional": ["/b"]}]}), "the same ids"),
    ],
)
def test_a_bad_configuration_names_the_file_and_the_field(tmp_path, text, message):
    (file := tmp_path / "devices.yaml").write_text(text)
    with pytest.raises(InputError) as error:
        read_config(file)
    assert str(error.value).startswith(f"{file}: ")
    assert message in str(error.value)
