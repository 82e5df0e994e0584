"""The features that a kubelet declares and a pod needs (KEP-5328), as far as they bear on scheduling."""

from kubestow.api.pod import PodSpec
from kubestow.api.versions import Version, features_of

RESTART_ALL_CONTAINERS = "RestartAllContainersOnContainerExits"
_HOST_NETWORK_IN_USER_NAMESPACE = "UserNamespacesHostNetworkSupport"


def required_features(spec: PodSpec) -> tuple[str, ...]:
    rules = [rule.action for each in spec.init_containers + spec.containers for rule in each.restart_policy_rules]
    restarts = (RESTART_ALL_CONTAINERS,) if "RestartAllContainers" in rules else ()
    return (*restarts, _HOST_NETWORK_IN_USER_NAMESPACE) if spec.host_network and not spec.host_users else restarts


def default_features(kubelet: Version | None) -> tuple[str, ...]:
    """What a kubelet with its default gates declares."""
    return (RESTART_ALL_CONTAINERS,) if features_of(kubelet)[RESTART_ALL_CONTAINERS] else ()
