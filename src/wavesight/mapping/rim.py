"""RIM: distance from the CSI of a linear antenna array that moves along its axis.

A trailing antenna measures the channel that a leading one measured earlier, so the speed is their spacing
over that delay. The delay is the ridge of the time-reversal resonating strength (TRRS) over time and lag.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, median_filter, uniform_filter1d

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.errors import InputError
from wavesight.core.jit import compile_kernel
from wavesight.core.ranges import check_range
from wavesight.core.recording import Recording

type Channels = NDArray[np.complex64]

MIN_SPEED_MPS = 0.04
MIN_RATE_HZ = 20.0
MAX_RATE_HZ = 400.0
MAX_LAG = 400
MAX_SUBCARRIER_COUNT = 32


class RimParameters(NamedTuple):
    """Motion detection and ridge tracking.

    Tuned manually on simulated runs only, which ``python -m benchmarks.mapping odometry`` scores.
    """

    hop_s: float = 0.02
    window_s: float = 0.1
    min_valid_fraction: float = 0.15  # Of the packet pairs in a window.
    motion_lag_s: float = 0.1
    min_motion_change: float = 0.03
    lag_change_cost: float = 1.5
    reversal_cost: float = 3.0
    min_contrast: float = 0.08
    min_reported_gap_s: float = 0.4


RIM = RimParameters()


class OdometrySummary(TypedDict):
    """The totals that ``wavesight odometry --json`` prints."""

    distance_m: float
    duration_s: float
    moving_s: float
    guessed_s: float
    top_speed_mps: float
    simulated: bool


@dataclass(frozen=True, eq=False)
class Odometry:
    """The result of `odometry`.

    Attributes
    ----------
    time_s : ndarray, shape (time,)
        A uniform grid on the capture's clock.
    velocity_mps : ndarray, shape (time,)
        Along the array; positive when the first antenna leads.
    cumulative_distance_m : ndarray, shape (time,)
        Distance traveled in either direction.
    guessed_s : float
        Total duration of the gaps (lost packets, weak alignment) over which the speed was interpolated.
    simulated : bool
    distance_m : float
        The total distance.
    """

    time_s: Float64Array
    velocity_mps: Float64Array
    cumulative_distance_m: Float64Array
    guessed_s: float
    simulated: bool

    @property
    def distance_m(self) -> float:
        return float(self.cumulative_distance_m[-1])

    def get_summary(self) -> OdometrySummary:
        """Return the totals, as JSON values rounded to three decimals."""
        duration_s = float(np.ptp(self.time_s))
        return OdometrySummary(
            distance_m=round(self.distance_m, 3),
            duration_s=round(duration_s, 3),
            moving_s=round(int(np.count_nonzero(self.velocity_mps)) * duration_s / len(self.time_s), 3),
            guessed_s=round(self.guessed_s, 3),
            top_speed_mps=round(float(np.abs(self.velocity_mps).max()), 3),
            simulated=self.simulated,
        )


def estimate_odometry(recording: Recording, *, antenna_spacing_m: float) -> Odometry:
    """Track a receiver whose antennas are in order, evenly spaced, along its direction of travel."""
    check_range("antenna_spacing_m", antenna_spacing_m, 0.005, 0.5)
    shape, rate_hz = recording.csi.shape, recording.rate_hz or 0
    if shape[1] < 2 or shape[-1] < 8:
        raise InputError(f"odometry needs 2 or more receive antennas and 8 subcarriers, got CSI {shape}")
    if recording.duration_s < 1 or rate_hz < MIN_RATE_HZ:
        raise InputError(
            f"odometry needs 1 s or more at {MIN_RATE_HZ:g} Hz or more, "
            f"got {recording.duration_s:.3g} s at {rate_hz:.3g} Hz"
        )
    step_s, channels = _resample_channels(recording)
    hops = slice(None, None, max(1, round(RIM.hop_s / step_s)))
    window = 2 * round(RIM.window_s / step_s / 2) + 1
    is_moving = _detect_motion(channels, step_s, window)
    time_s = recording.time_s[0] + step_s * np.arange(len(channels))
    max_lag = min(MAX_LAG, max(4, round(antenna_spacing_m / MIN_SPEED_MPS / step_s)))
    lags = np.append(np.arange(1, min(max_lag, 20)), np.geomspace(min(max_lag, 20), max_lag, 30))
    lags = np.unique(np.rint(lags))
    lags = np.concatenate([-lags[::-1], [0], lags]).astype(np.int64)
    trrs = np.column_stack(
        [
            _smooth_trrs(_compute_lagged_trrs(channels, is_moving, lag, 1), window)[hops]
            for lag in lags.tolist()
        ]
    )
    background = np.median(np.nan_to_num(trrs), axis=1)
    ridge = _track_ridge(np.where(np.isnan(trrs), background[:, None], trrs), lags)
    delay_s = _interpolate_peak_lag(trrs, lags, ridge) * step_s
    contrast = trrs[np.arange(len(ridge)), ridge] - background
    # Unrelated antennas also have a ridge, but its contrast is rarely this high.
    if (contrast > 2 * RIM.min_contrast).sum() < 0.3 * is_moving[hops].sum() and is_moving.sum() * step_s > 1:
        raise InputError(
            "the channel changes, but no antenna retraces another; mount them in a line along the direction "
            "of travel, or raise the packet rate"
        )
    # A delay that extends into a stop does not measure speed, so the ends of a run are interpolated.
    time_to_stop_s = np.inf if is_moving.all() else (distance_transform_edt(is_moving) * step_s)[hops]
    is_measured = (contrast > RIM.min_contrast) & (np.abs(lags[ridge]) < max_lag)
    is_measured &= np.abs(delay_s) / 2 + RIM.window_s < time_to_stop_s
    is_known = is_measured | ~is_moving[hops]
    velocity_mps = np.zeros(len(time_s))
    if is_measured.any():
        hop_mps = np.where(is_measured, antenna_spacing_m / delay_s, 0)
        known_mps = median_filter(hop_mps[is_known], 3, mode="nearest")
        velocity_mps = np.interp(time_s, time_s[hops][is_known], known_mps)
        _rescale_ramps(velocity_mps, channels, step_s / antenna_spacing_m)
    gaps_s = np.diff(time_s[hops][is_known], prepend=time_s[0], append=time_s[-1])
    interpolated_s = float(gaps_s[gaps_s > RIM.min_reported_gap_s].sum())
    distance_m = np.cumsum(np.abs(velocity_mps)) * step_s
    return Odometry(time_s, velocity_mps, distance_m, interpolated_s, recording.simulated)


def _resample_channels(recording: Recording) -> tuple[float, Channels]:
    """Return the period of a uniform grid, and unit channel vectors on it; zero where a packet is missing."""
    intervals_s = np.diff(recording.time_s)
    typical_s = np.percentile(intervals_s[intervals_s > 0.2 * intervals_s.mean()], 30)
    # A lost packet lengthens an interval by a whole period, so only single-period intervals are averaged.
    is_single = np.abs(intervals_s / typical_s - 1) < 0.5
    step_s = float(intervals_s[is_single].mean()) if is_single.any() else float(typical_s)
    step_s *= np.ceil(1 / MAX_RATE_HZ / step_s - 0.1)
    packet_slots = np.rint((recording.time_s - recording.time_s[0]) / step_s).astype(np.int64)
    slots, packets = np.unique(packet_slots, return_index=True)
    selection = np.argsort(recording.subcarriers)[:: -(-recording.csi.shape[-1] // MAX_SUBCARRIER_COUNT)]
    channels = np.zeros((slots[-1] + 1, *recording.csi.shape[1:3], len(selection)), np.complex64)
    for block in np.array_split(np.arange(len(slots)), -(-len(slots) // 4096)):
        csi = recording.csi[packets[block]]
        channels[slots[block]] = _normalize_csi(csi, recording.subcarriers, selection)
    return step_s, channels


def _normalize_csi(csi: NDArray[np.generic], subcarriers: Int64Array, selection: Int64Array) -> Channels:
    """Select subcarriers, and remove each antenna's gain and the linear phase due to timing offsets."""
    order = np.argsort(subcarriers)
    channel = np.nan_to_num(csi).astype(np.complex64)
    if np.iscomplexobj(csi):
        spacings = np.diff(subcarriers[order])
        regular = np.flatnonzero(spacings == (spacing := np.median(spacings).round()))
        correlation = (channel[..., order[regular + 1]] * channel[..., order[regular]].conj()).sum((2, 3))
        slope_rad = np.angle(correlation)[:, :, None, None] / max(1, spacing)
        correction = np.exp(-1j * slope_rad * subcarriers[selection]).astype(np.complex64)
        channel = channel[..., selection] * correction
    else:
        channel = channel[..., selection] - channel[..., selection].mean(axis=-1, keepdims=True)
    return np.asarray(channel / (np.linalg.norm(channel, axis=-1, keepdims=True) + 1e-12))


