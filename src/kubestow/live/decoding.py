"""Objects from the API server as slim structs."""

import msgspec
from msgspec import Raw

from kubestow.api import kinds
from kubestow.api.kind import Kind
from kubestow.api.meta import Object, Struct, convert
from kubestow.api.pod import Pod
from kubestow.api.policy import Controller
from kubestow.api.selectors import LabelSelector
from kubestow.kube.client import decoder
from kubestow.manifests.apiserver.validation import InvalidObject, check_stored
from kubestow.manifests.decode.decoder import without_nulls
from kubestow.manifests.decode.interning import Interner, without_last_applied

CONTROLLER_KINDS = (kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.REPLICATION_CONTROLLER, kinds.JOB)
"""These are read as `Controller`s, without their pod templates."""


class _ControllerSpec(Struct, frozen=True):
    selector: LabelSelector | None = None


class _Workload(Object, frozen=True):
    spec: _ControllerSpec = _ControllerSpec()


class Decoding:
    """Reads one kind. An object that cannot be used raises ValueError or msgspec.DecodeError."""

    def __init__(self, kind: Kind[Object]) -> None:
        self._kind = kind
        self._struct = _Workload if kind in CONTROLLER_KINDS else kind.struct
        self._decode = decoder(self._struct)
        self._sharing = Interner()

    def __call__(self, raw: Raw, version: str) -> Object:
        found = self._typed(raw, version)
        meta = without_last_applied(found.metadata)
        try:
            check_stored(found)
        except InvalidObject as error:
            raise ValueError(str(error)) from None
        if isinstance(found, Pod):
            return self._sharing.pod(meta, found.spec, found.status)
        if isinstance(found, _Workload):
            return Controller(meta, self._kind.name, found.spec.selector)
        return found if meta is found.metadata else found.replace(metadata=meta)

    def _typed(self, raw: Raw, version: str) -> Object:
        # A stored budget's status is real even when it is all zeros.
        upgrade = None if self._kind is kinds.POD_DISRUPTION_BUDGET else self._kind.versions[version]
        if not upgrade:
            try:
                return self._decode(raw)
            except msgspec.ValidationError:
                pass  # Go writes null for some empty fields.
        value = without_nulls(msgspec.json.decode(raw))
        if upgrade:
            upgrade(value)
        return convert(value, self._struct)
