"""`kubestow usage`."""

from typing import Any

import click

from kubestow.cli.planner_options import PlannerFlags, planner_options_with


@click.command()
@planner_options_with("html")
def usage(**values: Any) -> None:
    """Show what is requested, free and stranded, and what that costs.

    Stranded is the part of what is free that no pod like the cluster's own can get. Pending pods take nothing.
    """
    flags = PlannerFlags.of(values)
    planner = flags.planner()
    from kubestow.report.usage import show_usage, usage_document

    answer = planner.usage()
    source = [
        *flags.paths,
        *(["--live"] if flags.live else []),
        *(["--context", flags.context] if flags.context else []),
    ]
    source += ["--kubeconfig", flags.kubeconfig] if flags.kubeconfig else []
    flags.print_result(
        lambda: usage_document(answer.result, answer.warnings, source),
        lambda page: show_usage(page, answer.result, source, wide=flags.wide),
        answer.warnings,
    )
    if flags.web_page:
        from kubestow.report.web.today import draw_today

        draw_today(flags.web_page, planner.occupancy())
    flags.exit(True, [answer.result.certainty, *(each.certainty for each in answer.result.largest_pods)])
