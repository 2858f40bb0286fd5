"""Speed from the ACF: its slope first peaks when the mover has gone 0.54 wavelengths (WiSpeed).

Limb motion flattens that peak, so the feature used here is the knee just before it, where the slope has
completed 90 % of its rise. For a rigid body the knee lies at 0.457 wavelengths; for simulated walkers with
limbs, at 0.44.
"""

from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.core.recording import LIGHT_SPEED_MPS
from wavesight.signal.acf import LAGS_S, find_first_noise_free_lag
from wavesight.signal.change import CHANGE_LAGS_S
from wavesight.signal.grid import STEP_S, State, create_state

PEAK_WAVELENGTHS = 0.54
WALK_MPS = 1.2
MAX_WAVELENGTH_M = 0.125  # At 2.4 GHz, which needs the lowest packet rate.


class SpeedParameters(NamedTuple):
    """`knee_wavelengths` is fitted to simulated walkers, and the peak rules are chosen on the `witraj` set.

    `python -m benchmarks.motion` scores them.
    """

    rise_fraction: float = 0.9
    knee_wavelengths: float = 0.44
    min_peak_packets: float = 3.5  # With fewer packets before the peak, speeds are over 20 % too low.
    noise_packets: float = 2.8  # An earlier peak is the end of the interpolated noise.
    max_aliased_fraction: float = 0.4  # With more of the change within one packet, the mover is too fast.
    smoothing_fraction: float = 0.14  # Width of the slope fit, relative to the lag.
    min_acf: float = 0.25  # With less at the first noise-free lag, the shape of the ACF is noise.
    # To reject ripple, the ACF must first fall by this much, and by this fraction of its total fall.
    min_fall: float = 0.1
    min_fall_fraction: float = 0.35
    min_recovery_fraction: float = 0.8  # Of the steepest slope, regained at the peak.
    median_hops: int = 11
    pace_wavelengths: tuple[float, float] = (0.12, 0.42)  # Lags within the ACF's main lobe, and at its end.
    pace_hops: int = 30  # Time constant of those lags, so that they are constant within a stride.


_PARAMETERS = SpeedParameters()
PROBE_RATIO = 1.05
PROBES_S = 1.5 * STEP_S * PROBE_RATIO ** np.arange(100)


def compute_max_speed_wps(interval_s: float) -> float:
    """Return the maximum speed, in wavelengths per second, that packets `interval_s` apart can resolve."""
    return PEAK_WAVELENGTHS / (_PARAMETERS.min_peak_packets * max(interval_s, STEP_S))


def compute_max_interval_s(carrier_hz: float | None) -> float:
    """Return the maximum packet interval at which speed is reported.

    A link that cannot resolve an ordinary walk would underestimate it, so it reports no speed.
    """
    wavelength_m = LIGHT_SPEED_MPS / carrier_hz if carrier_hz else MAX_WAVELENGTH_M
    return compute_max_speed_wps(1.0) * wavelength_m / WALK_MPS


def _compute_slope_weights() -> Float32Array:
    """Return (first lag used, probe, lag): a straight-line fit under a Gaussian around each probe."""
    width_s = np.maximum(_PARAMETERS.smoothing_fraction * PROBES_S, 0.75 * STEP_S)[:, None]
    gaussian = np.exp(-0.5 * ((LAGS_S - PROBES_S[:, None]) / width_s) ** 2) * np.gradient(LAGS_S) + 1e-30
    weights = gaussian * np.triu(np.ones((len(LAGS_S), len(LAGS_S))))[:, None]
    offsets_s = LAGS_S - (weights @ LAGS_S / weights.sum(axis=-1))[..., None]
    slopes = weights * offsets_s / ((weights * offsets_s**2).sum(axis=-1, keepdims=True) + 1e-60)
    return np.where(np.abs(slopes) > 1e-9, slopes, 0).astype(np.float32)


_SLOPE_WEIGHTS = _compute_slope_weights()


