"""The version and the declared features of a new node's kubelet."""

from collections.abc import Iterable

from kubestow.api.declared_features import default_features
from kubestow.api.node import Node, NodeStatus, NodeSystemInfo
from kubestow.api.versions import Version


def with_newest_kubelet(status: NodeStatus, members: Iterable[Node]) -> NodeStatus:
    """A group that is being upgraded makes nodes of its newest version. They declare what all such members do."""
    versions = [(each.kubelet_version, each.status) for each in members]
    newest = max((version for version, _ in versions if version), default=None)
    peers = [each for version, each in versions if version == newest]
    features = tuple(
        name for name in peers[0].declared_features if all(name in each.declared_features for each in peers)
    )
    return status.replace(node_info=peers[0].node_info, declared_features=features)


def with_expected_kubelet(status: NodeStatus, declared: Node, seen: Node, control_plane: Version | None) -> NodeStatus:
    """As declared, else as seen, else a default kubelet of the control plane's version."""
    version = declared.kubelet_version or seen.kubelet_version or control_plane
    features = declared.status.declared_features
    if not features and seen.kubelet_version in (version, None):
        features = seen.status.declared_features
    # Only a node that has run shows that it declares nothing.
    if not features and not (seen.kubelet_version and seen.kubelet_version == version):
        features = default_features(version)
    return status.replace(node_info=NodeSystemInfo(f"v{version}" if version else ""), declared_features=features)
