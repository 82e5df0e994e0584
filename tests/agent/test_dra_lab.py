"""The DRA driver under the chart's DeviceClasses, rights and admission policy, with real containers."""

import json
import random
import time

import pytest

from tests.agent.support import (
    ACCOUNT,
    NAMESPACE,
    add_confidential_devices,
    start_agent,
    wait_until_equal,
    wait_until_ready,
)
from tests.lab import BUSYBOX, ApiError, ControlPlane, Kubelet, chart, objects, size, wait_for

pytestmark = [pytest.mark.lab, pytest.mark.modern]
long = pytest.mark.skipif(size(True, False), reason="runs under make soak")
DRIVER, NODE = "devices.kubestow.io", "confidential"
CC, TDX, CARD = "google.com/cc", "intel.com/tdx", "example.com/card"
ALL = {CC: 256, TDX: 256, CARD: 2}
CARDS = {"each": "/dev/card*", "env": {"CARDS": "{name}"}, "containerPaths": {"/dev/card1": "/dev/second"}}
RESOURCES = [{"name": CARD, "devices": [CARDS]}]
LOG = "/run/cc-device-plugin/binary_bios_measurements"
KEEPING = f"trap exit TERM; while cat /dev/tpmrm0 && grep -q measured {LOG}; do sleep 0.5; done; exit 1"


@pytest.fixture(scope="module")
def machine():
    gates = {"DRAExtendedResource": True, "ResourceHealthStatus": True}
    with ControlPlane(feature_gates=gates, controllers=["resourceclaim-controller"]) as cluster:
        _let_kubelets_read_claims(cluster.api)
        machine = Kubelet(cluster, NODE, containerd=True)
        add_confidential_devices(machine)
        machine.run("sh", "-ec", "ln -s zero /dev/card0; mknod /dev/card1 c 1 7")
        machine.start(wait=False)
        chart.install(cluster, {"agent": {"topology": False, "devices": True, "dra": True, "deviceConfig": RESOURCES}})
        machine.process.wait_for(machine.node)
        # The agent runs as a process, with the token of a pod on its node.
        spec = {"namespace": NAMESPACE, "nodeName": NODE, "serviceAccountName": ACCOUNT}
        cluster.api.create(real_pod("agent", None, **spec))
        machine.token = cluster.token_for(ACCOUNT, NAMESPACE, pod="agent")
        cluster.agent_kubeconfig = cluster.write_kubeconfig({"token": machine.token})
        config = {"apiVersion": "kubestow.io/v1alpha1", "kind": "DeviceConfig", "resources": RESOURCES}
        (file := machine.scratch("devices.json")).write_text(json.dumps(config))
        machine.flags = ["--no-topology", f"--device-config={file}", f"--sysfs={_sysfs(machine.scratch('sys'))}"]
        machine.agent = start_agent(machine, "--dra", *machine.flags)
        cluster.scheduler()
        wait_until_ready(machine.agent)
        machine.wait_until_ready()
        wait_until_equal(lambda: offered(machine), ALL)
        yield machine


def _let_kubelets_read_claims(api):
    """On a busy machine the node authorizer hears of a binding after the kubelet, which then waits a minute."""
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "claims"}}
    rule = {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaims"], "verbs": ["get"]}
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "claims"},
        "subjects": [{"kind": "Group", "name": "system:nodes"}],
    }
    api.create_all(
        [common | {"kind": "ClusterRole", "rules": [rule]}, common | {"kind": "ClusterRoleBinding"} | binding]
    )


def _sysfs(root):
    """The zero device is a PCIe card of NUMA node 1."""
    (function := root / "devices/pci0000:10/0000:10:01.0/0000:11:00.0").mkdir(parents=True)
    (function / "numa_node").write_text("1\n")
    (root / "dev/char").mkdir(parents=True)
    (root / "dev/char/1:5").symlink_to(function)
    return root


def slices(machine):
    return machine.cluster.api.list("ResourceSlice", fieldSelector=f"spec.driver={DRIVER},spec.nodeName={NODE}")


def devices(machine):
    """As the scheduler sees them: none unless the pool is complete."""
    specs = [each["spec"] for each in slices(machine)]
    whole = all(each["pool"] == specs[0]["pool"] | {"resourceSliceCount": len(specs)} for each in specs)
    return {
        device["name"]: {name: next(iter(value.values())) for name, value in device["attributes"].items()}
        for spec in specs * whole
        for device in spec["devices"]
    }


