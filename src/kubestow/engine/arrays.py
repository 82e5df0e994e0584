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
    codes = np.zeros(masks.shape[1], np.int64)
    for line in np.packbits(masks, axis=0):  # sorting whole columns at once is many times slower
        codes = np.unique(codes << 8 | line, return_inverse=True)[1]
    return codes
