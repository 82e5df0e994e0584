"""Which ResourceClaims a pod needs, and how they change as the pod comes and goes."""

from collections.abc import Iterable

from xxhash import xxh32_hexdigest

from kubestow.api.cluster import Cluster
from kubestow.api.dra import Consumer, ResourceClaim, ResourceClaimStatus
from kubestow.api.meta import Object, OwnerReference
from kubestow.api.pod import Pod, PodResourceClaim


class MissingClaim(LookupError):
    """The message is the scheduler's."""


def claim_for(
    pod: Pod, reference: PodResourceClaim, cluster: Cluster, brought: Iterable[ResourceClaim] = ()
) -> ResourceClaim | None:
    """The claim that exists, or that the claim controller would make. None when the pod turned out to need none.

    `brought` are claims that came with the pod, and count where the cluster has none of their name.
    """
    statuses = pod.status.resource_claim_statuses
    made = next((each for each in statuses if each.name == reference.name), None) if statuses else None
    if made and not made.resource_claim_name:
        return None
    named = (made or reference).resource_claim_name
    # No object's name has a colon, so a made-up one collides with none.
    name = named or f"{pod.name}:{reference.name}"
    key = f"{pod.namespace}/{name}"
    if claim := cluster.claims.get(key) or next((each for each in brought if each.key == key), None):
        return claim
    if named:
        raise MissingClaim(f'could not find ResourceClaim "{key}"')
    template = cluster.claim_templates.get(f"{pod.namespace}/{reference.resource_claim_template_name}")
    if not template:
        raise MissingClaim(f'resourceclaimtemplate "{reference.resource_claim_template_name}" not found')
    metadata = template.spec.metadata.replace(name=name, namespace=pod.namespace, owner_references=(as_owner(pod),))
    return ResourceClaim(metadata, template.spec.spec)


def extended_resource_claim_name(pod: Pod) -> str:
    """For a stored pod it is a valid name, and always the same, so that a scheduler finds what it has left behind."""
    if not (uid := pod.metadata.uid):
        return f"{pod.name}:extended-resources"
    return f"{pod.name[:200].rstrip('.')}-extended-resources-{xxh32_hexdigest(uid.encode())}"


def is_extended_resource_claim(claim: ResourceClaim, pod: Pod) -> bool:
    status = pod.status.extended_resource_claim_status
    return claim.name in (extended_resource_claim_name(pod), status and status.resource_claim_name)


def extended_resource_claim_of(pod: Pod, cluster: Cluster) -> ResourceClaim | None:
    """The allocated claim that a scheduler has made for the pod's extended resources."""
    if not cluster.device_classes:
        return None
    status = pod.status.extended_resource_claim_status
    for name in extended_resource_claim_name(pod), status and status.resource_claim_name:
        if name and (claim := cluster.claims.get(f"{pod.namespace}/{name}")) and claim.status.allocation:
            return claim
    return None


def are_allocated(claims: Iterable[ResourceClaim], pod: Pod) -> bool:
    """Whether these are all the claims that the pod needs, and each has its devices."""
    unneeded = sum(not each.resource_claim_name for each in pod.status.resource_claim_statuses)
    return sum(bool(each.status.allocation) for each in claims) + unneeded >= len(pod.spec.resource_claims) + bool(
        pod.status.extended_resource_claim_status
    )


def as_owner(pod: Pod) -> OwnerReference:
    return OwnerReference("Pod", pod.name, "v1", pod.metadata.uid, controller=True)


def is_owned_by(owned: Object, pod: Pod) -> bool:
    owner = owned.metadata.controller
    return owner is not None and owner.kind == "Pod" and _is_pod(owner, pod)


def is_reserved_for(claim: ResourceClaim, pod: Pod) -> bool:
    return any(_is_pod(consumer, pod) for consumer in claim.status.reserved_for)


def reserved(claim: ResourceClaim, pod: Pod) -> ResourceClaim:
    if not claim.status.allocation or is_reserved_for(claim, pod):
        return claim
    consumers = (*claim.status.reserved_for, Consumer(pod.name, uid=pod.metadata.uid))
    return claim.replace(status=claim.status.replace(reserved_for=consumers))


def released(claim: ResourceClaim, pod: Pod) -> ResourceClaim:
    """The claim without this pod: deallocated if the pod owned it or was its last consumer."""
    consumers = tuple(each for each in claim.status.reserved_for if not _is_pod(each, pod))
    if not consumers or is_owned_by(claim, pod):
        return claim.replace(status=ResourceClaimStatus())
    return claim.replace(status=claim.status.replace(reserved_for=consumers))


def _is_pod(reference: OwnerReference | Consumer, pod: Pod) -> bool:
    uid = pod.metadata.uid
    return reference.name == pod.name and (reference.uid == uid or not reference.uid or not uid)
