"""A cloud that misbehaves, and that judges each call by the true state, which the autoscaler does not see.

Three things it does not do, as no autoscaler could be safe then. It shows a change within the settle time. A machine
does not register between the call to delete it and that call's effect. And of the machines that a withdrawn request has
just started, unlisted, none has a node yet: those are deleted before any other.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from kubestow.api.node_group import NodeTemplate
from kubestow.autoscaler.provider import Busy, Machine, NoAnswer, Provider, ProviderError, ProviderGroup
from tests.autoscaler.simulation.cluster import app_of, node_of_kind

PROVISION_SECONDS, REPLACED_AFTER = 420, 300
SHORTAGES = ("absent", "reported", "failed", "mute", "replaced")
"""No machine is made; none is, and the group says why; machines fail; never register; are replaced for that."""


@dataclass(eq=False)
class Instance:
    name: str
    failed: bool = False
    registered: bool = False
    doomed: bool = False


@dataclass(eq=False)
class Unit:
    """One of a target size."""

    asked: float
    instance: Instance | None = None


@dataclass(eq=False)
class Group:
    name: str
    kind: str
    opt_in: str
    """The most that its NodeGroup allows: "", "scaleUp" or "scaleDown"."""
    shortage: str
    recovers: bool
    ignores_marks: bool
    consolidates: bool = False
    units: list = field(default_factory=list)
    ending: list = field(default_factory=list)
    ghosts: list = field(default_factory=list)
    error: str = ""
    listing: str = "true"
    shown_number: int = -1
    shown: tuple = (0, (), "")
    """The target size, the instances and the error, as the provider's late view has them."""

    @property
    def instances(self):
        return [each.instance for each in self.units if each.instance]


class Cloud:
    def __init__(self, world, random, groups):
        self.world, self.random, self.groups, self.loop = world, random, {g.name: g for g in groups}, world.loop
        self.lag, self.ending_seconds = random.choice([0, 0, 10, 40]), random.choice([1, 30, 300])
        self.tells_states, self.remembers_nodes, self.knows_nodes = (random.random() < 0.5 for _ in range(3))
        self.violations, self.seen = [], Counter()
        self.late_units = Counter()
        """By kind: what calls that have not taken effect yet will add."""
        self._numbers = itertools.count()

    def publish(self, group, *, at_once=False):
        def show():
            if number > group.shown_number:
                group.shown_number, group.shown = number, view

        number = next(self._numbers)
        listed = [(each, False) for each in group.instances + group.ghosts] + [(each, True) for each in group.ending]
        view = len(group.units), [(e.name, e.failed, e.registered, ending) for e, ending in listed], group.error
        show() if at_once or not self.lag else self.loop.call_later(self.lag, show)

    def add_running(self, group, created):
        instance = Instance(f"{group.name}-{next(self._numbers)}", registered=True)
        group.units.append(Unit(float("-inf"), instance))
        self.world.add_node(instance.name, group.kind, created)
        self.publish(group, at_once=True)

    def grow(self, group, count):
        group.error = ""
        for _ in range(count):
            group.units.append(unit := Unit(self.loop.time()))
            self.loop.call_later(self.random.choice([0, 20, 100]), self.launch, group, unit)
        self.publish(group)

    def launch(self, group, unit):
        if unit not in group.units or unit.instance:
            return
        if group.shortage in ("absent", "reported"):
            group.error = "out of stock" if group.shortage == "reported" else ""
        else:
            instance = unit.instance = Instance(f"{group.name}-{next(self._numbers)}", group.shortage == "failed")
            if not group.shortage:
                self.loop.call_later(self.random.uniform(20, 150), self._register, group, instance)
            elif group.shortage == "replaced":
                self.loop.call_later(REPLACED_AFTER, self.replace, group, instance)
        self.publish(group)

    def _register(self, group, instance):
        if instance in group.instances and not instance.doomed:
            instance.registered = True
            self.world.add_node(instance.name, group.kind)
            self.publish(group)

    def recover(self, group):
        group.shortage = group.error = ""
        for unit in group.units:
            self.launch(group, unit)
        self.publish(group)

    def replace(self, group, instance):
        """The cloud's own doing: a health check, or a spot instance that is taken back."""
        for unit in [each for each in group.units if each.instance is instance]:
            self.seen["replaced"] += 1
            unit.instance = None
            if instance.registered:
                unit.asked = self.loop.time()
            self._end(group, instance)
            self.launch(group, unit)

    def _end(self, group, instance):
        self.world.remove_node(instance.name)
        if group.listing == "ghosts":
            group.ghosts.append(instance)
        self.publish(group)

    def set_listing(self, group, listing):
        group.listing, group.ghosts = listing, []
        self.publish(group)

    def delete(self, group, name):
        owner = next((g for g in self.groups.values() if any(each.name == name for each in g.instances)), None)
        if owner and not group.ignores_marks:
            self._remove(owner, next(each for each in owner.units if each.instance and each.instance.name == name))
        elif group.units and (owner or any(each.name == name for each in group.ending)):
            self._remove(group, group.units[0])  # the size falls, and the oldest machine goes

    def withdraw(self, group, count):
        units = sorted(group.units, key=lambda e: (bool(e.instance), bool(e.instance and e.instance.registered)))
        for unit in units[:count]:
            self._remove(group, unit)

    def _remove(self, group, unit):
        def ended():
            self._check_drained(instance)
            group.ending.remove(instance)
            self._end(group, instance)

        group.units.remove(unit)
        instance = unit.instance
        self.seen["withdrawn" if not instance else "node deleted" if instance.registered else "stuck deleted"] += 1
        if instance:
            if instance.registered and group.opt_in != "scaleDown":
                self.violations.append(f"no opt-in: {instance.name} was removed")
            self._check_drained(instance)
            group.ending.append(instance)
            self.loop.call_later(self.ending_seconds, ended)
        self.publish(group)

    def _check_drained(self, instance):
        if pods := self.world.pods_on(instance.name):
            self.violations.append(f"undrained: {instance.name} was removed with {pods[0].name}")

    def check_purchase(self, group, count):
        """Each large pod that waits needs one node, and the small ones need one between them."""
        now, pods = self.loop.time(), [pod for pod in self.world.pending(group.kind) if not pod.terminating]
        wanted = sum(app_of(pod)[1] == "large" for pod in pods) or len(pods[:1])
        wanted += self._replaceable(group)
        coming = self.late_units[group.kind] + sum(
            now - unit.asked < PROVISION_SECONDS
            and not (unit.instance and (unit.instance.registered or unit.instance.failed or unit.instance.doomed))
            for each in self.groups.values()
            if each.kind == group.kind and each.opt_in and not (each.error or each.shown[2])
            for unit in each.units
        )
        self.seen["bought"] += count
        if not group.opt_in:
            self.violations.append(f"no opt-in: {group.name} was scaled up")
        elif count > wanted - coming and now - self.world.last_relief > 5:
            self.violations.append(f"bought twice: {count} of {group.name} for {wanted} wanted, with {coming} coming")

    def _replaceable(self, group):
        """The busy nodes of dearer groups that consolidate, less the idle ones that could stand in for them."""
        groups, nodes, pods_on = list(self.groups.values()), self.world.nodes, self.world.pods_on
        dearer = [each for each in groups[groups.index(group) + 1 :] if each.consolidates and each.kind == group.kind]
        busy = sum(bool(pods_on(each.name)) for other in dearer for each in other.instances)
        idle = sum(
            each.name in nodes and not (pods_on(each.name) or nodes[each.name].spec.taints) for each in group.instances
        )
        return max(0, busy - idle) if group.opt_in == "scaleDown" else 0


