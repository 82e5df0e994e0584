"""The cluster as the API server holds it now.

cache = LiveCache(client)                 # or LiveCache(client, ["Node", "Pod"])
tasks.create_task(cache.run())
await cache.synced()
while True:
    cache.apply()                         # nothing that is read below changes until the next call
    if cache.in_sync:
        decide(cache.cluster())
    await cache.changed()
"""

from kubestow.live.informers import PLANNING_KINDS, SCHEDULING_KINDS, Change, LiveCache

__all__ = ["PLANNING_KINDS", "SCHEDULING_KINDS", "Change", "LiveCache"]
