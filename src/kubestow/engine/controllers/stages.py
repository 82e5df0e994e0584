"""The pods that a workload creates only once others of its pods have completed."""

from collections import defaultdict

from kubestow.api.gang import GangName
from kubestow.api.pod import Pod
from kubestow.api.stage import Stage, stage_numbers
from kubestow.engine.snapshot import Snapshot

_REUSED_ROOM = "their later pods start once an earlier stage has completed, and may take its room"


class StageController:
    """A pod that has a node is taken to complete."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._pending = dict(snapshot.cluster.pending)
        self.waiting = stage_numbers(snapshot.cluster.stages).keys()
        """The keys of all pods that are not in a first stage."""
        self._stages: defaultdict[int, list[Stage]] = defaultdict(list)
        for stage in snapshot.cluster.stages:
            self._stages[stage.number].append(stage)
        self._stalls: dict[tuple[str, str], str] = {}
        self.completed: dict[str, str] = {}
        """The node that each completed pod had, by its key."""
        self.never_created: list[tuple[Pod, str]] = []

    def __bool__(self) -> bool:
        return bool(self._stages)

    def step(self) -> tuple[list[Pod], list[Pod]]:
        """The pods that have completed and left the snapshot, and those that every workload creates next."""
        snapshot, stages = self._snapshot, self._stages.pop(min(self._stages))
        for stage in stages:
            if unplaced := [key for key in stage.after if key not in snapshot.pod_rows and key not in self.completed]:
                self._stalls.setdefault(stage.workload, f"not created, as it waits for {min(unplaced)} to complete")
        done, wanted = [], []
        for stage in stages:
            pods = [self._pending[key] for key in stage.pods if key in self._pending]
            if stall := self._stalls.get(stage.workload):
                self.never_created += [(pod, stall) for pod in pods]
                continue
            for key in (each for each in stage.after if each not in self.completed):
                self.completed[key] = snapshot.at(snapshot.pod_rows[key]).name
                done.append(snapshot.remove_pod(key).pod)
            wanted += pods
            snapshot.warn(_REUSED_ROOM, str(GangName(*stage.workload)))
        return done, wanted
