"""The pod fingerprint by which topology exporters say which pods a report covers."""

from collections.abc import Iterable

from xxhash import xxh64_hexdigest, xxh64_intdigest

FINGERPRINT = "nodeTopologyPodsFingerprint"
FINGERPRINT_METHOD = "nodeTopologyPodsFingerprintMethod"


def fingerprint(pods: Iterable[tuple[str, str]]) -> str:
    """The fingerprint of (namespace, name) pairs, in any order."""
    hashes = sorted(xxh64_intdigest(name.encode(), xxh64_intdigest(namespace.encode())) for namespace, name in pods)
    return "pfp0v001" + xxh64_hexdigest(b"".join(each.to_bytes(8, "little") for each in hashes))
