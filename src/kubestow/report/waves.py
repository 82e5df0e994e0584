"""`drain --waves` as a document and as text."""

from kubestow.api.text import counted, some
from kubestow.engine.scaling.down.drain_simulation import Move
from kubestow.engine.scaling.down.waves import SurgePlan, WavePlan
from kubestow.report import phrases
from kubestow.report.documents import OutputDocument
from kubestow.report.table import Cell, TextPage


def waves_document(plan: WavePlan, warnings: list[str]) -> OutputDocument:
    return {
        "waves": [
            {"nodes": wave.nodes, "pods": list(map(_move, wave.moves)), "waitingPods": wave.waiting}
            for wave in plan.waves
        ],
        "blocked": [{"name": name, "holds": list(map(vars, holds))} for name, holds in plan.blocked.items()],
        "surgeToUnblock": _surge(plan.unblocking),
        "surgeToShorten": _surge(plan.shortening),
        "warnings": warnings,
    }


def _move(move: Move) -> OutputDocument:
    placement = move.placement
    name = {"namespace": placement.pod.namespace, "name": placement.pod.name}
    return name | {"from": move.origin, "node": placement.node, "certainty": placement.certainty}


def _surge(surge: SurgePlan | None) -> OutputDocument | None:
    return {"count": len(surge.like)} | vars(surge) if surge else None


def show_waves(page: TextPage, plan: WavePlan, *, wide: bool) -> None:
    rows: list[list[Cell]] = [
        [
            str(number),
            str(len(wave.moves)),
            str(len(wave.waiting) or ""),
            phrases.certainty_cell(move.placement.certainty for move in wave.moves),
            some(wave.nodes, len(wave.nodes) if wide else 8),
        ]
        for number, wave in enumerate(plan.waves, 1)
    ]
    page.table(["WAVE", "EVICTIONS", "WAIT FOR A BUDGET", "CERTAINTY", "NODES"], rows[: phrases.most_rows(wide)])
    phrases.note_cut(page, len(rows), "wave", wide)
    if plan.blocked:
        page.heading(f"{counted(len(plan.blocked), 'node')} cannot be drained", "red")
        rows = [[name, hold.detail] for name, holds in plan.blocked.items() for hold in holds[: None if wide else 3]]
        page.table(["NODE", "HELD BECAUSE"], rows[: phrases.most_rows(wide)], indent=2)
        phrases.note_cut(page, len(rows), "reason", wide)
    drained = sum(len(wave.nodes) for wave in plan.waves)
    total = drained + len(plan.blocked)
    page.conclusion(
        f"{drained:,} of {counted(total, 'node')} drained, in {counted(len(plan.waves), 'wave')}.",
        "red" if plan.blocked else "green",
    )
    for surge in filter(None, (plan.unblocking, plan.shortening)):
        nodes = counted(total - surge.blocked, "node")
        page.line(
            f"With {counted(len(surge.like), 'surge node')} like {some(list(dict.fromkeys(surge.like)))}: "
            f"{nodes} in {counted(surge.waves, 'wave')}.",
            colour="cyan",
        )
    if plan.blocked and not plan.unblocking:
        page.line("Surge nodes would unblock none of them.")
    elif len(plan.waves) > 1 and not (plan.unblocking or plan.shortening):
        page.line("Surge nodes would not shorten it.")
