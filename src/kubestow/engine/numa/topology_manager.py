"""The Topology Manager's admission of one pod: merge the hints, then allocate each container, with no backtracking.

Upstream, under pkg/kubelet/cm/topologymanager: scope_container.go, scope_pod.go and the policy_*.go files.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from kubestow.api.resources import CPU
from kubestow.engine.numa.hints import TopologyHints, fallbacks, preferred
from kubestow.engine.numa.managers import (
    AdmissionPath,
    ManagerFailure,
    Managers,
    Reason,
    ResourceAmounts,
    TopologyHint,
    assuming,
    grouped,
    shortages,
    surely_keeps,
)
from kubestow.engine.numa.masks import nonzero
from kubestow.engine.numa.pod_request import ContainerRequest, PodRequest, is_memory
from kubestow.engine.numa.state import NumaState, TopologyPolicy

T = TypeVar("T")

MAX_PATHS = 200
_MAX_CASES = 16


class TooManyPathsError(Exception):
    """The bounds are too wide to follow every way in which the admission may go."""


class AdmissionRun:
    """Every way in which the kubelet may treat a pod, or the one that is predicted."""

    def __init__(
        self, state: NumaState, pod_request: PodRequest, *, predicting: bool, policy: TopologyPolicy | None = None
    ) -> None:
        self.managers = Managers(state, predicting)
        self.layout = state.layout
        self.policy = policy or self.layout.policy
        self.failures: list[ManagerFailure] = []
        self.touched: dict[str, int] = {}
        """Of a prediction: the NUMA nodes of each container."""
        self.last_container: ContainerRequest | None = None
        """The container that was allocated last, or that failed; None for the pod as a whole."""
        self.last_path = self.managers.start(list(pod_request.peak()))
        """The path just before that container."""
        self.admitted = self._follow(pod_request)

    def _follow(self, pod_request: PodRequest) -> list[AdmissionPath]:
        whole = self.layout.pod_scope and self.policy != TopologyPolicy.NONE
        branches = (
            _limited(self._merge(self.last_path, pod_amounts(pod_request)))
            if whole
            else [(self.last_path, TopologyHint())]
        )
        for container in pod_request.containers:
            if not branches:
                break
            self.last_container, self.last_path = container, branches[0][0]
            if not whole and self.policy != TopologyPolicy.NONE:
                branches = _limited(branch for path, _ in branches for branch in self._merge(path, container.amounts))
            branches = _limited(
                (after, hint) for path, hint in branches for after in self._allocate(path, container, hint)
            )
            if branches:
                self.touched[container.name] = branches[0][0].touched
        return [path for path, _ in branches]

    def _merge(self, path: AdmissionPath, amounts: ResourceAmounts) -> Iterator[tuple[AdmissionPath, TopologyHint]]:
        memory = [each for each in amounts if is_memory(each[0])]
        all_hints, counted = [], []
        for name, amount in amounts:
            if not is_memory(name) and (hints := self.managers.topology_hints(path, name, amount)):
                all_hints.append(hints)
                counted.append((name, amount))
        if memory:
            hints = self.managers.memory_hints(path, memory)
            if hints.possible:
                yield from self._pick(path, [*all_hints, hints], counted, memory)
            if hints.sure:
                return
        # If the Memory Manager has no hints, the merge treats it as having no preference.
        yield from self._pick(path, all_hints, counted, [])

    def _pick(
        self, path: AdmissionPath, all_hints: list[TopologyHints], counted: ResourceAmounts, memory: ResourceAmounts
    ) -> Iterator[tuple[AdmissionPath, TopologyHint]]:
        layout, single = self.layout, self.policy == TopologyPolicy.SINGLE_NUMA_NODE
        if not all_hints:
            yield path, TopologyHint(0 if single else layout.all_numa_nodes, True)
            return
        amounts = [*counted, *memory]
        cases = [path]  # what may be true if none of the masks so far was a hint
        for tried, mask in enumerate(() if single and all_hints[0].width > 1 else preferred(all_hints, layout)):
            hint = TopologyHint(0 if single and mask == layout.all_numa_nodes else mask, True)
            if tried == 0 and all(hints.sure >> mask & 1 for hints in all_hints):
                yield path, hint
                return
            if tried > MAX_PATHS:
                raise TooManyPathsError
            if fitting := [each for case in cases if (each := assuming(case, amounts, mask))]:
                chosen = fitting[0] if len(fitting) == 1 else assuming(path, amounts, mask) or path
                yield grouped(chosen, mask) if memory else chosen, hint
            tied = any(nonzero(path.pools[name].reusable.high[:-1]) & ~mask for name, _ in counted)
            if not tied and (not memory or surely_keeps(path.groups, mask)):
                short = [each for case in cases for each in shortages(case, amounts, mask)]
                if not short:
                    return
                cases = short if len(short) <= _MAX_CASES else cases
        if self.policy != TopologyPolicy.BEST_EFFORT:
            self.failures.append(ManagerFailure(Reason.AFFINITY))
            return
        for mask in dict.fromkeys(_limited(fallbacks(all_hints, layout))):
            yield cases[0] if len(cases) == 1 else path, TopologyHint(mask)

    def _allocate(self, path: AdmissionPath, container: ContainerRequest, hint: TopologyHint) -> list[AdmissionPath]:
        """Devices first, then CPUs, then memory."""
        managers, paths = self.managers, [path._replace(touched=0) if path.touched else path]
        cpus, memory = 0, []
        for name, amount in container.amounts:
            if name == CPU:
                cpus = amount
            elif is_memory(name):
                memory.append((name, amount))
            else:
                paths = self._successful(
                    managers.allocate_devices(each, container, name, amount, hint) for each in paths
                )
        if cpus:
            paths = self._successful(managers.allocate_cpus(each, container, cpus, hint) for each in paths)
        if memory:
            paths = self._successful(managers.allocate_memory(each, container, memory, hint) for each in paths)
        return paths

    def _successful(self, steps: Iterable[Iterable[AdmissionPath | ManagerFailure]]) -> list[AdmissionPath]:
        paths = []
        for step in steps:
            for outcome in _limited(step):
                if isinstance(outcome, ManagerFailure):
                    self.failures.append(outcome)
                else:
                    paths.append(outcome)
        return paths


def pod_amounts(pod_request: PodRequest) -> ResourceAmounts:
    """What is merged in pod scope. Types of memory that no app container requests are left out."""
    if (
        len(pod_request.containers) == 1
        and not pod_request.containers[0].is_init
        and not pod_request.containers[0].is_sidecar
    ):
        return pod_request.containers[0].amounts
    of_apps = {
        name
        for container in pod_request.containers
        if not container.is_init and not container.is_sidecar
        for name, _ in container.amounts
    }
    return sorted(
        (name, amount) for name, amount in pod_request.peak().items() if name in of_apps or not is_memory(name)
    )


def _limited(items: Iterable[T]) -> list[T]:
    listed = list(islice(items, MAX_PATHS + 1))
    if len(listed) > MAX_PATHS:
        raise TooManyPathsError
    return listed
