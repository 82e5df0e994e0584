"""Measures the agent beside a real kubelet that is full of pods: python -m benchmarks.agent --help"""

import math
import time
from collections import Counter

import click

from tests.agent.support import GPU, Published, add_confidential_devices, install, start_agent, wait_until_ready
from tests.lab import ControlPlane, Hardware, Kubelet, Unavailable, objects, pinning

# The lab's kubelets rewrite their Node every second. These are a real one's defaults.
KUBELET = {"maxPods": 300, "nodeStatusUpdateFrequency": "10s", "nodeStatusReportFrequency": "5m"}
LIMITS = {"cpu": 1, "memory": "256Mi", "google.com/cc": 1}


def writes(cluster):
    """By resource, as the API server counts them. Nothing else in the lab uses server-side apply."""
    counts = Counter()
    for sample, value in cluster.api.metrics().items():
        if sample.startswith("apiserver_request_total{") and 'verb="APPLY"' in sample:
            counts[sample.split(',resource="')[1].split('"')[0]] += int(value)
    return counts


def fill(machine, agent, pods):
    api = machine.cluster.api
    api.create_all([objects.pod(f"pod-{index}", LIMITS, nodeName=machine.name) for index in range(pods)])
    agent.wait_for(lambda: len(Published(machine).holdings) == pods, "all pods' holdings", timeout=900, interval=1)
    agent.wait_for(lambda: all(pod["status"]["phase"] == "Running" for pod in api.list("Pod")), timeout=900, interval=2)


def latencies(machine, agent, changes):
    """From the request that makes or deletes a pod until the object shows it, the kubelet's admission included."""
    api, seconds = machine.cluster.api, []
    for index in range(changes // 2):
        began = time.perf_counter()
        pod = api.create(objects.pod(f"extra-{index}", LIMITS | {GPU: 1}, nodeName=machine.name))["metadata"]
        for present in (True, False):
            agent.wait_for(
                lambda pod=pod, present=present: (pod["uid"] in Published(machine).holdings) == present, interval=0.02
            )
            seconds.append(time.perf_counter() - began)
            if present:
                began = time.perf_counter()
                api.delete("Pod", pod["name"])
    return sorted(seconds)


def devices_only(machine, *flags):
    """The peak memory in MiB of an agent that starts on the full node, and is scraped while it runs for a while."""
    with wait_until_ready(start_agent(machine, "--log-level=warn", "--no-topology", *flags)) as agent:
        for index in range(10):
            if not flags:
                machine.verdict(objects.pod(f"late-{index}", {"google.com/cc": 1}, nodeName=machine.name))
                machine.remove(f"late-{index}")
            agent.http.metrics()
            time.sleep(1)
        return agent.peak_memory() / 2**20


@click.command()
@click.option("--pods", default=250, show_default=True, type=click.IntRange(1, 280))
@click.option("--changes", default=200, show_default=True, type=click.IntRange(2), help="Arrivals and departures.")
@click.option("--idle", default=120, show_default=True, type=click.IntRange(10), help="Seconds to watch it idle.")
def main(pods, changes, idle):
    """Each pod holds a pinned CPU, pinned memory and a vTPM slot. Exits with 1 if a target is missed."""
    with ControlPlane() as cluster:
        hardware = Hardware.uniform(2, cores=72, threads=2, memory_gib=128)
        machine = Kubelet(install(cluster), "full", hardware, pinning(memory=True) | KUBELET)
        add_confidential_devices(machine)
        machine.start()
        agent = wait_until_ready(start_agent(machine, "--log-level=warn"))
        machine.device_plugin(GPU, {f"gpu{index}": index // 4 for index in range(8)})
        agent.wait_for(lambda: machine.node()["status"]["allocatable"].get("google.com/cc") == "256")
        fill(machine, agent, pods)
        seconds = latencies(machine, agent, changes)
        time.sleep(5)

        processes = agent, machine.process
        written, used, began = writes(cluster), [each.cpu_seconds() for each in processes], time.monotonic()
        time.sleep(idle)
        elapsed = time.monotonic() - began
        load = [100 * (each.cpu_seconds() - before) / elapsed for each, before in zip(processes, used, strict=True)]
        written = writes(cluster) - written
        memory = [each.peak_memory() / 2**20 for each in processes]
        agent.stop()
        as_plugin, as_driver = devices_only(machine), devices_only(machine, "--dra")

    p99 = seconds[math.ceil(0.99 * len(seconds)) - 1]
    rows = [
        (f"Published, median of {len(seconds)}", f"{seconds[len(seconds) // 2]:.2f} s", "", True),
        ("Published, p99", f"{p99:.2f} s", "1 s", p99 <= 1),
        (f"Writes in {idle} s idle", str(dict(written)), "leases only", set(written) == {"leases"}),
        ("CPU time when idle", f"{load[0]:.2f}% ({load[0] / load[1]:.3f} of the kubelet's)", "0.5%", load[0] < 0.5),
        (
            "Peak memory",
            f"{memory[0]:.1f} MiB ({memory[0] / memory[1]:.2f} of the kubelet's)",
            "58 MiB",
            memory[0] < 58,
        ),
        ("Peak memory with --no-topology", f"{as_plugin:.1f} MiB", "45 MiB", as_plugin < 45),
        ("Peak memory with --no-topology --dra", f"{as_driver:.1f} MiB", "", True),
    ]
    click.echo(f"| With {pods} pods | Measured | Target |\n| --- | --- | --- |")
    for name, measured, target, met in rows:
        click.echo(f"| {name} | {measured} | {target}{'' if met else ' (missed)'} |")
    raise SystemExit(0 if all(met for *_, met in rows) else 1)


if __name__ == "__main__":
    try:
        main()
    except Unavailable as reason:
        raise SystemExit(f"cannot run here: {reason}") from None
