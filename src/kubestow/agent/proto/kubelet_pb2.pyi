from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Locality(_message.Message):
    __slots__ = ("nodes",)
    class Node(_message.Message):
        __slots__ = ("id",)
        ID_FIELD_NUMBER: _ClassVar[int]
        id: int
        def __init__(self, id: _Optional[int] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Locality.Node]
    def __init__(self, nodes: _Optional[_Iterable[_Union[Locality.Node, _Mapping]]] = ...) -> None: ...

class Options(_message.Message):
    __slots__ = ("pre_start", "prefers")
    PRE_START_FIELD_NUMBER: _ClassVar[int]
    PREFERS_FIELD_NUMBER: _ClassVar[int]
    pre_start: bool
    prefers: bool
    def __init__(self, pre_start: bool = ..., prefers: bool = ...) -> None: ...

class Registration(_message.Message):
    __slots__ = ("version", "socket", "resource", "options")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SOCKET_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    version: str
    socket: str
    resource: str
    options: Options
    def __init__(self, version: _Optional[str] = ..., socket: _Optional[str] = ..., resource: _Optional[str] = ..., options: _Optional[_Union[Options, _Mapping]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("devices",)
    class Device(_message.Message):
        __slots__ = ("id", "health", "locality")
        ID_FIELD_NUMBER: _ClassVar[int]
        HEALTH_FIELD_NUMBER: _ClassVar[int]
        LOCALITY_FIELD_NUMBER: _ClassVar[int]
        id: str
        health: str
        locality: Locality
        def __init__(self, id: _Optional[str] = ..., health: _Optional[str] = ..., locality: _Optional[_Union[Locality, _Mapping]] = ...) -> None: ...
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[Offer.Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[Offer.Device, _Mapping]]] = ...) -> None: ...

