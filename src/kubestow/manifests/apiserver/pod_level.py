"""The defaults that the API server gives a pod's `spec.resources` (KEP-2837)."""

from kubestow.api.pod import PodSpec, Resources
from kubestow.api.resources import CPU, MEMORY, is_huge_pages, peak_limits, peak_requests, quantities


def with_pod_level_defaults(spec: PodSpec, *, complete: bool) -> PodSpec:
    """Huge-page limits come from the containers; with any limit, requests come from the containers or the limit.

    With `complete` (PodLevelResourcesFixDefaulting), requests need no limit, and a resource that every container limits
    gets a limit too.
    """
    given = spec.resources
    if not given or not (given.requests or given.limits):
        return spec
    capped = quantities(peak_limits(spec))
    limits = {name: cap for name, cap in capped.items() if is_huge_pages(name) and name not in given.requests}
    limits |= given.limits
    if not limits and not complete:
        return spec
    asked = quantities(peak_requests(spec))
    requests = limits | {name: asked[name] for name in (CPU, MEMORY) if name in asked} | given.requests
    for name in requests if complete else ():
        if name in capped and all(name in each.resources.limits for each in spec.init_containers + spec.containers):
            limits.setdefault(name, max(requests[name], capped[name]))
    return spec.replace(resources=Resources(requests, limits))
