"""How far the channel changes in a given time: the structure function of its amplitudes, per hop.

Amplitudes are first averaged over bands of neighboring tones. Multipath varies slowly with frequency and
noise does not, so this costs little signal. Means over packets and antenna pairs are geometric, which makes
them robust to outliers and to one noisy antenna.
"""

from functools import cache

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.jit import compile_kernel
from wavesight.signal.grid import (
    STEP_S,
    STEPS_PER_HOP,
    State,
    compute_band_edges,
    compute_squared_distance,
    create_state,
)
from wavesight.signal.power import Samples

# The first lag is the previous packet, but at least 5 ms: packets of one burst have correlated noise.
CHANGE_LAGS_S = np.array([0.005, 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12, 0.2, 0.4])
LONG_LAG_S = 0.2
LONG_LAG_PACKETS = 4  # On a slow link the long lag is this many packets.
NEAREST_CANDIDATE_COUNT = 8
HISTORY_LENGTH = 128  # Samples are at least 5 ms apart, so this exceeds the maximum lag.
MAX_GROUP_COUNT = 64
DETAIL_DEGREE = 4
MIN_CHANGE = 1e-8

# Columns after the lags.
LONG, CURVATURE, NEAREST, NEAREST_OLD, NOISE, DETAIL_SHORT, DETAIL_LONG, INTERVAL, PACKETS, REPEATS = range(
    len(CHANGE_LAGS_S), len(CHANGE_LAGS_S) + 10
)


class ChangeMeter:
    """Per hop: the mean squared change at each of `CHANGE_LAGS_S`, and these columns.

    ==========================  ==========================================================================
    LONG                        The change over the motion detector's long lag
    CURVATURE                   The same without its linear trend, scaled to be equal for white noise
    NEAREST, NEAREST_OLD        The change from the most similar recent packet, within and past that lag
    NOISE                       The shortest change if it were white across tones, from its roughness
    DETAIL_SHORT, DETAIL_LONG   The shortest and the long change of a component that only noise contains
    INTERVAL                    The shortest lag, in seconds
    PACKETS, REPEATS            The number of samples measured, and of those equal to their predecessor
    ==========================  ==========================================================================

    Values are NaN where the hop has no such pair of samples.
    """

    def __init__(self, pair_count: int, tone_count: int) -> None:
        self._edges = compute_band_edges(tone_count)
        self._detail_weights = _compute_detail_weights(tone_count)
        stream_count, band_count = pair_count * tone_count, len(self._edges) - 1
        self._group_count = stream_count // -(-stream_count // MAX_GROUP_COUNT)
        # The last two samples, and their sum over the hop.
        self._amplitudes = np.zeros((3, pair_count, tone_count), np.float32)
        # Band means and band details. The extra row is the sum over the hop.
        self._history = np.zeros((2, HISTORY_LENGTH + 1, pair_count, band_count), np.float32)
        self._positions = np.zeros(HISTORY_LENGTH)
        self._sums = np.zeros((3, PACKETS))
        self._state = create_state(hop=-1, sample_count=0, hop_sample_count=0, hop_repeat_count=0)

    def feed(self, samples: Samples, hop_count: int) -> tuple[Float32Array, Float32Array, Float32Array]:
        """Return the columns, band amplitudes and group amplitudes of the completed hops."""
        columns = np.empty((hop_count, REPEATS + 1), np.float32)
        bands = np.empty((hop_count, self._history[0, 0].size), np.float32)
        groups = np.empty((hop_count, self._group_count), np.float32)
        _measure_change(
            samples.power, samples.position, self._edges, self._detail_weights, self._amplitudes,
            self._history, self._positions, self._sums, self._state, columns, bands, groups,
        )  # fmt: skip
        return columns, bands, groups


@cache
def _compute_detail_weights(tone_count: int) -> Float32Array:
    """Return each band's discrete orthogonal polynomial, scaled to pass as much white noise as its mean."""
    return np.concatenate(
        [
            np.linalg.qr(np.vander(np.linspace(-1, 1, width), DETAIL_DEGREE + 1, True))[0][:, -1] / width**0.5
            if width > DETAIL_DEGREE + 1
            else np.zeros(width)
            for width in np.diff(compute_band_edges(tone_count))
        ],
        dtype=np.float32,
    )


