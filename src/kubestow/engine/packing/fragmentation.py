"""How many GPUs stay unused in the end, if pods drawn from the workload mix keep arriving: a dynamic programme.

With `size` of the GPUs and `need` of one other resource for each pod,

    left(gpus, free) = mean over the pods of   left(gpus - size, free - need)   if it fits,
                                               gpus                             if not, and no more pods come,
                                               left(gpus, free)                 otherwise.

Fragmentation gradient descent looks one pod ahead. This looks to the end, so it knows that free capacity which
takes one more pod may be worse than free capacity which two fill exactly.
"""

import numpy as np

from kubestow.engine.arrays import Floats, Integers

MEAN_MISSES = 20
"""How many pods fail to fit, on average, before free capacity counts as stranded. It discounts rare sizes."""

STEPS = 512
"""A resource is tabulated in at most so many steps."""
PARTS = 1000
"""A device is tabulated in so many parts."""


def unused(sizes: Integers, needs: Integers, weights: Floats, most: int, steps: int) -> Floats:
    """`left` for up to `most` GPUs (rows) and up to `steps` of the resource (columns)."""
    kinds, kind_of = np.unique(np.stack([sizes, needs]), axis=1, return_inverse=True)
    chances = np.bincount(kind_of.ravel(), weights)[:, None] / weights.sum()
    size, remaining = kinds[0, :, None], np.arange(steps + 1) - kinds[1, :, None]
    affordable, remaining = chances * (remaining >= 0), remaining.clip(0)
    left = np.zeros((most + 1, steps + 1))
    for gpus in range(1, most + 1):
        fitting = affordable * (size <= gpus)
        fits = fitting.sum(axis=0)
        ends = (1 - fits) / MEAN_MISSES
        left[gpus] = ((fitting * left[np.maximum(gpus - size, 0), remaining]).sum(axis=0) + ends * gpus) / (fits + ends)
    return left


def by_size(sizes: Integers, weights: Floats, most: int) -> Floats:
    """`left` where nothing else runs out."""
    return unused(sizes, np.zeros_like(sizes), weights, most, 0)[:, 0]


def by_shortage(sizes: Integers, needs: Integers, weights: Floats, most: int, maximum: int) -> tuple[Floats, int]:
    """What a resource's running out adds to `by_size`, for amounts up to `top`; and the amount of one step."""
    step = max(int(np.gcd.reduce(needs)), -(-maximum // STEPS), 1)
    added = unused(sizes, needs // step, weights, most, STEPS) - by_size(sizes, weights, most)[:, None]
    # Less of a resource can seem to help, by keeping out pods that pack badly. But those must go somewhere.
    return np.maximum.accumulate(added.clip(0)[:, ::-1], axis=1)[:, ::-1], step


def parts(fraction: float) -> int:
    """Rounded down, so that a share that fits a device still does."""
    return int(fraction * PARTS + 1e-6)