def offered(machine):
    resources = [each["resource"] for each in devices(machine).values()]
    return {name: resources.count(name) for name in set(resources)}


def real_pod(name, script, limits=None, claims=(), **spec):
    main = objects.container(limits, image=BUSYBOX, command=script and ["sh", "-c", script])
    main["resources"]["claims"] = [{"name": each} for each in claims]
    spec["resourceClaims"] = [{"name": each, "resourceClaimName": each} for each in claims]
    return objects.pod(name, containers=[main], hostNetwork=True, restartPolicy="Never", **spec)


def claim(machine, name, resource, count=1, *, where=None):
    exactly = {"deviceClassName": f"kubestow-{resource.replace('/', '-')}", "count": count}
    exactly["selectors"] = [{"cel": {"expression": where}}] if where else []
    body = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}}
    machine.cluster.api.create(body | {"spec": {"devices": {"requests": [{"name": "devices", "exactly": exactly}]}}})
    return name


def output(machine, pod):
    name = machine.cluster.api.create(pod)["metadata"]["name"]
    machine.wait_for_phase(name, "Succeeded")
    return machine.logs(name).splitlines()


def test_the_slices_describe_the_devices_and_the_kubelet_has_none_from_a_plugin(machine):
    found = devices(machine)
    assert found["google-com-cc-02714aa1-255"] == {"resource": CC, "path": "/dev/tpmrm0", "trustedEnvironment": "vtpm"}
    assert {each["trustedEnvironment"] for each in found.values() if each["resource"] == TDX} == {"tdx"}
    located = {"resource.kubernetes.io/numaNode": 1, "resource.kubernetes.io/pcieRoot": "pci0000:10"}
    assert [each for each in found.values() if each["resource"] == CARD] == [
        {"resource": CARD, "path": "/dev/card0"} | located,
        {"resource": CARD, "path": "/dev/card1"},
    ]
    assert not ALL.keys() & machine.node()["status"]["capacity"].keys()
    assert machine.agent.http.metrics()[f'kubestow_agent_dra_devices{{resource="{CC}",state="offered"}}'] == 256


def test_a_container_that_claims_a_vtpm_sees_it_and_the_read_only_event_log(machine):
    vtpm = claim(machine, "vtpm", CC, 2, where=f"device.attributes['{DRIVER}'].trustedEnvironment == 'vtpm'")
    script = f"stat -c '%F %t,%T' /dev/tpmrm0; cat /dev/tpmrm0 {LOG}; touch {LOG}.2 2>&1; ls /dev | grep tdx; true"
    script += "; echo $CARDS; stat -c %T /dev/card0 /dev/second"
    assert output(machine, real_pod("attests", script, claims=[vtpm, claim(machine, "cards", CARD, 2)])) == [
        "character special file 1,3",
        "measured",
        f"touch: {LOG}.2: Read-only file system",
        "card0,card1",
        "5",
        "7",
    ]
    wait_for(lambda: not list(machine.path("/run/cdi").iterdir()), "the CDI files to be removed")


def test_a_pod_that_asks_for_the_old_resource_name_gets_the_device(machine):
    assert output(machine, real_pod("old", "ls /dev | grep -e tpm -e tdx", {TDX: 1})) == ["tdx_guest"]


def test_an_agent_writes_only_its_own_nodes_slices_of_its_own_driver(machine):
    api, agent = machine.cluster.api, machine.cluster.client(machine.token)

    def body(name, driver=DRIVER, **place):
        spec = {"driver": driver, "pool": {"name": name, "generation": 1, "resourceSliceCount": 1}, **place}
        return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}

    for foreign in (body("a", nodeName="other"), body("b", allNodes=True), body("c", "gpu.example.com", nodeName=NODE)):
        with pytest.raises(ApiError, match="may write only the objects of that node"):
            agent.create(foreign)
        api.create(foreign)
        with pytest.raises(ApiError, match="may write only the objects of that node"):
            agent.delete("ResourceSlice", foreign["metadata"]["name"])
        api.delete("ResourceSlice", foreign["metadata"]["name"])


