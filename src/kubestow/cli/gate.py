"""The further conditions under which a command exits with 1: `--strict`, `--fail-on` and `--max-hourly-cost`."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from kubestow.api.text import counted, some
from kubestow.cli.options import with_options

if TYPE_CHECKING:
    from kubestow.api.cluster import Cluster
    from kubestow.engine.plan.plan import Plan
    from kubestow.engine.scheduling.placer import Placement

STRICT = ("inexact", "unknown-kinds")
CONDITIONS = ("preemption", "pdb", "scale-up", *STRICT)


def comma_separated(context: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for each in lists for name in map(str.strip, each.split(",")) if name)


def _conditions(context: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
    names = comma_separated(context, parameter, lists)
    if (lists and not names) or not set(names) <= set(CONDITIONS):
        raise click.BadParameter(f"{','.join(lists)!r} is not a list of {', '.join(CONDITIONS)}")
    return names


def _cost(context: click.Context, parameter: click.Parameter, cost: float | None) -> float | None:
    if cost is not None and not 0 <= cost < math.inf:
        raise click.BadParameter("write a number of 0 or more")
    return cost


gate_options = with_options(
    click.option(
        "--fail-on",
        multiple=True,
        callback=_conditions,
        metavar="LIST",
        help=f"Exit with 1 also for any of {', '.join(CONDITIONS)}.",
    ),
    click.option(
        "--max-hourly-cost",
        type=float,
        callback=_cost,
        metavar="N",
        help="Exit with 1 if the added nodes cost more, or have no price.",
    ),
)


def strict_findings(cluster: "Cluster", certainties: Iterable[str]) -> Iterator[tuple[str, str]]:
    from kubestow.report.not_judged import ignored_text

    if inexact := sorted({str(each) for each in certainties} - {"exact"}):
        yield "inexact", f"some verdicts are {' or '.join(inexact)}"
    if blocking := [ignored_text(each) for each in cluster.ignored if each.blocking]:
        yield "unknown-kinds", f"not judged: {some(blocking)}"
    if cluster.mistakes:
        yield "unknown-kinds", f"the input has {counted(len(cluster.mistakes), 'mistake')}"


def own_placements(plan: "Plan", cluster: "Cluster") -> "list[Placement]":
    """Those of the files' pods, and of the pods that replace their victims."""
    own, victims = [], set[str]()
    for each in plan.placements:
        if cluster.is_applied(each.pod) or plan.replaced.get(each.pod.key) in victims:
            own.append(each)
            victims.update(victim.key for victim in each.victims)
    return own


def plan_findings(plan: "Plan", cluster: "Cluster", own: "list[Placement]") -> Iterator[tuple[str, str]]:
    victims = [victim.key for each in own for victim in each.victims]
    if victims:
        yield "preemption", f"{some(victims)} would be preempted"
    if broken := [each.key for each in plan.broken_budgets if not set(each.victims).isdisjoint(victims)]:
        yield "pdb", f"preemption breaks the PodDisruptionBudget {some(broken)}"
    keys = {each.pod.key for each in own}
    unknown = [each for each in plan.workloads if each.queue and each.admitted is None]
    if names := [each.key for each in unknown if any(one.pod.key in keys for one in each.placements)]:
        yield "inexact", f"it is not known whether Kueue admits {some(names)}"
    used = {each.node for each in own}
    if groups := [each.group for each in plan.scale_up if cluster.applied is None or not used.isdisjoint(each.nodes)]:
        yield "scale-up", f"nodes must be added to {some(groups)}"


def cost_failure(plan: "Plan", limit: float | None) -> str | None:
    from kubestow.report.digest import added_cost

    if limit is None:
        return None
    if (cost := added_cost(plan)) is None:
        unpriced = [each.group for each in plan.scale_up if each.hourly_cost is None]
        return f"--max-hourly-cost: the new nodes of {some(unpriced)} have no price; set hourlyCost, or give --catalog"
    if round(cost, 6) > limit:
        return f"--max-hourly-cost: the added nodes cost {cost:,.6g} an hour, which is more than {limit:,.6g}"
    return None
