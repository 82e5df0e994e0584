"""What `plan --reschedule` adds to a plan's document and text."""

from kubestow.api.cluster import Cluster
from kubestow.api.resources import CPU
from kubestow.api.text import counted
from kubestow.engine.plan.plan import Plan
from kubestow.engine.plan.rescheduling import Difference, Footprint
from kubestow.report import phrases
from kubestow.report.documents import OutputDocument
from kubestow.report.plan_table import show_plan
from kubestow.report.table import Cell, TextPage
from kubestow.report.usage import amount_text, resources_document


def with_difference(document: OutputDocument, difference: Difference) -> OutputDocument:
    for pod in document["pods"]:
        pod["from"] = difference.origins.get(f"{pod['namespace']}/{pod['name']}")
    rejected = [
        {"namespace": pod.namespace, "name": pod.name, "node": pod.spec.node_name}
        | {"reason": reason, "detail": detail, "certainty": certainty}
        for pod, reason, detail, certainty in difference.rejected
    ]
    return document | {
        "reschedule": {
            "rejected": rejected,
            "moved": difference.moved,
            "nodesSaved": difference.before.nodes_in_use - difference.after.nodes_in_use,
            "before": _footprint(difference.before),
            "after": _footprint(difference.after),
        }
    }


def _footprint(footprint: Footprint) -> OutputDocument:
    return {
        "resources": resources_document(footprint.resources),
        "nodesInUse": footprint.nodes_in_use,
        "unschedulable": footprint.unschedulable,
    }


def show_rescheduling(page: TextPage, plan: Plan, cluster: Cluster, difference: Difference, *, wide: bool) -> None:
    show_plan(page, plan, cluster, wide=wide)
    if rejected := difference.rejected:
        page.heading(f"{counted(len(rejected), 'running pod')} would be rejected by their own kubelets", "red")
        rows: list[list[Cell]] = [
            [pod.key, pod.spec.node_name, reason, phrases.certainty_cell([certainty]), detail]
            for pod, reason, detail, certainty in rejected[: phrases.most_rows(wide)]
        ]
        page.table(["POD", "NODE", "REASON", "CERTAINTY", "DETAIL"], rows, indent=2)
        phrases.note_cut(page, len(rejected), "pod", wide, indent=2)
    before, after = difference.before, difference.after
    rows = [
        _row("Nodes in use", "", before.nodes_in_use, after.nodes_in_use),
        _row("Unschedulable pods", "", before.unschedulable, after.unschedulable),
    ]
    for name in before.resources | after.resources:
        for part in ("stranded",) if name == CPU else ("free", "stranded"):
            old, new = (getattr(each.resources.get(name), part, 0) for each in (before, after))
            rows.append(_row(f"{part.capitalize()} {name}", name, old, new))
    page.heading(
        f"The difference, with {difference.moved:,} of {counted(len(difference.origins), 'running pod')} moved"
    )
    page.table(["", "AS THEY RUN", "PLACED ANEW", "CHANGE"], rows, indent=2)


def _row(title: str, resource: str, old: int, new: int) -> list[Cell]:
    change = f"{'+' if new > old else '-'}{amount_text(resource, abs(new - old))}" if new != old else "0"
    return [title, amount_text(resource, old), amount_text(resource, new), change]
