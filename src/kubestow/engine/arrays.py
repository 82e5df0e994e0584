"""Names for the arrays that hold one value for each row of a snapshot."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

Rows = slice | Integers
"""An index into such arrays."""

ALL_ROWS = slice(None)


def patterns_of(masks: Mask) -> Integers:
    """For a stack of masks: a code for each row of the snapshot, the same where all masks agree."""
    return np.unique(np.packbits(masks, axis=0), axis=1, return_inverse=True)[1].ravel()