@compile_kernel(fastmath=True, inline="always")
def _accumulate_product(sums: Float64Array, column: int, value: float) -> None:
    """Add to a geometric mean stored as (product, log of overflow, count); avoids a log() per value."""
    sums[0, column] *= value
    sums[2, column] += 1
    if not 1e-200 < sums[0, column] < 1e200:
        sums[1, column] += np.log(sums[0, column])
        sums[0, column] = 1.0


@compile_kernel(fastmath=True, error_model="numpy", inline="always")
def _accumulate_change(rows: Float32Array, new: int, old: int, sums: Float64Array, column: int) -> None:
    _, pair_count, band_count = rows.shape
    for pair in range(pair_count):
        total = np.float32(0)
        for band in range(band_count):
            change = rows[new, pair, band] - rows[old, pair, band]
            total += change * change
        if rows[new, pair, 0] != 0 or rows[new, pair, band_count - 1] != 0:  # Skips an inactive antenna.
            _accumulate_product(sums, column, total / band_count + MIN_CHANGE)


@compile_kernel(fastmath=True, error_model="numpy", inline="always")
def _accumulate_curvature(
    rows: Float32Array, positions: Float64Array, new: int, middle: int, old: int, sums: Float64Array
) -> None:
    _, pair_count, band_count = rows.shape
    weight = (positions[middle] - positions[old]) / (positions[new] - positions[old])
    noise_gain = (1 + weight**2 + (1 - weight) ** 2) / 2
    for pair in range(pair_count):
        total = 0.0
        for band in range(band_count):
            trend = rows[old, pair, band] + weight * (rows[new, pair, band] - rows[old, pair, band])
            total += (rows[middle, pair, band] - trend) ** 2
        if total > 0:
            _accumulate_product(sums, CURVATURE, total / (band_count * noise_gain) + MIN_CHANGE)


@compile_kernel(fastmath=True)
def _find_nearest_row(history: Float32Array, newest: int, first_age: int, stride: int) -> int:
    """Return the row nearest to sample `newest`, among a few from `first_age` samples earlier."""
    rows = history.reshape(len(history), -1)
    nearest, min_distance = 0, 1e30
    for age in range(
        first_age, min(newest + 1, HISTORY_LENGTH, first_age + NEAREST_CANDIDATE_COUNT * stride), stride
    ):
        row = (newest - age) % HISTORY_LENGTH
        distance = compute_squared_distance(rows[newest % HISTORY_LENGTH], rows[row])
        if distance < min_distance:
            nearest, min_distance = row, distance
    return nearest


