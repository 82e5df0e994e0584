from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GroupName(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("id", "least", "most")
    ID_FIELD_NUMBER: _ClassVar[int]
    LEAST_FIELD_NUMBER: _ClassVar[int]
    MOST_FIELD_NUMBER: _ClassVar[int]
    id: str
    least: int
    most: int
    def __init__(self, id: _Optional[str] = ..., least: _Optional[int] = ..., most: _Optional[int] = ...) -> None: ...

class Groups(_message.Message):
    __slots__ = ("groups",)
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    def __init__(self, groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ...) -> None: ...

class Size(_message.Message):
    __slots__ = ("target",)
    TARGET_FIELD_NUMBER: _ClassVar[int]
    target: int
    def __init__(self, target: _Optional[int] = ...) -> None: ...

class Resizing(_message.Message):
    __slots__ = ("change", "id")
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    change: int
    id: str
    def __init__(self, change: _Optional[int] = ..., id: _Optional[str] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("provider_id", "name", "labels", "annotations")
    class LabelsEntry(_message.Message):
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
    PROVIDER_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    provider_id: str
    name: str
    labels: _containers.ScalarMap[str, str]
    annotations: _containers.ScalarMap[str, str]
    def __init__(self, provider_id: _Optional[str] = ..., name: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., annotations: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Whose(_message.Message):
    __slots__ = ("member",)
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    member: Member
    def __init__(self, member: _Optional[_Union[Member, _Mapping]] = ...) -> None: ...

class Owner(_message.Message):
    __slots__ = ("group",)
    GROUP_FIELD_NUMBER: _ClassVar[int]
    group: Group
    def __init__(self, group: _Optional[_Union[Group, _Mapping]] = ...) -> None: ...

class Removal(_message.Message):
    __slots__ = ("members", "id")
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[Member]
    id: str
    def __init__(self, members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., id: _Optional[str] = ...) -> None: ...

class Instances(_message.Message):
    __slots__ = ("instances",)
    class Fault(_message.Message):
        __slots__ = ("code", "text")
        CODE_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        code: str
        text: str
        def __init__(self, code: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...
    class Progress(_message.Message):
        __slots__ = ("stage", "fault")
        STAGE_FIELD_NUMBER: _ClassVar[int]
        FAULT_FIELD_NUMBER: _ClassVar[int]
        stage: int
        fault: Instances.Fault
        def __init__(self, stage: _Optional[int] = ..., fault: _Optional[_Union[Instances.Fault, _Mapping]] = ...) -> None: ...
    class Instance(_message.Message):
        __slots__ = ("id", "progress")
        ID_FIELD_NUMBER: _ClassVar[int]
        PROGRESS_FIELD_NUMBER: _ClassVar[int]
        id: str
        progress: Instances.Progress
        def __init__(self, id: _Optional[str] = ..., progress: _Optional[_Union[Instances.Progress, _Mapping]] = ...) -> None: ...
    INSTANCES_FIELD_NUMBER: _ClassVar[int]
    instances: _containers.RepeatedCompositeFieldContainer[Instances.Instance]
    def __init__(self, instances: _Optional[_Iterable[_Union[Instances.Instance, _Mapping]]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("metadata", "spec", "status")
    class Metadata(_message.Message):
        __slots__ = ("labels",)
        class LabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        LABELS_FIELD_NUMBER: _ClassVar[int]
        labels: _containers.ScalarMap[str, str]
        def __init__(self, labels: _Optional[_Mapping[str, str]] = ...) -> None: ...
    class Taint(_message.Message):
        __slots__ = ("key", "value", "effect")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        EFFECT_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        effect: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ..., effect: _Optional[str] = ...) -> None: ...
    class Spec(_message.Message):
        __slots__ = ("taints",)
        TAINTS_FIELD_NUMBER: _ClassVar[int]
        taints: _containers.RepeatedCompositeFieldContainer[Node.Taint]
        def __init__(self, taints: _Optional[_Iterable[_Union[Node.Taint, _Mapping]]] = ...) -> None: ...
    class Quantity(_message.Message):
        __slots__ = ("text",)
        TEXT_FIELD_NUMBER: _ClassVar[int]
        text: str
        def __init__(self, text: _Optional[str] = ...) -> None: ...
    class Status(_message.Message):
        __slots__ = ("capacity", "allocatable")
        class CapacityEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Node.Quantity
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Node.Quantity, _Mapping]] = ...) -> None: ...
        class AllocatableEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Node.Quantity
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Node.Quantity, _Mapping]] = ...) -> None: ...
        CAPACITY_FIELD_NUMBER: _ClassVar[int]
        ALLOCATABLE_FIELD_NUMBER: _ClassVar[int]
        capacity: _containers.MessageMap[str, Node.Quantity]
        allocatable: _containers.MessageMap[str, Node.Quantity]
        def __init__(self, capacity: _Optional[_Mapping[str, Node.Quantity]] = ..., allocatable: _Optional[_Mapping[str, Node.Quantity]] = ...) -> None: ...
    METADATA_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    metadata: Node.Metadata
    spec: Node.Spec
    status: Node.Status
    def __init__(self, metadata: _Optional[_Union[Node.Metadata, _Mapping]] = ..., spec: _Optional[_Union[Node.Spec, _Mapping]] = ..., status: _Optional[_Union[Node.Status, _Mapping]] = ...) -> None: ...

