"""Whether a CEL expression selects a device, and whether a slice or a device selects a node.

Devices that look the same to an expression share one evaluation.
"""

from functools import lru_cache

from kubestow.api.dra import Device, ResourceSliceSpec
from kubestow.api.meta import signature
from kubestow.api.node import Node
from kubestow.engine.dra.cel.errors import SelectorError

_REMEMBERED_VERDICTS = 1 << 14


def selects(expression: str, driver: str, device: Device) -> bool:
    return _selector(expression)(driver, device)


def names_read_by(expression: str) -> set[str] | None:
    """The attributes and capacities that it can see, without domains. None if that may be any."""
    return _selector(expression).names


def reaches(listed: Device | ResourceSliceSpec, node: Node) -> bool:
    if listed.node_name:
        return listed.node_name == node.name
    return listed.all_nodes or bool(listed.node_selector and listed.node_selector.matches(node.name, node.labels))


class _Selector:
    def __init__(self, expression: str) -> None:
        from kubestow.engine.dra.cel.program import CompiledSelector  # slow to import, and rarely needed

        self._program = CompiledSelector(expression)
        self.names = self._program.names
        self._verdicts: dict[bytes, bool | SelectorError] = {}

    def __call__(self, driver: str, device: Device) -> bool:
        attributes, capacity = device.attributes, device.capacity
        # Real devices have serial numbers, and would all differ if those were not left out.
        if (names := self.names) is not None:
            attributes = {name: each for name, each in attributes.items() if name.rpartition("/")[2] in names}
            capacity = {name: each for name, each in capacity.items() if name.rpartition("/")[2] in names}
        key = signature((driver, attributes, capacity, device.allow_multiple_allocations))
        if (verdict := self._verdicts.get(key)) is None:
            if len(self._verdicts) >= _REMEMBERED_VERDICTS:
                self._verdicts.clear()
            try:
                verdict = self._program.run(driver, device)
            except SelectorError as error:
                verdict = error
            self._verdicts[key] = verdict
        if isinstance(verdict, SelectorError):
            raise verdict.with_traceback(None)
        return verdict


_selector = lru_cache(maxsize=1024)(_Selector)
