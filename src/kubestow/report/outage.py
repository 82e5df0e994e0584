"""`drain --outage` as a document and as text. Of several outages the first is the worst, and is shown in full."""

import dataclasses

from kubestow.api.cluster import Cluster
from kubestow.api.text import counted, some
from kubestow.engine.plan.outage import Outage
from kubestow.report import digest, phrases
from kubestow.report.documents import OutputDocument, plan_document
from kubestow.report.plan_table import show_plan
from kubestow.report.table import Cell, Coloured, TextPage


def outage_document(outages: list[Outage], warnings: list[str]) -> OutputDocument:
    worst = outages[0]
    document = plan_document(worst.plan)
    for pod in document["pods"]:
        pod["from"] = worst.origins.get(f"{pod['namespace']}/{pod['name']}")
    document |= _findings(worst) | {"nodes": [{"name": name} for name in worst.nodes], "warnings": warnings}
    if worst.domain is not None:
        document["worst"] = worst.domain
        document["domains"] = [
            {"value": each.domain, "nodes": each.nodes, "displaced": len(each.origins), "pending": each.missing}
            | {"newNodes": each.new_nodes}
            | _findings(each)
            for each in outages
        ]
    return document


def _findings(outage: Outage) -> OutputDocument:
    return {
        "shortWorkloads": [
            _named(each.kind, each.key) | {"running": each.running, "missing": each.missing, "message": each.message}
            for each in outage.short
        ],
        "stuckVolumes": [
            {"namespace": namespace, "pod": name, "claim": each.claim, "volume": each.volume}
            for each in outage.stuck_volumes
            for namespace, _, name in [each.pod.partition("/")]
        ],
        "gangs": [
            _named(*each.name) | {"members": each.members, "lost": each.lost, "replaced": each.replaced}
            for each in outage.gangs
        ],
    }


def _named(kind: str, key: str) -> OutputDocument:
    namespace, _, name = key.partition("/")
    return {"kind": kind.partition(".")[0], "namespace": namespace, "name": name}


def show_outages(page: TextPage, outages: list[Outage], cluster: Cluster, *, wide: bool) -> None:
    worst = outages[0]
    if worst.domain is not None:
        header = ["DOMAIN", "NODES", "DISPLACED", "PENDING", "NEW NODES", "COST/HOUR", "GANGS HIT", "FALLS SHORT"]
        _show_table(page, "Each domain in turn, the worst first", header, list(map(_row, outages)), "domain", wide)
    lost = some(worst.nodes) if worst.domain is None else f"{worst.domain} ({counted(len(worst.nodes), 'node')})"
    page.conclusion(f"Losing {lost} displaces {counted(len(worst.origins), 'pod')}")
    if worst.origins:
        show_plan(page, worst.plan, dataclasses.replace(cluster, applied=None), wide=wide)
    rows: list[list[Cell]] = [
        [f"{each.kind} {each.key}", Coloured(f"{each.running - each.missing}/{each.running}", "red"), each.message]
        for each in worst.short
    ]
    _show_table(page, "Workloads that fall short", ["WORKLOAD", "RUNNING", "BECAUSE"], rows, "workload", wide)
    rows = [list(each) for each in worst.stuck_volumes]
    _show_table(page, "Volumes that no remaining node can mount", ["POD", "CLAIM", "VOLUME"], rows, "volume", wide)
    rows = [[str(value) for value in each] for each in worst.gangs]
    _show_table(page, "Gangs that lose a member", ["GANG", "MEMBERS", "LOST", "REPLACED"], rows, "gang", wide)


def _row(outage: Outage) -> list[Cell]:
    return [
        outage.domain or '""',
        str(len(outage.nodes)),
        str(len(outage.origins)),
        Coloured(str(outage.missing), "red" if outage.missing else None),
        str(outage.new_nodes),
        phrases.price(digest.added_cost(outage.plan) or None),
        str(len(outage.gangs) or ""),
        some([each.key for each in outage.short]),
    ]


def _show_table(page: TextPage, title: str, header: list[str], rows: list[list[Cell]], noun: str, wide: bool) -> None:
    if rows:
        page.heading(title)
        page.table(header, rows[: phrases.most_rows(wide)], indent=2)
        phrases.note_cut(page, len(rows), noun, wide, indent=2)
