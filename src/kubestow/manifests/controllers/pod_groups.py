"""Warnings about the fields of PodGroups that bear on placement and are not modelled."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from kubestow.api.gang import GangName
from kubestow.api.gangs.kinds import KAI_POD_GROUP, POD_GROUP, VOLCANO_POD_GROUP
from kubestow.api.gangs.membership import gang_name
from kubestow.api.pod import Pod
from kubestow.api.resources import PODS, Amounts, amounts, pod_requests
from kubestow.manifests.controllers.context import ControllerContext

_PRIORITY = "the group's own priority is not modelled; its pods are queued, preempt and are preempted by theirs"
_MIN_RESOURCES = "minResources asks for more than its pods do, which is not modelled and may hold it back"


def warn_of_pod_groups(context: ControllerContext) -> None:
    cluster = context.cluster
    kinds = [kind for kind in (POD_GROUP, VOLCANO_POD_GROUP, KAI_POD_GROUP) if cluster.custom.get(kind)]
    members = defaultdict(list)
    for pod in chain(cluster.bound.values(), cluster.pending.values()) if kinds else ():
        members[gang_name(pod, cluster)].append(pod)
    for kind in kinds:
        for key, group in cluster.objects(kind).items():
            name, spec = GangName(kind.qualified_name, key), group.spec  # type: ignore[attr-defined]
            needs = amounts(spec.min_resources) if kind is VOLCANO_POD_GROUP else {}
            for message in unmodelled(members[name], spec.priority_class_name, getattr(spec, "priority", None), needs):
                context.warn(kind, group, message)


def unmodelled(pods: Sequence[Pod], class_name: str, priority: int | None, min_resources: Amounts) -> Iterator[str]:
    """Controllers mostly repeat in a group what its pods say, and then nothing is lost."""
    if not (waiting := [pod for pod in pods if not pod.spec.node_name]):
        return
    if priority is not None:
        if any(pod.priority != priority for pod in waiting):
            yield _PRIORITY
    elif class_name and any(pod.spec.priority_class_name != class_name for pod in waiting):
        yield _PRIORITY
    if min_resources and len(waiting) == len(pods):
        total = Counter({PODS: len(pods), "count/pods": len(pods)})
        for pod in pods:
            total.update(pod_requests(pod))
        # Volcano adds the names by which a ResourceQuota counts.
        asked = (
            (name, amount) for name, amount in min_resources.items() if not name.startswith(("requests.", "limits."))
        )
        if any(amount > total[name] for name, amount in asked):
            yield _MIN_RESOURCES
