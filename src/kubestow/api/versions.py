"""Kubernetes versions, and the one table of what differs between them."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple


class Version(NamedTuple):
    """A minor release. Patch releases are not told apart."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


DEFAULT_VERSION = Version(1, 34)

# The first row has every name, and each later row what its release changed. CamelCase names are feature gates with
# their defaults, which --feature-gates overrides. snake_case names are behaviours that no gate controls.
RELEASES: dict[Version, dict[str, bool]] = {
    Version(1, 32): {
        "DynamicResourceAllocation": True,
        "DRAAdminAccess": False,
        "DRAConsumableCapacity": False,
        "DRADeviceTaints": False,
        "DRAPartitionableDevices": False,
        "DRAPrioritizedList": False,
    },
    Version(1, 33): {},
    Version(1, 34): {
        "DRAAdminAccess": True,
        "DRAPrioritizedList": True,
    },
    Version(1, 35): {},
    Version(1, 36): {},
    Version(1, 37): {},
}


def parse_version(text: str) -> Version | None:
    """Reads `1.36`, and versions such as `v1.36.3-eks-1a2b3c`."""
    match = re.fullmatch(r"v?([0-9]{1,3})\.([0-9]{1,4})([.+-].*)?", text.strip())
    return Version(int(match[1]), int(match[2])) if match else None


@cache
def features_of(version: Version | None) -> Mapping[str, bool]:
    """The gates and behaviours of a release, or of the nearest one in the table."""
    newest = max(version or DEFAULT_VERSION, min(RELEASES))
    return {name: on for release, row in RELEASES.items() if release <= newest for name, on in row.items()}
