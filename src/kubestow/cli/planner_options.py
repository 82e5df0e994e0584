"""What `plan`, `explain`, `capacity` and `drain` share: their input, their output and their exit status."""

import gc
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

from kubestow.api.text import printable
from kubestow.api.version_messages import version_text
from kubestow.api.versions import DEFAULT_VERSION, Version
from kubestow.cli import gate, output
from kubestow.cli.cluster import read_cluster, read_kinds, workload_kinds_option
from kubestow.cli.flags import boolean_flag, filename_option
from kubestow.cli.options import Decorator, handle_options, with_options
from kubestow.cli.progress import progress_bar
from kubestow.cli.serving import login_options
from kubestow.cli.version_option import version_option

if TYPE_CHECKING:
    from kubestow.api.cluster import Cluster
    from kubestow.questions import Questions
    from kubestow.report.table import DocumentPage, TextPage
    from kubestow.report.web.page import WebPage


def _time(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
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


def planner_options_with(*formats: str) -> Decorator:
    return with_options(
        click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(readable=False)),
        filename_option,
        boolean_flag("--live", help="Simulate applying the files to the live cluster."),
        login_options,
        click.option(
            "-n", "--namespace", callback=_namespace, metavar="NAME", help="For objects and pods that name none."
        ),
        click.option(
            "-o",
            "--output",
            type=click.Choice(["table", "wide", "json", "yaml", "markdown", *formats]),
            default="table",
        ),
        boolean_flag("--strict", help="Fail unless every verdict is exact and all of the input was judged."),
        *(
            click.option(
                f"--{switch}-admission-plugins",
                multiple=True,
                callback=gate.comma_separated,
                metavar="A,B",
                help="As on the API server.  [default: by platform]",
            )
            for switch in ("enable", "disable")
        ),
        workload_kinds_option,
        boolean_flag("--max-replicas", help="Give each workload the most replicas that its autoscaler allows."),
        version_option,
        handle_options,
        boolean_flag("--infer-groups", help="Add node groups from node-pool labels."),
        click.option("--catalog", multiple=True, metavar="PATH", help="Instance types and prices. Repeatable."),
        click.option("--region", metavar="NAME", help="The cloud's region, if the input does not tell it."),
        click.option("--now", callback=_time, metavar="TIME", help="Set the clock, as in 2026-01-01T12:00:00Z."),
    )


planner_options = planner_options_with()


