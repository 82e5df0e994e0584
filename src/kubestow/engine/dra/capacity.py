"""Consumable capacity: how much of a device one request takes.

Mirrors internal/experimental/consumable_capacity.go (KEP-5075).
"""

from collections.abc import Mapping

from kubestow.api.dra import Device, DeviceCapacity
from kubestow.api.quantity import Quantity, quantity


def consumption(
    device: Device, requests: Mapping[str, Quantity], *, fractions: bool = False
) -> dict[str, Quantity] | None:
    """The amount of each of the device's capacities; None if it lacks one or a policy forbids the amount.

    Without `fractions`, a range's steps are counted in whole numbers.
    """
    if not requests.keys() <= device.capacity.keys():
        return None
    amounts = {}
    for name, capacity in device.capacity.items():
        if (amount := _granted(capacity, requests.get(name), fractions)) is None:
            return None
        amounts[name] = amount
    return amounts


def _granted(capacity: DeviceCapacity, asked: Quantity | None, fractions: bool) -> Quantity | None:
    """Without a request: the policy's default, or the whole capacity. A request is rounded up to a valid amount."""
    policy = capacity.request_policy
    if asked is None:
        return policy.default if policy and policy.default is not None else capacity.value
    if policy and (valid := policy.valid_range):
        amount = max(asked, valid.min)
        if valid.step and fractions:
            if beyond := (amount.milli - valid.min.milli) % valid.step.milli:
                milli = amount.milli + valid.step.milli - beyond
                amount = quantity(f"{milli}m" if milli % 1000 else milli // 1000)
        elif valid.step and (beyond := (amount.value - valid.min.value) % valid.step.value):
            amount = quantity(amount.value + valid.step.value - beyond)
        return amount if valid.max is None or amount <= valid.max else None
    if policy and policy.valid_values:
        return next((each for each in policy.valid_values if asked <= each), None)
    return asked
