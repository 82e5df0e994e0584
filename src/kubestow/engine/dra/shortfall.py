"""Explains what a node lacks for a pod's claims."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kubestow.api.text import counted
from kubestow.engine.dra.counters import Counters
from kubestow.engine.dra.devices import NodeDevices
from kubestow.engine.dra.requests import Alternatives, SubRequest


class Shortfall(NamedTuple):
    lacking: int
    """A number of devices, by which nodes can be compared."""
    detail: str
    remedy: str


def shortfall(requests: list[Alternatives], devices: NodeDevices, claims: Sequence[str]) -> Shortfall:
    """Describes the first request that fails even alone, by its subrequest that lacks the fewest devices."""
    for request in requests:
        several = sum(each[0].claim == request[0].claim for each in requests) > 1 or len(request) > 1
        found = [
            _alone(
                subrequest,
                devices,
                f"claim {claims[subrequest.claim]}" + (f" (request {subrequest.name})" if several else ""),
            )
            for subrequest in request
        ]
        if all(found):
            least = min(filter(None, found), key=lambda each: each.lacking)
            skipped = _skipped_pools(devices) if request[0].gates["dra_validates_pools"] else ""
            return least._replace(detail=least.detail + skipped)
    subject = f"claim{'s' if len(claims) > 1 else ''} {', '.join(claims)}"
    detail = f"the node has free devices for each request of {subject}, but no set of them meets all together"
    return Shortfall(0, detail, "free more devices, or ask for fewer or with fewer constraints")


def _skipped_pools(devices: NodeDevices) -> str:
    """The first pool that gives no devices, as a clause."""
    for pool in devices.pools:
        listed, count = len(pool.slices) + len(pool.elsewhere), pool.slices[0].spec.pool.resource_slice_count
        fault = devices.invalid.get(pool[:2]) or (not pool.complete and f"{listed} of {count} slices")
        if fault and any(each.spec.devices for each in pool.slices):
            return f"; pool {pool.driver}/{pool.name} is {'invalid' if pool.complete else 'incomplete'} ({fault})"
    return ""


def _alone(subrequest: SubRequest, devices: NodeDevices, subject: str) -> Shortfall | None:
    counters, of_class = Counters(devices), f"of class {subrequest.spec.device_class_name}"
    fits = [subrequest.fit(state.device_type) for state in devices.device_states]
    matching = [position for position, fit in enumerate(fits) if fit.selected]
    excluded = sum(not fits[each].allowed for each in matching)
    free = [
        each
        for each in matching
        if subrequest[devices.device_states[each]] > 0
        and (not devices.entries[each].device.consumes_counters or counters.allow(each))
    ]
    wanted = max(1, len(matching)) if subrequest.takes_all else subrequest.count
    usable, terms = len(free), ""
    for _, attribute, distinct in subrequest.constraints:
        values = Counter(
            value for each in free for value in devices.device_states[each].device_type.attribute(attribute)
        )
        usable = min(usable, len(values) if distinct else max(values.values(), default=0))
        terms += f" {'and' if terms else 'with'} {'a different' if distinct else 'the same'} {attribute.split('/')[-1]}"
    repeatable = not (subrequest.constraints or subrequest.gates["dra_request_takes_a_device_once"])
    if usable >= wanted or (usable and repeatable and any(fits[each].shared for each in free)):
        return None

    amounts = " and ".join(f"{amount} {name}" for name, amount in subrequest.spec.capacity.requests.items())
    needs = (
        f"{f'{amounts} of ' if amounts else ''}{'all devices' if subrequest.takes_all else counted(wanted, 'device')}"
    )
    has = f"{len(matching)} match{'es' if len(matching) == 1 else ''}" if matching else "none match"
    if matching:
        has += f", {len(free)} {'is' if len(free) == 1 else 'are'} free"
    if excluded:
        has += f", {excluded} tainted or behind a feature gate"
    if usable < len(free):
        has += f", at most {usable} of them together"
    if len(matching) < wanted:
        remedy = f"add {counted(wanted - len(matching), 'matching device')} {of_class}"
    elif len(matching) - excluded < wanted:
        remedy = f"tolerate the taints of the devices {of_class}, or switch on their feature gate"
    elif len(free) < wanted:
        remedy = f"free {counted(wanted - usable, 'device')} {of_class}"
    else:
        remedy = f"drop the constraint of {subject}"
    if usable and not subrequest.takes_all:
        remedy += f", or ask for {usable}"
    lacking = wanted - usable + max(0, wanted - len(matching))
    return Shortfall(lacking, f"{subject} needs {needs} {of_class}{terms}; {has}", remedy)
