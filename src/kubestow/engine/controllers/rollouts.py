"""What the controllers do in a rollout: which old pods they delete, and how many new ones they ask for.

For a Deployment it mirrors pkg/controller/deployment/rolling.go.
"""

from collections.abc import Callable
from dataclasses import dataclass

from kubestow.api.pod import Pod
from kubestow.api.rollout import Rollout


@dataclass(frozen=True)
class RolloutResult:
    rollout: Rollout
    updated: int
    """The new pods that have a place."""
    removed: list[Pod]

    @property
    def complete(self) -> bool:
        return self.updated == len(self.rollout.new)


class RolloutController:
    """One workload's controller. A new pod is taken to be available as soon as `runs` says that it has a node."""

    def __init__(self, rollout: Rollout, runs: Callable[[Pod], bool]) -> None:
        self.rollout = rollout
        self.created = 0
        self._runs = runs
        self._removed: list[Pod] = []
        self._unavailable = [pod for pod in rollout.current if not runs(pod)]
        self._surging: list[tuple[Pod, Pod]] = []

    def step(self) -> tuple[list[Pod], list[Pod]]:
        """The pods to delete and then to create, before the scheduler has its turn."""
        self._unavailable = [pod for pod in self._unavailable if not self._runs(pod)]
        removed, created = len(self._removed), self.created
        if self.rollout.recreate:
            self._remove(len(self.rollout.old))
            self._create(len(self.rollout.new))
        elif self.rollout.keeps_old:
            self._create(len(self.rollout.new))
            self._remove(0 if self._unavailable else len(self.rollout.old))
        elif self.rollout.kind in ("Deployment", "Rollout"):
            self._scale()
        elif self.rollout.ordered:
            self._swap_in_order()
        else:
            self._swap()
        return self._removed[removed:], list(self.rollout.new[created : self.created])

    def result(self) -> RolloutResult:
        return RolloutResult(self.rollout, sum(map(self._runs, self.rollout.new[: self.created])), self._removed)

    def _scale(self) -> None:
        """The new ReplicaSet grows up to maxSurge, and the old ones shrink while enough pods stay available."""
        rollout = self.rollout
        most, least = rollout.replicas + rollout.max_surge, rollout.replicas - rollout.max_unavailable
        self._remove(self._total() - len(self._unavailable) - least)
        self._create(most - self._total())

    def _swap(self) -> None:
        """Each old pod has its own successor. With a surge, that comes first."""
        rollout = self.rollout
        if not self._removed:
            self._removed += rollout.old[len(rollout.new) :]
        self._removed += [old for old, new in self._surging if self._runs(new)]
        self._surging = [(old, new) for old, new in self._surging if not self._runs(new)]
        limit = rollout.max_surge or rollout.max_unavailable
        while self.created < len(rollout.new):
            old, new = rollout.old[self.created], rollout.new[self.created]
            # A pod that is not ready is replaced at once, since that makes nothing worse.
            if old.ready and len(self._unavailable) >= limit:
                break
            self._create(1)
            if rollout.max_surge and old.ready:
                self._surging.append((old, new))
            else:
                self._removed.append(old)

    def _swap_in_order(self) -> None:
        if not self._unavailable:
            if self.created == len(self._removed):
                self._remove(self.rollout.max_unavailable)
            self._create(1)

    def _total(self) -> int:
        return len(self.rollout.old) - len(self._removed) + len(self.rollout.current) + self.created

    def _create(self, count: int) -> None:
        fresh = self.rollout.new[self.created : self.created + max(0, count)]
        self._unavailable += fresh
        self.created += len(fresh)

    def _remove(self, count: int) -> None:
        self._removed += self.rollout.old[len(self._removed) : len(self._removed) + max(0, count)]
