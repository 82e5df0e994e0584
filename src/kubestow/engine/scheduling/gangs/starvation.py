"""The nodes on which a waiting gang would start once the pods there have ended, if no others came."""

from collections.abc import Callable

from kubestow.api.pod_traits import has_independent_pods, is_daemon, is_mirror
from kubestow.engine.scheduling.gangs.evictions import Eviction, EvictionSearch
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.snapshot import PodInfo


def nodes_to_wait_for(search: GangSearch, stays: Callable[[PodInfo], bool]) -> set[str]:
    """Of those that the gang may use, nodes where few pods must end. Empty if there are none. It changes nothing.

    Pods of a higher priority and of services are not waited for, nor those that the caller says will stay.
    """
    snapshot, priority = search.snapshot, min(pod.priority for pod in search.pods)
    own = set(search.gang.all_members)
    pods = (pod for row in search.nodes.nonzero()[0].tolist() for pod in snapshot.at(row).by_key.values())
    ending = [
        Eviction([pod], (not pod.pod.terminating,))
        for pod in pods
        if pod.pod.terminating or not (pod.key in own or pod.priority > priority or _is_service(pod) or stays(pod))
    ]
    evictions = EvictionSearch(search, ending, keep_claims=False)
    for nodes, candidates in evictions.by_domain():
        if (needed := evictions.needed(nodes, candidates)) and (placed := evictions.placement(nodes, needed)):
            return set(placed.values())
    return set()


def _is_service(pod: PodInfo) -> bool:
    """Whether it runs until somebody stops it."""
    kind = pod.owner[0] if pod.owner else ""
    return has_independent_pods(kind) or kind == "StatefulSet" or is_daemon(pod.pod) or is_mirror(pod.pod)
