"""The loops of an expression: what they cost to Kubernetes, and how to run more of them than the library allows.

The library ends an evaluation after 10,000 iterations. Kubernetes' limit is a cost of 1,000,000, so a loop that is too
long is taken out of the expression and evaluated in halves.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

MAX_COST = 1_000_000
_MACROS = ("all", "exists", "exists_one", "map", "filter")
_ITERATION_COST = 3
_MOST_ATTRIBUTES = 32

Evaluate = Callable[[str, dict[str, Any]], Any]
"""Runs an expression with these variables besides `device`. Raises ValueError."""


class Comprehension(NamedTuple):
    macro: str
    variable: str
    body: list[str]
    """Its further arguments."""

    def in_halves(self, items: list[Any], variables: dict[str, Any], evaluate: Evaluate) -> Any:
        if self.macro == "exists_one":
            return len(self._replace(macro="filter").in_halves(items, variables, evaluate)) == 1
        if len(items) == 1:
            return self._once(items[0], variables, evaluate)
        text, results, error = f"_items.{self.macro}({self.variable}, {' '.join(self.body)})", [], None
        for half in items[: len(items) // 2], items[len(items) // 2 :]:
            try:
                results.append(evaluate(text, variables | {"_items": half}))
            except ValueError as caught:  # a later element may decide `all` or `exists` in spite of it
                error = error or caught
                continue
            if (self.macro, results[-1]) in (("all", False), ("exists", True)):
                return results[-1]
        if error:
            raise error
        return results[0] + results[1] if self.macro in ("map", "filter") else results[0]

    def _once(self, item: Any, variables: dict[str, Any], evaluate: Evaluate) -> Any:
        scope, (*conditions, last) = variables | {self.variable: item}, map(" ".join, _arguments(self.body))
        if self.macro == "map":
            return [evaluate(last, scope)] if all(evaluate(each, scope) for each in conditions) else []
        return [item] * evaluate(last, scope) if self.macro == "filter" else evaluate(last, scope)


def hoisted(words: list[str], loops: list[Comprehension], bound: tuple[str, ...] = ()) -> str:
    """The expression with each outermost loop appended to `loops`, and replaced by a call of `_loop`."""
    done, at = [], 0
    while at < len(words):
        if words[at : at + 2] == ["bind", "("] and len(parts := _arguments(_inside(words, at + 1))) == 3:
            [name], value, result = parts
            done.append(f"bind({name}, {hoisted(value, loops, bound)}, {hoisted(result, loops, (*bound, name))})")
        elif loop := _loop_at(words, at):
            variables = ", ".join(f'"{name}": dyn({name})' for name in dict.fromkeys(bound))
            done.append(f"_loop({len(loops)}, {{{variables}}})")
            loops.append(loop)
        else:
            done.append(words[at])
            at += 1
            continue
        at += len(_inside(words, at + 1)) + 3
    return " ".join(done)


def least_cost(words: list[str]) -> int:
    """A lower bound of the API server's estimate, from the loops whose lengths it knows."""
    cost = at = 0
    while at < len(words):
        if loop := _loop_at(words, at):
            cost += _length(words[: at - 1]) * (_ITERATION_COST + least_cost(loop.body))
            at += len(loop.body) + 4
        elif words[at] == "?" and words[at - 1] != "[":  # only one branch counts
            return cost
        else:
            cost += words[at] in ("==", "!=", "<", "<=", ">", ">=", "in", "+", "*", "/", "%")
        at += 1
    return cost


def _length(before: list[str]) -> int:
    """Of the range that these tokens end with; 1 where that cannot be told."""
    if before[-6:-2] == ["lists", ".", "range", "("] and before[-2].isdigit():
        return int(before[-2][:18])
    if before[-3:] in (["device", ".", "attributes"], ["device", ".", "capacity"]):
        return _MOST_ATTRIBUTES
    if before[-1:] != ["]"]:
        return 1
    start = next(
        at for at, depth in zip(range(len(before) - 1, -1, -1), _depths(before[::-1]), strict=True) if not depth
    )
    return sum(map(bool, _arguments(before[start + 1 : -1])))


def _loop_at(words: list[str], at: int) -> Comprehension | None:
    if at and words[at - 1] == "." and words[at] in _MACROS and words[at + 1 : at + 4 : 2] == ["(", ","]:
        return Comprehension(words[at], words[at + 2], _inside(words, at + 1)[2:])
    return None


def _depths(words: list[str]) -> Iterator[int]:
    """How many brackets are open after each token."""
    depth = 0
    for word in words:
        depth += (word in ("(", "[", "{")) - (word in (")", "]", "}"))
        yield depth


def _inside(words: list[str], opening: int) -> list[str]:
    length = next(index for index, depth in enumerate(_depths(words[opening:])) if not depth)
    return words[opening + 1 : opening + length]


def _arguments(words: list[str]) -> list[list[str]]:
    arguments: list[list[str]] = [[]]
    for word, depth in zip(words, _depths(words), strict=True):
        if word == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(word)
    return arguments
