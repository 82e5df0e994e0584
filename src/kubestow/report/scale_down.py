"""Scale-down as text: the nodes that can be removed, and why the others are unremovable."""

from kubestow.api.text import counted
from kubestow.engine.scaling.down.drain_simulation import Move
from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate, hourly_saving
from kubestow.report import phrases
from kubestow.report.table import Cell, Coloured, TextPage


def show_scale_down(page: TextPage, candidates: list[ScaleDownCandidate], *, wide: bool) -> None:
    removable, unremovable = (
        [each for each in candidates if not each.holds],
        [each for each in candidates if each.holds],
    )
    saving = hourly_saving(candidates)
    if removable:
        page.heading(
            f"{counted(len(removable), 'node')} can go"
            + (f", saving {phrases.price(saving)} an hour" if saving else ""),
            "green",
        )
        rows = [[*_facts(each), phrases.price(each.hourly_cost), str(len(each.moves))] for each in removable]
        page.table(["NODE", "GROUP", "IN USE", "COST/HOUR", "PODS TO MOVE"], rows[: phrases.most_rows(wide)], indent=2)
        phrases.note_cut(page, len(rows), "node", wide)
    if moves := [move for each in candidates for move in each.moves]:
        page.heading("Where their pods would land")
        show_moves(page, moves, wide)
    if unremovable:
        page.heading(f"{counted(len(unremovable), 'node')} must stay")
        rows = [[*_facts(each), hold.detail] for each in unremovable for hold in each.holds[: None if wide else 3]]
        page.table(["NODE", "GROUP", "IN USE", "HELD BECAUSE"], rows[: phrases.most_rows(wide)], indent=2)
        phrases.note_cut(page, len(rows), "reason", wide)


def show_moves(page: TextPage, moves: list[Move], wide: bool) -> None:
    rows: list[list[Cell]] = [
        [
            each.placement.pod.key,
            each.origin,
            Coloured(phrases.destination(each), None if each.placement.node else "red"),
            phrases.numa_text(each.placement.numa),
            phrases.devices_text(each.placement),
            phrases.certainty_cell([each.placement.certainty]),
        ]
        for each in sorted(moves, key=lambda each: each.placement.node is not None)
    ]
    page.table(["POD", "FROM", "TO", "NUMA", "DEVICES", "CERTAINTY"], rows[: phrases.most_rows(wide)], indent=2)
    phrases.note_cut(page, len(rows), "pod", wide)


def _facts(candidate: ScaleDownCandidate) -> list[str]:
    return [candidate.node, candidate.group or "", f"{candidate.utilization:.0%}"]
