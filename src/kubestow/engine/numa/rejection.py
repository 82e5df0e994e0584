"""Explains why the kubelet rejects a pod, with the numbers behind it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kubestow.api.resources import CPU
from kubestow.api.text import counted
from kubestow.engine.numa.admission import managed
from kubestow.engine.numa.advice import advise
from kubestow.engine.numa.failure import AdmissionFailure, Need, format_count, format_counts, format_numa_nodes, listed
from kubestow.engine.numa.managers import Reason
from kubestow.engine.numa.masks import nonzero, of_width
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import NumaState, TopologyPolicy
from kubestow.engine.numa.topology_manager import AdmissionRun


class RejectionDetail(NamedTuple):
    reason: str
    detail: str
    advice: list[str]
    """Changes of which each alone makes the kubelet's resource managers admit the pod."""


@lru_cache(maxsize=1 << 10)
def explain_rejection(state: NumaState, pod_request: PodRequest) -> RejectionDetail:
    """Why `admit` rejects. Raises ValueError if it does not."""
    pod_request = managed(state.layout, pod_request)
    run = AdmissionRun(state, pod_request, predicting=True)
    if run.admitted:
        raise ValueError("the pod is not rejected")
    failure = AdmissionFailure(state, pod_request, run)
    reason, resource, mask = run.failures[0]
    if reason == Reason.AFFINITY:
        detail = _misaligned(failure)
    elif reason == Reason.SMT:
        detail = _smt_misaligned(failure)
    elif is_memory(resource):
        memory = [need for need in failure.needs if is_memory(need.name)]
        place = f"{format_numa_nodes(state.layout.numa_ids(mask))} together" if mask else "one NUMA node or group"
        detail = f"needs {_asked(memory)} on {place}; {_free(failure, memory)}{_groups(failure)}"
    else:
        need = next(need for need in failure.needs if need.name == resource)
        detail = f"needs {_asked([need])}; the node has {sum(need.free)} free"
    if len(pod_request.containers) > 1:
        later = "" if failure.container is pod_request.containers[0] else ", after those before it,"
        detail = (
            f"container {failure.container.name}{later} {detail}"
            if failure.container
            else f"the pod as a whole {detail}"
        )
    return RejectionDetail(reason.value, detail, advise(failure))


def _misaligned(failure: AdmissionFailure) -> str:
    layout = failure.state.layout
    needs = [need for need in failure.needs if need.width]
    if (
        layout.policy == TopologyPolicy.RESTRICTED
        and len({need.width for need in needs}) > 1
        and all(map(_fits_in_total, needs))
    ):
        widths = listed([f"{counted(need.width, 'NUMA node')} for {_asked([need])}" for need in needs])
        return f"needs {widths}; the restricted policy wants the same number for each"
    width = failure.width
    short = [need for need in needs if not need.fitting & of_width(layout.size, width)] or needs
    place = "one NUMA node" if width == 1 else f"{width} NUMA nodes"
    detail = f"needs {_asked(short)} on {place}; {_free(failure, short)}"
    if tied := layout.numa_ids(
        nonzero([any(need.reusable[numa_node] for need in needs) for numa_node in range(layout.size)])
    ):
        detail += f"; an init container ties it to {format_numa_nodes(tied)}"
    return detail + (_groups(failure) if any(is_memory(need.name) for need in short) else "")


def _fits_in_total(need: Need) -> bool:
    return sum(need.free) >= need.amount


def _smt_misaligned(failure: AdmissionFailure) -> str:
    threads, cpus = failure.state.layout.threads, next(need for need in failure.needs if need.name == CPU)
    if cpus.amount % threads:
        return f"needs {_asked([cpus])}, but full-pcpus-only gives out whole cores of {threads} threads"
    _, free = failure.run.managers.whole_core_cpus(failure.path.pools[CPU])
    return f"needs {_asked([cpus])} on whole cores (full-pcpus-only); the node has {max(0, free)} free"


def _asked(needs: Sequence[Need]) -> str:
    return format_counts({need.name: need.amount for need in needs})


def _free(failure: AdmissionFailure, needs: Sequence[Need]) -> str:
    parts: list[str] = []
    for numa_node, numa_id in enumerate(failure.state.layout.ids):
        free = (
            format_counts({n.name: n.free[numa_node] for n in needs})
            if len(needs) > 1
            else format_count(needs[0].name, needs[0].free[numa_node])
        )
        parts.append(f"NUMA node {numa_id} has {free}{'' if parts else ' free'}")
    return ", ".join(parts)


def _groups(failure: AdmissionFailure) -> str:
    layout = failure.state.layout
    groups = sorted({group for options in failure.path.groups for group in options if group})
    clauses = [
        f"{format_numa_nodes(layout.numa_ids(g))} give memory only together" for g in groups if g.bit_count() > 1
    ]
    alone = sum(group for group in groups if group.bit_count() == 1)
    if alone and layout.size > 1 and layout.policy != TopologyPolicy.SINGLE_NUMA_NODE:
        clauses.append(
            f"memory that is pinned to one NUMA node keeps {format_numa_nodes(layout.numa_ids(alone))} out of any group"
        )
    return "".join(f"; {clause}" for clause in clauses)
