"""Type aliases that the analyses share."""

import numpy as np
from numpy.typing import NDArray

RngLike = int | np.random.Generator | None
FloatArray = NDArray[np.floating]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
