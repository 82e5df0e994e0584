"""`kubestow scheduler`."""

import re
from functools import partial
from typing import Any

import click

from kubestow.cli.binding_options import binding_options, read_binding_options
from kubestow.cli.flags import Seconds, boolean_flag
from kubestow.cli.serving import login_options, serving_options


def _names(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    for value in values:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,200}[a-z0-9])?", value):
            raise click.BadParameter(f"{value!r} cannot be a schedulerName")
    return values


@click.command()
@click.option(
    "--scheduler-name",
    multiple=True,
    default=["kubestow"],
    show_default=True,
    callback=_names,
    metavar="NAME",
    help="Schedule the pods with this schedulerName. Repeatable.",
)
@binding_options
@click.option(
    "--gang-reserve-after",
    type=Seconds(),
    default="1m",
    show_default=True,
    help="A gang that has waited this long reserves nodes, which later pods then do not get.",
)
@click.option(
    "--gang-release-after",
    type=Seconds(),
    help="Delete the pods of a gang that has been below its minimum this long.  [default: never]",
)
@boolean_flag("--leader-elect", default=True, help="Act only while holding the Lease NAME-scheduler.")
@click.option("-n", "--namespace", metavar="NAME", help="Where that Lease is. Default: the pod's or the context's.")
@login_options
@serving_options()
def scheduler(
    *,
    scheduler_name: tuple[str, ...],
    gang_reserve_after: int,
    gang_release_after: int | None,
    leader_elect: bool,
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    listen: tuple[str, int] | None,
    log_level: str,
    **options: Any,
) -> None:
    """Schedule pods, and bind none to a kubelet that would reject it.

    Pods opt in by their schedulerName.
    """
    flags, rules = read_binding_options(options)
    from kubestow.kube.login import log_in
    from kubestow.kube.service import serve
    from kubestow.scheduler.config import standalone_handle
    from kubestow.scheduler.standalone import scheduler
    from kubestow.scheduler.standalone.gangs.decision import GangRules

    role = partial(
        scheduler.run,
        handle=standalone_handle(flags, scheduler_name),
        login=log_in(kubeconfig, context),
        rules=rules,
        gang_rules=GangRules(gang_reserve_after, gang_release_after),
        lease=f"{scheduler_name[0]}-scheduler" if leader_elect else None,
        namespace=namespace or "",
    )
    serve(role, listen=listen, log_level=log_level)
