"""The plugin runner, as a library, against a real kubelet."""

import asyncio
import logging
import threading
from contextlib import contextmanager

import pytest
from prometheus_client import CollectorRegistry

from kubestow.agent import rpc
from kubestow.agent.devices import (
    Allocation,
    Device,
    DeviceNode,
    DevicePlugin,
    Mount,
    PluginMetrics,
    PluginRunner,
    Refused,
)
from kubestow.agent.proto import kubelet_pb2
from kubestow.agent.topology.pod_resources import PodResources
from tests.agent.support import wait_until_equal
from tests.lab import Hardware, Kubelet, objects, pinning, wait_for


class Cards(DevicePlugin):
    def __init__(self, resource):
        self.resource, self.streams, self.prepared = resource, 0, []
        self.broken = self.rejecting = False

    async def watch(self):
        self.streams += 1
        while not self.broken:
            yield [Device("a", numa_nodes=(0,)), Device("b", numa_nodes=(1,)), Device("c", numa_nodes=(1,))]
            await asyncio.sleep(0.02)
        self.broken = False
        raise RuntimeError("the bus is on fire")

    async def allocate(self, ids):
        if self.rejecting:
            raise Refused("not today")
        return Allocation(
            nodes=[DeviceNode("/dev/null", "/dev/card", "r")],
            mounts=[Mount("/run", "/host")],
            env={"CARDS": ",".join(sorted(ids))},
            annotations={"example.com/note": "yes"},
            cdi=["example.com/card=all"],
        )


class FussyCards(Cards):
    async def prefer(self, available, required, count):
        return sorted(available)[-count:]

    async def pre_start(self, ids):
        self.prepared += ids


@pytest.fixture(scope="module")
def machine(shared_cluster):
    return Kubelet(shared_cluster, "runner", Hardware.uniform(2), pinning("single-numa-node")).start()


@contextmanager
def running(machine, plugin, **options):
    """Yields a function that reads the runner's metrics."""
    registry, stop = CollectorRegistry(), threading.Event()
    runner = PluginRunner(plugin, plugins(machine), metrics=PluginMetrics(registry), interval=0.1, **options)

    async def run():
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(runner.run())
            await asyncio.to_thread(stop.wait)
            task.cancel()

    thread = threading.Thread(target=asyncio.run, args=[run()])
    thread.start()
    try:
        yield lambda name: registry.get_sample_value(name, {"resource": plugin.resource})
    finally:
        stop.set()
        thread.join()


def plugins(machine):
    return machine.path("/var/lib/kubelet/device-plugins")


def wait_for_ids(machine, resource, *ids):
    def registered():
        return sorted(machine.checkpoint("device")["Data"]["RegisteredDevices"].get(resource, []))

    def allocatable():
        return machine.node()["status"]["allocatable"].get(resource)

    wait_until_equal(allocatable, str(len(ids)))
    wait_until_equal(registered, list(ids))


def test_every_call_of_the_protocol_reaches_the_plugin_and_every_field_the_runtime(machine):
    plugin = FussyCards("a.io/fussy")
    with running(machine, plugin):
        wait_for_ids(machine, plugin.resource, "a", "b", "c")
        written = (plugins(machine) / "kubelet_internal_checkpoint").stat().st_mtime_ns
        assert machine.verdict(objects.pod("wide", {plugin.resource: 3})).reason == "TopologyAffinityError"
        assert (plugins(machine) / "kubelet_internal_checkpoint").stat().st_mtime_ns == written, "a repeated list"
        for name in ("first", "second"):
            assert machine.verdict(objects.pod(name, {plugin.resource: 1}))
            machine.wait_for_phase(name)
        assert plugin.prepared == ["a", "c"]
        config = machine.runtime.containers("second")["main"].config
        assert {each.key: each.value for each in config.envs}["CARDS"] == "c"
        assert [(d.host_path, d.container_path, d.permissions) for d in config.devices] == [
            ("/dev/null", "/dev/card", "r")
        ]
        assert ("/run", "/host", True) in [(m.host_path, m.container_path, m.readonly) for m in config.mounts]
        assert config.annotations["example.com/note"] == "yes"
        assert [each.name for each in config.cdi_devices] == ["example.com/card=all"]
        plugin.rejecting = True
        assert "not today" in machine.verdict(objects.pod("third", {plugin.resource: 1})).message


