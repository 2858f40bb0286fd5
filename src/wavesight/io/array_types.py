"""Array type aliases for the readers, whose dtypes depend on the file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bytes = NDArray[np.uint8]
Column = Array | int  # One value per packet, or one value for all packets.
