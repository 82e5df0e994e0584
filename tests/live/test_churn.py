"""The scheduler cache while workloads come and go."""

import gc
import sys

from kubestow.live import decoding, scheduler_cache
from tests.live.churn import REPLICAS, Churn


def test_memory_levels_off(monkeypatch):
    monkeypatch.setattr(scheduler_cache, "_DELETIONS_BEFORE_COMPACTING", 20 * REPLICAS)
    monkeypatch.setattr(decoding, "_INTERNED_PARTS", 16)
    churn, blocks = Churn(10), []
    gc.freeze()  # as the roles do, and they hardly ever collect
    gc.disable()
    try:
        for start in 0, 100:
            churn.run(range(start, start + 100))
            blocks.append(sys.getallocatedblocks())
    finally:
        gc.enable()
        gc.unfreeze()
    # What still grows is the bounded cache of quantities, and the log of changed rows.
    assert (blocks[1] - blocks[0]) / (100 * REPLICAS) < 3
