"""Finds the selectors that may match a set of labels, without trying each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from kubestow.api.selectors import Requirement, Requirements

T = TypeVar("T")


class ByLabel(Generic[T]):
    """Files each item under a label that its selector demands, or under None if it demands none."""

    def __init__(self) -> None:
        self._filed: defaultdict[tuple[str, str] | None, list[T]] = defaultdict(list)

    def add(self, selector: Requirements | None, item: T) -> None:
        # Many selectors have a label in common, such as the component's name, and differ in another.
        rarest = min(demands(selector), key=self._filed_under, default=None)
        for label in {(rarest.key, value) for value in rarest.values} if rarest else [None]:
            self._filed[label].append(item)

    def candidates(self, labels: Mapping[str, str]) -> Iterator[T]:
        for label in (None, *labels.items()):
            yield from self._filed.get(label, ())

    def _filed_under(self, requirement: Requirement) -> int:
        return sum(len(self._filed.get((requirement.key, value), ())) for value in requirement.values)


def demands(selector: Requirements | None) -> list[Requirement]:
    """The requirements that only a label with one of their values meets."""
    return [each for each in selector or () if each.operator == "In" and each.values]
