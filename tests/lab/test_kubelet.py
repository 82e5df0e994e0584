import pytest

from tests.lab import BUSYBOX, Hardware, Kubelet, NumaNode, objects, pinning, wait_for

GPU = "nvidia.com/gpu"


def pinned(cpus, **more):
    return {"cpu": cpus, "memory": "1Gi", **more}


@pytest.fixture(scope="module")
def machines(shared_cluster):
    uneven = Hardware([NumaNode(2, 8, huge_pages={"2Mi": 64}), NumaNode(3, 16)], threads=2)
    machines = [
        Kubelet(shared_cluster, "uneven", uneven, pinning(memory=True), labels={"pool": "a"}),
        Kubelet(shared_cluster, "eight", Hardware.uniform(8, sockets=2, cores=2), pinning("restricted")),
        Kubelet(shared_cluster, "real", containerd=True),
    ]
    for machine in machines:
        machine.start(wait=False)
    for machine in machines:
        machine.wait_until_ready()
    return {machine.name: machine for machine in machines}


def test_each_kubelet_and_its_commands_see_their_own_hardware(machines):
    node = machines["uneven"].node()
    assert node["metadata"]["labels"]["pool"] == "a"
    assert node["status"]["capacity"].items() >= {"cpu": "10", "memory": "24Gi", "hugepages-2Mi": "128Mi"}.items()
    assert machines["eight"].node()["status"]["capacity"]["cpu"] == "16"
    distances = machines["eight"].run("cat", "/sys/devices/system/node/node1/distance").stdout
    assert distances == "12 10 12 12 21 21 21 21\n"


def test_the_kubelet_rejects_a_pod_wider_than_a_numa_node_and_pins_one_that_fits(machines):
    machine = machines["uneven"]
    assert machine.verdict(objects.pod("wide", pinned(7))).reason == "TopologyAffinityError"
    assert machine.verdict(objects.pod("fits", pinned(6)))
    assert list(machine.checkpoint("cpu")["entries"].values()) == [{"main": "2-4,7-9"}]
    assert [each["main"][0]["numaAffinity"] for each in machine.checkpoint("memory")["entries"].values()] == [[1]]
    machine.remove("fits")
    assert machine.verdict(objects.pod("again", pinned(6)))


def test_init_containers_finish_and_sidecars_run(machines):
    machine = machines["eight"]
    init = [objects.container(name="sidecar", restartPolicy="Always"), objects.container(name="init")]
    assert machine.verdict(objects.pod("job", initContainers=init, restartPolicy="Never"))
    machine.wait_for_phase("job")
    statuses = machine.cluster.api.get("Pod", "job")["status"]["initContainerStatuses"]
    assert {each["name"]: list(each["state"]) for each in statuses} == {"sidecar": ["running"], "init": ["terminated"]}
    machine.runtime.finish("job")
    machine.wait_for_phase("job", "Succeeded")


def test_devices_keep_their_numa_node_and_health_across_a_restart(machines):
    machine = machines["eight"]
    plugin = machine.device_plugin(GPU, {"a": 0, "b": 5, "c": 6})
    plugin.set_health("a", False)
    plugin.set_health("c", False)
    machine.restart()
    assert machine.verdict(objects.pod("train", pinned(2, **{GPU: 1})))
    assert [each["DeviceIDs"] for each in machine.checkpoint("device")["Data"]["PodDeviceEntries"]] == [{"5": ["b"]}]
    config = wait_for(lambda: machine.runtime.containers("train"))["main"].config
    assert config.linux.resources.cpuset_cpus == "10-11"
    assert not machine.verdict(objects.pod("second", {GPU: 1}))


def test_containerd_runs_a_real_container(machines):
    machine = machines["real"]
    main = objects.container(image=BUSYBOX, command=["sh", "-c", "echo $((6 * 7))"])
    assert machine.verdict(objects.pod("real", containers=[main], hostNetwork=True, restartPolicy="Never"))
    machine.wait_for_phase("real", "Succeeded")
    assert machine.logs("real") == "42\n"
