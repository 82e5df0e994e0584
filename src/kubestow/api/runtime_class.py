"""RuntimeClass, `node.k8s.io/v1`."""

from kubestow.api.meta import Object, Struct
from kubestow.api.quantity import Quantity
from kubestow.api.taints import Toleration


class Overhead(Struct, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Struct, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()
