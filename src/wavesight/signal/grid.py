"""The time grid and the frequency bands that all stages share.

A position on the grid counts steps from the link's first packet.
"""

from typing import Any

import numpy as np

from wavesight.core.arrays import Float32Array, Int64Array
from wavesight.core.jit import compile_kernel

type State = Any  # One NumPy record, whose fields a kernel reads and writes in place.

STEP_S = 0.002
STEPS_PER_HOP = 25
HOP_S = 0.05
BAND_TONES = 8
# Fast math, except that NaN and infinity keep their meaning.
FINITE_FASTMATH = {"reassoc", "contract", "nsz", "arcp"}


def create_state(**fields: float) -> State:
    """Create a record with these fields and initial values; an `int` value gives an integer field."""
    return np.array([tuple(fields.values())], [(name, type(value)) for name, value in fields.items()])


def compute_band_edges(tone_count: int) -> Int64Array:
    """Return the tone indices that delimit bands of about `BAND_TONES` tones."""
    # At least three bands, because gain normalization fixes the sum over all tones.
    band_count = max(round(tone_count / BAND_TONES), min(tone_count, 3))
    return np.linspace(0, tone_count, band_count + 1).round().astype(np.int64)


@compile_kernel(fastmath=FINITE_FASTMATH)
def compute_squared_distance(a: Float32Array, b: Float32Array) -> float:
    """Return the squared Euclidean distance between two vectors."""
    total = np.float32(0)
    for k in range(len(a)):
        total += (a[k] - b[k]) * (a[k] - b[k])
    return float(total)
