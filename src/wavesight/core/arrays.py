"""Array type aliases."""

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]
Float32Array = NDArray[np.float32]
Int64Array = NDArray[np.int64]
PointArray = NDArray[np.complex128]  # x + iy in meters; a rigid transform is `rotation * point + offset`
