"""Breathing of a still person: a persistent spectral line in the slow changes of the channel."""

from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.jit import compile_kernel

SAMPLE_S = 0.25
WINDOW_SAMPLES = 120  # Three breaths at 6 per minute.
UPDATE_SAMPLES = 8
RATE_RANGE_PER_MIN = (5.0, 36.0)


class BreathingParameters(NamedTuple):
    """Chosen on the development subjects of `homes/breathing` and on empty rooms.

    `python -m benchmarks.homes` scores them.
    """

    prewhitening: float = 0.8  # First-order filter against drift.
    smoothing_samples: int = 4  # Low-pass filter that restricts the covariance to the breathing band.
    component_weights: tuple[float, ...] = (1.0, 0.6, 0.36)
    independent_samples: float = 40.0  # Per window, after that filter.
    guard_per_min: float = 2.5  # Half-width of a line, which its background estimate excludes.
    background_per_min: float = 6.0
    forgetting: float = 0.9  # Per update.
    rate_diffusion: float = 0.125  # Per update, into each neighboring rate.
    subharmonic_fraction: float = 0.6  # A line this strong at half the rate is the fundamental ...
    min_subharmonic: float = 0.9  # ... if it is significant itself.
    on_evidence: float = 1.85  # Empty rooms exceed this about 1 % of the time.
    off_evidence: float = 1.7
    max_moving_fraction: float = 0.1  # Larger movements mask breathing.


_PARAMETERS = BreathingParameters()
_RATE_STEP_PER_MIN = 0.5
_RATES_PER_MIN = np.arange(2, 50.1, _RATE_STEP_PER_MIN)
_IN_RANGE = (RATE_RANGE_PER_MIN[0] <= _RATES_PER_MIN) & (RATE_RANGE_PER_MIN[1] >= _RATES_PER_MIN)
_TAPER = np.hanning(WINDOW_SAMPLES + 1)[1:-1] ** 0.25
_FOURIER = _TAPER * np.exp(-2j * np.pi * SAMPLE_S / 60 * np.outer(_RATES_PER_MIN, np.arange(len(_TAPER))))
_OFFSETS_PER_MIN = np.abs(_RATES_PER_MIN[:, None] - _RATES_PER_MIN)
_BACKGROUND = np.exp(-0.5 * (_OFFSETS_PER_MIN / _PARAMETERS.background_per_min) ** 2)
_BACKGROUND *= _PARAMETERS.guard_per_min < _OFFSETS_PER_MIN
_BACKGROUND /= _BACKGROUND.sum(axis=1, keepdims=True)
_DIFFUSION = np.array(
    [_PARAMETERS.rate_diffusion, 1 - 2 * _PARAMETERS.rate_diffusion, _PARAMETERS.rate_diffusion]
)


class BreathingMeter:
    """Estimates the breathing rate from subcarrier amplitudes that are sampled every `SAMPLE_S`.

    Attributes
    ----------
    rate_per_min
        None unless the evidence is significant.
    score
        The evidence, from 0 to 1, with the threshold at 0.5. None until a window without motion is full.
    """

    def __init__(self, group_count: int) -> None:
        self._amplitudes = np.zeros((WINDOW_SAMPLES, group_count), np.float32)
        self._moving = [False] * WINDOW_SAMPLES
        self._sample_count = 0
        orders = np.arange(1, min(len(_PARAMETERS.component_weights), group_count) + 1)
        self._weights = np.cos(
            np.pi / (group_count + 1) * np.outer(orders, np.arange(group_count) + 0.5), dtype=np.float32
        )
        self._log_snr_sum, self._update_count = np.zeros(len(_RATES_PER_MIN)), 0.0
        self.rate_per_min: float | None = None
        self.score: float | None = None

    def add(self, amplitudes: Float32Array, moving: bool) -> None:
        """Append one sample, shaped (group,)."""
        index = self._sample_count % WINDOW_SAMPLES
        self._amplitudes[index], self._moving[index] = amplitudes, moving
        self._sample_count += 1
        if self._sample_count < WINDOW_SAMPLES or self._sample_count % UPDATE_SAMPLES:
            return
        if sum(self._moving) > _PARAMETERS.max_moving_fraction * WINDOW_SAMPLES:
            self._log_snr_sum[:] = self._update_count = 0.0
            self.rate_per_min = self.score = None
            return
        components = np.empty((len(self._weights), WINDOW_SAMPLES - 1))
        has_signal = _combine_subcarriers(
            self._amplitudes, index + 1, 2 if self._update_count else 4, self._weights, components
        )
        snr = _compute_snr(components) if has_signal else np.ones(len(_RATES_PER_MIN))
        self._log_snr_sum = _PARAMETERS.forgetting * np.convolve(
            self._log_snr_sum, _DIFFUSION, "same"
        ) + np.log(snr)
        self._update_count = _PARAMETERS.forgetting * self._update_count + 1
        rate_per_min, log_snr = _find_line(self._log_snr_sum / self._update_count)
        # Windows overlap, so about 12 updates add one independent observation.
        evidence = max(log_snr, 0.0) * (1 + self._update_count / 12) ** 0.5
        threshold = _PARAMETERS.on_evidence if self.rate_per_min is None else _PARAMETERS.off_evidence
        self.rate_per_min = rate_per_min if evidence > threshold else None
        self.score = evidence**2 / (evidence**2 + _PARAMETERS.on_evidence**2)


