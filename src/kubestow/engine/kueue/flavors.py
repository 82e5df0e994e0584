"""A flavor for each resource of each pod set, and then their topology. Upstream: pkg/scheduler/flavorassigner."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from kubestow.api.kueue.objects import ClusterQueue, ResourceFlavor, ResourceGroup
from kubestow.api.kueue.queued import QueuedPodSet
from kubestow.api.pod import PodSpec
from kubestow.api.resources import PODS, Amounts, format_amount, pod_requests
from kubestow.api.selectors import equal_to, satisfies
from kubestow.api.taints import blocking
from kubestow.engine.kueue.queues import PodSetGrant, Queues
from kubestow.engine.kueue.quota import FlavorResource
from kubestow.engine.kueue.topology import TopologyDoesNotFit, assign_topology

_Choice = tuple[int, int]
"""The indexes of a group of pod sets and of a resource group."""


def demand(pod_sets: Iterable[QueuedPodSet], queue: ClusterQueue, excluded: Container[str] = ()) -> Amounts:
    covered = {name for group in queue.spec.resource_groups for name in group.covered_resources}
    total = Counter[str]()
    for each in pod_sets:
        requests = pod_requests(each.pod) | ({PODS: 1} if PODS in covered else {})
        counted = (name for name, amount in requests.items() if name in covered or (amount and name not in excluded))
        total.update({name: requests[name] * each.count for name in counted})
    return total


def mismatch(spec: PodSpec, flavor: ResourceFlavor) -> str:
    """Of the pod's selector and affinity, only the keys that the flavor has count."""
    if taints := blocking(flavor.spec.node_taints, spec.tolerations + flavor.spec.tolerations):
        return f"the taint {taints[0]} of flavor {flavor.name} is not tolerated"
    labels, required = flavor.spec.node_labels, spec.affinity.node_affinity.required
    terms = [each.match_expressions for each in required.node_selector_terms] if required else []
    selector = equal_to(spec.node_selector)
    if not any(satisfies(labels, (each for each in selector + term if each.key in labels)) for term in terms or [()]):
        return f"flavor {flavor.name} does not match the node selector or affinity"
    return ""


