"""The nodes to add and the cluster's cost, as a document and as text."""

from collections.abc import Iterable
from typing import Any

from kubestow.api.text import counted
from kubestow.engine.scaling.up.order import ClusterCost, OrderLine, ScaleUpOption, Total, monthly
from kubestow.report import phrases
from kubestow.report.table import Cell, Coloured, TextPage

UNPRICED = "unpriced"


def order_document(options: Iterable[ScaleUpOption]) -> list[dict[str, Any]]:
    return [
        {"group": each.group, "count": len(each.nodes), "nodes": each.nodes, "zones": each.zones}
        | _costs(each.hourly_cost)
        | {"offerings": list(map(_line_document, each.offerings))}
        for each in options
    ]


def cost_document(cost: ClusterCost) -> dict[str, Any]:
    totals = {
        name: {"nodes": total.nodes}
        | _costs(total.hourly_cost)
        | {"unpricedNodes": total.unpriced_nodes, "pricedHourlyCost": total.priced_hourly_cost}
        for name, total in (("before", cost.before), ("after", cost.after))
    }
    return {**totals, "awaited": order_document(cost.awaited)}


def show_order(page: TextPage, options: list[ScaleUpOption]) -> None:
    """Where nothing has a price or a type, the columns for them are left out."""
    lines = [(option.group, each) for option in options for each in option.offerings]
    marked = any(each.instance_type or each.hourly_cost is not None for _, each in lines)
    rows: list[list[Cell]] = [
        [
            group,
            str(each.count),
            each.instance_type or "",
            each.zone or "",
            each.capacity_type or "",
            Coloured(UNPRICED, "yellow") if each.hourly_cost is None and marked else phrases.price(each.hourly_cost),
            phrases.price(monthly(each.hourly_cost)),
        ]
        for group, each in lines
    ]
    page.table(["GROUP", "NODES", "TYPE", "ZONE", "CAPACITY", "COST/HOUR", "COST/MONTH"], rows, indent=2)


def cost_lines(cost: ClusterCost | None) -> list[str]:
    """Empty if no node has a price."""
    if not (cost and (cost.before.priced_hourly_cost or cost.after.priced_hourly_cost)):
        return []
    if cost.before == cost.after:
        return [_total_text(cost.before)]
    return [f"Before: {_total_text(cost.before)}", f"After:  {_total_text(cost.after)}"]


def _total_text(total: Total) -> str:
    nodes = counted(total.nodes, "node")
    if total.unpriced_nodes == total.nodes > 0:
        return f"{nodes}, {UNPRICED}"
    others = f", without {total.unpriced_nodes:,} {UNPRICED}" if total.unpriced_nodes else ""
    return f"{nodes}, {_cost_text(total.priced_hourly_cost)}{others}"


def _cost_text(hourly_cost: float) -> str:
    return f"{phrases.price(hourly_cost)} an hour, {phrases.price(monthly(hourly_cost))} a month"


def _costs(hourly_cost: float | None) -> dict[str, Any]:
    return {"hourlyCost": hourly_cost, "monthlyCost": monthly(hourly_cost)}


def _line_document(line: OrderLine) -> dict[str, Any]:
    what = {"instanceType": line.instance_type, "capacityType": line.capacity_type, "zone": line.zone}
    return what | {"count": line.count} | _costs(line.hourly_cost) | {"priceSource": line.price_source}