class Ids(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class IdsByContainer(_message.Message):
    __slots__ = ("containers",)
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[Ids]
    def __init__(self, containers: _Optional[_Iterable[_Union[Ids, _Mapping]]] = ...) -> None: ...

class Choices(_message.Message):
    __slots__ = ("containers",)
    class Choice(_message.Message):
        __slots__ = ("available", "required", "count")
        AVAILABLE_FIELD_NUMBER: _ClassVar[int]
        REQUIRED_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        available: _containers.RepeatedScalarFieldContainer[str]
        required: _containers.RepeatedScalarFieldContainer[str]
        count: int
        def __init__(self, available: _Optional[_Iterable[str]] = ..., required: _Optional[_Iterable[str]] = ..., count: _Optional[int] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[Choices.Choice]
    def __init__(self, containers: _Optional[_Iterable[_Union[Choices.Choice, _Mapping]]] = ...) -> None: ...

class Grants(_message.Message):
    __slots__ = ("containers",)
    class Mount(_message.Message):
        __slots__ = ("container_path", "host_path", "read_only")
        CONTAINER_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        READ_ONLY_FIELD_NUMBER: _ClassVar[int]
        container_path: str
        host_path: str
        read_only: bool
        def __init__(self, container_path: _Optional[str] = ..., host_path: _Optional[str] = ..., read_only: bool = ...) -> None: ...
    class DeviceNode(_message.Message):
        __slots__ = ("container_path", "host_path", "permissions")
        CONTAINER_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        PERMISSIONS_FIELD_NUMBER: _ClassVar[int]
        container_path: str
        host_path: str
        permissions: str
        def __init__(self, container_path: _Optional[str] = ..., host_path: _Optional[str] = ..., permissions: _Optional[str] = ...) -> None: ...
    class Cdi(_message.Message):
        __slots__ = ("name",)
        NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        def __init__(self, name: _Optional[str] = ...) -> None: ...
    class Grant(_message.Message):
        __slots__ = ("env", "mounts", "nodes", "annotations", "cdi")
        class EnvEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        class AnnotationsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        ENV_FIELD_NUMBER: _ClassVar[int]
        MOUNTS_FIELD_NUMBER: _ClassVar[int]
        NODES_FIELD_NUMBER: _ClassVar[int]
        ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
        CDI_FIELD_NUMBER: _ClassVar[int]
        env: _containers.ScalarMap[str, str]
        mounts: _containers.RepeatedCompositeFieldContainer[Grants.Mount]
        nodes: _containers.RepeatedCompositeFieldContainer[Grants.DeviceNode]
        annotations: _containers.ScalarMap[str, str]
        cdi: _containers.RepeatedCompositeFieldContainer[Grants.Cdi]
        def __init__(self, env: _Optional[_Mapping[str, str]] = ..., mounts: _Optional[_Iterable[_Union[Grants.Mount, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Grants.DeviceNode, _Mapping]]] = ..., annotations: _Optional[_Mapping[str, str]] = ..., cdi: _Optional[_Iterable[_Union[Grants.Cdi, _Mapping]]] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[Grants.Grant]
    def __init__(self, containers: _Optional[_Iterable[_Union[Grants.Grant, _Mapping]]] = ...) -> None: ...

class Devices(_message.Message):
    __slots__ = ("resource", "ids", "locality")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    LOCALITY_FIELD_NUMBER: _ClassVar[int]
    resource: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    locality: Locality
    def __init__(self, resource: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., locality: _Optional[_Union[Locality, _Mapping]] = ...) -> None: ...

class Memory(_message.Message):
    __slots__ = ("resource", "size", "locality")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    LOCALITY_FIELD_NUMBER: _ClassVar[int]
    resource: str
    size: int
    locality: Locality
    def __init__(self, resource: _Optional[str] = ..., size: _Optional[int] = ..., locality: _Optional[_Union[Locality, _Mapping]] = ...) -> None: ...

class Allocatable(_message.Message):
    __slots__ = ("devices", "cpus", "memory")
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[Devices]
    cpus: _containers.RepeatedScalarFieldContainer[int]
    memory: _containers.RepeatedCompositeFieldContainer[Memory]
    def __init__(self, devices: _Optional[_Iterable[_Union[Devices, _Mapping]]] = ..., cpus: _Optional[_Iterable[int]] = ..., memory: _Optional[_Iterable[_Union[Memory, _Mapping]]] = ...) -> None: ...

class Pods(_message.Message):
    __slots__ = ("pods",)
    class Container(_message.Message):
        __slots__ = ("devices", "cpus", "memory")
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        CPUS_FIELD_NUMBER: _ClassVar[int]
        MEMORY_FIELD_NUMBER: _ClassVar[int]
        devices: _containers.RepeatedCompositeFieldContainer[Devices]
        cpus: _containers.RepeatedScalarFieldContainer[int]
        memory: _containers.RepeatedCompositeFieldContainer[Memory]
        def __init__(self, devices: _Optional[_Iterable[_Union[Devices, _Mapping]]] = ..., cpus: _Optional[_Iterable[int]] = ..., memory: _Optional[_Iterable[_Union[Memory, _Mapping]]] = ...) -> None: ...
    class Pod(_message.Message):
        __slots__ = ("name", "namespace", "containers")
        NAME_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        CONTAINERS_FIELD_NUMBER: _ClassVar[int]
        name: str
        namespace: str
        containers: _containers.RepeatedCompositeFieldContainer[Pods.Container]
        def __init__(self, name: _Optional[str] = ..., namespace: _Optional[str] = ..., containers: _Optional[_Iterable[_Union[Pods.Container, _Mapping]]] = ...) -> None: ...
    PODS_FIELD_NUMBER: _ClassVar[int]
    pods: _containers.RepeatedCompositeFieldContainer[Pods.Pod]
    def __init__(self, pods: _Optional[_Iterable[_Union[Pods.Pod, _Mapping]]] = ...) -> None: ...