@compile_kernel(fastmath=True, error_model="numpy")
def _combine_subcarriers(
    amplitudes: Float32Array,
    oldest_row: int,
    iteration_count: int,
    weights: Float32Array,
    components: Float64Array,
) -> bool:
    """Fill `components` (component, sample), and return whether the strongest is more than noise.

    With each subcarrier scaled to unit noise, the leading eigenvectors of the in-band covariance are the
    `weights` of maximum signal-to-noise ratio. Orthogonal iteration tracks them between updates.
    """
    sample_count, group_count = WINDOW_SAMPLES - 1, amplitudes.shape[1]
    signals = np.empty((sample_count, group_count), np.float32)
    means, noise = np.zeros(group_count, np.float32), np.zeros(group_count, np.float32)
    for i in range(sample_count):
        old, new = (
            amplitudes[(oldest_row + i) % WINDOW_SAMPLES],
            amplitudes[(oldest_row + i + 1) % WINDOW_SAMPLES],
        )
        for k in range(group_count):
            signals[i, k] = new[k] - np.float32(_PARAMETERS.prewhitening) * old[k]
            means[k] += signals[i, k] / np.float32(sample_count)
            noise[k] += abs(signals[i, k] - signals[max(i - 1, 0), k]) / np.float32(sample_count - 1)
    in_band = np.zeros((sample_count - _PARAMETERS.smoothing_samples, group_count), np.float32)
    for i in range(sample_count):
        for k in range(group_count):
            signals[i, k] = (signals[i, k] - means[k]) / (noise[k] + np.float32(1e-6))
    total_variance = 0.0
    for i in range(len(in_band)):
        for offset in range(1, _PARAMETERS.smoothing_samples + 1):
            for k in range(group_count):
                in_band[i, k] += signals[i + offset, k]
        total_variance += _compute_dot(in_band[i], in_band[i])

    max_variance = 0.0
    for _ in range(iteration_count):
        for component in range(len(weights)):
            vector, variance = weights[component], np.float32(0)
            for k in range(group_count):
                means[k] = vector[k]
                vector[k] *= np.float32(1e-6)
            for i in range(len(in_band)):
                projection = np.float32(_compute_dot(in_band[i], means))
                variance += projection * projection
                for k in range(group_count):
                    vector[k] += projection * in_band[i, k]
            for earlier in range(component):
                projection = np.float32(_compute_dot(vector, weights[earlier]))
                for k in range(group_count):
                    vector[k] -= projection * weights[earlier, k]
            scale = np.float32(1 / np.sqrt(_compute_dot(vector, vector) + 1e-30))
            for k in range(group_count):
                vector[k] *= scale
            max_variance = float(variance) if component == 0 else max_variance
    for component in range(len(weights)):
        for i in range(sample_count):
            components[component, i] = _compute_dot(signals[i], weights[component])
    # The strongest direction of pure noise has a spectral peak by selection alone (Marchenko-Pastur edge).
    noise_edge = (1 + np.sqrt(group_count / _PARAMETERS.independent_samples)) ** 2 / group_count
    residual_variance = total_variance - max_variance
    return bool(max_variance > min(noise_edge * residual_variance, 0.8 * total_variance))


@compile_kernel(fastmath=True, inline="always")
def _compute_dot(a: Float32Array, b: Float32Array) -> float:
    total = np.float32(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return float(total)


def _compute_snr(components: Float64Array) -> Float64Array:
    """Return the power at each rate over its spectral background, relative to the median rate."""
    power = np.abs(_FOURIER @ components.T) ** 2 + 1e-12
    snr = power / (_BACKGROUND @ power) @ _PARAMETERS.component_weights[: len(components)]
    in_range = np.sort(snr[_IN_RANGE])
    return np.asarray(np.maximum(snr / in_range[len(in_range) // 2], 0.7))


def _find_line(log_snr: Float64Array) -> tuple[float, float]:
    """Return the strongest line's fundamental rate and log SNR; the SNR is 0 if it is no peak."""
    index = int(np.where(_IN_RANGE, log_snr, -np.inf).argmax())
    peak = float(log_snr[index])
    if peak < max(log_snr[index - 1], log_snr[index + 1]):
        return float(_RATES_PER_MIN[index]), 0.0
    # A deep breath moves the chest by more than a quarter wavelength, which creates a second harmonic.
    half = int(np.searchsorted(_RATES_PER_MIN, _RATES_PER_MIN[index] / 2))
    has_subharmonic = _IN_RANGE[half] and log_snr[half] > max(
        _PARAMETERS.subharmonic_fraction * peak, _PARAMETERS.min_subharmonic
    )
    left, right = log_snr[index - 1], log_snr[index + 1]
    offset = (right - left) / (2 * (2 * peak - left - right) + 1e-9)
    return float(_RATES_PER_MIN[index] + _RATE_STEP_PER_MIN * offset) / (2 if has_subharmonic else 1), peak
