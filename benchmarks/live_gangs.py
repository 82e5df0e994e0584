"""The standalone scheduler's decisions on gangs, with no API server: python -m benchmarks.live_gangs -h"""

import heapq
import itertools
import random
import statistics
import time

import click

from benchmarks import gangs, workload
from tests.scheduler.gang_support import World, gang, gpu_node, gpu_pod

PARTS = ["decision", "starvation"]
TICK = 120
NODES, GPUS, RACK_SIZE = 16, 8, 8
BACKLOG = 8


def large_gang(name, size, level):
    group, job = gangs.gang(name, size, 4, "required")
    template = job["spec"]["template"]
    group["metadata"]["namespace"] = "default"
    yield group
    for index in range(size):
        labels = template["metadata"]["labels"] | {"batch.kubernetes.io/job-completion-index": str(index)}
        metadata = {"namespace": "default", "labels": labels} | (
            {"annotations": template["metadata"]["annotations"]} if level else {}
        )
        yield workload.make("v1", "Pod", f"{name}-{index}", metadata, spec=template["spec"])


def decision(nodes, size):
    """From the pending pods to all of them assumed in the cache. The first decision also builds the indexes."""
    reports = [each for each in workload.objects("numa", nodes, 0, random.Random(0)) if each["kind"] != "Node"]
    for what, topologies in (("without NUMA", []), ("with NUMA", reports)):
        world = World(*gangs.cluster(nodes), *topologies)
        world.now += 3600
        world.cache.expire()
        for name, level in (("first", True), ("second", True), ("anywhere", False)):
            world.store(*large_gang(name, size, level))
            start = time.process_time()
            if len((decided := world.decide(f"{name}-0")).assumed) != size:
                raise click.ClickException(decided.message)
            where = "in one block" if level else "by scores"
            click.echo(f"{size} pods {where}, {nodes:,} nodes {what}: {time.process_time() - start:.2f} s of CPU time")


def starvation(reserve_after, hours, seed):
    """Small pods always wait, and run 30 minutes on average. Every two hours a gang wants whole nodes for an hour."""
    world = World(*(gpu_node(f"n{n}", GPUS, f"r{n // RACK_SIZE}") for n in range(NODES)), reserve_after=reserve_after)
    small, large, began = random.Random(seed), random.Random(-seed - 1), world.now
    waiting, running, waits, idle, numbers = {}, [], [], [], itertools.count()
    for tick in range(hours * 3600 // TICK):
        world.now = began + tick * TICK
        while running and running[0][0] <= world.now:
            world.delete(*heapq.heappop(running)[1])
        if tick * TICK % 7200 == 3600:
            group, *pods = gang(f"gang-{tick}", large.choice([2, 4, 8]), GPUS, rack="required")
            world.store(group, *pods)
            waiting[tuple(pod["metadata"]["name"] for pod in pods)] = world.now, 3600, GPUS
        new = None  # first all that wait get a cycle, and then those that take the place of the ones that start
        while new != []:
            world.schedule(only=new)
            started = [names for names in waiting if world.pods[f"default/{names[0]}"].spec.node_name]
            for names in started:
                since, seconds, gpus = waiting.pop(names)
                heapq.heappush(running, (world.now + seconds, names, gpus * len(names)))
                waits += [(world.now - since) / 60] * (len(names) > 1)
            new = [f"small-{next(numbers)}" for _ in range(BACKLOG - sum(len(names) == 1 for names in waiting))]
            for name in new:
                world.store(gpu_pod(name, gpus := small.choice([1, 1, 2, 4])))
                waiting[name,] = world.now, small.expovariate(1 / 1800), gpus
        idle.append(1 - sum(each[2] for each in running) / (NODES * GPUS))
    return waits, sum(len(names) > 1 for names in waiting), statistics.mean(idle)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--nodes", type=click.IntRange(1536), default=5000, show_default=True, help="For decision.")
@click.option("--hours", type=click.IntRange(2), default=24, show_default=True, help="For starvation.")
@click.option("--seed", default=0, show_default=True, help="For starvation.")
def main(parts, nodes, hours, seed):
    """Time the decision on a gang of 512 pods, and simulate what reserving nodes costs."""
    if "decision" in (parts or PARTS):
        decision(nodes, 512)
    for name, seconds in {"1m": 60, "30m": 1800, "never": 1e9}.items() if "starvation" in (parts or PARTS) else ():
        waits, left, idle = starvation(seconds, hours, seed)
        times = f" after {statistics.mean(waits):.0f} minutes on average and {max(waits):.0f} at most" if waits else ""
        click.echo(f"reserve after {name}: {idle:.1%} of GPUs idle; {len(waits)} gangs started{times}, {left} wait")


if __name__ == "__main__":
    main()