class FlavorAssigner:
    """`before_topology` is called before the nodes are looked at. Nothing stays reserved."""

    def __init__(
        self, queues: Queues, queue: ClusterQueue, pod_sets: Sequence[QueuedPodSet], before_topology: Callable[[], None]
    ) -> None:
        self._queues, self._queue, self._before_topology = queues, queue, before_topology
        self._quota = queues.quotas[queue.name]
        self._implies_topology = all(map(queues.levels, queue.flavor_names))
        groups = defaultdict(list)
        for each in pod_sets:
            groups[each.group or each].append(each)
        self._groups = list(groups.values())
        self.reasons: dict[str, None] = {}
        """Why flavors were passed over."""
        self.contended: set[FlavorResource] = set()
        """What it lacked only because others use it."""
        self.lacks_nodes = False
        self.lacks_coverage = False
        self.borrows = False

    def run(self) -> list[PodSetGrant] | None:
        """After a failure, Kueue tries again from the flavors behind those at which it had stopped."""
        starts: dict[_Choice, int] = {}
        tried = []
        while starts not in tried:
            tried.append(starts)
            grants, starts = self._assign(starts)
            if grants is not None and self._place(grants):
                return [grant for group in grants for grant in group]
        return None

    def _assign(self, starts: dict[_Choice, int]) -> tuple[list[list[PodSetGrant]] | None, dict[_Choice, int]]:
        grants = []
        following: dict[_Choice, int] = {}
        taken, resource_groups = Counter[FlavorResource](), self._queue.spec.resource_groups
        self.borrows = False
        for index, pod_sets in enumerate(self._groups):
            wanted = demand(pod_sets, self._queue, self._queues.excluded)
            flavors: dict[str, str] = {}
            if uncovered := sorted(set(wanted).difference(*(each.covered_resources for each in resource_groups))):
                self._note(pod_sets, f"no resource group covers {', '.join(uncovered)}")
                self.lacks_coverage = True
                return None, {}
            for number, group in enumerate(resource_groups):
                if not (own := {name: wanted[name] for name in group.covered_resources if name in wanted}):
                    continue
                flavor, end = self._choose(pod_sets, group, own, taken, starts.get((index, number), 0))
                if not flavor:
                    return None, following
                if end < len(group.flavors):
                    following[index, number] = end
                flavors |= dict.fromkeys(own, flavor)
            grants.append([self._grant(each, flavors) for each in pod_sets])
            for grant in grants[-1]:
                taken.update(grant.usage)
        return grants, following

    def _grant(self, pod_set: QueuedPodSet, flavors: dict[str, str]) -> PodSetGrant:
        wanted = demand([pod_set], self._queue, self._queues.excluded)
        usage = {FlavorResource(flavors[name], name): amount for name, amount in wanted.items()}
        return PodSetGrant(pod_set, {each.resource: each.flavor for each in usage} or flavors, usage)

    def _choose(
        self,
        pod_sets: list[QueuedPodSet],
        group: ResourceGroup,
        wanted: Amounts,
        taken: Counter[FlavorResource],
        start: int,
    ) -> tuple[str, int]:
        """The flavor, if any, and where the search has ended."""
        fitting: list[tuple[int, int, str]] = []
        for end, quotas in enumerate(group.flavors[start:], start + 1):
            flavor = self._queues.flavors[quotas.name]
            needs = {(of := FlavorResource(flavor.name, name)): taken[of] + amount for name, amount in wanted.items()}
            unsuitable = (self._topology_mismatch(each, flavor) or mismatch(each.pod.spec, flavor) for each in pod_sets)
            if reasons := list(filter(None, unsuitable))[:1] or self._shortfalls(needs):
                self._note(pod_sets, *reasons)
                continue
            height = max(self._quota.borrowing_height(of, amount) for of, amount in needs.items())
            fitting.append((height, end, flavor.name))
            if not height or self._queue.spec.flavor_fungibility.when_can_borrow != "TryNextFlavor":
                self.borrows |= height > 0
                return flavor.name, end
        self.borrows |= bool(fitting)
        return min(fitting)[2] if fitting else "", len(group.flavors)

    def _shortfalls(self, needs: dict[FlavorResource, int]) -> list[str]:
        for if_unused, words in ((True, "the queue can have at most {}"), (False, "{} is unused")):
            has = {of: max(0, self._quota.available(of, if_unused=if_unused)) for of in needs}
            if short := [of for of in needs if needs[of] > has[of]]:
                self.contended.update(() if if_unused else short)
                return [
                    f"insufficient quota for {of.resource} in flavor {of.flavor}: it needs "
                    f"{format_amount(of.resource, needs[of])}, and {words.format(format_amount(of.resource, has[of]))}"
                    for of in short
                ]
        return []

    def _topology_mismatch(self, pod_set: QueuedPodSet, flavor: ResourceFlavor) -> str:
        levels = self._queues.levels(flavor.name)
        if not pod_set.asks_for_topology:
            is_refused = levels and not self._implies_topology
            return f"flavor {flavor.name} is only for pods that ask for a topology" if is_refused else ""
        if not levels:
            return f"flavor {flavor.name} has no topology"
        missing = [each for each in pod_set.topology.levels if each not in levels]
        return f"the topology of flavor {flavor.name} has no level {missing[0]}" if missing else ""

    def _place(self, groups: list[list[PodSetGrant]]) -> bool:
        """Fill in the domains. Each group sees what those before it have taken."""
        placed: list[PodSetGrant] = []
        try:
            for grants in groups:
                if not self._place_group(sorted(grants, key=lambda each: -each.pod_set.count)):
                    return False
                for grant in grants:
                    self._queues.count_domains(grant, 1)
                    placed.append(grant)
            return True
        finally:
            for grant in placed:
                self._queues.count_domains(grant, -1)

    def _place_group(self, grants: list[PodSetGrant]) -> bool:
        """The workers come first."""
        queues, pod_sets, flavors = self._queues, [each.pod_set for each in grants], set(grants[0].flavors.values())
        if not (pod_sets[0].count and (pod_sets[0].asks_for_topology or self._implies_topology)):
            return True
        if len(flavors) != 1:
            self._note(pod_sets, f"a topology needs one flavor, and its requests give it {len(flavors)}")
            return False
        if len(grants) > 2 or (len(grants) == 2 and pod_sets[1].count != 1):
            self._note(pod_sets, "a group of pod sets must be one leader and its workers")
            return False
        if any(queues.checks[name].delays_topology for name in self._queue.checks_on(flavors) if name in queues.checks):
            return True
        self._before_topology()
        tree = queues.tree(flavors.pop())
        try:
            shares = assign_topology(tree, *pod_sets)
        except TopologyDoesNotFit as error:
            self._note(pod_sets, f"the topology of flavor {tree.flavor.name} does not fit: {error}")
            self.lacks_nodes = True
            return False
        grants[0].domains = [(tree.selector(each.domain), each.pods) for each in shares if each.pods]
        for leader in grants[1:]:
            leader.domains = [(tree.selector(each.domain), 1) for each in shares if each.leader]
        return True

    def _note(self, pod_sets: list[QueuedPodSet], *reasons: str) -> None:
        prefix = f"pod set {pod_sets[0].name}: " if len(self._groups) > 1 else ""
        self.reasons |= dict.fromkeys(prefix + each for each in reasons)
