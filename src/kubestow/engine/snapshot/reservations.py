"""What plugins hold outside the snapshot for the pods that were placed on it."""

from collections.abc import Callable

from kubestow.engine.snapshot.journal import Journal

Step = Callable[[], None]


class Reservations:
    """Each change is in the undo log, so a plugin's own state follows forks and reverts."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_pod: dict[str, tuple[Step, Step]] = {}

    def add(self, key: str, reserve: Step, unreserve: Step) -> None:
        """The plugins have just reserved for this pod."""
        self._journal.put(self._by_pod, key, (reserve, unreserve))
        self._journal.record(unreserve)

    def unreserve(self, key: str) -> None:
        if steps := self._by_pod.get(key):
            reserve, unreserve = steps
            unreserve()
            self._journal.record(reserve)
            self._journal.put(self._by_pod, key, None)

    def unreserve_all(self) -> None:
        for key in reversed(list(self._by_pod)):
            self.unreserve(key)

    def confirm(self, key: str) -> None:
        """The pod is really bound, so its reservation stands."""
        self._journal.put(self._by_pod, key, None)