@dataclass
class PlannerFlags:
    """The values of `planner_options`, and any further ones that are fields of ScalingOptions."""

    paths: tuple[str, ...]
    live: bool
    kubeconfig: str | None
    context: str | None
    namespace: str | None
    output: str
    strict: bool
    kubernetes_version: Version | None
    """Once `planner` has read the input, the cluster's."""
    scheduler_config: str | None
    feature_gates: str
    strategy: str
    enable_admission_plugins: tuple[str, ...]
    disable_admission_plugins: tuple[str, ...]
    catalog: tuple[str, ...]
    workload_kinds: tuple[str, ...]
    max_replicas: bool
    scaling: dict[str, Any]
    fail_on: tuple[str, ...] = ()
    cluster: "Cluster" = field(init=False)
    """Once `planner` has read it."""
    _document: "tuple[DocumentPage, list[str]] | None" = None
    """A result and its warnings, kept for `exit` because the verdict goes first."""

    @classmethod
    def of(cls, values: dict[str, Any]) -> "PlannerFlags":
        own = {each.name for each in fields(cls)}
        scaling = {name: value for name, value in values.items() if name not in own and value is not None}
        return cls(**{name: value for name, value in values.items() if name in own}, scaling=scaling)

    @property
    def wide(self) -> bool:
        return self.output in ("wide", "html")

    def pod_key(self, name: str) -> str:
        return name if "/" in name else f"{self.namespace}/{name}"

    def planner(self) -> "Questions":
        if self.paths and not self.live and (self.kubeconfig or self.context):
            raise click.UsageError("add --live to simulate applying the files to that cluster")
        if [*self.paths, *self.catalog, *self.workload_kinds, self.scheduler_config].count("-") > 1:
            raise click.UsageError("standard input can be read only once")
        # The work makes millions of objects and few cycles, and BLAS threads only cost time to start.
        gc.set_threshold(1_000_000)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from kubestow.engine.scaling.options import ScalingOptions
        from kubestow.manifests import load
        from kubestow.questions import Questions
        from kubestow.scheduler.config import SchedulerFlags, simulation_handle

        handle = simulation_handle(SchedulerFlags(self.scheduler_config, self.feature_gates, strategy=self.strategy))
        if self.catalog:
            from kubestow.manifests.catalog import load_catalog

            self.scaling["catalog"] = load_catalog(self.catalog)
        live, namespace, kinds = None, "default", read_kinds(self.workload_kinds)
        if self.live or not self.paths:
            live, namespace = read_cluster(self.kubeconfig, self.context, handle.annotations, kinds)
        self.namespace = self.namespace or namespace
        click.get_current_context().with_resource(progress_bar("Working"))  # until the result is printed
        with progress_bar("Reading", unit="bytes") as progress:
            cluster = load(
                self.paths,
                namespace=self.namespace,
                progress=progress,
                over=live,
                kinds=kinds,
                at_max_replicas=self.max_replicas,
                kubernetes_version=str(self.kubernetes_version or ""),
                feature_gates=handle.feature_gates,
                enable_admission_plugins=self.enable_admission_plugins,
                disable_admission_plugins=self.disable_admission_plugins,
            )
        self.cluster, self.kubernetes_version = cluster, cluster.version
        cluster.warnings += _incomplete_input_warnings(cluster)
        self.scaling.setdefault("now", cluster.time or datetime.now(UTC))
        return Questions(cluster, handle, ScalingOptions(**self.scaling))

    def print_result(
        self, document: Callable[[], dict[str, Any]], show: Callable[["TextPage"], None], warnings: list[str]
    ) -> None:
        from kubestow.report.encoding import encoded
        from kubestow.report.not_judged import ignored_document, show_not_judged
        from kubestow.report.table import DocumentPage

        version = str(self.kubernetes_version or DEFAULT_VERSION)
        if self.output in ("json", "yaml"):
            output.stream(
                encoded(
                    {"kubernetesVersion": version} | document() | {"ignored": ignored_document(self.cluster)},
                    self.output,
                ),
                warnings,
            )
        else:
            page = self.web_page or self._page()
            page.line(version_text(self.kubernetes_version))
            page.gap()
            show(page)
            show_not_judged(page, self.cluster)
            if isinstance(page, DocumentPage):
                self._document = page, warnings
            else:
                output.show(f"{page}\n", warnings)

    @cached_property
    def web_page(self) -> "WebPage | None":
        """Under `-o html`, for the command to draw on."""
        if self.output != "html":
            return None
        from kubestow.report.web.page import WebPage

        return WebPage()

    def _page(self) -> "TextPage":
        if self.output == "markdown":
            from kubestow.report.markdown import MarkdownPage

            return MarkdownPage()
        from kubestow.report.table import TextPage

        return TextPage(max(60, shutil.get_terminal_size((120, 24)).columns))

    def exit(
        self,
        succeeded: bool,
        certainties: Iterable[str],
        findings: Iterable[tuple[str, str]] = (),
        failure: str | None = None,
    ) -> None:
        """`findings` are the conditions of `--fail-on` that hold. `failure` says why another flag fails the command."""
        flags = {each: f"--fail-on {each}" for each in self.fail_on}
        flags |= dict.fromkeys(gate.STRICT if self.strict else (), "--strict")
        found = (*gate.strict_findings(self.cluster, certainties), *findings) if flags else ()
        failures = [failure] if failure else []
        failures += [f"{flags[condition]}: {text}" for condition, text in found if condition in flags]
        succeeded = succeeded and not failures
        if self._document:
            (page, warnings), command = self._document, click.get_current_context().command.name or ""
            output.show(page.document(command, succeeded, failures, warnings), warnings)
        for each in failures:
            click.echo(printable(each), err=True)
        gc.freeze()  # or the garbage collector would traverse the whole cluster at exit
        sys.exit(0 if succeeded else 1)


def _incomplete_input_warnings(cluster: "Cluster") -> list[str]:
    """Only files can be incomplete: a live read or a snapshot, which has a time, lists every kind."""
    from kubestow.api.eksctl import CLUSTER_CONFIG
    from kubestow.api.karpenter import NODE_POOL

    if cluster.time:
        return []
    if not (cluster.nodes or cluster.node_groups or cluster.objects(NODE_POOL) or cluster.objects(CLUSTER_CONFIG)):
        return ["the input has no nodes; add --live, a snapshot, or `kubectl get nodes,pods -A -o json`"]
    if not cluster.bound and not cluster.replaced and any(node.metadata.uid for node in cluster.nodes.values()):
        return ["the input has no running pods, so the nodes count as empty; add `kubectl get pods -A -o json`"]
    return []
