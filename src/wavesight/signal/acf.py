"""The sliding autocorrelation (ACF) of the power response, combined over streams by maximal ratio.

Each stream's ACF is 1 - D(lag) / (2 variance), where D is the mean squared difference of samples one lag
apart. That form needs no window mean, so slow walks are not distorted, and each hop adds only its sums.
"""

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.signal.grid import STEP_S, STEPS_PER_HOP, State, create_state
from wavesight.signal.power import Samples

# Spacing grows with lag, as the features of the ACF do.
LAG_STEPS = np.r_[0:16, 16:32:2, 32:64:4, 64:128:8, 128:209:16]
LAGS_S = LAG_STEPS * STEP_S
WINDOW_HOPS = 10
SPAN_HOPS = 2 * WINDOW_HOPS  # Covers the window plus its maximum lag.
DENSE_STEPS = 50  # Longer lags use five samples of a hop.
SPARSE_STRIDE = 6  # A stride of 5 would sample one interpolation phase only at 100 Hz.
RING_STEPS = 256
NOISE_SPAN_INTERVALS = 1.3  # Interpolation spreads 90 % of a packet's noise within this many intervals.
MIN_WEIGHT = 0.02  # Where no stream correlates, all have equal weight.
MIN_VARIANCE = 1e-6


class SlidingAcf:
    """One combined ACF per hop, on `LAGS_S`, over the last 0.5 s of samples interpolated onto the grid."""

    def __init__(self, width: int) -> None:
        self._ring = np.zeros((RING_STEPS + 1, width), np.float32)
        self._sums = np.zeros((WINDOW_HOPS + 1, len(LAG_STEPS), width), np.float32)
        self._moments = np.zeros((SPAN_HOPS, 2, width), np.float32)
        self._spacings = np.zeros(WINDOW_HOPS)
        self._state = create_state(step=-1, position=0.0, hops=0, spacing=0.0)

    def feed(self, samples: Samples, hop_count: int) -> tuple[Float32Array, Float64Array]:
        """Return the ACFs of the hops that `samples` complete, and their packet intervals in seconds.

        Rows are (hop, 2, lag): the window's ACF, then 1 - ACF from the sample pairs of that hop alone.
        """
        acf, interval_s = np.empty((hop_count, 2, len(LAG_STEPS)), np.float32), np.empty(hop_count)
        _slide_window(
            *samples, self._ring, self._sums, self._moments, self._spacings, self._state, acf, interval_s
        )
        return acf, interval_s


@compile_kernel()
def find_first_noise_free_lag(interval_s: float) -> int:
    """Return the index of the shortest lag that interpolated noise does not affect."""
    lag = 1
    while lag < len(LAGS_S) - 1 and LAGS_S[lag] < NOISE_SPAN_INTERVALS * interval_s - STEP_S / 4:
        lag += 1
    return lag


@compile_kernel(fastmath=True, error_model="numpy")
def _add_hop(
    ring: Float32Array, start: int, new: Float32Array, window: Float32Array, moments: Float32Array
) -> None:
    """Replace the oldest hop's sums, `new`, by those of the hop that begins at step `start`."""
    width = ring.shape[1]
    mean, square = moments[0], moments[1]
    mean[:], square[:] = 0, 0
    for step in range(start, start + STEPS_PER_HOP):
        row = ring[step % RING_STEPS]
        for k in range(width):
            mean[k] += row[k]
            square[k] += row[k] * row[k]
    total = np.empty(width, np.float32)
    for index in range(1, len(LAG_STEPS)):
        lag = LAG_STEPS[index]
        stride = 1 if lag <= DENSE_STEPS else SPARSE_STRIDE
        total[:] = 0
        # Five rows a pass keep the sum in a register.
        for step in range(start + RING_STEPS, start + RING_STEPS + STEPS_PER_HOP, 5 * stride):
            t0, t1, t2, t3, t4 = step, step + stride, step + 2 * stride, step + 3 * stride, step + 4 * stride
            a0, b0 = ring[t0 % RING_STEPS], ring[(t0 - lag) % RING_STEPS]
            a1, b1 = ring[t1 % RING_STEPS], ring[(t1 - lag) % RING_STEPS]
            a2, b2 = ring[t2 % RING_STEPS], ring[(t2 - lag) % RING_STEPS]
            a3, b3 = ring[t3 % RING_STEPS], ring[(t3 - lag) % RING_STEPS]
            a4, b4 = ring[t4 % RING_STEPS], ring[(t4 - lag) % RING_STEPS]
            for k in range(width):
                d0, d1, d2, d3, d4 = a0[k] - b0[k], a1[k] - b1[k], a2[k] - b2[k], a3[k] - b3[k], a4[k] - b4[k]
                total[k] += d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3 + d4 * d4
        old, running, scale = new[index], window[index], np.float32(1 if stride == 1 else STEPS_PER_HOP / 5)
        for k in range(width):
            running[k] += scale * total[k] - old[k]
            old[k] = scale * total[k]


