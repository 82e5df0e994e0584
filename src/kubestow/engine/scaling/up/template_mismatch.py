"""Finding the pods for which a template is wrong, from the nodes that a scale-up really added."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np

from kubestow.api.meta import ObjectMeta, digest
from kubestow.api.node_group import NodeGroup, NodeGroupSpec
from kubestow.api.pod import Pod, Volume
from kubestow.api.pod_traits import without_pod_affinity
from kubestow.api.scheduler_config import PluginEntry, PluginSet, Profile
from kubestow.engine.framework.interface import Filter, Plugin
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.scaling.groups.members import observe
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.templates import make_template
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes, group_of_added
from kubestow.engine.scaling.up.unknowns import UnknownLabelsFilter
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot

MISMATCH = "it did not fit the nodes that were added for it, so the group's template is wrong"


class TemplateMismatchFilter(Plugin):
    """Keeps a pod off the new and upcoming nodes of the groups whose templates are known to be wrong for it."""

    name = "TemplateMismatch"
    reads = ("namespace", "spec")

    def __init__(self, mismatches: Mapping[str, Sequence[str]], node_groups: NodeGroups) -> None:
        self._mismatches, self._node_groups = mismatches, node_groups

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        if not (groups := self._mismatches.get(needs_digest(pod.pod))):
            return None
        rejected = np.zeros(snapshot.size, bool)
        rejected[[row for name, row in snapshot.rows.items() if self._template_group(name) in groups]] = True
        return Fixed({MISMATCH: rejected}, lambda row: (MISMATCH, "correct the template"))

    def _template_group(self, node: str) -> str | None:
        """The group whose template stands for the node, unless the node is ready."""
        if node not in self._node_groups.nodes:
            return group_of_added(node)
        group = self._node_groups.group_of.get(node)
        return group.name if group and node in self._node_groups.upcoming else None


def with_template_filters(
    handle: Handle, mismatches: Mapping[str, Sequence[str]], node_groups: NodeGroups, running: Iterable[Pod] = ()
) -> Handle:
    """With the filters for wrong or incomplete templates, where a pending pod or one of `running` needs them."""
    if mismatches:
        handle = _with_filter(handle, TemplateMismatchFilter(mismatches, node_groups))
    cluster, unknown = node_groups.cluster, UnknownLabelsFilter(node_groups)
    if unknown.concerns(chain(cluster.pending.values(), running, *(each.new for each in cluster.rollouts))):
        handle = _with_filter(handle, unknown)
    return handle


def _with_filter(handle: Handle, plugin: Plugin) -> Handle:
    """The filter is no plugin of the scheduler, so it also runs in profiles that disable `*`."""

    def enabling(profile: Profile) -> Profile:
        filters = profile.plugins.get("filter", PluginSet())
        filters = filters.replace(enabled=(*filters.enabled, PluginEntry(plugin.name)))
        return profile.replace(plugins=profile.plugins | {"filter": filters})

    configured = copy.copy(handle)
    configured.config = handle.config.replace(profiles=tuple(map(enabling, handle.config.profiles)))
    return configured.with_plugins(plugin)


def _alone(pod: Pod) -> Pod:
    """Without pod affinity and spreading, and without volumes that any node can mount."""
    volumes = tuple(each for each in pod.spec.volumes if each != Volume(each.name))
    return without_pod_affinity(pod.replace(spec=pod.spec.replace(volumes=volumes)))


def needs_digest(pod: Pod) -> str:
    """Equal for pods that ask the same of an empty node."""
    return digest((pod.namespace, _alone(pod).spec))


def fitting_none(
    pods: Sequence[Pod], members: Sequence[NodeInfo], node_groups: NodeGroups, handle: Handle
) -> list[Pod]:
    """The pods that none of these members would take even if it were empty."""
    shared = {key: each for key, each in node_groups.cluster.slices.items() if not each.spec.node_name}
    counts, cluster, options = NodeCounts(), node_groups.cluster, node_groups.options
    for member in members:
        group = node_groups.group_of[member.name]
        itself = NodeGroup(ObjectMeta(group.name), NodeGroupSpec(node_selector=member.node.labels))
        observed = observe([member], {}, cluster, options)
        if template := make_template(itself, observed, node_groups.other_nodes, cluster, options):
            counts[Offering(group, template, {})] = 1
    with handle.using(
        Snapshot(dataclasses.replace(node_groups.cluster, nodes={}, bound={}, pending={}, slices=shared))
    ):
        add_nodes(counts, handle)
        return [pod for pod in pods if not handle.filter(handle.snapshot.pod_info(_alone(pod))).feasible.any()]
