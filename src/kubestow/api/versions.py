"""Kubernetes versions, and the one table of what differs between them."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from kubestow.api.errors import InputError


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
        "ImageVolume": False,
        "InPlacePodLevelResourcesVerticalScaling": False,
        "InPlacePodVerticalScaling": False,
        "MaxUnavailableStatefulSet": False,
        "NodeDeclaredFeatures": False,
        "PodLevelResourceManagers": False,
        "PodLevelResources": False,
        "PodLevelResourcesFixDefaulting": False,
        "PodLevelResourcesFixKubeletQOSClass": False,
        "PodTopologyLabelsAdmission": False,
        "RestartAllContainersOnContainerExits": False,
        "StatefulSetRecreateStrategy": False,
        "StorageCapacityScoring": False,
        "TaintTolerationComparisonOperators": False,
        "VolumeLimitScaling": False,
        "balance_scores_the_change": False,
        "balance_skips_best_effort": False,
        "device_hints_from_own_numa_nodes": False,
        "image_volumes_raise_ceiling": False,
        "image_volumes_score": False,
        "kubelet_has_pod_level_managers": False,
        "exclusive_volume_message_counts_nodes": False,
        "pre_filter_keeps_nomination": False,
        "resize_compares_pod_totals": False,
        "sidecars_hold_host_ports": False,
        "taint_message_is_generic": False,
        "volume_affinity_message_names_volume": False,
        "DRADerivedAttributes": False,
        "DRADeviceBindingConditions": False,
        "DRADeviceCompatibilityGroups": False,
        "DRADeviceTaintRules": True,  # before 1.35, DRADeviceTaints alone decides
        "DRAExtendedResource": False,
        "DRAListTypeAttributes": False,
        "DRANodeAllocatableResources": False,
        "DRAResourceClaimDeviceStatus": False,
        "DRAWorkloadResourceClaims": False,
        "dra_all_needs_a_device": False,
        "dra_capacity_steps_may_be_fractions": False,
        "dra_claims_count_as_extended_resources": False,
        "dra_sorts_pools": False,
        "dra_checks_capacity_of_chosen_device": False,
        "dra_reuses_init_container_devices": False,
        "dra_scores": False,
        "dra_validates_pools": False,
        "dra_all_works_in_any_subrequest": False,
        "dra_request_takes_a_device_once": False,
        "dra_timeout_is_an_error": False,
        "dra_all_includes_full_devices": False,
        "dra_counters_are_exact": False,
        "dra_counters_keep_to_their_nodes": False,
        "dra_distinct_attribute_is_exact": False,
        "dra_selector_errors_name_the_device": False,
    },
    Version(1, 33): {
        "DRAResourceClaimDeviceStatus": True,
        "dra_all_needs_a_device": True,
        "InPlacePodVerticalScaling": True,
        "balance_skips_best_effort": True,
        "volume_affinity_message_names_volume": True,
    },
    Version(1, 34): {
        "DRAAdminAccess": True,
        "DRAPrioritizedList": True,
        "PodLevelResources": True,
        "exclusive_volume_message_counts_nodes": True,
        "pre_filter_keeps_nomination": True,
        "sidecars_hold_host_ports": True,
        "taint_message_is_generic": True,
    },
    Version(1, 35): {
        "DRADeviceTaintRules": False,
        "dra_checks_capacity_of_chosen_device": True,
        "dra_reuses_init_container_devices": True,
        "dra_claims_count_as_extended_resources": True,
        "dra_scores": True,
        "dra_validates_pools": True,
        "ImageVolume": True,
        "PodTopologyLabelsAdmission": True,
    },
    Version(1, 36): {
        "DRAConsumableCapacity": True,
        "DRADeviceBindingConditions": True,
        "DRADeviceTaints": True,
        "DRAExtendedResource": True,
        "DRAPartitionableDevices": True,
        "dra_all_works_in_any_subrequest": True,
        "dra_request_takes_a_device_once": True,
        "dra_sorts_pools": True,
        "dra_timeout_is_an_error": True,
        "InPlacePodLevelResourcesVerticalScaling": True,
        "NodeDeclaredFeatures": True,
        "RestartAllContainersOnContainerExits": True,
        "balance_scores_the_change": True,
        "device_hints_from_own_numa_nodes": True,
        "image_volumes_score": True,
        "kubelet_has_pod_level_managers": True,
    },
    Version(1, 37): {
        "DRADeviceTaintRules": True,
        "dra_all_includes_full_devices": True,
        "dra_capacity_steps_may_be_fractions": True,
        "dra_counters_are_exact": True,
        "dra_counters_keep_to_their_nodes": True,
        "dra_distinct_attribute_is_exact": True,
        "dra_selector_errors_name_the_device": True,
        "MaxUnavailableStatefulSet": True,
        "PodLevelResourcesFixDefaulting": True,
        "PodLevelResourcesFixKubeletQOSClass": True,
        "StorageCapacityScoring": True,
        "VolumeLimitScaling": True,
        "image_volumes_raise_ceiling": True,
        "resize_compares_pod_totals": True,
    },
}


def parse_version(text: str) -> Version | None:
    """Reads `1.36`, and versions such as `v1.36.3-eks-1a2b3c`."""
    match = re.fullmatch(r"v?([0-9]{1,3})\.([0-9]{1,4})([.+-].*)?", text.strip())
    return Version(int(match[1]), int(match[2])) if match else None


def required_version(text: str) -> Version:
    """As `parse_version`, for what a user wrote. Raises InputError."""
    version = parse_version(text)
    if not version or version.major != 1:
        raise InputError(f"{text!r} is not a Kubernetes version; write one such as {max(RELEASES)}")
    return version


def newest_version(texts: Iterable[str]) -> Version | None:
    return max(filter(None, map(parse_version, set(texts))), default=None)


def version_warnings(version: Version | None) -> list[str]:
    if not version or version in RELEASES:
        return []
    nearest = max(RELEASES) if version > max(RELEASES) else min(RELEASES)
    return [f"Kubernetes {version} is not modelled, so the rules of {nearest} are used"]


@cache
def features_of(version: Version | None) -> Mapping[str, bool]:
    """The gates and behaviours of a release, or of the nearest one in the table."""
    newest = max(version or DEFAULT_VERSION, min(RELEASES))
    return {name: on for release, row in RELEASES.items() if release <= newest for name, on in row.items()}