@compile_kernel(fastmath={"reassoc", "contract", "arcp", "afn"}, error_model="numpy")
def _close_hop(
    band_sums: Float32Array,
    tone_sums: Float32Array,
    sums: Float64Array,
    states: State,
    columns: Float32Array,
    bands: Float32Array,
    groups: Float32Array,
) -> None:
    state = states[0]
    for column in range(PACKETS):
        count = sums[2, column]
        columns[column] = np.exp((np.log(sums[0, column]) + sums[1, column]) / count) if count else np.nan
        sums[0, column], sums[1, column], sums[2, column] = 1.0, 0.0, 0.0
    columns[PACKETS], columns[REPEATS] = state.hop_sample_count, state.hop_repeat_count
    for band in range(len(bands)):
        bands[band] = band_sums[band] / state.hop_sample_count if state.hop_sample_count else np.nan
        band_sums[band] = 0
    width = -(-len(tone_sums) // MAX_GROUP_COUNT)
    for group in range(len(groups)):
        total = np.float32(0)
        for k in range(group * width, (group + 1) * width):
            total += tone_sums[k]
            tone_sums[k] = 0
        groups[group] = total / (width * state.hop_sample_count) if state.hop_sample_count else np.nan
    state.hop, state.hop_sample_count, state.hop_repeat_count = state.hop + 1, 0, 0


@compile_kernel(fastmath={"reassoc", "contract", "arcp", "afn"}, error_model="numpy")
def _measure_change(
    power: Float32Array,
    position: Float64Array,
    edges: Int64Array,
    detail_weights: Float32Array,
    amplitudes: Float32Array,
    history: Float32Array,
    positions: Float64Array,
    sums: Float64Array,
    states: State,
    columns: Float32Array,
    bands: Float32Array,
    groups: Float32Array,
) -> None:
    state = states[0]
    _, pair_count, tone_count = amplitudes.shape
    means, details, band_count = history[0], history[1], history.shape[3]
    streams = amplitudes.reshape(3, -1)
    band_sums, tone_sums = means[HISTORY_LENGTH].reshape(-1), streams[2]
    row_count = 0
    for i in range(len(power)):
        hop = int(position[i]) // STEPS_PER_HOP
        if state.hop < 0:
            state.hop = hop
            sums[0] = 1.0
        while state.hop < hop:
            _close_hop(
                band_sums, tone_sums, sums, states, columns[row_count], bands[row_count], groups[row_count]
            )
            row_count += 1
        index = state.sample_count
        interval_s = (position[i] - positions[(index - 1) % HISTORY_LENGTH]) * STEP_S
        if index and interval_s < 0.99 * CHANGE_LAGS_S[0]:
            continue

        new, current, previous = index % HISTORY_LENGTH, streams[index % 2], streams[1 - index % 2]
        for k in range(len(current)):
            current[k] = np.sqrt(power[i, k])
        if compute_squared_distance(current, previous) < 1e-12 * len(current):
            state.hop_repeat_count += 1
            continue
        for k in range(len(current)):
            tone_sums[k] += current[k]
        for pair in range(pair_count):
            a, b = amplitudes[index % 2, pair], amplitudes[1 - index % 2, pair]
            for band in range(band_count):
                total = detail = np.float32(0)
                for k in range(np.uint64(edges[band]), np.uint64(edges[band + 1])):
                    total += a[k]
                    detail += a[k] * detail_weights[k]
                means[new, pair, band], details[new, pair, band] = (
                    total / (edges[band + 1] - edges[band]),
                    detail,
                )
                band_sums[pair * band_count + band] += means[new, pair, band]
            # Two tones apart, since receivers smooth neighboring ones.
            roughness = np.float32(0)
            for k in range(tone_count - 2):
                difference = (a[k + 2] - b[k + 2]) - (a[k] - b[k])
                roughness += difference * difference
            if index and roughness > 0:
                _accumulate_product(
                    sums, NOISE, roughness / (2 * (tone_count - 2)) * band_count / tone_count + MIN_CHANGE
                )
        positions[new] = position[i]
        state.hop_sample_count += 1

        age, max_age = 1, min(index, HISTORY_LENGTH - 1)
        for column in range(len(CHANGE_LAGS_S)):
            lag_steps = CHANGE_LAGS_S[column] / STEP_S
            while (
                age <= max_age and position[i] - positions[(index - age) % HISTORY_LENGTH] < 0.85 * lag_steps
            ):
                age += 1
            if age > max_age:
                break
            old = (index - age) % HISTORY_LENGTH
            if column == 0 or position[i] - positions[old] < 1.6 * lag_steps:
                _accumulate_change(means, new, old, sums, column)
            if column == 0:
                _accumulate_change(details, new, old, sums, DETAIL_SHORT)
            if CHANGE_LAGS_S[column] == LONG_LAG_S and max_age >= LONG_LAG_PACKETS:
                long_age = max(age, LONG_LAG_PACKETS)
                old = (index - long_age) % HISTORY_LENGTH
                _accumulate_change(means, new, old, sums, LONG)
                _accumulate_change(details, new, old, sums, DETAIL_LONG)
                _accumulate_change(
                    means, new, _find_nearest_row(means, index, long_age, long_age // 4), sums, NEAREST_OLD
                )
                if 2 * long_age <= max_age:
                    _accumulate_curvature(
                        means, positions, new, old, (index - 2 * long_age) % HISTORY_LENGTH, sums
                    )
        if index:
            _accumulate_product(sums, INTERVAL, interval_s)
            _accumulate_change(means, new, _find_nearest_row(means, index, 1, 1), sums, NEAREST)
        state.sample_count += 1