@long
def test_a_lost_device_leaves_the_slices_and_shows_in_its_pods_status(machine):
    api = machine.cluster.api
    api.create(real_pod("ailing", None, claims=[claim(machine, "ailing", TDX)]))
    machine.wait_for_phase("ailing")
    generation = slices(machine)[0]["spec"]["pool"]["generation"]
    machine.run("mv", "/dev/tdx_guest", "/dev/aside")
    wait_until_equal(lambda: offered(machine), {CC: 256, CARD: 2})
    assert slices(machine)[0]["spec"]["pool"]["generation"] == generation + 1

    def health():
        [status] = api.get("Pod", "ailing")["status"]["containerStatuses"]
        return [each["health"] for held in status.get("allocatedResourcesStatus", ()) for each in held["resources"]]

    wait_until_equal(health, ["Unhealthy"])
    machine.run("mv", "/dev/aside", "/dev/tdx_guest")
    wait_until_equal(lambda: offered(machine), ALL)
    machine.remove("ailing")


def test_running_pods_keep_their_device_through_kills_and_the_slices_come_back(machine):
    api, agent, chance = machine.cluster.api, machine.agent, random.Random(5)
    # With this alpha feature, kubelet 1.34 lists a claim's devices twice once it has prepared them again.
    machine.configure({"featureGates": {"ResourceHealthStatus": False}})
    api.create(real_pod("keeper", KEEPING, claims=[claim(machine, "kept", CC, 2)]))
    api.create(real_pod("old-keeper", KEEPING, {CC: 1}))
    for name in ("keeper", "old-keeper"):
        machine.wait_for_phase(name)

    def keepers():
        statuses = [api.get("Pod", name)["status"]["containerStatuses"][0] for name in ("keeper", "old-keeper")]
        return [(each["containerID"], each["restartCount"], list(each["state"])) for each in statuses]

    before, victims = keepers(), [machine.process, agent] * size(1, 25)
    chance.shuffle(victims)
    for round, victim in enumerate(victims, 1):
        victim.restart()
        if round % 5 and round < len(victims):
            time.sleep(chance.uniform(0, size(0, 4)))  # so that kills also hit a start that is under way
            continue
        machine.wait_until_ready()
        wait_until_ready(agent)
        wait_until_equal(lambda: offered(machine), ALL)
        # A restarted kubelet has the shared claim prepared again, beside a new one.
        # The new one comes first, because kubelet 1.34 skips a pod's claims after one that it has prepared.
        claims = [claim(machine, f"after-{round}", TDX), "kept"]
        script = f"cat /dev/tpmrm0 /dev/tdx_guest {LOG}"
        assert output(machine, real_pod(f"after-{round}", script, claims=claims)) == ["measured"]
        assert keepers() == before, f"after kill {round}"
    machine.remove("keeper", "old-keeper")
    assert "Traceback" not in agent.output()


@long
def test_a_device_is_never_offered_both_ways_while_a_node_changes_over_and_back(machine):
    api, driver = machine.cluster.api, machine.agent

    def allocatable():
        return {name: int(machine.node()["status"]["allocatable"].get(name, 0)) for name in ALL}

    api.create(real_pod("by-dra", None, claims=[claim(machine, "card", CARD)]))
    machine.wait_for_phase("by-dra")
    plugin = start_agent(machine, *machine.flags)
    plugin.wait_for(lambda: plugin.output().count(f"the DRA driver {DRIVER} offers it") == 4)
    assert driver.stop() == 0
    wait_until_equal(allocatable, ALL | {CARD: 0})
    plugin.wait_for(lambda: f"on standby for {CARD}: pods still hold it by DRA" in plugin.output())

    assert machine.verdict(real_pod("by-plugin", None, {CC: 1}))
    wait_until_ready(driver.start())
    wait_until_equal(lambda: offered(machine), {CARD: 2})
    assert plugin.stop() == 0
    wait_until_equal(lambda: offered(machine), ALL | {CC: 255})
    machine.remove("by-plugin", "by-dra")
    wait_until_equal(lambda: offered(machine), ALL)
    wait_until_equal(allocatable, dict.fromkeys(ALL, 0))

    # The manual's last step. The scheduler of 1.34 turns to DRA only if the Node does not list the resource at all.
    machine.kill()
    machine.path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint").unlink()
    gone = dict.fromkeys(ALL)
    api.patch("Node", NODE, {"status": {"capacity": gone, "allocatable": gone}}, subresource="status")
    machine.start()
    assert output(machine, real_pod("changed-over", f"cat {LOG}", {CC: 1})) == ["measured"]
