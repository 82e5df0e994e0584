"""A client of Cluster Autoscaler's externalgrpc protocol."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar

import grpc
import msgspec
import yaml
from google.protobuf.message import DecodeError, Message

from kubestow.api.duration import parse_duration
from kubestow.api.errors import InputError
from kubestow.api.meta import convert
from kubestow.api.node import HOSTNAME, Node
from kubestow.api.node_group import NodeTemplate
from kubestow.autoscaler.provider import (
    GroupOptions,
    Machine,
    NoAnswer,
    Provider,
    ProviderError,
    ProviderGroup,
    ProviderSettings,
    names_by_provider_id,
)
from kubestow.autoscaler.providers.externalgrpc import cloud_pb2 as wire

M = TypeVar("M", bound=Message)
log = logging.getLogger(__name__)

_SERVICE = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/"
_CREATING, _DELETING = 2, 3
# INTERNAL is also what a broken stream gives. A server's own errors come as UNKNOWN.
_UNANSWERED = (
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
)
_FAKE_NODE_REASON = "k8s.io/cluster-autoscaler/fake-node-reason"
_DETAILS_SECONDS = 60
_GROUPS_AT_ONCE = 8
# The fields of GroupOptions, and how the protocol's begin.
_DURATIONS = {
    "unneeded_time": "scaleDownUnneeded",
    "unready_time": "scaleDownUnready",
    "provision_time": "MaxNodeProvision",
}


class CloudConfig(msgspec.Struct, forbid_unknown_fields=True):
    address: str
    cert: str = ""
    key: str = ""
    cacert: str = ""
    grpc_timeout: str = "5s"

    def __post_init__(self) -> None:
        files = (self.cert, self.key, self.cacert)
        if any(files) and not all(files):
            raise ValueError("mutual TLS needs all of `cert`, `key` and `cacert`")
        if not self.address or not parse_duration(self.grpc_timeout):
            raise ValueError("`address` and `grpc_timeout` cannot be empty")

    def secrets(self) -> tuple[bytes, ...]:
        return tuple(Path(each).read_bytes() for each in (self.cacert, self.key, self.cert) if each)


@asynccontextmanager
async def connect(settings: ProviderSettings) -> AsyncIterator[Provider]:
    if not settings.cloud_config:
        raise InputError("externalgrpc needs --cloud-config, a file with the server's `address`")
    try:
        config = msgspec.convert(yaml.safe_load(Path(settings.cloud_config).read_bytes()), CloudConfig)
        channel = _Channel(config)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise InputError(f"{settings.cloud_config}: {error}") from None
    if not config.cert:
        log.warning("The connection to the provider is neither encrypted nor authenticated")
    try:
        yield ExternalGrpc(channel, settings.defaults)
    finally:
        await channel.channel.close()


class _Channel:
    def __init__(self, config: CloudConfig) -> None:
        self._config, self._timeout = config, parse_duration(config.grpc_timeout).total_seconds()
        self._open(config.secrets())

    def _open(self, secrets: tuple[bytes, ...]) -> None:
        address, self._secrets = self._config.address, secrets
        # A call that gRPC repeated by itself could scale up twice.
        options = [
            ("grpc.enable_retries", 0),
            ("grpc.max_reconnect_backoff_ms", 5000),
            ("grpc.max_receive_message_length", 64 << 20),
        ]
        if secrets:
            self.channel = grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(*secrets), options)
        else:
            self.channel = grpc.aio.insecure_channel(address, options)

    async def renew(self) -> None:
        """Take up certificates that have been rotated."""
        with suppress(OSError):
            if (secrets := self._config.secrets()) != self._secrets:
                await self.channel.close()
                self._open(secrets)

    async def call(self, method: str, request: Message, answer: type[M]) -> M:
        send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary(_SERVICE + method)
        try:
            return answer.FromString(await send(request.SerializeToString(), timeout=self._timeout))
        except grpc.aio.AioRpcError as error:
            kind = NoAnswer if error.code() in _UNANSWERED else ProviderError
            raise kind(f"{method}: {error.code().name}: {error.details()}") from None
        except DecodeError as error:
            raise NoAnswer(f"{method}: {error}") from None


class _Details(NamedTuple):
    asked: float
    template: NodeTemplate | None = None
    options: GroupOptions | None = None
    unusable: str = ""


class ExternalGrpc(Provider):
    def __init__(self, channel: _Channel, defaults: GroupOptions) -> None:
        self._channel, self._call, self._defaults = channel, channel.call, defaults
        self._nodes: Mapping[str, Node] = {}
        self._details: dict[str, _Details] = {}
        self._concurrency = asyncio.Semaphore(_GROUPS_AT_ONCE)

    async def groups(self, nodes: Mapping[str, Node]) -> Sequence[ProviderGroup]:
        await self._channel.renew()
        await self._call("Refresh", wire.Empty(), wire.Empty)
        listed = (await self._call("NodeGroups", wire.Empty(), wire.NodeGroupsResponse)).nodeGroups
        names = names_by_provider_id(nodes)
        answers = await asyncio.gather(*(self._group(each, names) for each in listed), return_exceptions=True)
        # A group that is left out would hide its upcoming nodes, and other groups would scale up in its place.
        if failure := next((each for each in answers if isinstance(each, BaseException)), None):
            raise failure
        groups = [each for each in answers if isinstance(each, ProviderGroup)]
        self._nodes = nodes
        self._details = {group.id: self._details[group.id] for group in groups}
        return groups

    async def resize(self, group: ProviderGroup, change: int) -> None:
        if change > 0:
            increase = wire.NodeGroupIncreaseSizeRequest(delta=change, id=group.id)
            await self._call("NodeGroupIncreaseSize", increase, wire.Empty)
        else:
            decrease = wire.NodeGroupDecreaseTargetSizeRequest(delta=change, id=group.id)
            await self._call("NodeGroupDecreaseTargetSize", decrease, wire.Empty)

    async def delete(self, group: ProviderGroup, machines: Sequence[Machine]) -> None:
        members = [_member(self._nodes[each.node]) if each.node else _fake_node(each) for each in machines]
        await self._call(
            "NodeGroupDeleteNodes", wire.NodeGroupDeleteNodesRequest(nodes=members, id=group.id), wire.Empty
        )

    async def group_of(self, node: Node) -> str | None:
        """Servers look a node up in their lists of instances, so "not mine" proves no more than those do."""
        request = wire.NodeGroupForNodeRequest(node=_member(node))
        return (await self._call("NodeGroupForNode", request, wire.NodeGroupForNodeResponse)).nodeGroup.id or None

    async def _group(self, listed: wire.NodeGroup, names: Mapping[str, str]) -> ProviderGroup:
        async with self._concurrency:
            size = await self._call(
                "NodeGroupTargetSize", wire.NodeGroupTargetSizeRequest(id=listed.id), wire.NodeGroupTargetSizeResponse
            )
            nodes = await self._call(
                "NodeGroupNodes", wire.NodeGroupNodesRequest(id=listed.id), wire.NodeGroupNodesResponse
            )
            details = self._details.get(listed.id)
            if not details or asyncio.get_running_loop().time() - details.asked > _DETAILS_SECONDS:
                details = self._details[listed.id] = await self._ask_details(listed.id, details or _Details(0))
        return ProviderGroup(
            id=listed.id,
            min_size=listed.minSize,
            max_size=listed.maxSize,
            target_size=size.targetSize,
            machines=tuple(_machine(each, names) for each in nodes.instances),
            template=details.template,
            options=details.options,
            unusable=details.unusable,
        )

    async def _ask_details(self, id: str, details: _Details) -> _Details:
        """Both calls are optional, and servers decline them with any status."""
        try:
            template = await self._call(
                "NodeGroupTemplateNodeInfo",
                wire.NodeGroupTemplateNodeInfoRequest(id=id),
                wire.NodeGroupTemplateNodeInfoResponse,
            )
            node = template.nodeBytes if template.HasField("nodeBytes") else template.nodeInfo
            details = details._replace(template=_template(node))
        except (ProviderError, msgspec.ValidationError) as error:
            if not details.asked:
                log.info("The provider gives no template", extra={"group": id, "error": str(error)})
        request = wire.NodeGroupAutoscalingOptionsRequest(id=id, defaults=_encode_options(self._defaults))
        try:
            answer = await self._call("NodeGroupGetOptions", request, wire.NodeGroupAutoscalingOptionsResponse)
        except NoAnswer:
            raise
        except ProviderError:
            answer = wire.NodeGroupAutoscalingOptionsResponse()
        if answer.HasField("nodeGroupAutoscalingOptions"):
            options = answer.nodeGroupAutoscalingOptions
            unusable = "zeroOrMaxNodeScaling is not supported" if options.zeroOrMaxNodeScaling else ""
            details = details._replace(options=_decode_options(options, self._defaults), unusable=unusable)
        return details._replace(asked=asyncio.get_running_loop().time())


def _member(node: Node) -> wire.ExternalGrpcNode:
    meta = node.metadata
    return wire.ExternalGrpcNode(
        providerID=node.spec.provider_id, name=meta.name, labels=meta.labels, annotations=meta.annotations
    )


def _fake_node(machine: Machine) -> wire.ExternalGrpcNode:
    """For a machine without a node. The OCI and Azure providers act on the annotation."""
    reason = "create-error" if machine.error else "unregistered"
    return wire.ExternalGrpcNode(providerID=machine.id, name=machine.id, annotations={_FAKE_NODE_REASON: reason})


def _machine(instance: wire.Instance, names: Mapping[str, str]) -> Machine:
    error = instance.status.errorInfo
    failed = error.errorCode and instance.status.instanceState == _CREATING
    return Machine(
        id=instance.id,
        node=names.get(instance.id),
        deleting=instance.status.instanceState == _DELETING,
        error=f"{error.errorCode}: {error.errorMessage}".removesuffix(": ") if failed else "",
    )


def _template(node: wire.Node) -> NodeTemplate:
    """Servers make up a new host name for each answer, which must not count as a change."""
    status = {
        field: {name: amount.string for name, amount in sorted(getattr(node.status, field).items())}
        for field in ("capacity", "allocatable")
    }
    if not any(status.values()):
        return NodeTemplate()
    labels = {key: value for key, value in sorted(node.metadata.labels.items()) if key != HOSTNAME}
    taints = sorted((each.key, each.value, each.effect) for each in node.spec.taints)
    spec = {"taints": [{"key": key, "value": value, "effect": effect} for key, value, effect in taints]}
    return NodeTemplate(convert({"metadata": {"labels": labels}, "spec": spec, "status": status}, Node))


def _encode_options(options: GroupOptions) -> wire.NodeGroupAutoscalingOptions:
    message = wire.NodeGroupAutoscalingOptions(
        scaleDownUtilizationThreshold=options.utilization_threshold,
        scaleDownGpuUtilizationThreshold=options.gpu_utilization_threshold,
    )
    for name, prefix in _DURATIONS.items():
        seconds = getattr(options, name).total_seconds()
        getattr(message, f"{prefix}Time").duration = int(seconds * 1e9)
        getattr(message, f"{prefix}Duration").seconds = int(seconds)
    return message


def _has(message: Message, field: str) -> bool:
    return message.HasField(field)


def _decode_options(message: wire.NodeGroupAutoscalingOptions, defaults: GroupOptions) -> GroupOptions:
    """A duration that is absent is one that the server does not know of."""

    def duration(name: str, prefix: str) -> timedelta:
        new, old = f"{prefix}Duration", f"{prefix}Time"
        seconds = getattr(message, new).seconds if _has(message, new) else getattr(message, old).duration / 1e9
        # The reference server sends a zero for what its provider leaves unset, and no machine registers in no time.
        given = seconds > 0 or (seconds == 0 and name != "provision_time")
        if given and (_has(message, new) or _has(message, old)):
            return timedelta(seconds=min(seconds, 1e9))
        default: timedelta = getattr(defaults, name)
        return default

    return GroupOptions(
        utilization_threshold=message.scaleDownUtilizationThreshold,
        gpu_utilization_threshold=message.scaleDownGpuUtilizationThreshold,
        **{name: duration(name, prefix) for name, prefix in _DURATIONS.items()},
    )