class Unreliable(Provider):
    """`step` is as for the API server. `fault` picks one of its arguments, or more often none."""

    def __init__(self, cloud, step, fault):
        self._cloud, self._step, self._fault = cloud, step, fault

    async def groups(self, nodes):
        with self._step(fails=False):
            if self._fault("unreadable"):
                raise NoAnswer("the deadline has passed")
            return [self._group(each, nodes) for each in self._cloud.groups.values()]

    def _group(self, group, nodes):
        cloud, (target, listed, error) = self._cloud, group.shown
        others = [each for other in cloud.groups.values() if other.listing == "true" for each in other.shown[1]]
        listed = {
            "nothing": [],
            "half": listed[1::2],
            "twice": [*listed, *listed],
            "foreign": [*listed, *[each for each in others if each[0] in nodes][:1]],
        }.get(group.listing, listed)
        machines = tuple(
            Machine(
                id=f"sim://{name}",
                node=name if name in nodes or (registered and cloud.remembers_nodes) else None,
                deleting=ending and cloud.tells_states,
                error="out of stock" if failed else "",
            )
            for name, failed, registered, ending in listed
        )
        return ProviderGroup(
            id=group.name,
            min_size=0,
            max_size=12,
            target_size=target,
            machines=machines,
            template=_TEMPLATES[group.kind],
            error=error,
            no_removal="it ignores marks" if group.ignores_marks else "",
        )

    async def group_of(self, node):
        with self._step(fails=False):
            group = self._cloud.groups.get(node.name.partition("-")[0])
            if not group:
                raise ProviderError("wrong providerID")
            return group.name if self._cloud.knows_nodes else None

    async def resize(self, group, change):
        cloud, own = self._cloud, self._cloud.groups[group.id]
        with self._step(write=True, fails=False):
            if change < 0:
                return self._call(own, lambda: cloud.withdraw(own, -change), "lost")

            def grow():
                cloud.late_units[own.kind] -= change
                cloud.grow(own, change)

            def accepted():
                cloud.late_units[own.kind] += change

            cloud.check_purchase(own, change)
            return self._call(own, grow, "lost", "late", accepted=accepted)

    async def delete(self, group, machines):
        cloud, own = self._cloud, self._cloud.groups[group.id]
        names = [each.id.removeprefix("sim://") for each in machines]

        def delete():
            for name in names:
                cloud.delete(own, name)

        def accepted():
            for each in own.instances:
                each.doomed |= each.name in names and not own.ignores_marks

        with self._step(write=True, fails=False):
            return self._call(own, delete, "lost", "late", "ignored", accepted=accepted)

    def _call(self, group, act, *faults, accepted=lambda: None):
        fault = self._fault("throttled", "refused", "failed after acting", "unanswered after acting", *faults)
        if fault in ("throttled", "refused", "lost"):
            raise {"throttled": Busy, "refused": ProviderError, "lost": NoAnswer}[fault](fault)
        if fault == "ignored":
            return
        accepted()
        self._cloud.loop.call_later(30, act) if fault == "late" else act()
        if fault == "failed after acting":
            self._cloud.publish(group, at_once=True)
            raise ProviderError(fault)
        if fault:
            raise NoAnswer(fault)


_TEMPLATES = {kind: NodeTemplate(node_of_kind(kind)) for kind in "ab"}
