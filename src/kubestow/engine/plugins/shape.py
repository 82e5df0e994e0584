"""A score as a broken line over utilization. Upstream: pkg/scheduler/framework/plugins/helper/shape_score.go."""

from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta

from kubestow.api.errors import InputError
from kubestow.api.meta import Struct
from kubestow.engine.arrays import Integers
from kubestow.engine.framework.interface import MAX_SCORE


class ShapePoint(Struct, frozen=True, forbid_unknown_fields=True):
    utilization: Annotated[int, Meta(ge=0, le=100)] = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


def tabulate(shape: tuple[ShapePoint, ...], field: str) -> Integers:
    """The score at each whole percentage of use."""
    if not shape or any(a.utilization >= b.utilization for a, b in pairwise(shape)):
        raise InputError(f"{field} needs points in rising order of utilization")
    scale = MAX_SCORE // 10
    curve = np.full(101, shape[0].score * scale)
    for a, b in pairwise(shape):
        width, rise = b.utilization - a.utilization, (b.score - a.score) * scale
        curve[a.utilization : b.utilization] = [a.score * scale + int(rise * step / width) for step in range(width)]
    curve[shape[-1].utilization :] = shape[-1].score * scale
    return curve
