"""The engine without its shortcuts: each is replaced by the obvious loop."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from kubestow.engine.dra.attributes import AttributesRead
from kubestow.engine.framework.cache import PodSignature
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.packing.cost import GpuType
from kubestow.engine.plugins import preemption
from kubestow.engine.plugins.inter_pod_affinity import _Preferred
from kubestow.engine.plugins.topology_spread import LeastCrowded
from kubestow.engine.plugins.volumes.static import NO_VOLUME, StaticVolumes, _suits, capacity_of, size_of
from kubestow.engine.scheduling import placer
from kubestow.engine.scheduling.known_failures import KnownFailures
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.victims import harm
from kubestow.engine.snapshot.volumes import class_name


def _least_harmful(filtered, nodes, enough):
    candidates = []
    for candidate in preemption.nominations(filtered):
        candidates.append(candidate)
        if len(candidates) >= enough and not all(each.budget_violations for each in candidates):
            break
    return min(candidates, key=lambda each: harm(each.victims, each.budget_violations), default=None)


def _keys_selecting(self, pod):
    budgets = (each for each in self.snapshot.cluster.pdbs.values() if each.namespace == pod.namespace)
    return [each.key for each in budgets if each.spec.selector and each.spec.selector.matches(pod.labels)]


def _free(self, claim):
    cluster = self.snapshot.cluster
    return [
        index
        for index in range(len(cluster.volumes))
        if not self[index].spec.claim_ref
        and capacity_of(self[index]) >= size_of(claim)
        and _suits(self[index], claim, class_name(claim, cluster))
    ]


def _first_by_node(self, volumes, taken):
    def first(row, node):
        for index in volumes:
            required = self[index].spec.node_affinity.required
            if (not required or required.matches("", node.labels)) and all(each[row] != index for each in taken):
                return index
        return NO_VOLUME

    return np.array([first(row, info.node) if info else NO_VOLUME for row, info in enumerate(self.snapshot.infos)])


_PLAIN = [
    (placer, "assume_run", lambda pods, handle: ()),
    (PodSignature, "_replica_key", lambda self, pod: None),
    (FilterResult, "_rejections_by_nominated_totals", lambda self, candidates: []),
    (LeastCrowded, "peaks_at", lambda self, row: False),
    (_Preferred, "peaks_at", lambda self, row: False),
    (GpuType, "_state", lambda self, row: object()),
    (KnownFailures, "of", lambda self, pod: None),
    (preemption, "_least_harmful", _least_harmful),
    (DisruptionBudgets, "keys_selecting", _keys_selecting),
    (AttributesRead, "of", lambda self, attributes, aliases: attributes),
    (StaticVolumes, "free", _free),
    (StaticVolumes, "first_by_node", _first_by_node),
]


@contextmanager
def plain_engine():
    with ExitStack() as stack:
        for each in _PLAIN:
            stack.enter_context(patch.object(*each))
        yield
