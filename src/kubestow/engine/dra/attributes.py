"""Which attributes of devices the claims so far can tell apart. Real devices all differ, if only in a UUID."""

from collections.abc import Iterable

from kubestow.api.dra import DeviceAttribute, DeviceSelector
from kubestow.engine.dra.selectors import names_read_by

Aliases = dict[str, str]
"""For the devices of one node: what stands for each string that is only compared."""


class AttributesRead:
    """By name, without the domain."""

    def __init__(self) -> None:
        self._selected: set[str] | None = set()
        """Those that selectors read. None if that may be any."""
        self._compared: set[str] = set()

    def add(self, selectors: Iterable[DeviceSelector], compared: Iterable[str] = ()) -> bool:
        """`compared` are the attributes of constraints. Returns whether more is read than before."""
        if self._selected is None:
            return False
        before = len(self._selected), len(self._compared)
        self._compared.update(map(_name, compared))
        for selector in selectors:
            if (names := names_read_by(selector.cel.expression)) is None:
                self._selected = None
                return True
            self._selected |= names
        return before != (len(self._selected), len(self._compared))

    def of(self, attributes: dict[str, DeviceAttribute], aliases: Aliases | None) -> dict[str, DeviceAttribute]:
        """Those that are read. A constraint only asks which strings are equal, so `aliases` replace them."""
        if self._selected is None:
            return attributes
        kept = {}
        for qualified, attribute in attributes.items():
            if (name := _name(qualified)) in self._selected:
                kept[qualified] = attribute
            elif name in self._compared:
                kept[qualified] = attribute if aliases is None else _aliased(attribute, aliases)
            elif _may_be_invalid(attribute):
                kept[qualified] = attribute
        return kept


def _aliased(attribute: DeviceAttribute, aliases: Aliases) -> DeviceAttribute:
    def alias(value: str) -> str:
        return aliases.setdefault(value, str(len(aliases)))

    if attribute.string is None and not attribute.strings:
        return attribute
    string = None if attribute.string is None else alias(attribute.string)
    return attribute.replace(string=string, strings=tuple(map(alias, attribute.strings)))


def _name(qualified: str) -> str:
    return qualified.rpartition("/")[2]


def _may_be_invalid(attribute: DeviceAttribute) -> bool:
    """A device with an invalid attribute fails every selector."""
    plain = attribute.string is not None or attribute.integer is not None or attribute.boolean is not None
    return attribute.version is not None or not plain
