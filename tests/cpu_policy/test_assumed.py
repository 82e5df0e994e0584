"""Between the decision and the watch's confirmation, the assumed pod holds the zones."""

from kubestow import PodInfo, from_objects
from kubestow.api import crane, kinds
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.live import Change, LiveCache
from kubestow.live.node_topology import TopologyRules
from kubestow.live.scheduler_cache import ClusterEvent, SchedulerCache
from tests.cpu_policy.support import handle, machine, pod, result


class World:
    """One zone of 4 CPUs, which the assumed pod `p` fills."""

    def __init__(self):
        self.now, self.handle = 0, handle()
        self.cache = SchedulerCache(LiveCache(None, []), TopologyRules(), lambda: self.now, self.handle.annotations)
        self.handle.lister.delegate = self.cache.snapshot
        cluster = from_objects([*machine("a", 4), pod("p", 4), pod("q", 4)])
        self.p, self.q = (PodInfo(p.replace(metadata=p.metadata.replace(uid=p.name))) for p in cluster.pending.values())
        stored = {kinds.NODE: cluster.nodes["a"], crane.KIND: cluster.objects(crane.KIND)["a"]}
        self.cache.update([Change(kind, None, new) for kind, new in stored.items()])
        self.assume()

    def assume(self):
        self.cache.assume(*SchedulingCycle(self.handle).schedule([self.p]))

    @property
    def has_room(self):
        return bool(self.handle.filter(self.q).feasible.any())


def test_an_assumed_pod_holds_its_zones_once_until_it_is_forgotten():
    world = World()
    topology_cache = world.cache.topology_cache
    assert (topology_cache.assumed, crane.numa_result(topology_cache.lookup("p").pod)) == (1, {"node0": {"cpu": 4000}})
    assert "insufficient resource" in SchedulingCycle(world.handle).schedule([world.p])[0].message
    assert not world.has_room
    for _ in range(2):
        world.cache.forget("p")
        assert (topology_cache.assumed, topology_cache.lookup("p"), world.has_room) == (0, None, True)


def test_an_assumption_that_is_never_confirmed_expires():
    world = World()
    world.cache.topology_cache.lookup("p").expires = 40
    for world.now, freed in ((39, False), (40, True)):
        assert (bool(world.cache.expire()), world.has_room) == (freed, freed)


def test_once_the_pod_is_bound_its_annotation_is_what_counts():
    world = World()
    bound = world.cache.topology_cache.lookup("p").pod
    world.cache.update([Change(kinds.POD, world.p.pod, bound)])
    assert (world.cache.topology_cache.assumed, world.has_room) == (0, False)
    world.cache.take_events()
    world.cache.update([Change(kinds.POD, bound, PodInfo(bound).annotated({crane.RESULT: result(node1=4)}).pod)])
    assert world.has_room and ClusterEvent.NODE_RESOURCES in world.cache.take_events()
