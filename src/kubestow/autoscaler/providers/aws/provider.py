"""Reading and resizing Auto Scaling groups.

AWS takes a new size and not a change, and chooses which instances go when a group has more than that. So each write
reads the group again first.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any

from kubestow.api.errors import InputError
from kubestow.api.meta import digest
from kubestow.api.node import Node
from kubestow.api.node_group import NodeTemplate
from kubestow.api.text import some
from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.provider import (
    Busy,
    Machine,
    NoAnswer,
    Provider,
    ProviderError,
    ProviderGroup,
    ProviderSettings,
)
from kubestow.autoscaler.providers.aws.activities import LaunchFailures, is_launching, recent_launches
from kubestow.autoscaler.providers.aws.client import AwsClient
from kubestow.autoscaler.providers.aws.launches import LaunchCache
from kubestow.autoscaler.providers.aws.objects import AutoScalingGroup, Ec2Instance, ManagedNodeGroup
from kubestow.autoscaler.providers.aws.tags import USUAL_DISCOVERY, TemplateTags, discovery_filters
from kubestow.autoscaler.providers.aws.templates import template_of

log = logging.getLogger(__name__)

_PROVIDER_ID = re.compile(r"aws://.*/(i-[0-9a-z]+)")
_UNBALANCES = "AZRebalance would then terminate an instance in another zone; suspend that process"


@asynccontextmanager
async def connect(settings: ProviderSettings) -> AsyncIterator[Provider]:
    yield Aws(settings, Clock())


class Aws(Provider):
    def __init__(self, settings: ProviderSettings, clock: Clock) -> None:
        if settings.cloud_config:
            raise InputError("--cloud-provider=aws reads no --cloud-config; use the AWS SDK's environment variables")
        if not settings.discovery:
            raise InputError(f"--cloud-provider=aws needs --node-group-auto-discovery, such as {USUAL_DISCOVERY}")
        self._filters = [discovery_filters(each) for each in settings.discovery]
        self._defaults, self._clock, self._client = settings.defaults, clock, AwsClient(clock)
        self._launches, self._failures = LaunchCache(self._client, clock), LaunchFailures(self._client, clock)
        self._had_node: dict[str, str | None] = {}
        """By instance ID. Its pods may run on after its Node has been deleted."""
        self._templates: dict[str, tuple[object, NodeTemplate]] = {}
        """By group, with all that each was made from."""

    async def groups(self, nodes: Mapping[str, Node]) -> Sequence[ProviderGroup]:
        listed = self._clock.now()
        found = {each.name: each for filters in self._filters for each in await self._describe(Filters=filters)}
        names = defaultdict(list)
        for name, node in sorted(nodes.items()):
            names[_instance_id(node)].append(name)
        ids = (instance.instance_id for each in found.values() for instance in each.instances)
        self._had_node = {id: names[id][0] if names[id] else self._had_node.get(id) for id in ids}
        self._templates = {name: each for name, each in self._templates.items() if name in found}
        self._failures.keep(found)
        self._launches.forget_unused()
        groups = []
        for name, each in sorted(found.items()):
            staying = each.staying
            unbalancing = _unbalancing_zones(each, staying)
            group = ProviderGroup(
                id=name,
                min_size=each.min_size,
                max_size=each.max_size,
                target_size=each.desired_capacity,
                machines=tuple(
                    self._machine(one, names[one.instance_id], nodes, unbalancing) for one in each.instances
                ),
                error=await self._failures.of(each, listed),
            )
            groups.append(await self._with_template(group, each))
        return groups

    def _machine(
        self, instance: Ec2Instance, names: list[str], nodes: Mapping[str, Node], unbalancing: set[str]
    ) -> Machine:
        node = self._had_node.get(instance.instance_id)
        if node in nodes and not names:
            node = f"{node} (replaced)"  # another instance has taken the address, and so the name
        no_removal = _UNBALANCES * (instance.availability_zone in unbalancing)
        if len(names) > 1:
            no_removal = f"nodes {some(names)} are one instance"
        return Machine(id=instance.provider_id, node=node, deleting=not instance.is_staying, no_removal=no_removal)

    async def _with_template(self, group: ProviderGroup, found: AutoScalingGroup) -> ProviderGroup:
        """A group whose launch template cannot be read still works, with what is known of its members."""
        managed, launches = None, None
        try:
            managed = await self._launches.managed(found)
        except ProviderError as error:
            no_removal = f"its managed node group cannot be read: {error}"
        else:
            no_removal = _removal_blocker(found, managed)
            with suppress(ProviderError):
                launches = await self._launches.launches(found)
        group = replace(group, unusable=_unusable_reason(found, managed), no_removal=no_removal)
        written = found.tags | (managed.tags if managed else {})
        try:
            tags = TemplateTags(written, self._defaults)
        except ValueError as error:
            return replace(group, unusable=str(error))
        if not launches:
            return replace(group, options=tags.options)
        sources = launches, managed, written, found.availability_zones
        if self._templates.get(group.id, (None,))[0] != sources:
            try:
                template = template_of(launches, managed, tags, found.availability_zones, self._client.region)
            except ValueError as error:
                log.warning("Cannot make a template", extra={"group": group.id, "error": str(error)})
                template = NodeTemplate()
            self._templates[group.id] = sources, template
        details = digest([(data.image_id, data.user_data, kind and kind.name) for data, kind in launches])
        return replace(group, options=tags.options, template=self._templates[group.id][1], revision_details=details)

    async def group_of(self, node: Node) -> str | None:
        if not (id := _instance_id(node)):
            return None
        found = await self._client.read(
            "autoscaling",
            "describe_auto_scaling_instances",
            "AutoScalingInstances",
            list[Ec2Instance],
            InstanceIds=[id],
        )
        return found[0].auto_scaling_group_name if found else None

    async def resize(self, group: ProviderGroup, change: int) -> None:
        size = group.target_size + change
        if change < 0:
            return await self._withdraw(group, size)
        await self._reread(group)
        self._failures.note_increase(group.id, size, self._clock.now())
        return await self._set_size(group.id, size)

    async def _withdraw(self, group: ProviderGroup, size: int) -> None:
        # In this order, a launch that ends between the two reads shows in one of them.
        with _nothing_changed():
            launches = await recent_launches(self._client, group.id)
        found = await self._reread(group, shrinking=True)
        if len(found.staying) > size or is_launching(launches, found):
            raise Busy("with a smaller size, AWS would choose an instance to terminate")
        await self._set_size(group.id, size)
        # AWS has no conditional write. It acts on a surplus only after some seconds, which leaves time to undo it.
        for after in await self._describe(AutoScalingGroupNames=[group.id]):
            if len(after.staying) > size:
                await self._set_size(group.id, min(len(after.staying), group.target_size))
                raise NoAnswer("an instance was launched just then, so the size was raised again")

    async def delete(self, group: ProviderGroup, machines: Sequence[Machine]) -> None:
        found = await self._reread(group, shrinking=True)
        staying = {each.provider_id: each for each in found.staying}
        if len(staying) > found.desired_capacity or not all(each.id in staying for each in machines):
            raise Busy("the group's instances are changing")
        going = [each.id for each in machines]
        try:
            while going:
                unbalancing = _unbalancing_zones(found, list(staying.values()))
                if not (id := next((id for id in going if staying[id].availability_zone not in unbalancing), None)):
                    raise Busy(_UNBALANCES)
                await self._client.write(
                    "terminate_instance_in_auto_scaling_group",
                    InstanceId=staying.pop(id).instance_id,
                    ShouldDecrementDesiredCapacity=True,
                )
                going.remove(id)
        except Busy as error:
            if len(going) == len(machines):
                raise
            raise NoAnswer(f"only {len(machines) - len(going)} of {len(machines)} were terminated: {error}") from None

    async def _describe(self, **parameters: Any) -> list[AutoScalingGroup]:
        return await self._client.read(
            "autoscaling",
            "describe_auto_scaling_groups",
            "AutoScalingGroups",
            list[AutoScalingGroup],
            PaginationConfig={"PageSize": 100},
            **parameters,
        )

    async def _reread(self, group: ProviderGroup, *, shrinking: bool = False) -> AutoScalingGroup:
        """The group, if it is still as the decision took it to be."""
        with _nothing_changed():
            found = next(iter(await self._describe(AutoScalingGroupNames=[group.id])), None)
            managed = await self._launches.managed_now(found) if found and shrinking else None
        if not found or found.desired_capacity != group.target_size:
            raise Busy("the group has just been changed")
        if why := _unusable_reason(found, managed) or (shrinking and _removal_blocker(found, managed)):
            raise Busy(why)
        return found

    async def _set_size(self, name: str, size: int) -> None:
        await self._client.write(
            "set_desired_capacity", AutoScalingGroupName=name, DesiredCapacity=size, HonorCooldown=False
        )


@contextmanager
def _nothing_changed() -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise Busy(str(error)) from None


def _instance_id(node: Node) -> str:
    match = _PROVIDER_ID.fullmatch(node.spec.provider_id)
    return match[1] if match else ""


def _unusable_reason(found: AutoScalingGroup, managed: ManagedNodeGroup | None) -> str:
    weights = {each.weighted_capacity for each in found.overrides} | {each.weighted_capacity for each in found.staying}
    if found.status:
        return "it is being deleted"
    if found.desired_capacity_type != "units" or weights - {"1"}:
        return "its capacity is weighted, and so is not a number of instances"
    if managed and managed.status not in ("ACTIVE", "DEGRADED", "UPDATING"):
        return f"its managed node group is {managed.status}"
    return ""


def _removal_blocker(found: AutoScalingGroup, managed: ManagedNodeGroup | None) -> str:
    if managed and managed.status == "UPDATING":
        return "EKS is updating its managed node group"
    return "its process Terminate is suspended" * found.has_suspended("Terminate")


def _unbalancing_zones(found: AutoScalingGroup, staying: Sequence[Ec2Instance]) -> set[str]:
    """With an instance less in one of these, AZRebalance would launch one there and terminate one of its choice."""
    if found.has_suspended("AZRebalance") or all(each.protected_from_scale_in for each in staying):
        return set()
    counts = Counter(each.availability_zone for each in staying)
    sizes = {zone: counts[zone] for zone in (*found.availability_zones, *counts)}
    least, most = min(sizes.values()), max(sizes.values())
    return {zone for zone, size in sizes.items() if size == least < most}
