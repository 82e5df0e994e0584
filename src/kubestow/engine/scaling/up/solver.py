"""The cheapest node counts whose free resources, added up, cover the pods: an integer program for HiGHS.

The unknowns are the nodes of each offering, and the pods of each equivalence group that go to each offering. No pod is
assigned to a single node, since the scheduler would not follow that.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from kubestow.engine.arrays import Floats
from kubestow.engine.scaling.groups.limits import LimitUsage
from kubestow.engine.scaling.up.equivalence_groups import EquivalenceGroups
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering

_EXACT_UP_TO_PODS = 200
_BOUND_SECONDS = 0.5


class Cover(NamedTuple):
    counts: NodeCounts
    timed_out: bool = False


class _Program:
    """Minimises over unknowns that are not negative."""

    def __init__(self) -> None:
        self._columns: list[tuple[float, float, bool]] = []
        self._rows: list[tuple[float, float]] = []
        self._starts, self._indexes = [0], list[int]()
        self._values: list[float] = []

    def unknown(self, cost: float, most: float, *, whole: bool) -> int:
        self._columns.append((cost, most, whole))
        return len(self._columns) - 1

    def require(self, terms: Iterable[tuple[int, float]], least: float = -np.inf, most: float = 0) -> None:
        for index, value in terms:
            self._indexes.append(index)
            self._values.append(value)
        self._starts.append(len(self._indexes))
        self._rows.append((least, most))

    def solve(self, seconds: float, *, relaxed: bool = False) -> tuple[list[float] | None, bool]:
        """The best values found, and whether time ran out."""
        import highspy

        model, kinds = highspy.HighsLp(), highspy.HighsVarType
        model.num_col_, model.num_row_ = len(self._columns), len(self._rows)
        model.col_cost_, model.col_upper_, whole = map(list, zip(*self._columns, strict=True))
        model.col_lower_ = [0.0] * model.num_col_
        model.integrality_ = [kinds.kInteger if each and not relaxed else kinds.kContinuous for each in whole]
        model.row_lower_, model.row_upper_ = map(list, zip(*self._rows, strict=True))
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_, matrix.value_ = self._starts, self._indexes, self._values
        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0, "time_limit": seconds}.items():
            solver.setOptionValue(name, value)
        solver.passModel(model)
        solver.run()
        solution = solver.getSolution()
        timed_out = solver.getModelStatus() == highspy.HighsModelStatus.kTimeLimit
        return list(solution.col_value) if solution.value_valid else None, timed_out


def cover(found: EquivalenceGroups, prices: Mapping[Offering, float], headroom: LimitUsage, seconds: float) -> Cover:
    """Where limits do not allow for all pods, those of the lowest priority are left out."""
    pods = sum(len(group.pods) for group in found.groups)
    if not pods:
        return Cover(NodeCounts())
    exact = pods <= _EXACT_UP_TO_PODS
    program, nodes = _formulate(found, prices, headroom, whole_pods=exact)
    values, timed_out = program.solve(seconds) if exact else (None, False)
    if values is None:
        # Among many pods a fraction of a node matters little, and the relaxation is quick and gives the same answer
        # each time.
        values, _ = program.solve(np.inf, relaxed=True)
    assert values is not None, "adding nothing is always possible"
    wanted = {offering: values[column] for offering, column in zip(found.offerings, nodes, strict=True)}
    return Cover(_rounded(wanted, headroom), timed_out)


def cheapest_counts(prices: Floats, shares: Iterable[Floats], *, whole: bool) -> Floats:
    """Node counts that meet some requirements. One node meets so much of each as `shares` says."""
    program = _Program()
    for price in prices.tolist():
        program.unknown(price, np.inf, whole=True)
    for each in shares:
        program.require(zip(np.flatnonzero(each).tolist(), each[each != 0].tolist(), strict=True), 1 - 1e-9, np.inf)
    values, timed_out = program.solve(_BOUND_SECONDS) if whole else (None, False)
    if values is None or timed_out:
        values, _ = program.solve(np.inf, relaxed=True)
    return np.round(values, 8) if values else np.zeros(len(prices))


def _rounded(wanted: Mapping[Offering, float], headroom: LimitUsage) -> NodeCounts:
    """Upwards, as far as the limits allow."""
    left, counts = dict(headroom), NodeCounts()
    for rounding in (np.floor, np.ceil):
        for offering, count in wanted.items():
            usages = {limit: amount for limit, amount in offering.usage.items() if amount and limit in left}
            more = min([int(rounding(round(count, 4))) - counts[offering], *(left[k] // n for k, n in usages.items())])
            counts[offering] += more
            left |= {limit: left[limit] - more * amount for limit, amount in usages.items()}
    return +counts


def _formulate(
    found: EquivalenceGroups, prices: Mapping[Offering, float], headroom: LimitUsage, *, whole_pods: bool
) -> tuple[_Program, list[int]]:
    program = _Program()
    highest_price = max(prices[offering] for offering in found.offerings)
    nodes = [program.unknown(prices[offering] / highest_price, np.inf, whole=True) for offering in found.offerings]
    priorities = sorted({group.pods[0].priority for group in found.groups})
    shares: list[dict[int, int]] = [{} for _ in found.offerings]
    for number, group in enumerate(found.groups):
        count = len(group.pods)
        for index in np.flatnonzero(group.per_node).tolist():
            shares[index][number] = program.unknown(0, count, whole=whole_pods)
        # Leaving a pod out costs more than any node, and more with each step in priority.
        penalty = 4.0 * 1e4 ** (priorities.index(group.pods[0].priority) / max(2, len(priorities) - 1))
        places = [program.unknown(penalty, count, whole=False), *(each[number] for each in shares if number in each)]
        program.require(((column, 1) for column in places), count, count)
    for index, columns in enumerate(shares):
        for weights in _loads(found, index, list(columns)):
            terms = [(column, weight) for column, weight in zip(columns.values(), weights, strict=True) if weight]
            program.require([*terms, (nodes[index], -1)])
    for limit, left in headroom.items():
        if terms := [
            (n, float(o.usage[limit])) for o, n in zip(found.offerings, nodes, strict=True) if o.usage.get(limit)
        ]:
            scale = max(amount for _, amount in terms)
            program.require([(column, amount / scale) for column, amount in terms], most=max(0, left) / scale)
    return program, nodes


def _loads(found: EquivalenceGroups, offering: int, numbers: list[int]) -> Iterable[Floats]:
    """Ways to weigh these groups' pods such that what fits on one node of the offering weighs at most 1."""
    groups = [found.groups[number] for number in numbers]
    if not groups:
        return
    for shares in (np.array([group.needs for group in groups]) / found.free[offering].clip(1)).T:
        if shares.any():
            yield shares
        # No node holds more than k pods that each take over 1/(k+1) of it.
        for k in (1, 2, 3):
            if (large := np.ceil(shares * (k + 1) - 1 - 1e-9).clip(0) / k).any():
                yield large
    contending: defaultdict[Hashable, Floats] = defaultdict(lambda: np.zeros(len(groups)))
    for position, group in enumerate(groups):
        contending[group.contention or position][position] = 1 / min(
            group.per_node[offering], np.inf if group.contention else len(group.pods)
        )
    yield from contending.values()
