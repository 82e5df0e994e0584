"""Times a plan over a NodePool with a large catalogue, against the `mixed` workload: python -m benchmarks.catalog"""

import json
import random
import resource
import tempfile
from itertools import islice, product
from pathlib import Path

import click

from benchmarks import plan, workload
from benchmarks.measure import measure
from tests.catalog.builders import CAPACITY, A, B, C, aws_type, node_class, node_pool, table
from tests.lab import KUBESTOW

CPUS = (2, 4, 8, 16, 32, 48, 64, 96)
FAMILIES = {"c": (2, 0), "m": (4, 0), "r": (8, 0), "x": (16, 0), "g": (8, 12)}
"""GiB for each CPU, and CPUs for each GPU."""
FILES = "cluster.json", "types.json", "prices.csv", "plan.json"


def catalog(count, r):
    """The types as EC2 describes them, and a price for each in each zone, on demand and as spot."""
    types, rows = [], []
    for generation, (family, (gib, per_gpu)), cpus in islice(product(range(1, count), FAMILIES.items(), CPUS), count):
        name = f"{family}{generation}." + (f"{cpus // 4}xlarge" if cpus > 2 else "large")
        gpus = -(-cpus // per_gpu) if per_gpu else 0
        cards, addresses = (3, 10) if cpus < 4 else (4, 15) if cpus < 16 else (8, 30)
        types.append(aws_type(name, cpus, cpus * gib, gpus, (cards,), addresses))
        price = (0.03 * cpus + 0.004 * cpus * gib + 0.8 * gpus) * r.uniform(0.85, 1.3)
        rows += [f"{name},,,,,us-east-1,{zone},{price:.4f},{price * r.uniform(0.25, 0.7):.4f}" for zone in (A, B, C)]
    return {"InstanceTypes": types}, table(*rows)


def pods(count, r):
    """50 workloads. Some need on-demand nodes, a zone or a GPU, and some spread over the zones."""
    kinds = []
    for number in range(50):
        app = f"app-{number}"
        spread = {"maxSkew": 1, "topologyKey": workload.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        rules = [
            {"nodeSelector": {CAPACITY: "on-demand"}},
            {"nodeSelector": {workload.ZONE: r.choice([A, B, C])}},
            {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": app}}}]},
        ]
        size = r.choice([250, 500, 1000, 2000, 4000]), r.choice([256, 1024, 2048, 8192]), number % 10 == 0
        kinds.append(((app, *map(int, size)), r.choice([*rules, {}, {}, {}])))
    for index in range(count):
        size, rules = kinds[index * len(kinds) // count]
        yield workload.pod(index, *size, **rules)


def cpu_seconds():
    """Of all processes that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@click.command()
@click.option("--pods", "count", type=click.IntRange(50), default=5000, show_default=True)
@click.option("--types", type=click.IntRange(40), default=800, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--keep", type=click.Path(exists=True, path_type=Path), help="A folder to leave the input in.")
def main(count, types, seed, keep):
    """Plan pods on an empty NodePool in 3 zones with 2 capacity types. Every pod must get a node."""
    r = random.Random(seed)
    described, prices = catalog(types, r)
    with tempfile.TemporaryDirectory() as scratch:
        source, shapes, table_file, output = (Path(keep or scratch, name) for name in FILES)
        source.write_text(json.dumps([node_pool("default"), node_class((A, B, C)), *pods(count, r)]))
        shapes.write_text(json.dumps(described))
        table_file.write_text(prices)
        run = measure([*KUBESTOW, "plan", source, "--catalog", shapes, "--catalog", table_file, "-o", "json"], output)
        if run.status:
            raise click.ClickException(f"kubestow plan ended with status {run.status}")
        [order] = json.loads(output.read_text())["scaleUp"]
    used = cpu_seconds()
    mixed = plan.kubestow(workload.objects("mixed", 5000, 10_000, random.Random(0)))
    peer = cpu_seconds() - used
    click.echo(f"catalog: {run.seconds:.2f} s, {used:.2f} s of CPU time, {run.peak_bytes >> 20} MiB")
    click.echo(f"order: {order['count']:,} nodes of {len(order['offerings'])} offerings at {order['hourlyCost']:,.2f}")
    click.echo(f"mixed: {mixed.seconds:.2f} s, {peer:.2f} s of CPU time")
    click.echo(f"ratio of CPU times: {used / peer:.2f}")


if __name__ == "__main__":
    main()
