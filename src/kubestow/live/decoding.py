"""Objects from the API server as slim structs."""

from msgspec import Raw

from kubestow.api import kinds
from kubestow.api.kind import Kind
from kubestow.api.meta import Object, Struct
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.policy import Controller
from kubestow.api.quantity import Quantity
from kubestow.api.resources import MOST, amount_of, quantities
from kubestow.api.selectors import LabelSelector
from kubestow.manifests.apiserver.validation import InvalidObject, check_stored
from kubestow.manifests.decode.decoder import decode_as
from kubestow.manifests.decode.interning import Interner, without_last_applied
from kubestow.manifests.registry import Registry

CONTROLLER_KINDS = Registry().controller_kinds
"""These are read as `Controller`s, without their pod templates."""
_INTERNED_PARTS = 4096
"""Few, as they outlive their pods. Replicas are listed together, and created together."""


class _ControllerSpec(Struct, frozen=True):
    selector: LabelSelector | None = None


class _SelectingWorkload(Object, frozen=True):
    spec: _ControllerSpec = _ControllerSpec()


def _within_limits(node: Node) -> Node:
    """A virtual node may claim any amount, and one that is left out would halt the autoscaler."""

    def capped(resources: dict[str, Quantity]) -> dict[str, Quantity]:
        return resources | quantities({name: MOST for name, each in resources.items() if amount_of(name, each) > MOST})

    status = node.status
    return node.replace(status=status.replace(capacity=capped(status.capacity), allocatable=capped(status.allocatable)))


class Decoding:
    """Reads one kind. An object that cannot be used raises ValueError or msgspec.DecodeError."""

    def __init__(self, kind: Kind[Object]) -> None:
        self._kind = kind
        self._is_controller = kind in Registry().controller_kinds
        self._struct = kind.struct
        if self._is_controller:
            # A custom resource's `spec.selector` can have any shape.
            self._struct = _SelectingWorkload if kind in kinds.BUILT_IN else Object
        self._interner = Interner(_INTERNED_PARTS)

    def __call__(self, raw: Raw, version: str) -> Object:
        # A stored budget's status is real even when it is all zeros.
        conversion = None if self._kind is kinds.POD_DISRUPTION_BUDGET else self._kind.versions[version]
        try:
            found = decode_as(self._struct, raw, conversion)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
            raise ValueError(f"it has an unexpected shape: {error!r}") from None
        if isinstance(found, Node):
            found = _within_limits(found)
        meta = without_last_applied(found.metadata)
        try:
            check_stored(found)
        except InvalidObject as error:
            raise ValueError(str(error)) from None
        if isinstance(found, Pod):
            return self._interner.pod(meta, found.spec, found.status)
        if self._is_controller:
            selector = found.spec.selector if isinstance(found, _SelectingWorkload) else None
            return Controller(meta, self._kind.qualified_name, selector)
        return found if meta is found.metadata else found.replace(metadata=meta)
