"""The roles with the plugin on and no rights but the shipped ones, and the enforcer with the lab's own containerd."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from kubestow.api import crane
from kubestow.api.cpuset import parse_list
from tests.agent.support import GUARDED, start_agent, wait_until_equal, wait_until_ready
from tests.cpu_policy.lab import annotated, events, install, result_of
from tests.cpu_policy.support import PLUGIN, annotations, result, topology
from tests.lab import KUBESTOW, Kubelet, objects, pinning, size, wait_for
from tests.scheduler.support import NAME, node_of, start_extender, start_scheduler, wait_until_bound, wait_until_told

REPORTING = ["sh", "-c", "trap exit TERM; while true; do grep Cpus_allowed_list /proc/self/status; sleep 0.3; done"]
SHORT = "node(s) had insufficient resource of NUMA node"


@pytest.fixture(scope="module")
def plane(shared_cluster):
    return install(shared_cluster)


@pytest.mark.parametrize("role", ["scheduler", "extender"])
def test_pods_are_bound_with_their_zones_and_no_zone_is_given_twice(plane, role):
    api = plane.api

    def create(name, cpus, policy="exclusive"):
        spec = {"schedulerName": NAME if role == "scheduler" else "default-scheduler", "nodeSelector": {"role": role}}
        return api.create(annotated(f"{role}-{name}", cpus, policy, **spec))["metadata"]["name"]

    api.create(objects.node(role, {"cpu": "32"}, labels={"role": role}))
    with ExitStack() as stack:
        process = stack.enter_context((start_scheduler if role == "scheduler" else start_extender)(plane, plane.plugin))
        if role == "extender":
            stack.enter_context(plane.scheduler(process.configuration))
        burst = [create(str(number), 3) for number in range(3)]
        for name in burst:
            wait_until_told(plane, name, "node(s) failed to get NRT")

        api.create(topology(role, 4, 4))
        wait_for(lambda: sum(bool(node_of(plane, name)) for name in burst) >= 2, "two binds")
        [waiting] = [name for name in burst if not node_of(plane, name)]
        wait_until_told(plane, waiting, SHORT)
        holders = {result_of(plane, name): name for name in burst}
        assert holders.keys() == {result(node0=3), result(node1=3), None}

        api.delete("Pod", holders[result(node1=3)], grace=0)
        wait_until_bound(plane, waiting)
        assert result_of(plane, waiting) == result(node1=3)

        if role == "scheduler":
            wait_until_bound(plane, odd := create("odd", 1, "fast"))
            assert wait_for(lambda: events(plane, odd).get("InvalidCPUPolicy")) == crane.UNKNOWN_POLICY


def test_the_planner_reads_zones_and_results_back_from_a_snapshot_of_the_cluster(plane):
    plane.api.create_all([objects.node("live", labels={"role": "live"}), topology("live", 4, 3)])
    held = annotated("held", 2, "numa", nodeName="live")
    held["metadata"]["annotations"][crane.RESULT] = result(node0=2)
    plane.api.create_all([held, annotated("asking", 2, "exclusive", nodeSelector={"role": "live"})])
    plane.run(*KUBESTOW, "snapshot", file := plane.scratch("cluster.json"))
    answer = plane.run(*KUBESTOW, "explain", file, "--pod=asking", "-o", "json", plane.plugin)
    [found] = json.loads(answer.stdout)["pods"]
    assert (found["cpuZones"], found["cpusDecidedBy"]["live"]) == ({"live": {"node1": 2}}, PLUGIN)


def test_a_policy_takes_effect_survives_a_kill_and_can_be_undone(plane):
    online = parse_list(Path("/sys/devices/system/cpu/online").read_text())
    if len(online) < 2:
        pytest.skip("needs two CPUs")
    api, own = plane.api, frozenset([max(online)])
    # With all CPUs but one reserved, the answer is the same on every machine.
    reserved = {"reservedSystemCPUs": ",".join(map(str, online - own))}
    machine = Kubelet(plane, "real", configuration=GUARDED | reserved, containerd=True).start(wait=False)
    endpoint = f"--runtime-endpoint=unix://{machine.runtime.socket}"  # in the machine's private /run
    flags = ["--enforce-cpu-policy", "--no-devices", "--no-topology", "--nri-socket=", endpoint]

    here = {"schedulerName": NAME, "nodeSelector": {"kubernetes.io/hostname": "real"}}

    def reports(name):
        lines = [line for file in machine.path("/var/log/pods").glob(f"*_{name}_*/*/*.log") for line in file.open()]
        return [parse_list(line.split()[-1]) for line in lines if line.endswith("\n") and "Cpus_allowed" in line]

    def wait_until_on(name, cpus):
        wait_until_equal(lambda: reports(name)[-1:], [cpus])

    start_agent(machine, "--no-devices", "--publish=crane")
    enforcer = start_agent(machine, *flags, kubeconfig=plane.logins["enforcer"])
    start_scheduler(plane, plane.plugin, "--no-leader-elect")
    wait_until_ready(enforcer)

    api.create(annotated("pinned", 1, "exclusive", command=REPORTING, **here, schedulingGates=[{"name": "a"}]))
    api.create(annotated("neighbour", "0", command=REPORTING, nodeName="real"))
    wait_until_on("neighbour", online)
    api.patch("Pod", "pinned", {"spec": {"schedulingGates": None}})
    wait_until_on("pinned", own)
    wait_until_on("neighbour", online - own)
    assert json.loads(result_of(plane, "pinned"))[0]["resources"] == {"capacity": {"cpu": "1"}}
    assert f"CPUs {max(own)} " in wait_for(lambda: events(plane, "pinned").get("CPUsAssigned"))
    [held] = machine.runtime.ctr("containers", "list", "-q", _of("pinned")).stdout.split()
    limits = json.loads(machine.runtime.ctr("containers", "info", held).stdout)["Spec"]["linux"]["resources"]["cpu"]
    assert (limits["quota"], limits["shares"]) == (100_000, 1024)

    stored = machine.path("/var/lib/kubestow/cpu-assignments.json")
    before, seen = stored.read_text(), {name: len(reports(name)) for name in ("pinned", "neighbour")}
    enforcer.kill()
    api.create(annotated("late", "0", "fast", command=REPORTING, nodeName="real"))
    wait_until_on("late", online)
    wait_until_ready(enforcer.start())
    wait_until_on("late", online - own)
    assert stored.read_text() == before
    assert [set(reports(name)[count:]) for name, count in seen.items()] == [{own}, {online - own}]
    assert wait_for(lambda: events(plane, "late").get("InvalidCPUPolicy")) == crane.UNKNOWN_POLICY

    undo = [*KUBESTOW, "agent", "--undo-cpu-policy", endpoint]
    rejected = machine.run(*undo, check=False)
    assert rejected.returncode == 2 and "stop it first" in rejected.stderr
    assert enforcer.stop() == 0
    assert "3 containers" in machine.run(*undo).stdout and not stored.exists()
    for name in ("pinned", "neighbour", "late"):
        wait_until_on(name, online)

    enforcer.start()
    wait_until_on("neighbour", online - own)
    api.delete("Pod", "pinned", grace=1)
    wait_until_on("neighbour", online)

    machine.kill()
    machine.path("/var/lib/kubelet/cpu_manager_state").unlink()
    machine.configure(GUARDED | pinning("none") | reserved)
    machine.start(wait=False)
    assert enforcer.wait() == 2 and "cpuManagerPolicy is static" in enforcer.output()


def test_with_nri_a_container_is_on_its_cpus_from_its_first_command(plane):
    online = parse_list(Path("/sys/devices/system/cpu/online").read_text())
    if len(online) < 2:
        pytest.skip("needs two CPUs")
    api, own = plane.api, frozenset([max(online)])
    reserved = {"reservedSystemCPUs": ",".join(map(str, online - own))}
    machine = Kubelet(plane, "nri", configuration=GUARDED | reserved, containerd=True).start(wait=False)
    flags = ["--enforce-cpu-policy", "--no-devices", "--no-topology", f"--runtime-endpoint={machine.runtime.socket}"]
    enforcer = wait_until_ready(start_agent(machine, *flags, kubeconfig=plane.logins["enforcer"]))
    [zone] = [each.name for each in Path(f"/sys/devices/system/cpu/cpu{max(own)}").glob("node*")]

    def printed(name):
        files = machine.path("/var/log/pods").glob(f"*_{name}_*/*/*.log")
        return [parse_list(line.split()[-1]) for file in files for line in file.open() if line.endswith("\n")]

    def first_line(name, command, *, exclusive):
        pod = annotated(name, int(exclusive), command=command, nodeName="nri", restartPolicy="Never")
        pod["metadata"]["annotations"] = annotations("exclusive", result=result(**{zone: 1})) if exclusive else {}
        api.create(pod)
        return enforcer.wait_for(lambda: printed(name), f"the output of {name}")[0]

    def ended(name):
        return any(
            "terminated" in each["state"] for each in api.get("Pod", name)["status"].get("containerStatuses", ())
        )

    assert enforcer.http.metrics()["kubestow_agent_nri_connected"] == 1
    assert first_line("bystander", REPORTING, exclusive=False) == online
    seen = []
    for number in range(size(2, 100)):
        name = f"start-{number}"
        seen.append(first_line(name, ["grep", "Cpus_allowed_list", "/proc/self/status"], exclusive=True))
        wait_for(lambda name=name: ended(name))
        api.delete("Pod", name)
    assert seen == [own] * size(2, 100)

    machine.runtime.process.restart()
    enforcer.wait_for(lambda: enforcer.output().count("registered with the runtime's NRI") == 2)
    assert first_line("owner", REPORTING, exclusive=True) == own
    assert first_line("latecomer", REPORTING, exclusive=False) == online - own
    wait_until_equal(lambda: printed("bystander")[-1], online - own)
    [held] = machine.runtime.ctr("containers", "list", "-q", _of("owner")).stdout.split()
    limits = json.loads(machine.runtime.ctr("containers", "info", held).stdout)["Spec"]["linux"]["resources"]["cpu"]
    assert (limits["quota"], limits["shares"]) == (100_000, 1024)
    assert int(zone.removeprefix("node")) in parse_list(limits["mems"])

    machine.kill()
    machine.path("/var/lib/kubelet/cpu_manager_state").unlink()
    machine.configure(GUARDED | pinning("none") | reserved)
    machine.start(wait=False)
    assert enforcer.wait() == 2 and "cpuManagerPolicy is static" in enforcer.output()
    assert "Traceback" not in enforcer.output()


def _of(pod):
    return f'labels."io.kubernetes.pod.name"=={pod},labels."io.kubernetes.container.name"==main'
