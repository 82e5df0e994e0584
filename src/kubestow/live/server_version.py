"""The version of a live cluster's control plane."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

import msgspec

from kubestow.api.versions import Version, parse_version, version_warnings
from kubestow.kube.client import Client
from kubestow.kube.errors import KubeError

log = logging.getLogger(__name__)

POLL_SECONDS = 30


class _Info(msgspec.Struct, rename="camel"):
    git_version: str = ""
    emulation_major: str = ""
    emulation_minor: str = ""


async def server_version(client: Client) -> Version | None:
    """None if the server does not say. With `--emulated-version` it behaves as the release that it emulates."""
    try:
        info = msgspec.convert(await client.request("GET", "/version"), _Info)
    except (KubeError, msgspec.ValidationError):
        return None
    return parse_version(f"{info.emulation_major}.{info.emulation_minor}") or parse_version(info.git_version)


class VersionPoller:
    """Follows upgrades. A `given` version is final, and `fallback` serves until the server has told its own."""

    def __init__(self, client: Client, given: Version | None, fallback: Callable[[], Version | None]) -> None:
        self._client, self._given, self._fallback = client, given, fallback
        self._served: Version | None = None
        self.version = given
        self.polled = asyncio.Event()

    async def run(self) -> NoReturn:
        while True:
            if not self._given:
                self._served = await server_version(self._client) or self._served
            version = self._given or self._served or self._fallback()
            if version and (version != self.version or not self.polled.is_set()):
                log.info("Using the rules of this Kubernetes version", extra={"version": str(version)})
                for warning in version_warnings(version):
                    log.warning(warning)
            self.version = version or self.version
            self.polled.set()
            await asyncio.sleep(POLL_SECONDS)
