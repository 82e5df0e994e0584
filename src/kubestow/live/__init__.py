"""The cluster as the API server holds it now.

cache = LiveCache(client, [kinds.NODE, kinds.POD])
tasks.create_task(cache.run())
await cache.synced()
while True:
    cache.apply()                         # nothing that is read below changes until the next call
    if cache.in_sync:
        decide(cache.cluster())
    await cache.changed()
"""

from kubestow.live.informers import Change, LiveCache
from kubestow.live.scheduler_cache import SchedulerCache
from kubestow.live.topology_cache import Assumption, TopologyCache

# Their released names.
Ledger = TopologyCache
Mirror = SchedulerCache

__all__ = ["Assumption", "Change", "Ledger", "LiveCache", "Mirror", "SchedulerCache", "TopologyCache"]
