"""A filter whose answer follows from the Node objects alone."""

from collections.abc import Callable, Iterator

from kubestow.engine.arrays import Mask, Rows
from kubestow.engine.framework.interface import Filter, Invalidates, Refusal


class Fixed(Filter):
    invalidates = Invalidates.NOTHING

    def __init__(self, refused: dict[str, Mask], explain: Callable[[int], tuple[str, str]]) -> None:
        """`refused` is by reason; `explain` gives a row's detail and remedy."""
        self._refused = refused
        self._explain = explain

    def refusals(self, rows: Rows) -> Iterator[Refusal]:
        for reason, nodes in self._refused.items():
            yield Refusal(reason, nodes[rows], resolvable=False)

    def detail(self, row: int) -> str:
        return self._explain(row)[0]

    def remedy(self, row: int) -> str:
        return self._explain(row)[1]
