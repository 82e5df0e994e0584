"""A plugin's entry in `pluginConfig`."""

from collections.abc import Iterator
from typing import Any, Self

import msgspec

from kubestow.api.errors import InputError
from kubestow.api.meta import Struct, convert
from kubestow.engine.framework.interface import PluginSettings


class Arguments(Struct, frozen=True):
    api_version: str = ""
    kind: str = ""

    @classmethod
    def of(cls, settings: PluginSettings) -> Self:
        arguments = convert(settings.args, cls)
        # Arguments embed pod types, which ignore the fields that they do not know.
        if path := next(_unknown_fields(settings.args, arguments), None):
            raise InputError(f"unknown field `{path.removeprefix('.')}`")
        return arguments


def _unknown_fields(written: Any, read: object) -> Iterator[str]:
    if isinstance(read, Struct) and not isinstance(written, Struct):
        names = {field.encode_name: field.name for field in msgspec.structs.fields(read)}
        for key, value in written.items():
            inner = _unknown_fields(value, getattr(read, names[key])) if key in names else [""]
            yield from (f".{key}{path}" for path in inner)
    elif isinstance(read, tuple):
        for index, pair in enumerate(zip(written, read, strict=True)):
            yield from (f"[{index}]{path}" for path in _unknown_fields(*pair))