class Template(_message.Message):
    __slots__ = ("old", "new")
    OLD_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    old: Node
    new: Node
    def __init__(self, old: _Optional[_Union[Node, _Mapping]] = ..., new: _Optional[_Union[Node, _Mapping]] = ...) -> None: ...

class Tuning(_message.Message):
    __slots__ = ("threshold", "gpu_threshold", "old_unneeded", "old_unready", "old_provision", "all_or_nothing", "unneeded", "unready", "provision")
    class OldSpan(_message.Message):
        __slots__ = ("nanoseconds",)
        NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
        nanoseconds: int
        def __init__(self, nanoseconds: _Optional[int] = ...) -> None: ...
    class Span(_message.Message):
        __slots__ = ("seconds",)
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        seconds: int
        def __init__(self, seconds: _Optional[int] = ...) -> None: ...
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    GPU_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    OLD_UNNEEDED_FIELD_NUMBER: _ClassVar[int]
    OLD_UNREADY_FIELD_NUMBER: _ClassVar[int]
    OLD_PROVISION_FIELD_NUMBER: _ClassVar[int]
    ALL_OR_NOTHING_FIELD_NUMBER: _ClassVar[int]
    UNNEEDED_FIELD_NUMBER: _ClassVar[int]
    UNREADY_FIELD_NUMBER: _ClassVar[int]
    PROVISION_FIELD_NUMBER: _ClassVar[int]
    threshold: float
    gpu_threshold: float
    old_unneeded: Tuning.OldSpan
    old_unready: Tuning.OldSpan
    old_provision: Tuning.OldSpan
    all_or_nothing: bool
    unneeded: Tuning.Span
    unready: Tuning.Span
    provision: Tuning.Span
    def __init__(self, threshold: _Optional[float] = ..., gpu_threshold: _Optional[float] = ..., old_unneeded: _Optional[_Union[Tuning.OldSpan, _Mapping]] = ..., old_unready: _Optional[_Union[Tuning.OldSpan, _Mapping]] = ..., old_provision: _Optional[_Union[Tuning.OldSpan, _Mapping]] = ..., all_or_nothing: bool = ..., unneeded: _Optional[_Union[Tuning.Span, _Mapping]] = ..., unready: _Optional[_Union[Tuning.Span, _Mapping]] = ..., provision: _Optional[_Union[Tuning.Span, _Mapping]] = ...) -> None: ...

class TuningQuestion(_message.Message):
    __slots__ = ("id", "defaults")
    ID_FIELD_NUMBER: _ClassVar[int]
    DEFAULTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    defaults: Tuning
    def __init__(self, id: _Optional[str] = ..., defaults: _Optional[_Union[Tuning, _Mapping]] = ...) -> None: ...

class TuningAnswer(_message.Message):
    __slots__ = ("tuning",)
    TUNING_FIELD_NUMBER: _ClassVar[int]
    tuning: Tuning
    def __init__(self, tuning: _Optional[_Union[Tuning, _Mapping]] = ...) -> None: ...
