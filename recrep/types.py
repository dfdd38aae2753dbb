"""Type aliases that several packages share."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

StrPath = str | PathLike[str]
FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