@compile_kernel(fastmath=True, error_model="numpy")
def _combine_streams(
    window: Float32Array,
    newest: Float32Array,
    moments: Float32Array,
    hops: int,
    noise_free_lag: int,
    acf: Float32Array,
) -> None:
    width = window.shape[1]
    mean, square = np.zeros(width, np.float32), np.zeros(width, np.float32)
    variance = np.full(width, MIN_VARIANCE, np.float32)
    span = min(hops, SPAN_HOPS)
    for age in range(span):
        hop = (hops - 1 - age) % SPAN_HOPS
        hop_mean, hop_square = moments[hop, 0], moments[hop, 1]
        for k in range(width):
            mean[k] += hop_mean[k]
            square[k] += hop_square[k]
        # The larger variance, of the window or the span, keeps the ACF in range as motion starts and stops.
        if age in (WINDOW_HOPS - 1, span - 1):
            fraction = np.float32(1 / ((age + 1) * STEPS_PER_HOP))
            for k in range(width):
                variance[k] = max(variance[k], square[k] * fraction - mean[k] * fraction * mean[k] * fraction)
    half_mean = np.float32(0.5 / (min(hops, WINDOW_HOPS) * STEPS_PER_HOP))
    weights, noise_free_sums, scales = np.float32(0), window[noise_free_lag], square
    for k in range(width):
        scale = half_mean / variance[k]
        weight = max(np.float32(1) - noise_free_sums[k] * scale, np.float32(MIN_WEIGHT))
        weight = weight if variance[k] > np.float32(MIN_VARIANCE) else np.float32(0)
        weights += weight
        scales[k] = weight * scale
    for index in range(len(LAG_STEPS)):
        total, hop_total, row, hop_row = np.float32(0), np.float32(0), window[index], newest[index]
        for k in range(width):
            total += scales[k] * row[k]
            hop_total += scales[k] * hop_row[k]
        acf[0, index] = 1 - total / weights if weights > 0 else index == 0
        acf[1, index] = hop_total * min(hops, WINDOW_HOPS) / weights if weights > 0 else index > 0


@compile_kernel(fastmath=True, error_model="numpy")
def _slide_window(
    power: Float32Array,
    position: Float64Array,
    spacing: Float64Array,
    ring: Float32Array,
    sums: Float32Array,
    moments: Float32Array,
    spacings: Float64Array,
    states: State,
    acf: Float32Array,
    interval_s: Float64Array,
) -> None:
    state = states[0]
    previous, window, width = ring[RING_STEPS], sums[WINDOW_HOPS], ring.shape[1]
    row_count = 0
    for i in range(len(power)):
        sample = power[i]
        if state.step < 0:
            for step in range(RING_STEPS + 1):
                for k in range(width):
                    ring[step, k] = sample[k]
            state.step, state.position = int(position[i]), position[i]
        while state.step + 1 <= position[i]:
            fraction = np.float32((state.step + 1 - state.position) / (position[i] - state.position))
            row = ring[state.step % RING_STEPS]
            for k in range(width):
                row[k] = previous[k] + fraction * (sample[k] - previous[k])
            state.spacing += spacing[i]
            state.step += 1
            if state.step % STEPS_PER_HOP:
                continue
            slot = state.hops % WINDOW_HOPS
            _add_hop(ring, state.step - STEPS_PER_HOP, sums[slot], window, moments[state.hops % SPAN_HOPS])
            if slot == WINDOW_HOPS - 1:  # Recompute the sum, so that rounding errors do not accumulate.
                flat = window.reshape(-1)
                flat[:] = 0
                for hop in range(WINDOW_HOPS):
                    part = sums[hop].reshape(-1)
                    for k in range(len(flat)):
                        flat[k] += part[k]
            spacings[slot], state.spacing = state.spacing, 0.0
            state.hops += 1
            # Weighted by time, so that a burst is not mistaken for a high packet rate.
            interval_s[row_count] = spacings.sum() / (min(state.hops, WINDOW_HOPS) * STEPS_PER_HOP) * STEP_S
            _combine_streams(
                window,
                sums[slot],
                moments,
                state.hops,
                find_first_noise_free_lag(interval_s[row_count]),
                acf[row_count],
            )
            row_count += 1
        for k in range(width):
            previous[k] = sample[k]
        state.position = position[i]
