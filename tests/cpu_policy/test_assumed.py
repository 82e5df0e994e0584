"""Between the decision and the watch's word, the ledger's assumed pod holds the zones."""

import pytest

from kubestow import PodInfo, Unschedulable, from_objects
from kubestow.api import crane
from kubestow.live import Change, LiveCache
from kubestow.live.node_topology import TopologyRules
from kubestow.live.scheduler_cache import ClusterEvent, SchedulerCache
from tests.cpu_policy.support import handle, machine, pod, result


class World:
    """One zone of 4 CPUs, which the assumed pod `p` fills."""

    def __init__(self):
        self.now, self.handle = 0, handle()
        self.mirror = SchedulerCache(LiveCache(None), TopologyRules(), lambda: self.now)
        self.handle.lister.delegate = self.mirror.snapshot
        cluster = from_objects([*machine("a", 4), pod("p", 4), pod("q", 4)])
        self.p, self.q = (PodInfo(p.replace(metadata=p.metadata.replace(uid=p.name))) for p in cluster.pending.values())
        kinds = {"Node": cluster.nodes["a"], "CraneTopology": cluster.crane_topologies["a"]}
        self.mirror.update([Change(kind, None, new) for kind, new in kinds.items()])
        self.assume()

    def assume(self):
        self.mirror.assume(self.p, "a", self.handle.framework(self.p))

    @property
    def has_room(self):
        return bool(self.handle.filter(self.q).feasible.any())


def test_an_assumed_pod_holds_its_zones_once_until_it_is_forgotten():
    world = World()
    topology_cache = world.mirror.topology_cache
    assert (topology_cache.assumed, crane.numa_result(topology_cache.lookup("p").pod)) == (1, {"node0": {"cpu": 4000}})
    with pytest.raises(Unschedulable, match="insufficient resource"):
        world.assume()
    assert not world.has_room
    for _ in range(2):
        world.mirror.forget("p")
        assert (topology_cache.assumed, topology_cache.lookup("p"), world.has_room) == (0, None, True)


def test_an_assumption_that_is_never_confirmed_expires():
    world = World()
    world.mirror.topology_cache.lookup("p").expires = 40
    for world.now, freed in ((39, False), (40, True)):
        assert (bool(world.mirror.expire()), world.has_room) == (freed, freed)


def test_once_the_pod_is_bound_its_annotation_is_what_counts():
    world = World()
    bound = world.mirror.topology_cache.lookup("p").pod
    world.mirror.update([Change("Pod", world.p.pod, bound)])
    assert (world.mirror.topology_cache.assumed, world.has_room) == (0, False)
    world.mirror.take_events()
    world.mirror.update([Change("Pod", bound, PodInfo(bound).annotated({crane.RESULT: result(node1=4)}).pod)])
    assert world.has_room and ClusterEvent.ROOM in world.mirror.take_events()
