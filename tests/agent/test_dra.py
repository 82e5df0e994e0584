"""Which devices the DRA driver offers, and when the device plugin leaves them to it."""

import re
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.agent.devices import DeviceSpec, HostDevices, ResourceSpec, dra_names
from kubestow.agent.dra.inventory import OfferedDevices
from kubestow.agent.dra.slices import WithoutCdi, require_cdi
from kubestow.agent.settings import Host
from kubestow.agent.topology.holdings import Allocatable, Holdings, PluginDeviceId
from kubestow.agent.topology.pod_resources import PodResources, Unavailable

CARD = "example.com/card"


class Kubelet:
    """The pod-resources API's answers."""

    def __init__(self, monkeypatch):
        self.offered, self.held, self.claimed, self.up = [], [], set(), True
        for name in ("allocatable", "pods", "claimed_devices"):
            monkeypatch.setattr(PodResources, name, getattr(self, name))

    def _answer(self, value):
        if not self.up:
            raise Unavailable("down")
        return value

    async def allocatable(self):
        return self._answer(Allocatable(devices={PluginDeviceId(CARD, each): () for each in self.offered}))

    async def pods(self):
        return self._answer({("a", "b"): Holdings(devices=frozenset(PluginDeviceId(CARD, each) for each in self.held))})

    async def claimed_devices(self, driver):
        return self._answer(self.claimed)


async def test_what_a_plugin_has_is_withheld_and_what_is_lost_is_withdrawn(tmp_path, monkeypatch):
    (node := tmp_path / "card").symlink_to("/dev/null")
    kubelet, spec = Kubelet(monkeypatch), ResourceSpec(CARD, (DeviceSpec(each=str(node), slots=3),))
    inventory = OfferedDevices(Host(tmp_path, tmp_path, tmp_path, [], None, None), [spec])
    ids = [each.id for each in HostDevices(spec).scan()]

    async def slots(**state):
        vars(kubelet).update(state)
        await inventory.update()
        return [int(each.name.rpartition("-")[2]) for each in inventory.offered]

    assert await slots(up=False) == [] and "unknown whether" in inventory.problem
    assert await slots(up=True, offered=ids) == [] and not inventory.problem
    assert await slots(offered=[], held=["of-another-plugin"]) == []
    assert await slots(held=[ids[1]]) == [0, 2]
    assert await slots(up=False, held=[]) == [0, 2]
    assert await slots(up=True) == [0, 1, 2]
    node.unlink()
    assert await slots() == []
    assert [each.state for each in inventory.slots.values()] == ["unhealthy"] * 3
    node.symlink_to("/dev/null")
    assert await slots() == [0, 1, 2]
    (tmp_path / "kubelet_internal_checkpoint").touch()
    assert await slots(offered=ids) == []


async def test_the_plugin_waits_for_the_driver_and_its_pods(tmp_path, monkeypatch):
    kubelet = Kubelet(monkeypatch)
    (tmp_path / dra_names.REGISTRY).mkdir()

    async def reason(resource=CARD, **state):
        vars(kubelet).update(state)
        return await dra_names.use_by_driver(tmp_path, resource, PodResources([]))

    assert await reason(up=False) is None
    with dra_names.offering(tmp_path, CARD):
        assert "offers it" in await reason()
        assert await reason("example.com/other") is None
    assert "unknown" in await reason()
    assert "still hold" in await reason(up=True, claimed={dra_names.device_name(CARD, "0123456789-7")})
    assert await reason(claimed={dra_names.device_name(f"{CARD}-2", "0123456789")}) is None


@given(st.from_regex(r"[a-z][a-z.-]{0,30}/[A-Za-z0-9][\w.-]{0,31}", fullmatch=True), st.integers(0, 9999))
def test_a_device_name_is_a_dns_label(resource, slot):
    assert re.fullmatch("[a-z0-9][-a-z0-9]{0,61}[0-9]", dra_names.device_name(resource, f"{'a' * 40}-{slot}"))


@pytest.mark.parametrize(
    ("runtime", "usable"), [("containerd://1.6.20~ds1", False), ("containerd://2.1.0", True), ("cri-o://1.6.0", True)]
)
def test_a_runtime_that_would_drop_the_devices_gets_none(runtime, usable):
    with nullcontext() if usable else pytest.raises(WithoutCdi, match="has no CDI"):
        require_cdi(runtime)
