"""NVIDIA's ComputeDomain, whose controller makes the ResourceClaimTemplate that a workload's pods name."""

from collections.abc import Iterable

from kubestow.api.dra import (
    DeviceClaim,
    DeviceRequest,
    DeviceSubRequest,
    ResourceClaimSpec,
    ResourceClaimTemplate,
    ResourceClaimTemplateSpec,
)
from kubestow.api.kind import Kind, ReadBy
from kubestow.api.meta import Object, ObjectMeta, Struct

_CHANNEL = DeviceRequest("channel", DeviceSubRequest("compute-domain-default-channel.nvidia.com"))


class _TemplateName(Struct, frozen=True):
    name: str = ""


class _ImexChannel(Struct, frozen=True):
    resource_claim_template: _TemplateName = _TemplateName()


class ComputeDomainSpec(Struct, frozen=True):
    channel: _ImexChannel = _ImexChannel()


class ComputeDomain(Object, frozen=True):
    spec: ComputeDomainSpec = ComputeDomainSpec()


COMPUTE_DOMAIN = Kind(
    "resource.nvidia.com",
    "ComputeDomain",
    "computedomains",
    ComputeDomain,
    versions={"v1beta1": None},
    namespaced=True,
    read_by=ReadBy.NOBODY,  # a live cluster has the templates themselves
)


def channel_templates(domains: Iterable[ComputeDomain]) -> dict[str, ResourceClaimTemplate]:
    """By key."""
    spec = ResourceClaimTemplateSpec(spec=ResourceClaimSpec(DeviceClaim((_CHANNEL,))))
    templates = (
        ResourceClaimTemplate(ObjectMeta(name=name, namespace=each.namespace), spec)
        for each in domains
        if (name := each.spec.channel.resource_claim_template.name)
    )
    return {each.key: each for each in templates}
