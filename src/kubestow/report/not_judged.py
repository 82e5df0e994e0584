"""What an answer leaves out, as part of the answer."""

from collections import Counter
from typing import Any

from kubestow.api.cluster import Cluster
from kubestow.api.ignored import Ignored
from kubestow.api.text import some
from kubestow.report.table import TextPage

_MOST = 8


def ignored_document(cluster: Cluster) -> list[dict[str, Any]]:
    counts = Counter[tuple[str, str, bool]]()
    for each in cluster.ignored:
        counts[each.api_version, each.kind, each.makes_pods] += each.count
    return [
        {"apiVersion": api_version, "kind": kind, "count": count, "makesPods": makes_pods}
        for (api_version, kind, makes_pods), count in counts.items()
    ]


def ignored_text(ignored: Ignored) -> str:
    reason = ignored.reason or (f"{ignored.api_version}, probably makes pods" if ignored.makes_pods else "")
    return (f"{ignored.count:,} " if ignored.count else "") + ignored.kind + (f" ({reason})" if reason else "")


def lines(cluster: Cluster) -> list[tuple[str, str | None]]:
    """Each with its colour."""
    notable = sorted((each for each in cluster.ignored if _may_matter(each)), key=lambda each: not each.blocking)
    others = [each for each in cluster.ignored if not _may_matter(each)]
    found: list[tuple[str, str | None]] = []
    if notable:
        found.append((f"Not judged: {some(list(map(ignored_text, notable)), _MOST)}.", "yellow"))
    found += [(f"Mistake in the input: {each}", "yellow") for each in cluster.mistakes[:_MOST]]
    if others:
        found.append((f"Ignored: {some(list(map(ignored_text, others)), _MOST)}.", None))
    return found


def show_not_judged(page: TextPage, cluster: Cluster) -> None:
    for text, colour in lines(cluster):
        page.line(text, colour=colour)


def _may_matter(ignored: Ignored) -> bool:
    return ignored.blocking or ignored.makes_pods or not ignored.count