@compile_kernel(fastmath=True)
def _compute_trrs(first: Channels, second: Channels) -> float:
    """Return |H1' H2|^2 for unit vectors (tx, subcarrier), averaged over the transmit antennas."""
    total = 0.0
    for tx in range(first.shape[0]):
        product = np.complex64(0)
        for subcarrier in range(first.shape[1]):
            product += first[tx, subcarrier].conjugate() * second[tx, subcarrier]
        total += float(product.real**2 + product.imag**2)
    return float(total / first.shape[0])


@compile_kernel()
def _compute_lagged_trrs(
    channels: Channels, mask: NDArray[np.bool_], lag: int, rx_offset: int
) -> Float64Array:
    """Return for each slot in `mask` the mean TRRS of antennas `rx_offset` apart, at a centered `lag`."""
    slot_count, antenna_count = channels.shape[:2]
    values = np.zeros(slot_count)
    for slot in range(abs(lag) // 2 + 1, slot_count - abs(lag) // 2 - 1):
        start = slot - lag // 2
        for rx in range((antenna_count - rx_offset) * mask[slot]):
            values[slot] += _compute_trrs(channels[start, rx], channels[start + lag, rx + rx_offset])
    values /= antenna_count - rx_offset
    return values


def _smooth_trrs(values: Float64Array, window: int) -> Float64Array:
    """Return the moving average of the valid (positive) values; NaN where too few are valid."""
    fraction = uniform_filter1d((values > 0).astype(np.float64), window)
    fraction[fraction <= RIM.min_valid_fraction] = np.nan
    return np.asarray(uniform_filter1d(values, window) / fraction)


def _interpolate_nan(values: Float64Array) -> Float64Array:
    if not len(finite := np.flatnonzero(np.isfinite(values))):
        return np.zeros_like(values)
    return np.asarray(np.interp(np.arange(len(values)), finite, values[finite]))


def _detect_motion(channels: Channels, step_s: float, window: int) -> NDArray[np.bool_]:
    """At rest, an antenna's TRRS with itself depends only on noise, and so is the same at every lag."""
    short_lag, long_lag = (
        _smooth_trrs(_compute_lagged_trrs(channels, np.ones(len(channels), bool), lag, 0), window)
        for lag in (1, max(3, round(RIM.motion_lag_s / step_s)))
    )
    change = _interpolate_nan((short_lag - long_lag) / short_lag)
    return np.asarray(median_filter(change, 2 * window + 1) > RIM.min_motion_change)


def _rescale_ramps(velocity_mps: Float64Array, channels: Channels, spacings_per_mps: float) -> None:
    """Rescale each start and stop in place: one spacing takes an antenna to its neighbor's rest position."""
    received = np.count_nonzero(channels[:, 0], axis=(1, 2)) > 0
    for edge in np.flatnonzero(np.diff(velocity_mps != 0)):
        direction = 1 if velocity_mps[edge + 1] else -1
        first = edge + (direction > 0)
        run, rest = first + direction * np.arange(2 * MAX_LAG), first - direction * np.arange(1, 20)
        run, rest = (slots[(slots >= 0) & (slots < len(received))] for slots in (run, rest))
        run = run[np.logical_and.accumulate(velocity_mps[run] != 0)]
        spacings = np.abs(np.cumsum(velocity_mps[run])) * spacings_per_mps
        rest, run = rest[received[rest]][:4], run[spacings < 3]
        if spacings[-1] < 3 or len(rest) == 0 or received[run].mean() < 0.5:
            continue
        rest_rx, run_rx = (0, 1) if direction * velocity_mps[first] > 0 else (1, 0)
        trrs = np.array(
            [np.mean([_compute_trrs(channels[i, rest_rx], channels[j, run_rx]) for i in rest]) for j in run]
        )
        trrs = _interpolate_nan(np.where(received[run], trrs, np.nan))
        peak = np.flatnonzero(trrs > 0.9 * trrs.max() + 0.1 * trrs.min())
        if np.ptp(spacings[peak]) < 0.7:
            ramp = run[: peak[len(peak) // 2] + 1]
            velocity_mps[ramp] *= 1 + (1 - spacings[peak].mean()) / spacings[len(ramp) - 1]


def _track_ridge(trrs: Float64Array, lags: Int64Array) -> Int64Array:
    """Return the lag index at each hop that maximizes the TRRS, with a cost on changes of speed."""
    log_lag, sign = np.log(np.abs(lags) + 1.0), np.sign(lags)
    cost = RIM.lag_change_cost * np.abs(log_lag[:, None] - log_lag)
    cost += RIM.reversal_cost * (sign[:, None] != sign)
    cost[lags == 0] = np.inf
    return _find_viterbi_path(trrs, cost)


@compile_kernel()
def _find_viterbi_path(gain: Float64Array, cost: Float64Array) -> Int64Array:
    backpointers = np.zeros(gain.shape, np.int16)
    total = gain[0] - np.diag(cost)
    for row in range(1, len(gain)):
        previous_total = total.copy()
        for state in range(gain.shape[1]):
            best = -np.inf
            for previous in range(gain.shape[1]):
                if previous_total[previous] - cost[state, previous] > best:
                    best = previous_total[previous] - cost[state, previous]
                    backpointers[row, state] = previous
            total[state] = best + gain[row, state]
    path = np.empty(len(gain), np.int64)
    path[-1] = np.argmax(total)
    for row in range(len(gain) - 1, 0, -1):
        path[row - 1] = backpointers[row, path[row]]
    return path


def _interpolate_peak_lag(trrs: Float64Array, lags: Int64Array, ridge: Int64Array) -> Float64Array:
    """Return the fractional lag of each peak, from a Gaussian through its three highest values."""
    rows = np.arange(len(ridge))[:, None]
    for _ in range(3):  # Two hill-climbing steps precede the last window.
        window = ridge.clip(1, len(lags) - 2)[:, None] + np.array([-1, 0, 1])
        ridge = window[rows[:, 0], trrs[rows, window].argmax(axis=1)]
    x, y = lags[window], np.log(trrs[rows, window] + 1e-6)
    slopes, midpoints = np.diff(y) / np.diff(x), (x[:, 1:] + x[:, :-1]) / 2
    fraction = (slopes[:, 0] / np.maximum(slopes[:, 0] - slopes[:, 1], 1e-9)).clip(0, 1)
    lag = midpoints[:, 0] + fraction * (midpoints[:, 1] - midpoints[:, 0])
    return np.asarray(np.where(np.abs(lag) < 0.5, np.nan, lag))
