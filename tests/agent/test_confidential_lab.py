"""The default devices, from the host's /dev to the inside of a real container."""

import json
import random

import pytest

from tests.agent.support import add_confidential_devices, install, start_agent, wait_until_equal, wait_until_ready
from tests.lab import BUSYBOX, Kubelet, objects, size

CC, TDX, SNP = "google.com/cc", "intel.com/tdx", "amd.com/sev-snp"
CARD = "example.com/card"
CONFIG = f"""
apiVersion: kubestow.io/v1alpha1
kind: DeviceConfig
resources:
  - name: {CARD}
    devices:
      - each: /dev/zer*
        containerPaths: {{/dev/zero: /dev/card}}
        env: {{CARDS: "{{name}}"}}
"""
LOG = "/run/cc-device-plugin/binary_bios_measurements"


@pytest.fixture(scope="module")
def machine(shared_cluster):
    machine = Kubelet(install(shared_cluster), "confidential", containerd=True)
    add_confidential_devices(machine)
    (config := machine.scratch("devices.yaml")).write_text(CONFIG)
    machine.agent = start_agent(machine, f"--device-config={config}")  # before its kubelet, as after a reboot
    machine.start()
    wait_until_ready(machine.agent)
    wait_until_equal(lambda: offered(machine), {CC: "256", TDX: "256", SNP: "0"})
    return machine


def offered(machine):
    return {name: machine.node()["status"]["allocatable"].get(name) for name in (CC, TDX, SNP)}


def real_pod(name, limits, script=None):
    main = objects.container(limits, image=BUSYBOX, **({"command": ["sh", "-c", script]} if script else {}))
    return objects.pod(name, containers=[main], hostNetwork=True, restartPolicy="Never")


def test_a_container_sees_the_device_and_the_read_only_event_log(machine):
    script = f"stat -c '%F %t,%T' /dev/tpmrm0; cat /dev/tpmrm0 {LOG}; touch {LOG}.2 2>&1; ls /dev | grep tdx; true"
    assert machine.verdict(real_pod("attests", {CC: 1}, script))
    assert machine.verdict(real_pod("tdx", {TDX: 1}, f"ls /dev | grep -e tpm -e tdx; test -e {LOG} || echo no log"))
    for name in ("attests", "tdx"):
        machine.wait_for_phase(name, "Succeeded")
    assert machine.logs("attests").splitlines() == [
        "character special file 1,3",
        "measured",
        f"touch: {LOG}.2: Read-only file system",
    ]
    assert machine.logs("tdx").splitlines() == ["tdx_guest", "no log"]


def test_with_all_slots_taken_the_next_pod_does_not_start(machine):
    assert machine.verdict(real_pod("most", {CC: 255}))
    assert machine.verdict(real_pod("last", {CC: 1}))
    verdict = machine.verdict(real_pod("surplus", {CC: 1}))
    assert not verdict
    assert CC in verdict.message
    machine.remove("most", "last", "surplus")


def test_health_metrics_and_logs_are_those_of_cc_device_plugin(machine):
    agent, allocations = machine.agent, f'cc_device_plugin_allocations_total{{resource="{TDX}"}}'
    agent.http.request("GET", "/health")
    before = agent.http.metrics()
    assert before[f'cc_device_plugin_devices{{resource="{CC}"}}'] == 256
    assert before[f'cc_device_plugin_devices{{resource="{SNP}"}}'] == 0
    assert f'cc_device_plugin_error_total{{resource="{CC}"}}' in before
    assert before["process_resident_memory_bytes"] > 0
    assert machine.verdict(real_pod("counted", {TDX: 3}, "true"))
    assert agent.http.metrics()[allocations] == before[allocations] + 1
    lines = [json.loads(line) for line in agent.output().splitlines() if "registered with the kubelet" in line]
    assert {line["resource"] for line in lines} == {CC, TDX, SNP, CARD}
    assert all(line.keys() >= {"timestamp", "caller", "msg"} for line in lines)


def test_a_configured_device_reaches_a_container_under_its_own_path(machine):
    assert machine.verdict(real_pod("card", {CARD: 1}, "echo $CARDS; ls /dev | grep card"))
    machine.wait_for_phase("card", "Succeeded")
    assert machine.logs("card").splitlines() == ["zero", "card"]


def test_a_device_node_without_a_driver_is_unhealthy(machine):
    machine.run("mknod", "/dev/sev-guest", "c", "1", "200")  # the memory driver has no such minor
    wait_until_equal(lambda: machine.node()["status"]["capacity"][SNP], "256")
    assert offered(machine)[SNP] == "0"


def test_resources_come_back_after_each_kill_and_running_pods_keep_their_device(machine):
    api, agent = machine.cluster.api, machine.agent
    watch = f"trap exit TERM; while cat /dev/tpmrm0 && grep -q measured {LOG}; do sleep 0.5; done; exit 1"
    assert machine.verdict(real_pod("keeper", {CC: 2}, watch))
    machine.wait_for_phase("keeper")

    def keeper():
        pod = api.get("Pod", "keeper")
        entries = machine.checkpoint("device")["Data"]["PodDeviceEntries"]
        ids = [sorted(each["DeviceIDs"]["-1"]) for each in entries if each["PodUID"] == pod["metadata"]["uid"]]
        status = pod["status"]["containerStatuses"][0]
        return pod["status"]["phase"], status["containerID"], status["restartCount"], list(status["state"]), ids

    def registered():
        devices = machine.checkpoint("device")["Data"]["RegisteredDevices"]
        return {name: len(ids) for name, ids in devices.items()}

    before, victims = keeper(), ["kubelet", "agent"] * size(1, 10)
    random.Random(5).shuffle(victims)
    for round, victim in enumerate(victims):
        if victim == "kubelet":
            machine.restart()
        else:
            agent.restart()
        wait_until_ready(agent)
        wait_until_equal(registered, {CC: 256, TDX: 256, SNP: 0, CARD: 1})
        wait_until_equal(lambda: offered(machine), {CC: "256", TDX: "256", SNP: "0"})
        # The Node and the checkpoint may still show the time before the kill, but an admission cannot.
        assert machine.verdict(real_pod(f"after-{round}", {CC: 1, TDX: 1}, "cat /dev/tpmrm0 /dev/tdx_guest"))
        machine.wait_for_phase(f"after-{round}", "Succeeded")
        assert keeper() == before, f"after kill {round + 1}, of the {victim}"


def test_sigterm_removes_the_sockets_and_exits_cleanly(machine):
    folder = machine.path("/var/lib/kubelet/device-plugins")
    assert sorted(path.name for path in folder.glob("*.sock")) == [
        "cc-device-plugin-amd.com-sev-snp.sock",
        "cc-device-plugin-example.com-card.sock",
        "cc-device-plugin-google.com-cc.sock",
        "cc-device-plugin-intel.com-tdx.sock",
        "kubelet.sock",
    ]
    assert machine.agent.stop() == 0
    assert [path.name for path in folder.glob("*.sock")] == ["kubelet.sock"]
    assert "Traceback" not in machine.agent.output()
    wait_until_ready(machine.agent.start())
