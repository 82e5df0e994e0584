"""Binding conditions (KEP-5007): devices that must be prepared, after their allocation, before the pod is bound."""

from collections.abc import Iterator

from kubestow.api.dra import AllocatedDevice, ResourceClaim


def unmet_conditions(claim: ResourceClaim) -> list[str]:
    return [name for result, true in _reports(claim) for name in result.binding_conditions if name not in true]


def failed_conditions(claim: ResourceClaim) -> list[str]:
    return [name for result, true in _reports(claim) for name in result.binding_failure_conditions if name in true]


def _reports(claim: ResourceClaim) -> Iterator[tuple[AllocatedDevice, set[str]]]:
    """Each device with binding conditions, and the conditions that its driver reports as true."""
    for result in claim.status.allocation.devices.results if claim.status.allocation else ():
        if result.binding_conditions:
            device = result.driver, result.pool, result.device
            reports = [each for each in claim.status.devices if (each.driver, each.pool, each.device) == device]
            yield result, {each.type for report in reports for each in report.conditions if each.status == "True"}
