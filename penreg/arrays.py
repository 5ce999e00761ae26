"""Names for the array types in penreg's annotations."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
#: A two-dimensional NumPy array or a SciPy sparse array.
Matrix: TypeAlias = Any
