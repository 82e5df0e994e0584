"""A filter whose answer follows from the Node objects alone."""

from collections.abc import Callable, Iterator

from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import Filter, Invalidates, Status


class Fixed(Filter):
    invalidates = Invalidates.NOTHING

    def __init__(
        self,
        rejected: dict[str, Mask],
        explain: Callable[[int], tuple[str, str]],
        detail_codes: Callable[[], Integers] | None = None,
    ) -> None:
        """`rejected` is by reason; `explain` gives a row's detail and remedy."""
        self._detail_codes = detail_codes
        self._rejected = rejected
        self._explain = explain

    def statuses(self, rows: Rows) -> Iterator[Status]:
        for reason, nodes in self._rejected.items():
            yield Status(reason, nodes[rows], resolvable=False)

    def detail_codes(self, rows: Integers) -> Integers | None:
        return self._detail_codes()[rows] if self._detail_codes else None

    def detail(self, row: int) -> str:
        return self._explain(row)[0]

    def remedy(self, row: int) -> str:
        return self._explain(row)[1]
