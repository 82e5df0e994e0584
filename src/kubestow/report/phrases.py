"""Wording that the tables share."""

from collections import Counter
from collections.abc import Iterable

from kubestow.api.text import counted, some
from kubestow.engine.numa import Certainty
from kubestow.engine.scaling.down.drain_simulation import Move
from kubestow.engine.scheduling.diagnosis import Obstacle
from kubestow.engine.scheduling.placer import Placement
from kubestow.report.table import Coloured, TextPage

MOST_ROWS = 40


def certainty_cell(certainties: Iterable[Certainty]) -> Coloured:
    seen = set(certainties)
    return Coloured(
        ", ".join(each for each in Certainty if each in seen), None if seen <= {Certainty.EXACT} else "yellow"
    )


def numa_text(numa: dict[str, list[int]]) -> str:
    """`0+1` for a pod that spans two NUMA nodes; containers are named only when they differ."""
    spans = {name: "+".join(map(str, ids)) for name, ids in numa.items()}
    if len(set(spans.values())) > 1:
        return " ".join(f"{name}:{span}" for name, span in spans.items())
    return next(iter(spans.values()), "")


def devices_text(placement: Placement) -> str:
    return "+".join(device.device for devices in placement.devices.values() for device in devices)


def destination(move: Move) -> str:
    if move.placement.node == move.origin:
        return "the same node, anew"
    return move.placement.node or "nowhere"


def tally(texts: Iterable[str], shown: int = 3) -> str:
    return some([f"{text} (x{n})" if n > 1 else text for text, n in Counter(filter(None, texts)).items()], shown)


def price(amount: float | None) -> str:
    return "" if amount is None else f"{amount:,.2f}"


def obstacle_text(obstacle: Obstacle) -> str:
    text, others = obstacle.detail or obstacle.reason, counted(obstacle.nodes - 1, "more node")
    if obstacle.nodes == 1:
        return f"{obstacle.example}: {text}"
    if obstacle.shared or not obstacle.detail:
        return f"{obstacle.example} (and {others}): {text}"
    return f"{obstacle.example}: {text} (and {others}: {obstacle.reason})"


def advice_text(advice: str) -> str:
    return f"Would help, {advice}"


def list_obstacles(page: TextPage, obstacles: Iterable[Obstacle], indent: int = 2) -> None:
    for each in obstacles:
        page.line(obstacle_text(each), indent=indent)


def list_advice(page: TextPage, advice: Iterable[str]) -> None:
    for each in advice:
        page.line(advice_text(each), indent=2, colour="cyan")


def note_cut(page: TextPage, total: int, noun: str, wide: bool, *, shown: int = MOST_ROWS, indent: int = 0) -> None:
    if not wide and total > shown:
        page.line(f"... and {counted(total - shown, 'more ' + noun)}; -o wide shows all", indent=indent)


def most_rows(wide: bool) -> int | None:
    return None if wide else MOST_ROWS