class SpeedTracker:
    """Per hop: the estimate in wavelengths a second, the median of the last 0.55 s of them, and the pace.

    The ACF's window is as long as a step and hides the gait. Pace is a log speed, up to a constant, from one
    hop alone: how much the channel changes over a short lag, relative to a long one.
    """

    def __init__(self) -> None:
        self._recent = np.full(_PARAMETERS.median_hops, np.nan)
        self._state = create_state(hops=0, estimate_count=0, mean_wps=12.0)

    def feed(
        self, acf: Float32Array, interval_s: Float64Array, aliased_fraction: Float64Array
    ) -> Float64Array:
        """Return (3, hop) from `SlidingAcf`'s rows; NaN where the ACF shows no peak."""
        speeds_wps = np.empty((3, len(acf)))
        _track_speed(acf, interval_s, aliased_fraction, _SLOPE_WEIGHTS, self._recent, self._state, speeds_wps)
        return speeds_wps


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _find_knee_s(acf: Float32Array, weights: Float32Array, first: int, min_lag_s: float) -> float:
    """Return the lag of the knee, using the ACF from index `first` on."""
    minimum = acf[first]
    for lag in range(first, len(acf)):
        minimum = min(minimum, acf[lag]) if LAGS_S[lag] < 0.22 else minimum
    fall_index = first
    while fall_index < len(acf) and acf[first] - acf[fall_index] < max(
        _PARAMETERS.min_fall, _PARAMETERS.min_fall_fraction * (acf[first] - minimum)
    ):
        fall_index += 1
    if acf[first] < _PARAMETERS.min_acf or fall_index == len(acf):
        return np.nan

    slope = np.empty(len(PROBES_S))
    min_slope = 0.0
    probe_count = 0
    for k in range(len(PROBES_S)):
        if PROBES_S[k] < 1.2 * LAGS_S[first]:
            continue
        total, row = np.float32(0), weights[k]
        for lag in range(len(acf)):
            total += row[lag] * acf[lag]
        slope[k] = total
        probe_count += 1
        min_slope = min(min_slope, slope[k])
        if probe_count < 3 or min_slope == 0:
            continue
        peak = slope[k - 1]
        if peak > min_slope * (1 - _PARAMETERS.min_recovery_fraction) and slope[k - 2] <= peak > slope[k]:
            if PROBES_S[k] <= max(LAGS_S[fall_index - 1], min_lag_s):
                min_slope = 0.0
                continue
            level, below = min_slope + _PARAMETERS.rise_fraction * (peak - min_slope), k - 1
            while slope[below] > level:
                below -= 1
            fraction = (level - slope[below]) / (slope[below + 1] - slope[below])
            return float(PROBES_S[below] * PROBE_RATIO**fraction)
    return np.nan


@compile_kernel(error_model="numpy")
def _interpolate_change(change: Float32Array, lag_s: float) -> float:
    total = weights = 0.0
    for lag in range(1, len(LAGS_S)):
        weight = (LAGS_S[lag] / lag_s + lag_s / LAGS_S[lag]) ** -8
        total += weight * change[lag]
        weights += weight
    return total / weights + 1e-9


@compile_kernel(error_model="numpy")
def _track_speed(
    acf: Float32Array,
    interval_s: Float64Array,
    aliased_fraction: Float64Array,
    weights: Float32Array,
    recent: Float64Array,
    states: State,
    speeds_wps: Float64Array,
) -> None:
    state = states[0]
    sorted_wps = np.empty(_PARAMETERS.median_hops)
    for i in range(len(acf)):
        first = find_first_noise_free_lag(interval_s[i])
        knee_s = _find_knee_s(acf[i, 0], weights[first], first, _PARAMETERS.noise_packets * interval_s[i])
        # On a faster link `aliased_fraction` spans several packets, and any runner is in range.
        too_fast = (
            aliased_fraction[i] > _PARAMETERS.max_aliased_fraction and interval_s[i] > 0.9 * CHANGE_LAGS_S[0]
        )
        speeds_wps[0, i] = np.nan if too_fast else _PARAMETERS.knee_wavelengths / knee_s
        recent[state.hops % _PARAMETERS.median_hops] = speeds_wps[0, i]
        state.hops += 1
        count = 0
        for speed in recent:  # An insertion sort: np.nanmedian takes seconds to compile.
            if speed > 0:
                index = count
                while index and sorted_wps[index - 1] > speed:
                    sorted_wps[index] = sorted_wps[index - 1]
                    index -= 1
                sorted_wps[index] = speed
                count += 1
        speeds_wps[1, i] = (
            (sorted_wps[(count - 1) // 2] + sorted_wps[count // 2]) / 2 if count >= 3 else np.nan
        )
        if count >= 3:
            state.estimate_count += 1
            state.mean_wps += (speeds_wps[1, i] - state.mean_wps) / min(
                state.estimate_count, _PARAMETERS.pace_hops
            )
        short = _interpolate_change(acf[i, 1], _PARAMETERS.pace_wavelengths[0] / state.mean_wps)
        speeds_wps[2, i] = (
            np.log(short / _interpolate_change(acf[i, 1], _PARAMETERS.pace_wavelengths[1] / state.mean_wps))
            / 2
        )
