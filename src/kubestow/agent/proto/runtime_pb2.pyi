from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Containers(_message.Message):
    __slots__ = ("containers",)
    class Container(_message.Message):
        __slots__ = ("id", "state", "labels")
        class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            CREATED: _ClassVar[Containers.Container.State]
            RUNNING: _ClassVar[Containers.Container.State]
            EXITED: _ClassVar[Containers.Container.State]
            UNKNOWN: _ClassVar[Containers.Container.State]
        CREATED: Containers.Container.State
        RUNNING: Containers.Container.State
        EXITED: Containers.Container.State
        UNKNOWN: Containers.Container.State
        class LabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        ID_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        id: str
        state: Containers.Container.State
        labels: _containers.ScalarMap[str, str]
        def __init__(self, id: _Optional[str] = ..., state: _Optional[_Union[Containers.Container.State, str]] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[Containers.Container]
    def __init__(self, containers: _Optional[_Iterable[_Union[Containers.Container, _Mapping]]] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("id", "linux")
    class Linux(_message.Message):
        __slots__ = ("cpus",)
        CPUS_FIELD_NUMBER: _ClassVar[int]
        cpus: str
        def __init__(self, cpus: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    LINUX_FIELD_NUMBER: _ClassVar[int]
    id: str
    linux: Update.Linux
    def __init__(self, id: _Optional[str] = ..., linux: _Optional[_Union[Update.Linux, _Mapping]] = ...) -> None: ...
