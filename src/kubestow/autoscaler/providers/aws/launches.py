"""What a group launches, from its launch template, its managed node group and EC2's instance types."""

import logging
import math
import random
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from kubestow.api.catalog import InstanceType
from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.provider import Busy, NoAnswer, ProviderError
from kubestow.autoscaler.providers.aws.client import AwsClient
from kubestow.autoscaler.providers.aws.objects import (
    AutoScalingGroup,
    LaunchData,
    LaunchTemplateReference,
    LaunchTemplateVersion,
    ManagedNodeGroup,
)
from kubestow.engine.scaling.catalog.built_in import built_in
from kubestow.manifests.catalog.aws import instance_type

T = TypeVar("T")
log = logging.getLogger(__name__)

_KEPT_SECONDS, _RETRY_SECONDS = 120, 5


class Ec2Launch(NamedTuple):
    """One way in which a group launches an instance."""

    data: LaunchData
    kind: InstanceType | None
    """None if EC2 chooses it by its attributes."""


class LaunchCache:
    """Reading raises ProviderError, unless there is an earlier answer."""

    def __init__(self, client: AwsClient, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._answers: dict[Hashable, tuple[object, float]] = {}
        """Each with the time until which it holds."""
        self._types: dict[str, InstanceType] = {}

    async def managed(self, group: AutoScalingGroup) -> ManagedNodeGroup | None:
        return await self._cached(("managed", group.name), partial(self.managed_now, group))

    async def managed_now(self, group: AutoScalingGroup) -> ManagedNodeGroup | None:
        cluster, name = (group.tags.get(key) for key in ("eks:cluster-name", "eks:nodegroup-name"))
        if not (cluster and name):
            return None
        return await self._client.read(
            "eks", "describe_nodegroup", "nodegroup", ManagedNodeGroup, clusterName=cluster, nodegroupName=name
        )

    async def launches(self, group: AutoScalingGroup) -> tuple[Ec2Launch, ...]:
        usual = group.launch_template or group.mixed_instances_policy.launch_template.launch_template_specification
        choices = tuple(
            (each.launch_template_specification or usual, None if each.instance_requirements else each.instance_type)
            for each in group.overrides
        ) or ((usual, ""),)
        configuration = group.launch_configuration_name

        async def read() -> tuple[Ec2Launch, ...]:
            data = {each: await self._data(each, configuration) for each in {reference for reference, _ in choices}}
            named = [(data[each], "" if name is None else name or data[each].instance_type) for each, name in choices]
            await self._read_types({name for _, name in named if name})
            return tuple(Ec2Launch(each, self._types[name] if name else None) for each, name in named)

        return await self._cached((choices, configuration), read)

    def forget_unused(self) -> None:
        oldest = self._clock.monotonic() - 10 * _KEPT_SECONDS
        self._answers = {key: each for key, each in self._answers.items() if each[1] > oldest}

    async def _cached(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        answer, until = self._answers.get(key, (ProviderError(), -math.inf))
        if self._clock.monotonic() > until:
            # So that the groups are not all read again in one pass.
            seconds = _KEPT_SECONDS * random.uniform(0.5, 1)
            try:
                answer = await read()
            except ProviderError as error:
                log.warning("Cannot read what a group launches", extra={"error": str(error)})
                answer = error if isinstance(answer, ProviderError) else answer
                seconds = _RETRY_SECONDS if isinstance(error, Busy | NoAnswer) else seconds
            self._answers[key] = answer, self._clock.monotonic() + seconds
        if isinstance(answer, ProviderError):
            raise ProviderError(str(answer))
        return cast("T", answer)

    async def _data(self, reference: LaunchTemplateReference | None, configuration: str) -> LaunchData:
        read = self._client.read
        if reference:
            which = {"LaunchTemplateId": reference.launch_template_id}
            which = which if reference.launch_template_id else {"LaunchTemplateName": reference.launch_template_name}
            versions = await read(
                "ec2",
                "describe_launch_template_versions",
                "LaunchTemplateVersions",
                list[LaunchTemplateVersion],
                Versions=[reference.version or "$Default"],
                **which,
            )
            found = [each.launch_template_data for each in versions]
        else:
            found = await read(
                "autoscaling",
                "describe_launch_configurations",
                "LaunchConfigurations",
                list[LaunchData],
                LaunchConfigurationNames=[configuration],
            )
        if not found:
            raise ProviderError("its launch template or launch configuration does not exist")
        return found[0]

    async def _read_types(self, names: set[str]) -> None:
        if not (new := sorted(names - self._types.keys())):
            return
        entries = await self._client.read(
            "ec2", "describe_instance_types", "InstanceTypes", list[Any], InstanceTypes=new
        )
        try:
            kinds = [instance_type(each) for each in entries]
        except ValueError as error:
            raise ProviderError(f"DescribeInstanceTypes: {error}") from None
        self._types |= {each.name: each.over(built_in().types.get(each.name)) for each in kinds}
        if unknown := names - self._types.keys():
            raise ProviderError(f"EC2 has no instance type {min(unknown)}")
