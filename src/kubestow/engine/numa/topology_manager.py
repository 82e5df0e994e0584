"""The course of one admission: merge the hints, then serve each container, with no way back."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from kubestow.api.resources import CPU
from kubestow.engine.numa import hints
from kubestow.engine.numa.hints import TopologyHints
from kubestow.engine.numa.managers import (
    ManagerFailure,
    Managers,
    Path,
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

MOST_PATHS = 200
_MOST_CASES = 16


class TooManyPathsError(Exception):
    """The bounds are too wide to follow every way in which the admission may go."""


class AdmissionRun:
    """Every way in which the kubelet may treat a pod, or the one that is predicted."""

    def __init__(
        self, machine: NumaState, pod_request: PodRequest, *, predicting: bool, policy: TopologyPolicy | None = None
    ) -> None:
        self.managers = Managers(machine, predicting)
        self.layout = machine.layout
        self.policy = policy or self.layout.policy
        self.failures: list[ManagerFailure] = []
        self.touched: dict[str, int] = {}
        """Of a prediction: the zones of each container."""
        self.last_ask: ContainerRequest | None = None
        """The container that was being served at the end; None for the pod as a whole."""
        self.last_path = self.managers.start(list(pod_request.peak()))
        """The state before that."""
        self.admitted = self._follow(pod_request)

    def _follow(self, pod_request: PodRequest) -> list[Path]:
        whole = self.layout.pod_scope and self.policy != TopologyPolicy.NONE
        ways = (
            _few(self._merge(self.last_path, pod_amounts(pod_request))) if whole else [(self.last_path, TopologyHint())]
        )
        for ask in pod_request.asks:
            if not ways:
                break
            self.last_ask, self.last_path = ask, ways[0][0]
            if not whole and self.policy != TopologyPolicy.NONE:
                ways = _few(way for path, _ in ways for way in self._merge(path, ask.amounts))
            ways = _few((after, hint) for path, hint in ways for after in self._serve(path, ask, hint))
            if ways:
                self.touched[ask.name] = ways[0][0].touched
        return [path for path, _ in ways]

    def _merge(self, path: Path, amounts: ResourceAmounts) -> Iterator[tuple[Path, TopologyHint]]:
        memory = [each for each in amounts if is_memory(each[0])]
        offers, counted = [], []
        for name, amount in amounts:
            if not is_memory(name) and (offer := self.managers.offer(path, name, amount)):
                offers.append(offer)
                counted.append((name, amount))
        if memory:
            offer = self.managers.memory_offer(path, memory)
            if offer.possible:
                yield from self._pick(path, [*offers, offer], counted, memory)
            if offer.sure:
                return
        # A memory manager with nothing to offer is taken to have no opinion.
        yield from self._pick(path, offers, counted, [])

    def _pick(
        self, path: Path, offers: list[TopologyHints], counted: ResourceAmounts, memory: ResourceAmounts
    ) -> Iterator[tuple[Path, TopologyHint]]:
        layout, single = self.layout, self.policy == TopologyPolicy.SINGLE_NUMA_NODE
        if not offers:
            yield path, TopologyHint(0 if single else layout.all_zones, True)
            return
        amounts = [*counted, *memory]
        cases = [path]  # what may be true if all masks so far were not offered
        for tried, mask in enumerate(() if single and offers[0].width > 1 else hints.preferred(offers, layout)):
            hint = TopologyHint(0 if single and mask == layout.all_zones else mask, True)
            if tried == 0 and all(offer.sure >> mask & 1 for offer in offers):
                yield path, hint
                return
            if tried > MOST_PATHS:
                raise TooManyPathsError
            if fitting := [each for case in cases if (each := assuming(case, amounts, mask))]:
                chosen = fitting[0] if len(fitting) == 1 else assuming(path, amounts, mask) or path
                yield grouped(chosen, mask) if memory else chosen, hint
            tied = any(nonzero(path.pools[name].spare.high[:-1]) & ~mask for name, _ in counted)
            if not tied and (not memory or surely_keeps(path.groups, mask)):
                short = [each for case in cases for each in shortages(case, amounts, mask)]
                if not short:
                    return
                cases = short if len(short) <= _MOST_CASES else cases
        if self.policy != TopologyPolicy.BEST_EFFORT:
            self.failures.append(ManagerFailure(Reason.AFFINITY))
            return
        for mask in dict.fromkeys(_few(hints.fallbacks(offers, layout))):
            yield cases[0] if len(cases) == 1 else path, TopologyHint(mask)

    def _serve(self, path: Path, ask: ContainerRequest, hint: TopologyHint) -> list[Path]:
        """Devices first, then CPUs, then memory."""
        managers, paths = self.managers, [path._replace(touched=0) if path.touched else path]
        cpus, memory = 0, []
        for name, amount in ask.amounts:
            if name == CPU:
                cpus = amount
            elif is_memory(name):
                memory.append((name, amount))
            else:
                paths = self._survivors(managers.give_devices(each, ask, name, amount, hint) for each in paths)
        if cpus:
            paths = self._survivors(managers.give_cpus(each, ask, cpus, hint) for each in paths)
        if memory:
            paths = self._survivors(managers.give_memory(each, ask, memory, hint) for each in paths)
        return paths

    def _survivors(self, steps: Iterable[Iterable[Path | ManagerFailure]]) -> list[Path]:
        paths = []
        for step in steps:
            for outcome in _few(step):
                if isinstance(outcome, ManagerFailure):
                    self.failures.append(outcome)
                else:
                    paths.append(outcome)
        return paths


def pod_amounts(pod_request: PodRequest) -> ResourceAmounts:
    """What is merged in pod scope. Types of memory that no app container asks for are left out."""
    if len(pod_request.asks) == 1 and not pod_request.asks[0].passing and not pod_request.asks[0].sidecar:
        return pod_request.asks[0].amounts
    of_apps = {name for ask in pod_request.asks if not ask.passing and not ask.sidecar for name, _ in ask.amounts}
    return sorted(
        (name, amount) for name, amount in pod_request.peak().items() if name in of_apps or not is_memory(name)
    )


def _few(items: Iterable[T]) -> list[T]:
    listed = list(islice(items, MOST_PATHS + 1))
    if len(listed) > MOST_PATHS:
        raise TooManyPathsError
    return listed
