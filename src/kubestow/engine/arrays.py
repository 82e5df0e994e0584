"""Names for the arrays that hold one value for each row of a snapshot."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

Rows = slice | Integers
"""An index into such arrays."""

ALL_ROWS = slice(None)
