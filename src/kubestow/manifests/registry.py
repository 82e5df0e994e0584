"""Every kind that kubestow reads. Decoding, live listing, snapshot files and the planner's RBAC follow from it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kubestow.api import kinds
from kubestow.api.eksctl import CLUSTER_CONFIG
from kubestow.api.errors import InputError
from kubestow.api.gangs.kinds import GANG_KINDS
from kubestow.api.karpenter import KARPENTER_KINDS
from kubestow.api.kind import Kind, ReadBy
from kubestow.api.kueue.kinds import KUEUE_KINDS
from kubestow.api.meta import Object
from kubestow.engine import plugins
from kubestow.manifests.controllers import daemon_sets, deployments, jobs, stateful_sets
from kubestow.manifests.controllers.adapter import WorkloadAdapter
from kubestow.manifests.controllers.compute_domains import COMPUTE_DOMAIN
from kubestow.manifests.operator_kinds import AUTOSCALER_KINDS, RUNTIME_KINDS, WORKLOAD_KINDS, WorkloadKind

ADAPTERS: tuple[WorkloadAdapter[Any], ...] = (
    deployments.DeploymentAdapter(),
    deployments.ReplicaSetAdapter(kinds.REPLICA_SET),
    deployments.ReplicaSetAdapter(kinds.REPLICATION_CONTROLLER),
    stateful_sets.StatefulSetAdapter(),
    daemon_sets.DaemonSetAdapter(),
    jobs.JobAdapter(),
    jobs.CronJobAdapter(),
    *(kind.adapter for kind in WORKLOAD_KINDS),
)
"""An operator's workload kind needs a line in WORKLOAD_KINDS, and nothing else outside its own module."""

GROUP_KINDS = (*KARPENTER_KINDS, CLUSTER_CONFIG)
"""Those of other programs that declare node groups."""


class Registry:
    """The built-in kinds, and `further` ones of a user's plugins and declarations."""

    def __init__(self, further: Iterable[Kind[Object]] = ()) -> None:
        further = tuple(further)
        declared = (kind.adapter for kind in further if isinstance(kind, WorkloadKind))
        # A user's declaration takes the place of what comes with kubestow.
        by_name = {adapter.kind.qualified_name: adapter for adapter in (*ADAPTERS, *declared)}
        self.adapters: dict[Kind[Object], WorkloadAdapter[Any]] = {each.kind: each for each in by_name.values()}
        self.controller_kinds = tuple(kind for kind, adapter in self.adapters.items() if adapter.replaces_pods)
        self.plugin_kinds = (*plugins.KINDS, *(kind for kind in further if not isinstance(kind, WorkloadKind)))
        self.kinds: dict[tuple[str, str], Kind[Object]] = {}
        """By API group and kind."""
        of_workloads = (*self.adapters, *RUNTIME_KINDS, *AUTOSCALER_KINDS)
        custom = (COMPUTE_DOMAIN, *GANG_KINDS, *KUEUE_KINDS, *GROUP_KINDS)
        for kind in (*kinds.BUILT_IN, *custom, *of_workloads, *self.plugin_kinds):
            if self.kinds.setdefault((kind.group, kind.name), kind) is not kind:
                raise InputError(f"the kind {kind} is declared twice; use one Kind for it")
        self.by_api_version = {
            (kind.api_version_of(version), kind.name): (kind, conversion)
            for kind in self.kinds.values()
            for version, conversion in kind.versions.items()
        }


def read_by(role: ReadBy, further: Iterable[Kind[Object]] = ()) -> list[Kind[Object]]:
    """The kinds that a role reads live, whichever plugins it runs."""
    return [kind for kind in Registry(further).kinds.values() if role in kind.read_by]


def planner_role(further: Iterable[Kind[Object]] = ()) -> dict[str, Any]:
    """The ClusterRole with which the planner can list all that it reads."""
    resources = defaultdict(list)
    for kind in read_by(ReadBy.PLANNER, further):
        resources[kind.group].append(kind.plural)
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "kubestow-planner"},
        "rules": [
            {"apiGroups": [group], "resources": sorted(names), "verbs": ["list"]}
            for group, names in sorted(resources.items())
        ],
    }
