"""Gait: the torso accelerates once per step, so its speed is periodic. A stride is two steps."""

from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.signal.grid import HOP_S

STEP_RATES_HZ = (1.15, 3.0)


class GaitParameters(NamedTuple):
    """Chosen on simulated walkers and on the `witraj` set; `python -m benchmarks.motion` scores them."""

    segment_hops: int = 200
    min_hops: int = 60
    min_prominence: float = 4.5  # Spectral peak over the band's mean; noise exceeds it in 10 % of segments.
    trend_hops: int = 10  # Half-width of the moving mean that removes slow fading from the pace.


_PARAMETERS = GaitParameters()
_BINS_HZ = np.fft.rfftfreq(1024, HOP_S)
_RATES_HZ = _BINS_HZ[(STEP_RATES_HZ[0] <= _BINS_HZ) & (STEP_RATES_HZ[1] >= _BINS_HZ)]
_GOERTZEL_COEFFICIENTS = 2 * np.cos(2 * np.pi * HOP_S * _RATES_HZ)


@compile_kernel(error_model="numpy")
def compute_step_spectrum(pace: Float64Array) -> Float64Array:
    """Return the power of `Frames.pace` over the plausible step rates, with a mean of 1."""
    detrended, reflection_period = pace.copy(), max(2 * len(pace) - 2, 1)
    sum_of_squares = 0.0
    for hop in range(len(pace)):
        total = 0.0
        for neighbor in range(hop - _PARAMETERS.trend_hops, hop + _PARAMETERS.trend_hops + 1):
            total += pace[
                neighbor
                if 0 <= neighbor < len(pace)
                else min(neighbor % reflection_period, -neighbor % reflection_period)
            ]
        detrended[hop] -= total / (2 * _PARAMETERS.trend_hops + 1)
        sum_of_squares += detrended[hop] ** 2
    limit = 2 * np.sqrt(sum_of_squares / len(pace))
    # Goertzel's recursion: a tenth of the cost of an FFT, of which this band is a small part.
    last, previous = np.zeros(len(_GOERTZEL_COEFFICIENTS)), np.zeros(len(_GOERTZEL_COEFFICIENTS))
    for value in detrended:
        clipped = min(max(value, -limit), limit)
        for rate in range(len(_GOERTZEL_COEFFICIENTS)):
            last[rate], previous[rate] = (
                clipped + _GOERTZEL_COEFFICIENTS[rate] * last[rate] - previous[rate],
                last[rate],
            )
    power = last * last + previous * previous - _GOERTZEL_COEFFICIENTS * last * previous + 1e-30
    return np.asarray(power / power.mean())


class GaitMeter:
    """Estimates the stride time of a motion event of any length, in constant memory."""

    def __init__(self) -> None:
        self._pace: list[float] = []
        self._power = np.zeros(len(_RATES_HZ))
        self._segment_count = 0

    def add(self, pace: float) -> None:
        """Append the pace of the next hop."""
        self._pace.append(pace)
        if len(self._pace) == _PARAMETERS.segment_hops + _PARAMETERS.min_hops:
            self._power += compute_step_spectrum(np.array(self._pace[: _PARAMETERS.segment_hops]))
            self._segment_count += 1
            del self._pace[: _PARAMETERS.segment_hops]

    def estimate_stride_time_s(self) -> float | None:
        """Return the stride time, or None without a significant spectral peak."""
        if len(self._pace) < _PARAMETERS.min_hops:
            return None
        weight = min(len(self._pace) / _PARAMETERS.segment_hops, 1.0) if self._segment_count else 1.0
        power = (self._power + weight * compute_step_spectrum(np.array(self._pace))) / (
            self._segment_count + weight
        )
        peak = int(power.argmax())
        if (power[peak] - 1) * (self._segment_count + weight) ** 0.5 < _PARAMETERS.min_prominence - 1:
            return None
        return float(2 / _RATES_HZ[peak]) if 0 < peak < len(power) - 1 else None
