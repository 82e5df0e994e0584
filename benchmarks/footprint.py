"""Memory and idle CPU of every role but the agent: what the chart's requests come from."""

import argparse
import time

from kubestow.api import crane
from tests.agent.support import GUARDED, start_agent, wait_until_ready
from tests.autoscaler import support as scaling
from tests.autoscaler.cloud import CapiCloud, Group
from tests.cpu_policy import lab as policies
from tests.cpu_policy.support import result
from tests.lab import ControlPlane, Hardware, Kubelet, objects
from tests.scheduler import support as binding

IDLE_SECONDS = 30
PODS_OF_A_FULL_NODE = 110
REAL_PODS = 30


def report(roles):
    before = {name: process.cpu_seconds() for name, process in roles.items()}
    time.sleep(IDLE_SECONDS)
    for name, process in roles.items():
        idle = 1000 * (process.cpu_seconds() - before[name]) / IDLE_SECONDS
        print(f"{name:15} peak {process.peak_memory() / 2**20:4.0f} MiB, idle {idle:4.1f}m")


def fill(api, nodes, pods_each):
    names = [f"node-{n}" for n in range(nodes)]
    api.create_all(objects.node(name, {"cpu": "16"}) for name in names)
    api.create_all(binding.topology(name, [8, 8], {}) for name in names)
    api.create_all(binding.pinned(f"{name}-{n}", "100m", nodeName=name) for name in names for n in range(pods_each))


def cluster_roles(cluster, nodes, pods_each):
    scaling.install(cluster)
    binding.install_roles(cluster)
    fill(cluster.api, nodes, pods_each)
    # With `boot`, the cloud leaves the pods alone.
    with CapiCloud(cluster, [Group("spare")], boot=print) as cloud, scaling.Autoscaler(cloud, haste=[]) as scaler:
        scaling.opt_in(cloud, "spare", scaleDown=True)
        extender = binding.start_extender(cluster)
        roles = {
            "scheduler": binding.start_scheduler(cluster, "--no-leader-elect"),
            "extender": extender,
            "autoscaler": scaler.process,
            "kube-scheduler": cluster.scheduler(extender.configuration),
        }
        for name in (binding.NAME, "default-scheduler"):
            cluster.api.create(binding.pinned(name, 2, schedulerName=name))
            binding.wait_until_bound(cluster, name)
        scaler.let_pass(1)
        report(roles)


def enforcer(cluster):
    """On a full node, each of whose pods has a CPU of its own."""
    machine = Kubelet(policies.install(cluster), "full", Hardware.uniform(2, cores=32, threads=2), GUARDED).start()
    flags = ["--enforce-cpu-policy", "--no-devices", "--no-topology", f"--runtime-endpoint={machine.runtime.socket}"]
    process = start_agent(machine, *flags, "--log-level=warn", kubeconfig=cluster.logins["enforcer"])
    pods = [policies.annotated(f"pod-{n}", 1, "exclusive", nodeName="full") for n in range(PODS_OF_A_FULL_NODE)]
    for number, pod in enumerate(pods):
        pod["metadata"]["annotations"][crane.RESULT] = result(**{f"node{number % 2}": 1})
    cluster.api.create_all(pods)

    def settled():
        running = cluster.api.list("Pod", fieldSelector="status.phase=Running")
        return len(running) == len(cluster.api.list("Event", fieldSelector="reason=CPUsAssigned")) == len(pods)

    process.wait_for(settled, "all pods to run on their CPUs", timeout=600, interval=2)
    report({"enforcer": wait_until_ready(process)})


def enforcer_with_nri(cluster):
    """Under real containerd, whose machine may have too few CPUs for exclusive pods, so these share them."""
    machine = Kubelet(policies.install(cluster), "real", configuration=GUARDED, containerd=True).start()
    flags = ["--enforce-cpu-policy", "--no-devices", "--no-topology", f"--runtime-endpoint={machine.runtime.socket}"]
    process = wait_until_ready(start_agent(machine, *flags, "--log-level=warn", kubeconfig=cluster.logins["enforcer"]))
    names = [f"pod-{n}" for n in range(REAL_PODS)]
    cluster.api.create_all(policies.annotated(name, 0, nodeName="real") for name in names)
    for name in names:
        machine.wait_for_phase(name)
    if not process.http.metrics()["kubestow_agent_nri_connected"]:
        raise SystemExit("the enforcer is not connected to NRI")
    report({"enforcer": process})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods-each", type=int, default=10)
    parser.add_argument("--enforcer", action="store_true", help="measure the enforcer instead of the others")
    parser.add_argument("--nri", action="store_true", help="likewise, under real containerd with NRI")
    arguments = parser.parse_args()
    with ControlPlane() as cluster:
        if arguments.nri:
            enforcer_with_nri(cluster)
        elif arguments.enforcer:
            enforcer(cluster)
        else:
            cluster_roles(cluster, arguments.nodes, arguments.pods_each)


if __name__ == "__main__":
    main()
