"""The CPU time and memory of each case of `irregular`, against their limits: python -m benchmarks.stress --help"""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.irregular import CASES, Size
from benchmarks.measure import measure, write_list

LOOP = [sys.executable, "-c", "sum(i * i for i in range(10_000_000))"]
"""The unit of CPU time, so that the limits carry over to other machines."""
LIMITS = 25, 600
"""In loops and in MiB."""
OWN_LIMITS = {"explain_json": (50, 600), "most_replicas": (75, 2048)}


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=10, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(cases, scale, seed):
    """Run kubestow on each case, all by default. Exits with 1 if one is beyond a limit."""
    click.echo("| Case | CPU | Loop | In loops | Peak MiB | Beyond its limit of |")
    click.echo("| --- | ---: | ---: | ---: | ---: | --- |")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "cluster.json"), Path(folder, "output")
        for name in cases or CASES:
            case, size = CASES[name], Size(scale, seed)
            write_list(case.objects(size), source)
            loop = measure(LOOP, output).cpu_seconds
            run = measure([sys.executable, "-m", "kubestow", *case.arguments(size), source], output)
            if run.status not in (0, 1) or not output.stat().st_size:
                raise click.ClickException(f"{name}: kubestow ended with status {run.status}")
            loops, mib = run.cpu_seconds / loop, run.peak_bytes >> 20
            most_loops, most_mib = OWN_LIMITS.get(name, LIMITS)
            beyond = [f"{most_loops} loops"] * (loops > most_loops) + [f"{most_mib} MiB"] * (mib > most_mib)
            failed = failed or bool(beyond)
            figures = f"{run.cpu_seconds:.1f} s | {loop:.2f} s | {loops:.1f} | {mib}"
            click.echo(f"| `{name}` | {figures} | {', '.join(beyond)} |")
    sys.exit(failed)


if __name__ == "__main__":
    main()
