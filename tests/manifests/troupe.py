"""A made-up workload kind: all that a new kind needs, but for its line in `registry.ADAPTERS`."""

from kubestow.api.kind import Kind, ReadBy
from kubestow.api.meta import Object, Struct
from kubestow.api.pod import PodTemplate
from kubestow.api.pod_set import PodSet
from kubestow.api.workloads import Count
from kubestow.manifests.controllers.adapter import WorkloadAdapter


class Role(Struct, frozen=True):
    template: PodTemplate
    replicas: Count = 1


class TroupeSpec(Struct, frozen=True):
    roles: dict[str, Role]


class Troupe(Object, frozen=True, kw_only=True):
    spec: TroupeSpec


class TroupeAdapter(WorkloadAdapter[Troupe]):
    kind = Kind(
        "example.com",
        "Troupe",
        "troupes",
        Troupe,
        namespaced=True,
        read_by=ReadBy.PLANNER,
        optional=True,
        if_missing="their missing pods are not planned",
    )
    pod_set_label = "example.com/role"

    def pod_sets(self, workload):
        roles = workload.spec.roles.items()
        return [PodSet(name, role.template, role.replicas, f"spec.roles.{name}.template") for name, role in roles]
