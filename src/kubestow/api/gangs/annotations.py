"""Network topology that pods ask for by annotation: Kueue's (keps/2724-topology-aware-scheduling) and KAI's."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import TypeVar

import msgspec

from kubestow.api.gang import Gang, Slice, Subgroup, TopologyRequest
from kubestow.api.meta import Struct
from kubestow.api.pod import Pod, Positive

G = TypeVar("G", bound=Subgroup)

_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
_SLICE_LEVEL = "kueue.x-k8s.io/podset-slice-required-topology"
_SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
_SLICES = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
POD_SET_GROUP = "kueue.x-k8s.io/podset-group-name"
_KAI_TOPOLOGY = "kai.scheduler/topology"
_KAI_REQUIRED = "kai.scheduler/topology-required-placement"
_KAI_PREFERRED = "kai.scheduler/topology-preferred-placement"
_SEGMENT_SIZE = "kai.scheduler/segment-size"
_SEGMENT_REQUIRED = "kai.scheduler/segment-topology-required-placement"
_SEGMENT_PREFERRED = "kai.scheduler/segment-topology-preferred-placement"

LEVEL_ANNOTATIONS = frozenset(
    (_REQUIRED, _PREFERRED, _SLICE_LEVEL, _SLICES, _KAI_REQUIRED, _KAI_PREFERRED, _SEGMENT_REQUIRED, _SEGMENT_PREFERRED)
)
ANNOTATIONS = (*sorted(LEVEL_ANNOTATIONS), _SLICE_SIZE, POD_SET_GROUP, _KAI_TOPOLOGY, _SEGMENT_SIZE)


class InvalidAnnotation(Exception):
    """The message begins with the annotation."""


class _SliceConstraint(Struct, frozen=True):
    topology: str
    size: Positive


def count_in(annotations: Mapping[str, str], key: str) -> int:
    text = annotations.get(key, "")
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text)):
        raise InvalidAnnotation(f"annotation {key} must be a whole number above 0, not {text[:40]!r}")
    return int(text)


def topology_request(annotations: Mapping[str, str]) -> TopologyRequest:
    """Raises InvalidAnnotation."""
    get = annotations.get
    slices: list[Slice] = []
    if _SLICES in annotations:
        try:
            constraints = msgspec.json.decode(annotations[_SLICES], type=list[_SliceConstraint])
        except msgspec.DecodeError as error:
            raise InvalidAnnotation(f"annotation {_SLICES}: {error}") from None
        slices = [Slice(each.size, each.topology) for each in constraints]
    elif level := get(_SLICE_LEVEL):
        slices = [Slice(count_in(annotations, _SLICE_SIZE), level)]
    elif get(_SEGMENT_REQUIRED) or get(_SEGMENT_PREFERRED):
        slices = [Slice(count_in(annotations, _SEGMENT_SIZE), get(_SEGMENT_REQUIRED, ""), get(_SEGMENT_PREFERRED, ""))]
    required, preferred = get(_REQUIRED) or get(_KAI_REQUIRED, ""), get(_PREFERRED) or get(_KAI_PREFERRED, "")
    return TopologyRequest(required, preferred, tuple(slices), get(_KAI_TOPOLOGY, ""))


def with_annotated_topology(
    gang: Gang, pods: Mapping[str, Pod], pod_set_of: Callable[[Pod], Hashable] = lambda pod: None
) -> Gang:
    """Add what the members' annotations ask for, where the gang itself says nothing.

    Pods that ask for the same levels share a domain, unless they are of different pod sets and name no common group.
    """
    if all(LEVEL_ANNOTATIONS.isdisjoint(pod.metadata.annotations) for pod in pods.values()):
        return gang
    parsed: dict[int, tuple[TopologyRequest, tuple[Slice, ...]]] = {}
    domains, slices = {}, {}
    for key in gang.all_members:
        annotations = pods[key].metadata.annotations
        if id(annotations) not in parsed:  # replicas share them
            try:
                request = topology_request(annotations)
            except InvalidAnnotation as error:
                return replace(gang, invalid=f"pod {key}: {error}")
            parsed[id(annotations)] = replace(request, slices=()), request.slices
        levels, sizes = parsed[id(annotations)]
        pod_set = pod_set_of(pods[key])
        domains[key], slices[key] = (levels, annotations.get(POD_SET_GROUP) or pod_set), (sizes, pod_set)

    def annotated(group: G, has_levels: bool) -> G:
        has_levels = has_levels or bool(group.topology.required or group.topology.preferred)
        asked = {domains[key] for key in group.all_members}
        if not has_levels and len(asked) == 1:
            group, has_levels = replace(group, topology=replace(asked.pop()[0], slices=group.topology.slices)), True
        inner = tuple(annotated(each, has_levels) for each in group.subgroups)
        parts: defaultdict[Hashable, list[str]] = defaultdict(list)
        for key in group.members:
            parts[slices[key] if has_levels else domains[key]].append(key)
        if group.topology.slices or not parts:
            return replace(group, subgroups=inner)
        if has_levels and len(parts) == 1:
            return replace(group, subgroups=inner, topology=replace(group.topology, slices=slices[group.members[0]][0]))
        inner += tuple(annotated(Subgroup(members=tuple(keys)), has_levels) for keys in parts.values())
        needed = None if group.min_subgroups is None else group.min_subgroups + len(parts)
        return replace(group, members=(), subgroups=inner, min_subgroups=needed)

    return annotated(gang, False)