@pytest.mark.parametrize(("kind", "want"), [(Cards, False), (FussyCards, True)])
def test_the_options_follow_from_what_the_plugin_overrides(machine, kind, want):
    plugin, socket = kind(f"a.io/{kind.__name__}"), plugins(machine) / f"{kind.__name__}.sock"
    with running(machine, plugin, socket=socket.name):
        wait_for(lambda: plugin.streams)
        method = "/v1beta1.DevicePlugin/GetDevicePluginOptions"
        answer = asyncio.run(rpc.call(socket, method, kubelet_pb2.Empty(), kubelet_pb2.DevicePluginOptions, 60))
    assert answer == kubelet_pb2.DevicePluginOptions(pre_start_required=want, get_preferred_allocation_available=want)


def test_it_uses_the_given_sockets_logger_and_registry(machine, caplog):
    plugin, logger = Cards("a.io/given"), logging.getLogger("given")
    with running(machine, plugin, socket="given.sock", kubelet_socket="later.sock", logger=logger) as metric:
        wait_for(lambda: any(each.name == "given" and "later.sock" in each.getMessage() for each in caplog.records))
        (plugins(machine) / "later.sock").symlink_to("kubelet.sock")
        wait_for_ids(machine, plugin.resource, "a", "b", "c")
        assert (plugins(machine) / "given.sock").is_socket()
        assert metric("cc_device_plugin_devices") == 3


def test_it_registers_again_after_a_stale_socket_a_broken_stream_and_a_removed_socket(machine):
    plugin, socket = Cards("a.io/sturdy"), plugins(machine) / "sturdy.sock"
    socket.touch()
    with running(machine, plugin, socket=socket.name) as metric:
        wait_for_ids(machine, plugin.resource, "a", "b", "c")
        for round in range(4):
            streams = plugin.streams
            if round % 2:
                socket.unlink()
            else:
                plugin.broken = True
            wait_for(lambda streams=streams: plugin.streams > streams, "a new stream")
        assert metric("cc_device_plugin_error_total") >= 4
        wait_for_ids(machine, plugin.resource, "a", "b", "c")
        assert machine.verdict(objects.pod("sturdy", {plugin.resource: 2}))


STANDING_BACK = "kubestow_agent_plugin_standing_back"


def test_it_is_on_standby_for_a_plugin_that_was_there_first_and_takes_over_when_that_ends(machine, caplog):
    other, plugin = machine.device_plugin("a.io/taken", {"theirs": 0}), Cards("a.io/taken")
    with running(machine, plugin) as metric:
        wait_for(lambda: metric(STANDING_BACK))
        wait_for(lambda: "on standby for a.io/taken" in caplog.text)
        assert plugin.streams == 0
        other.stop()
        wait_for_ids(machine, plugin.resource, "a", "b", "c")
        assert not metric(STANDING_BACK)


def test_it_leaves_the_socket_of_a_live_plugin_alone(machine):
    first, second = Cards("a.io/twice"), Cards("a.io/twice")
    with running(machine, first):
        wait_for_ids(machine, first.resource, "a", "b", "c")
        with running(machine, second) as metric:
            wait_for(lambda: metric(STANDING_BACK))
        assert machine.verdict(objects.pod("twice", {first.resource: 1}))
        assert (first.streams, second.streams) == (1, 0)


def test_it_yields_to_a_later_plugin_without_taking_that_down(machine):
    class Other(Cards):
        async def watch(self):
            yield [Device("theirs")]

    plugin = Cards("a.io/later")
    with running(machine, plugin) as metric:
        wait_for_ids(machine, plugin.resource, "a", "b", "c")
        # Without the pod-resources API a runner cannot see other plugins, so this one registers anyway, as they do.
        with running(machine, Other(plugin.resource), socket="other.sock", pod_resources=PodResources([])):
            wait_for(lambda: metric(STANDING_BACK))
            wait_for_ids(machine, plugin.resource, "theirs")
            assert machine.verdict(objects.pod("later", {plugin.resource: 1}))
            assert metric("cc_device_plugin_allocations_total") == 0
        wait_for_ids(machine, plugin.resource, "a", "b", "c")
