"""A plugin's entry in `pluginConfig`."""

from typing import Self

from kubestow.api.meta import Struct, convert
from kubestow.engine.framework.interface import Settings


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    api_version: str = ""
    kind: str = ""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return convert(settings.args, cls) if settings.args else cls()
