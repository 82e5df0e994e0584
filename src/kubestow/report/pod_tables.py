"""The text of `explain` and `capacity`: one pod's nodes, and how many copies of it fit."""

from collections import Counter
from collections.abc import Iterable

from kubestow.api.gang import GangName
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import equivalence_key
from kubestow.api.text import counted, some
from kubestow.engine.plugins import ANNOTATIONS
from kubestow.engine.scheduling.capacity import Capacity
from kubestow.engine.scheduling.explain import Explanation
from kubestow.report import phrases
from kubestow.report.rejected_pods import show_rejected_pods, show_rejection
from kubestow.report.table import Cell, TextPage

_BEST_NODES = 10


def show_explanations(
    page: TextPage, pods: list[Pod], explanations: Iterable[Explanation], rejected: list[Pod], *, wide: bool
) -> None:
    """`pods` are those that the explanations are about. Of equal ones, only the first is shown."""
    counts, shown = Counter(equivalence_key(pod, ANNOTATIONS) for pod in pods if not pod.finished), set()
    for first in explanations:
        if (key := first.pod.key if first.kubelet_rejection else equivalence_key(first.pod, ANNOTATIONS)) in shown:
            continue
        shown.add(key)
        others = counts[key] - 1 if isinstance(key, bytes) else 0
        name = first.pod.key + (f" (and {others:,} alike)" if others > 0 else "")
        if first.kubelet_rejection:
            show_rejection(page, first.kubelet_rejection)
            name = f"Now a pod like {first.pod.key}"
        if first.failure:
            verdict = "fits alone, but its gang does not start" if first.feasible else "fits no node"
            page.heading(f"{name} {verdict}", "red")
            page.line(first.failure.message, indent=2)
            phrases.list_obstacles(page, first.failure.obstacles)
            phrases.list_advice(page, first.failure.advice)
            if first.nominated_node:
                victims = some([victim.key for victim in first.victims], 10)
                page.line(f"It would preempt {victims} on {first.nominated_node}", indent=2, colour="yellow")
        else:
            page.heading(f"{name} fits {counted(len(first.feasible), 'node')}, best {first.best}", "green")
            _show_scores(page, first, wide)
            if first.obstacles:
                page.line("Rejected by", indent=2)
                phrases.list_obstacles(page, first.obstacles, indent=4)
        if first.flavors:
            page.line(f"Kueue admits it with the flavor {some(sorted(set(first.flavors.values())))}", indent=2)
        for decider in sorted(set(first.cpus_decided_by.values())):
            nodes = [node for node, each in first.cpus_decided_by.items() if each == decider]
            page.line(f"CPUs are decided by {decider} on {some(nodes, len(nodes) if wide else 5)}", indent=2)
        if wide:
            page.table(["NODE", "REASONS"], [[node, ", ".join(why)] for node, why in first.rejected.items()], indent=2)
    if not pods:
        page.line("No pods are waiting.")
    show_rejected_pods(page, rejected, wide=wide)


def _show_scores(page: TextPage, explanation: Explanation, wide: bool) -> None:
    """Plugins that score all nodes alike decide nothing, and are shown only in the wide form."""
    scores = explanation.scores
    ranked = sorted(scores, key=lambda node: -sum(scores[node].values()))
    plugins = [each for each in scores[ranked[0]] if wide or len({node[each] for node in scores.values()}) > 1]
    rows: list[list[Cell]] = [
        [
            node,
            phrases.numa_text(explanation.numa[node]),
            phrases.certainty_cell([explanation.certainties[node]]),
            str(sum(scores[node].values())),
            *(str(scores[node][plugin]) for plugin in plugins),
        ]
        for node in ranked[: None if wide else _BEST_NODES]
    ]
    page.table(["NODE", "NUMA", "CERTAINTY", "SCORE", *plugins], rows, indent=2)
    phrases.note_cut(page, len(ranked), "node", wide, shown=_BEST_NODES, indent=2)


def show_capacity(page: TextPage, found: Capacity, *, wide: bool) -> None:
    nodes = sorted(found.stopped_by, key=lambda node: -found.copies[node])
    rows: list[list[Cell]] = [
        [
            node,
            str(found.copies[node]),
            phrases.certainty_cell([found.certainties[node]] if node in found.certainties else []),
            ", ".join(found.stopped_by[node]),
        ]
        for node in nodes[: phrases.most_rows(wide)]
    ]
    page.table(["NODE", "COPIES" if found.size == 1 else "PODS", "CERTAINTY", "THEN"], rows)
    phrases.note_cut(page, len(nodes), "node", wide)
    total, what, limit = found.count, found.pod.key, found.first_to_run_out or found.message
    if found.size > 1 and found.workload:
        what, limit = f"{GangName(*found.workload)}, of {found.size:,} pods each", found.message
    page.heading(f"Room for {total:,} more of {what}. First limit: {limit}", "green" if total else "red")
