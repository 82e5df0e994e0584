"""A rejection in words: the numbers behind it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kubestow.api.resources import CPU
from kubestow.api.text import counted
from kubestow.engine.numa.admission import managed
from kubestow.engine.numa.advice import advise
from kubestow.engine.numa.failure import AdmissionFailure, Need, listed, nodes, shown, spelt
from kubestow.engine.numa.managers import Reason
from kubestow.engine.numa.masks import nonzero, of_width
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import NumaState, TopologyPolicy
from kubestow.engine.numa.topology_manager import AdmissionRun


class RejectionDetail(NamedTuple):
    reason: str
    detail: str
    advice: list[str]
    """Changes of which each alone gets the pod past the kubelet's managers."""


@lru_cache(maxsize=1 << 10)
def explain_rejection(machine: NumaState, pod_request: PodRequest) -> RejectionDetail:
    """Why `admit` rejects. Raises ValueError if it does not."""
    pod_request = managed(machine.layout, pod_request)
    course = AdmissionRun(machine, pod_request, predicting=True)
    if course.admitted:
        raise ValueError("the pod is not rejected")
    impasse = AdmissionFailure(machine, pod_request, course)
    reason, resource, mask = course.failures[0]
    if reason == Reason.AFFINITY:
        detail = _misaligned(impasse)
    elif reason == Reason.SMT:
        detail = _broken_cores(impasse)
    elif is_memory(resource):
        memory = [need for need in impasse.needs if is_memory(need.name)]
        place = f"{nodes(machine.layout.numa_ids(mask))} together" if mask else "one NUMA node or group"
        detail = f"needs {_asked(memory)} on {place}; {_free(impasse, memory)}{_groups(impasse)}"
    else:
        need = next(need for need in impasse.needs if need.name == resource)
        detail = f"needs {_asked([need])}; the node has {sum(need.free)} free"
    if len(pod_request.asks) > 1:
        later = "" if impasse.ask is pod_request.asks[0] else ", after those before it,"
        detail = f"container {impasse.ask.name}{later} {detail}" if impasse.ask else f"the pod as a whole {detail}"
    return RejectionDetail(reason.value, detail, advise(impasse))


def _misaligned(impasse: AdmissionFailure) -> str:
    layout = impasse.machine.layout
    needs = [need for need in impasse.needs if need.width]
    if (
        layout.policy == TopologyPolicy.RESTRICTED
        and len({need.width for need in needs}) > 1
        and all(map(_exists, needs))
    ):
        widths = listed([f"{counted(need.width, 'NUMA node')} for {_asked([need])}" for need in needs])
        return f"needs {widths}; the restricted policy wants the same number for each"
    width = impasse.width
    short = [need for need in needs if not need.fitting & of_width(layout.size, width)] or needs
    place = "one NUMA node" if width == 1 else f"{width} NUMA nodes"
    detail = f"needs {_asked(short)} on {place}; {_free(impasse, short)}"
    if tied := layout.numa_ids(nonzero([any(need.spare[zone] for need in needs) for zone in range(layout.size)])):
        detail += f"; an init container ties it to {nodes(tied)}"
    return detail + (_groups(impasse) if any(is_memory(need.name) for need in short) else "")


def _exists(need: Need) -> bool:
    return sum(need.free) >= need.amount


def _broken_cores(impasse: AdmissionFailure) -> str:
    threads, cpus = impasse.machine.layout.threads, next(need for need in impasse.needs if need.name == CPU)
    if cpus.amount % threads:
        return f"needs {_asked([cpus])}, but full-pcpus-only gives out whole cores of {threads} threads"
    _, free = impasse.course.managers.whole_core_cpus(impasse.path.pools[CPU])
    return f"needs {_asked([cpus])} on whole cores (full-pcpus-only); the node has {max(0, free)} free"


def _asked(needs: Sequence[Need]) -> str:
    return spelt({need.name: need.amount for need in needs})


def _free(impasse: AdmissionFailure, needs: Sequence[Need]) -> str:
    parts: list[str] = []
    for zone, numa_id in enumerate(impasse.machine.layout.ids):
        free = (
            spelt({n.name: n.free[zone] for n in needs})
            if len(needs) > 1
            else shown(needs[0].name, needs[0].free[zone])
        )
        parts.append(f"NUMA node {numa_id} has {free}{'' if parts else ' free'}")
    return ", ".join(parts)


def _groups(impasse: AdmissionFailure) -> str:
    layout = impasse.machine.layout
    groups = sorted({group for options in impasse.path.groups for group in options if group})
    clauses = [f"{nodes(layout.numa_ids(g))} give memory only together" for g in groups if g.bit_count() > 1]
    alone = sum(group for group in groups if group.bit_count() == 1)
    if alone and layout.size > 1 and layout.policy != TopologyPolicy.SINGLE_NUMA_NODE:
        clauses.append(f"memory that is pinned to one NUMA node keeps {nodes(layout.numa_ids(alone))} out of any group")
    return "".join(f"; {clause}" for clause in clauses)
