"""The live scheduler under churn and while preempting, beside the real kube-scheduler: python -m benchmarks.churn -h"""

import os
import random
import time
from collections import deque
from pathlib import Path

import click

from benchmarks import irregular, workload
from benchmarks.plan import CONTROLLERS, without_kubelets
from tests.lab import ControlPlane, Unavailable
from tests.lab.programs import VERSION
from tests.live import churn
from tests.scheduler import support

SCHEDULERS = {"default-scheduler": ControlPlane.scheduler, support.NAME: support.start_scheduler}
ROUNDS = 8
LIVING_WORKLOADS = 20


def waiting(api):
    return api.list("Pod", fieldSelector="spec.nodeName=", limit=1)


def resident_mib(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def come_and_go(name, nodes, pods):
    """The scheduler's CPU seconds for each pod, and its memory after each round."""
    chance, living, memory = random.Random(0), deque(), []
    each_round = max(1, pods // churn.REPLICAS // ROUNDS)
    with ControlPlane() as cluster:
        api = cluster.api
        support.install_roles(cluster)
        api.create_all([workload.node(index, 2) for index in range(nodes)])
        with SCHEDULERS[name](cluster) as process:
            began = process.cpu_seconds()
            for number in range(1, ROUNDS * each_round + 1):
                living.append(items := churn.workload(number, chance, schedulerName=name))
                for each in items:
                    api.create(each)
                if len(living) > LIVING_WORKLOADS:
                    oldest = living.popleft()
                    for pod in (each["metadata"]["name"] for each in oldest if each["kind"] == "Pod"):
                        process.wait_for(lambda pod=pod: "nodeName" in api.get("Pod", pod)["spec"], "a bind")
                    for each in oldest:
                        api.delete(each["kind"], each["metadata"]["name"])
                if number % each_round == 0:
                    process.wait_for(lambda: not waiting(api), "the last bind", timeout=600)
                    memory.append(resident_mib(process))
            return (process.cpu_seconds() - began) / (ROUNDS * each_round * churn.REPLICAS), memory


def compare_churn(nodes, pods):
    (theirs, their_memory), (ours, our_memory) = (come_and_go(name, nodes, pods) for name in SCHEDULERS)
    click.echo(
        f"churn, {nodes:,} nodes, {pods:,} pods: {1000 * theirs:.1f} / {1000 * ours:.1f} ms of CPU time a pod, "
        f"ratio {theirs / ours:.1f}"
    )
    pairs = (f"{first:.0f} / {second:.0f}" for first, second in zip(their_memory, our_memory, strict=True))
    click.echo(f"  MiB after each of {ROUNDS} rounds: {', '.join(pairs)}")


def preempt(name, size):
    """Seconds from the first failed attempt to the last bind, its CPU seconds meanwhile, and the victims."""
    items = list(without_kubelets(irregular.CASES["preempt_rules"].objects(size)))
    workloads = [each["spec"] for each in items if "replicas" in each.get("spec", ())]
    for each in workloads:
        each["template"]["spec"]["schedulerName"] = name
    pods = sum(each["replicas"] for each in workloads)
    with ControlPlane(controllers=CONTROLLERS) as cluster:
        api = cluster.api
        support.install_roles(cluster)
        api.create_all(items)
        cluster.controller_manager.wait_for(
            lambda: len(api.list("Pod", fieldSelector="spec.nodeName=")) >= pods, "the pods", timeout=600, interval=1
        )
        before = len(api.list("Pod"))
        # Waiting for kubestow's probe would start its clock late.
        with SCHEDULERS[name](cluster, **({"wait": False} if name == support.NAME else {})) as process:
            process.wait_for(lambda: api.list("Event", fieldSelector="reason=FailedScheduling", limit=1), interval=0.05)
            began, worked = time.monotonic(), process.cpu_seconds()
            process.wait_for(lambda: not waiting(api), "the last bind", timeout=1800, interval=0.1)
            return time.monotonic() - began, process.cpu_seconds() - worked, before - len(api.list("Pod"))


def compare_preemption(nodes):
    theirs, ours = (preempt(name, irregular.Size(nodes / 500)) for name in SCHEDULERS)
    click.echo(
        f"preempt_rules, {nodes:,} nodes: {theirs[0]:.1f} / {ours[0]:.1f} s, ratio {theirs[0] / ours[0]:.1f}; "
        f"{theirs[1]:.1f} / {ours[1]:.1f} s of CPU time, ratio {theirs[1] / ours[1]:.1f}; "
        f"{theirs[2]} / {ours[2]} victims"
    )


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("parts", nargs=-1, type=click.Choice(["churn", "preempt_rules"]))
@click.option("--nodes", type=click.IntRange(25), help="[default: 5000 for churn, 500 for preempt_rules]")
@click.option("--pods", type=click.IntRange(40), default=16_000, show_default=True, help="For churn.")
def main(parts, nodes, pods):
    """Run these parts, or both, on a real API server."""
    click.echo(f"Kubernetes {VERSION}, {os.cpu_count()} cores. Pairs are kube-scheduler / kubestow.")
    try:
        if not parts or "churn" in parts:
            compare_churn(nodes or 5000, pods)
        if not parts or "preempt_rules" in parts:
            compare_preemption(nodes or 500)
    except Unavailable as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
