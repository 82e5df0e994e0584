"""The NUMA state of each node. States are numbered, so that nodes in the same state share one verdict."""

from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from kubestow.api.cluster import Cluster
from kubestow.api.nrt_attributes import POD_LEVEL_RESOURCE_MANAGERS
from kubestow.api.pod import Pod
from kubestow.api.topology import Attribute
from kubestow.engine.arrays import Integers
from kubestow.engine.numa import Holding, NumaState, charge, read_topology, release, replay_topology
from kubestow.engine.snapshot.infos import NodeInfo, PodInfo
from kubestow.engine.snapshot.journal import Journal

T = TypeVar("T")


class NumaStates:
    def __init__(self, journal: Journal, cluster: Cluster) -> None:
        self._journal = journal
        self.pod_level_managers = cluster.features["PodLevelResourceManagers"]
        """The user says that this gate is on in every kubelet."""
        self._rejected: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in cluster.rejected.values():
            self._rejected[pod.spec.node_name].append(pod)
        self._numbers: dict[NumaState | None, int] = {None: 0}
        self.states: list[NumaState | None] = [None]
        """By number; 0 stands for an unknown topology. Renumbering starts a new list."""
        self.numbers = np.zeros(0, np.int64)
        self.holdings: dict[str, Holding] = {}
        """By pod key, for the pods whose NUMA nodes are known."""

    def __getitem__(self, row: int) -> NumaState | None:
        return self.states[self.numbers.item(row)]

    def resize(self, size: int) -> None:
        self.numbers = np.pad(self.numbers, (0, size - len(self.numbers)))

    def add_node(self, row: int, node: NodeInfo) -> list[str]:
        """Read the node's topology, which covers the pods that come with it. Returns warnings."""
        if not (topology := node.topology):
            return []
        if self.pod_level_managers:
            gate = Attribute(POD_LEVEL_RESOURCE_MANAGERS, "true")
            topology = topology.replace(attributes=(*topology.attributes, gate))
        read = replay_topology if node.assumed_topology else read_topology
        reading = read(
            topology, node.node, [pod.pod for pod in node.by_key.values()] + self._rejected.get(node.name, [])
        )
        self.change(row, reading.state)
        for key, holding in reading.holdings.items():
            self._journal.put(self.holdings, key, holding)
        return list(reading.warnings)

    def add_pod(self, row: int, pod: PodInfo) -> None:
        if (pod_request := pod.resources.pod_request) and (state := self[row]):
            state, holding = charge(state, pod_request)
            self.change(row, state)
            self._journal.put(self.holdings, pod.key, holding)

    def remove_pod(self, row: int, pod: PodInfo) -> None:
        if (pod_request := pod.resources.pod_request) and (state := self[row]):
            self.change(row, release(state, pod_request, self.holdings.get(pod.key)))
            self._journal.put(self.holdings, pod.key, None)

    def holds_unknown_zones(self, row: int, pod: PodInfo) -> bool:
        state, pod_request = self[row], pod.resources.pod_request
        pinned = state and pod_request and not state.layout.managed.isdisjoint(pod_request.peak())
        return bool(pinned) and pod.key not in self.holdings

    def change(self, row: int, state: NumaState | None) -> None:
        self._journal.record(self._set, row, self[row])
        self._set(row, state)

    def _set(self, row: int, state: NumaState | None) -> None:
        if state not in self._numbers:
            if len(self.states) > 4 * len(self.numbers) + 50_000:
                self._forget_past_states()
            self._numbers[state] = len(self.states)
            self.states.append(state)
        self.numbers[row] = self._numbers[state]

    def _forget_past_states(self) -> None:
        current = np.union1d(self.numbers, [0])
        self.numbers = np.searchsorted(current, self.numbers)
        self.states = [self.states[number] for number in current]
        self._numbers = {state: number for number, state in enumerate(self.states)}


class ByState(Generic[T]):
    """A number of 0 or more for each numbered state, worked out when it is first asked for."""

    def __init__(self, judge: Callable[[T], int]) -> None:
        self._judge = judge
        self._states: list[T] = []
        self._answers = np.zeros(0, np.int64)

    def of(self, states: list[T], numbers: Integers) -> Integers:
        """`states` may grow between calls. A new list means new numbers."""
        if self._states is not states:
            self._states, self._answers = states, np.zeros(0, np.int64)
        if len(self._answers) < len(states):
            self._answers = np.concatenate([self._answers, np.full(len(states), -1, np.int64)])
        answers = self._answers.take(numbers)
        if answers.min(initial=0) < 0:
            for number in set(numbers[answers < 0].tolist()):
                self._answers[number] = self._judge(states[number])
            answers = self._answers.take(numbers)
        return answers
