"""What the page adds to a plan's tables."""

from kubestow.api.cluster import Cluster
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.down.scale_down import hourly_saving
from kubestow.report import digest, phrases
from kubestow.report.table import Coloured
from kubestow.report.web.nodes import NEW, STARTING, move_text, nodes_data
from kubestow.report.web.page import WebPage, count


def draw_plan(page: WebPage, plan: Plan, cluster: Cluster) -> None:
    """`plan` must have its `nodes`."""
    removable = [each for each in plan.scale_down_candidates or () if not each.holds]
    evictions = [
        (pod.spec.node_name or each.node or "", f"{pod.key} (preempted for {each.pod.key})")
        for each in plan.placements
        for pod in each.victims
    ]
    evictions += [move_text(move) for each in plan.repackings or () for move in each.moves]
    evictions += [move_text(move) for each in removable for move in each.moves]
    states = dict.fromkeys(plan.upcoming, STARTING) | {each.node: "can be removed" for each in removable}
    for each in plan.replacements or ():
        states |= dict.fromkeys(each.remove, "can be replaced")
        evictions += map(move_text, each.moves)
    states |= {name: NEW for each in plan.scale_up for name in each.nodes}
    page.nodes = nodes_data(plan.nodes or (), states, evictions)

    failed = digest.failures(plan.placements, cluster)
    if unschedulable := [[each.pod.key, name] for name, pods in failed.items() for each in pods]:
        page.heading("All unschedulable pods")
        page.table(["POD", "WORKLOAD"], unschedulable)
    page.figures |= {
        "Pods placed": count(len(plan.placements) - len(unschedulable)),
        "Pods unschedulable": count(len(unschedulable), "red"),
        "Pods evicted": count(len(evictions), "yellow"),
        "Nodes to add": count(sum(len(each.nodes) for each in plan.scale_up), "cyan"),
        "Added cost an hour": Coloured(phrases.price(digest.added_cost(plan)) or "unknown"),
    }
    if plan.scale_down_candidates is not None:
        replacements, saving = plan.replacements or [], hourly_saving(plan.scale_down_candidates)
        total = None if saving is None else saving + sum(each.hourly_saving for each in replacements)
        page.figures["Nodes to remove"] = count(
            len(removable) + sum(len(each.remove) for each in replacements), "green"
        )
        page.figures["Saved an hour"] = Coloured(phrases.price(total) or "unknown")
