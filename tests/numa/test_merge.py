"""The merge on mask sets, against one that tries every combination of hints."""

from functools import reduce
from itertools import product
from operator import and_

from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.engine.numa import admit
from kubestow.engine.numa.hints import TopologyHints, fallbacks, preferred
from kubestow.engine.numa.masks import masks_with
from kubestow.engine.numa.state import NumaLayout
from tests.numa.builders import numa_state, pod_request, zone


def members(mask):
    return [zone for zone in range(mask.bit_length()) if mask >> zone & 1]


def brute_force(lists, widths, layout):
    """(mask, preferred). A resource without hints has one that names no mask and is not preferred."""
    target = max((min(map(int.bit_count, masks)) for masks in lists if masks), default=0)
    results = []
    for combination in product(*[masks or [None] for masks in lists]):
        mask = reduce(and_, [each for each in combination if each], layout.all_numa_nodes)
        width = mask.bit_count()
        distance = sum(layout.distances[a][b] for a in members(mask) for b in members(mask)) if layout.distances else 0
        if set(combination) == {mask} and set(widths) == {width}:
            results.append((0, width, distance, mask))
        elif mask:
            results.append((1, -width, distance, mask) if width <= target else (2, width, distance, mask))
    best = min(results, default=(1, layout.all_numa_nodes))
    return best[-1], best[0] == 0


@st.composite
def merges(draw):
    zones = draw(st.integers(1, 5))
    masks = range(1, 1 << zones)
    lists, widths = [], []
    for _ in range(draw(st.integers(1, 3))):
        free, need = draw(st.tuples(*[st.integers(0, 4)] * zones)), draw(st.integers(1, 9))
        fitting = [mask for mask in masks if sum(free[zone] for zone in members(mask)) >= need]
        assert masks_with(free, need) == sum(1 << mask for mask in fitting)
        withheld = draw(st.sets(st.sampled_from(masks)))  # as memory groups and init containers do
        lists.append([mask for mask in fitting if mask not in withheld])
        widths.append(min(zones, -(-need // 4)))
    row = st.tuples(*[st.integers(10, 13)] * zones)
    distances = draw(st.just(()) | st.tuples(*[row] * zones))
    return lists, widths, NumaLayout(tuple(range(zones)), (), (), frozenset(), distances=distances)


@settings(max_examples=400)
@given(merges())
def test_the_merge_picks_what_trying_every_combination_picks(merge):
    lists, widths, layout = merge
    mask_sets = [sum(1 << mask for mask in masks) for masks in lists]
    all_hints = [TopologyHints(mask_set, mask_set, width) for mask_set, width in zip(mask_sets, widths, strict=True)]
    best = next(preferred(all_hints, layout), None)
    found = [(best, True)] if best else [(mask, False) for mask in fallbacks(all_hints, layout)]
    assert found == [brute_force(lists, widths, layout)]


def test_a_merge_without_a_preferred_result_ends_on_sixteen_numa_nodes():
    # Trying every combination would take about 10**18 steps.
    zones = [zone(cpu=(8, 3 + index % 5), memory="64Gi", gpu=(2, 1), nic=1) for index in range(16)]
    admission = admit(numa_state(zones, "best-effort"), pod_request(cpu=30, memory="4Gi", gpu=6, nic=2))
    assert admission.admitted
    assert admission.numa["main"][:6] == [0, 1, 2, 3, 4, 5]
