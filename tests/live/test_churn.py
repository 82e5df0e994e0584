"""The scheduler cache while workloads come and go."""

import gc
import random
import sys
from unittest.mock import patch

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kubestow.engine.plugins.resource_fit import NodeResourcesFit
from kubestow.live import decoding, scheduler_cache
from tests.lab import size
from tests.live.churn import REPLICAS, Churn, workload


@settings(max_examples=size(10, 300), phases=[Phase.generate])
@given(st.integers(0, 100_000))
def test_cached_results_follow_services_and_controllers(seed):
    def nodes(**options):
        r, churn, created, chosen = random.Random(seed), Churn(6, **options), [], []
        items = [each for number in range(5) for each in workload(number, r)]
        for each in items:
            each["metadata"].get("labels", {}).pop("name", None)  # so that replicas share all results
        for each in r.sample(items, len(items)):
            chosen.append(churn.create(each))
            created.append(each)
            if r.random() < 0.2:
                churn.hear("DELETED", created.pop(r.randrange(len(created))))
        return chosen

    assert nodes() == nodes(cached=False)


def test_other_results_outlast_services_and_controllers():
    churn, (replica_set, service, first, second, *_) = Churn(3), workload(0, random.Random(0))
    churn.create(first)
    with patch.object(NodeResourcesFit, "pre_filter", side_effect=AssertionError):
        churn.create(replica_set)
        churn.create(service)
        assert churn.create(second)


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
