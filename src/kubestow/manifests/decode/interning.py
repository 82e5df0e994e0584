"""Saves memory on running pods: the parts that replicas have in common are held once."""

from sys import intern
from typing import Any, TypeVar

from kubestow.api.meta import Condition, ObjectMeta, signature
from kubestow.api.pod import Container, ContainerStatus, Pod, PodSpec, PodStatus, Volume

T = TypeVar("T")

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def without_last_applied(meta: ObjectMeta) -> ObjectMeta:
    if _LAST_APPLIED not in meta.annotations:
        return meta
    return meta.replace(annotations={key: value for key, value in meta.annotations.items() if key != _LAST_APPLIED})


class Interner:
    def __init__(self, max_entries: int = 50_000) -> None:
        self._max_entries = max_entries
        self._seen: dict[tuple[str, bytes], Any] = {}

    def pod(self, meta: ObjectMeta, spec: PodSpec, status: PodStatus) -> Pod:
        if len(self._seen) > self._max_entries:
            self._seen.clear()
        shared = self._shared
        return Pod(
            meta.replace(
                generate_name=intern(meta.generate_name),
                namespace=intern(meta.namespace),
                labels=shared("map", meta.labels),
                annotations=shared("map", meta.annotations),
                owner_references=shared("owners", meta.owner_references),
            ),
            spec.replace(
                containers=shared("containers", spec.containers),
                init_containers=shared("containers", spec.init_containers),
                overhead=shared("amounts", spec.overhead),
                node_name=intern(spec.node_name),
                scheduler_name=intern(spec.scheduler_name),
                node_selector=shared("map", spec.node_selector),
                affinity=shared("affinity", spec.affinity),
                tolerations=shared("tolerations", spec.tolerations),
                topology_spread_constraints=shared("spread", spec.topology_spread_constraints),
                volumes=shared("volumes", tuple([each for each in spec.volumes if each != Volume(each.name)])),
            ),
            status.replace(
                phase=intern(status.phase),
                conditions=tuple([_interned(condition) for condition in status.conditions]),
                container_statuses=_resizing(status.container_statuses, spec.containers),
                init_container_statuses=_resizing(status.init_container_statuses, spec.init_containers),
                resources=status.resources and shared("resources", status.resources),
                allocated_resources=status.allocated_resources and shared("amounts", status.allocated_resources),
            ),
        )

    def _shared(self, role: str, value: T) -> T:
        if value == ():
            return value
        found: T = self._seen.setdefault((role, signature(value)), value)
        return found


def _interned(condition: Condition) -> Condition:
    return Condition(intern(condition.type), intern(condition.status), condition.reason, condition.last_transition_time)


def _resizing(statuses: tuple[ContainerStatus, ...], containers: tuple[Container, ...]) -> tuple[ContainerStatus, ...]:
    """The statuses that say something other than the spec."""
    if not statuses:
        return ()
    wanted = {container.name: container.resources.requests for container in containers}
    return tuple(
        status
        for status in statuses
        if (status.resources and status.resources.requests != wanted.get(status.name))
        or status.allocated_resources not in ({}, wanted.get(status.name))
    )
