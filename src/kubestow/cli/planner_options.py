"""What `plan`, `explain`, `capacity` and `drain` share: their input, their output and their exit status."""

import gc
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from kubestow.cli import output
from kubestow.cli.options import Decorator, strategy_option, with_options
from kubestow.cli.progress import progress_bar
from kubestow.cli.serving import login_options

if TYPE_CHECKING:
    from kubestow.api.cluster import Cluster
    from kubestow.planner import Planner
    from kubestow.report.table import TextPage


def _moment(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write a time such as 2026-01-01T12:00:00Z") from None
    if not moment.tzinfo:
        raise click.BadParameter("give the time zone too, as in 2026-01-01T12:00:00Z")
    return moment


def _namespace(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise click.BadParameter("a namespace has only lower-case letters, digits and hyphens")
    return name


def question_options_with(*formats: str) -> Decorator:
    return with_options(
        click.argument("paths", nargs=-1, metavar="[PATH]..."),
        click.option("--live", is_flag=True, help="Lay the files over the live cluster; only their pods count."),
        login_options,
        click.option(
            "-n", "--namespace", callback=_namespace, metavar="NAME", help="For objects and pods that name none."
        ),
        click.option("-o", "--output", type=click.Choice(["table", "wide", "json", "yaml", *formats]), default="table"),
        click.option("--strict", is_flag=True, help="Fail unless every placement is exact."),
        click.option("--scheduler-config", metavar="FILE", help="The cluster's KubeSchedulerConfiguration."),
        click.option("--feature-gates", default="", metavar="NAME=true,...", help="As given to kube-scheduler."),
        strategy_option,
        click.option("--infer-groups", is_flag=True, help="Without NodeGroups, derive them from node-pool labels."),
        click.option("--now", callback=_moment, metavar="TIME", help="Set the clock, as in 2026-01-01T12:00:00Z."),
    )


question_options = question_options_with()


@dataclass
class Question:
    """The values of `question_options`, and any further ones that are fields of ScalingOptions."""

    paths: tuple[str, ...]
    live: bool
    kubeconfig: str | None
    context: str | None
    namespace: str | None
    output: str
    strict: bool
    scheduler_config: str | None
    feature_gates: str
    strategy: str
    scaling: dict[str, Any]

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Question":
        own = {field.name for field in fields(cls)}
        scaling = {name: value for name, value in values.items() if name not in own and value is not None}
        return cls(**{name: value for name, value in values.items() if name in own}, scaling=scaling)

    @property
    def wide(self) -> bool:
        return self.output == "wide"

    def pod_key(self, name: str) -> str:
        return name if "/" in name else f"{self.namespace}/{name}"

    def planner(self) -> "Planner":
        if self.paths and not self.live and (self.kubeconfig or self.context):
            raise click.UsageError("add --live to lay the files over that cluster")
        if [*self.paths, self.scheduler_config].count("-") > 1:
            raise click.UsageError("standard input can be read only once")
        # The work makes millions of objects and few cycles, and BLAS threads only cost time to start.
        gc.set_threshold(1_000_000)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from kubestow.api.scheduler_config import parse_gates
        from kubestow.engine.scaling.options import ScalingOptions
        from kubestow.engine.scheduling.handle import Handle
        from kubestow.manifests import load
        from kubestow.planner import Planner

        config = None
        if self.scheduler_config is not None:
            from kubestow.manifests.scheduler_config import load_scheduler_config

            config = load_scheduler_config(self.scheduler_config)
        handle = Handle(config, gates=parse_gates(self.feature_gates), strategy=self.strategy)
        live, namespace = None, "default"
        if self.live or not self.paths:
            from kubestow.cli.cluster import read_cluster

            live, namespace = read_cluster(self.kubeconfig, self.context)
        self.namespace = self.namespace or namespace
        with progress_bar("Reading", unit="bytes") as progress:
            cluster = load(self.paths, namespace=self.namespace, progress=progress, over=live)
        cluster.warnings += _gaps(cluster)
        self.scaling.setdefault("now", cluster.time or datetime.now(UTC))
        return Planner(cluster, handle, ScalingOptions(**self.scaling))

    def answer(
        self, document: Callable[[], dict[str, Any]], show: Callable[["TextPage"], None], warnings: list[str]
    ) -> None:
        from kubestow.report.documents import encoded
        from kubestow.report.table import TextPage

        if self.output in ("json", "yaml"):
            output.show(encoded(document(), self.output), warnings)
        else:
            page = TextPage(max(60, shutil.get_terminal_size((120, 24)).columns))
            show(page)
            output.show(f"{page}\n", warnings)

    def conclude(self, succeeded: bool, certainties: Iterable[str]) -> None:
        if self.strict and (doubts := sorted({str(each) for each in certainties} - {"exact"})):
            click.echo(f"--strict: some verdicts are {' or '.join(doubts)}", err=True)
            succeeded = False
        gc.freeze()  # or leaving would walk the whole cluster once more
        sys.exit(0 if succeeded else 1)


def _gaps(cluster: "Cluster") -> list[str]:
    """What people forget to put into the files. A cluster that was read whole has a time."""
    if cluster.time:
        return []
    if not cluster.nodes and not cluster.node_groups:
        return ["the input has no nodes; add --live, a snapshot, or `kubectl get nodes,pods -A -o json`"]
    if not cluster.bound and not cluster.replaced and any(node.metadata.uid for node in cluster.nodes.values()):
        return ["the input has no running pods, so the nodes count as empty; add `kubectl get pods -A -o json`"]
    return []
