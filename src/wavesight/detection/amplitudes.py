"""Subcarrier amplitudes at the rate of the windows, for the detectors of slow changes."""

import numpy as np

from wavesight.core.arrays import Float32Array
from wavesight.core.jit import compile_kernel
from wavesight.detection.base import WINDOW_HOPS, Detector, DetectorContext, FrameBatch


class AmplitudeSampler(Detector):
    """Fills `FrameBatch.amplitudes`. A window without packets repeats the previous one."""

    def __init__(self, context: DetectorContext) -> None:
        self._state = np.zeros((3, 1), np.float32)

    def feed(self, batch: FrameBatch) -> None:
        frames = batch.frames
        if frames.is_restart[0]:
            self._state = np.zeros((3, frames.amplitudes.shape[1]), np.float32)
        first_row = next(iter(batch.windows), len(frames.time_s))
        means = np.empty((len(batch.windows), frames.amplitudes.shape[1]), np.float32)
        _average_windows(
            frames.amplitudes,
            frames.packets.copy(),
            first_row,
            self._state,
            means,
        )
        batch.amplitudes = dict(zip(batch.windows, means, strict=True))


@compile_kernel()
def _average_windows(
    amplitudes: Float32Array,
    packet_counts: Float32Array,
    first_row: int,
    state: Float32Array,
    means: Float32Array,
) -> None:
    sums, counts, previous = state[0], state[1], state[2]
    for row in range(len(amplitudes)):
        if packet_counts[row]:
            for k in range(len(sums)):
                sums[k] += packet_counts[row] * amplitudes[row, k]
                counts[k] += packet_counts[row]
        if row >= first_row and (row - first_row) % WINDOW_HOPS == 0:
            for k in range(len(sums)):
                previous[k] = sums[k] / counts[k] if counts[k] else previous[k]
                means[(row - first_row) // WINDOW_HOPS, k] = previous[k]
                sums[k] = counts[k] = 0
