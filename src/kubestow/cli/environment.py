"""Environment variables for the planner's flags that describe a cluster, and so are the same for each command."""

import click

CLUSTER_FLAGS = {
    "--accelerator",
    "--catalog",
    "--disable-admission-plugins",
    "--enable-admission-plugins",
    "--expendable-pods-priority-cutoff",
    "--feature-gates",
    "--infer-groups",
    "--kubernetes-version",
    "--scheduler-config",
    "--startup-taint",
    "--status-taint",
    "--strategy",
}


def read_from_environment(command: click.Command) -> None:
    """`--feature-gates` gets its default from KUBESTOW_FEATURE_GATES, and so on."""
    for option in command.params:
        if isinstance(option, click.Option) and option.opts[0] in CLUSTER_FLAGS:
            option.envvar = "KUBESTOW" + option.opts[0][1:].replace("-", "_").upper()
            option.show_envvar = True
