"""Type aliases that every package uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Subset = tuple[int, ...]  # sorted indices of features
