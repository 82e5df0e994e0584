"""Which offerings each unschedulable pod may use, once spreading and affinity have put it in a zone."""

from collections.abc import Iterable, Sequence

import numpy as np

from kubestow.api.meta import signature
from kubestow.api.node import HOSTNAME
from kubestow.api.pod import Pod, PodSpec, TopologySpreadConstraint
from kubestow.api.quantity import quantity
from kubestow.api.resources import PODS
from kubestow.engine.arrays import Floats, Integers, Mask
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex

_ENDLESS = quantity(2**40)


class TopologyDomains:
    """Each sample node stands for all nodes of its offering. A pod whose zone matters leaves a marker without
    requests on one, which the pods after it see as a placed pod. Use it in a trial."""

    def __init__(self, handle: Handle, samples: Integers, prices: Floats) -> None:
        self._handle = handle
        self._samples = samples
        self._cheapest_first = np.argsort(prices, kind="stable")

    def allowed(self, pods: Sequence[PodInfo]) -> list[Mask]:
        """For each pod, a mask over the samples."""
        sought = {signature(term): term for pod in pods for term in pod.spec.affinity.pod_affinity.required}.values()
        questions: dict[bytes, tuple[PodSpec, set[str], Mask | None]] = {}
        allowed, unmatched = [], []
        for index, pod in enumerate(pods):
            equivalence_key = self._handle.equivalence_key(pod.pod)
            if equivalence_key not in questions:
                spec = _across_hosts(pod.spec)
                keys = {t.topology_key for t in sought if t.label_selector and t.label_selector.matches(pod.labels)}
                keys |= _topology_keys(spec)
                questions[equivalence_key] = spec, keys, None if keys else self._feasible(pod, spec)
            spec, keys, answer = questions[equivalence_key]
            allowed.append(self._settle(pod, spec, keys) if answer is None else answer)
            if spec.affinity.pod_affinity.required and not allowed[-1].any():
                unmatched.append((index, spec, keys))
        for index, spec, keys in unmatched:  # the pods that they are affine to may have come after them
            allowed[index] = self._settle(pods[index], spec, keys)
        return allowed

    def _feasible(self, pod: PodInfo, spec: PodSpec) -> Mask:
        asked = pod if spec is pod.spec else PodInfo(pod.pod.replace(spec=spec), pod.claims)
        return self._handle.filter(asked).feasible[self._samples]

    def _settle(self, pod: PodInfo, spec: PodSpec, keys: set[str]) -> Mask:
        feasible = self._feasible(pod, spec)
        if not feasible.any():
            # A sample may open a zone that gets no new node, and so block the other zones by its skew.
            unspread = spec.replace(topology_spread_constraints=())
            return self._feasible(pod, unspread) if spec.topology_spread_constraints else feasible
        # Pods that must share a host start from the costliest one, which is likeliest to hold them all.
        order = self._cheapest_first[::-1] if HOSTNAME in keys else self._cheapest_first
        row = int(self._samples[order[feasible[order].argmax()]])
        self._mark(Pod(pod.pod.metadata, PodSpec(affinity=spec.affinity)), row)
        for key in keys:
            codes = self._handle.snapshot.tracker(NodeIndex).label(key).codes
            feasible &= codes[self._samples] == codes[row]
        return feasible

    def _mark(self, marker: Pod, row: int) -> None:
        snapshot = self._handle.snapshot
        node = snapshot.at(row).node
        if node.allocatable[PODS] != _ENDLESS:
            snapshot.set_node(node.replace(status=node.status.replace(allocatable=node.allocatable | {PODS: _ENDLESS})))
        snapshot.add_pod(PodInfo(marker), node.name)


def required_spread(pod: Pod) -> list[TopologySpreadConstraint]:
    """Over domains that are wider than a node."""
    constraints = pod.spec.topology_spread_constraints
    return [
        each for each in constraints if each.when_unsatisfiable == "DoNotSchedule" and each.topology_key != HOSTNAME
    ]


def domains_used(placements: Iterable[Placement], snapshot: Snapshot) -> int:
    return len(
        {
            (
                each.pod.namespace,
                signature(constraint),
                snapshot.node(each.node).node.labels.get(constraint.topology_key),
            )
            for each in placements
            if each.node
            for constraint in required_spread(each.pod)
        }
    )


def _across_hosts(spec: PodSpec) -> PodSpec:
    """Without the rules that keep pods on different hosts, which more nodes of the same kind always meet."""
    repel, spread = spec.affinity.pod_anti_affinity, spec.topology_spread_constraints
    if not (repel.required or spread):
        return spec
    repel = repel.replace(required=tuple(term for term in repel.required if term.topology_key != HOSTNAME))
    spread = tuple(c for c in spread if c.topology_key != HOSTNAME and c.when_unsatisfiable == "DoNotSchedule")
    return spec.replace(affinity=spec.affinity.replace(pod_anti_affinity=repel), topology_spread_constraints=spread)


def _topology_keys(spec: PodSpec) -> set[str]:
    terms = spec.affinity.pod_affinity.required + spec.affinity.pod_anti_affinity.required
    return {term.topology_key for term in terms} | {each.topology_key for each in spec.topology_spread_constraints}
