"""The objects of infrastructure providers that groups refer to, such as an AWSMachineTemplate."""

import asyncio
import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from kubestow.api.meta import convert
from kubestow.autoscaler.providers.clusterapi.objects import Infrastructure, Reference, Scalable
from kubestow.kube.client import Client
from kubestow.kube.errors import Forbidden, NotFound
from kubestow.kube.resources import Resource

log = logging.getLogger(__name__)

_FRESH_SECONDS = 60
# What AWS, Azure, GCP and OCI call a machine's type.
_TYPE_FIELDS = ("instanceType", "vmSize", "sku", "machineType", "shape")


class _Answer(NamedTuple):
    asked: float
    reference: Reference
    found: Infrastructure


class InfrastructureCache:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._answers: dict[str, _Answer] = {}

    def keep(self, ids: Collection[str]) -> None:
        self._answers = {id: each for id, each in self._answers.items() if id in ids}

    async def of(self, id: str, group: Scalable) -> Infrastructure:
        """An object that is missing or may not be read counts as it last was, or as empty. Raises KubeError."""
        reference, now = group.spec.template.spec.infrastructure_ref, asyncio.get_running_loop().time()
        last = self._answers.get(id)
        last = last if last and last.reference == reference else None
        found = last.found if last else Infrastructure()
        if not reference.name or (last and now - last.asked < _FRESH_SECONDS):
            return found
        try:
            found = convert(await self._get(reference, group.namespace), Infrastructure)
        except (Forbidden, NotFound, KeyError, msgspec.ValidationError) as error:
            if not last:
                log.info("Cannot read the infrastructure template", extra={"group": id, "error": str(error)})
        self._answers[id] = _Answer(now, reference, found)
        return found

    async def _get(self, reference: Reference, namespace: str) -> Any:
        """Providers share one API group, and each serves its kinds in versions of its own."""
        versions = [reference.api_version]
        if not reference.api_version:
            served = await self._client.request("GET", f"/apis/{reference.api_group}")
            versions = [each["groupVersion"] for each in served["versions"]]
        for version in versions:
            # Cluster API's contract with its providers fixes the plural.
            resource = Resource(version, reference.kind, f"{reference.kind.lower()}s")
            with suppress(NotFound):
                return await self._client.get(resource, reference.name, namespace=namespace)
        raise NotFound(404, "NotFound", f"there is no {reference.kind} {namespace}/{reference.name}")


def machine_types(value: object) -> Iterator[str]:
    """Those named anywhere in a spec. The rest of a pool's spec also changes as it scales."""
    if isinstance(value, list):
        for each in value:
            yield from machine_types(each)
    elif isinstance(value, dict):
        for key, each in sorted(value.items()):
            yield from [each] if key in _TYPE_FIELDS and isinstance(each, str) else machine_types(each)
