"""The impairments of a WiFi receiver: timing, gain, noise and quantization."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from wavesight.core.arrays import Float64Array
from wavesight.simulation.channel import Complex64Array, compute_phasor, get_subcarrier_indices
from wavesight.simulation.scene import Radio


class ReceiverParameters(NamedTuple):
    """Impairments that `Radio` does not expose.

    Set manually, by comparison with CSI-Bench's development subjects: ``python -m benchmarks.simulator``.
    """

    mean_stall_s: float = 0.05
    burst_fraction: float = 0.05  # A queue drains in this fraction of the stall's duration.
    ripple_mode_count: int = 4
    gain_step_db: float = 2.0
    gain_steps_per_s: float = 0.3


RECEIVER = ReceiverParameters()


def sample_packet_times_s(radio: Radio, duration_s: float, rng: Generator) -> Float64Array:
    """Return arrival times from 0 to `duration_s`, with jitter, stalls and loss."""
    slots = np.arange(round(duration_s * radio.rate_hz) + 1)
    time_s = (slots + radio.jitter * rng.standard_normal(len(slots))) / radio.rate_hz
    for end_s in rng.uniform(0, duration_s, rng.poisson(radio.stalls_per_s * duration_s)):
        stall_s = np.array([end_s - rng.exponential(RECEIVER.mean_stall_s), end_s])
        queued = slice(*np.searchsorted(slots, stall_s * radio.rate_hz))
        time_s[queued] = end_s + RECEIVER.burst_fraction * (time_s[queued] - end_s)
    received = rng.random(len(slots)) >= radio.loss
    received[[0, -1]] = True
    time_s[[0, -1]] = 0, duration_s
    return np.sort(np.clip(time_s[received], 0, duration_s))


def sample_gains_db(radio: Radio, packet_count: int, rng: Generator) -> Float64Array:
    """Return the gain of each packet: steps between two settings, plus independent jitter."""
    setting = np.cumsum(rng.random(packet_count) < RECEIVER.gain_steps_per_s / radio.rate_hz) % 2
    return RECEIVER.gain_step_db * setting + radio.gain_jitter_db * rng.standard_normal(packet_count)


def apply_impairments(
    channel: Complex64Array, gain_db: Float64Array, radio: Radio, rng: Generator
) -> NDArray[np.generic]:
    """Add ripple, noise, interference, gain and phase offsets to `channel` in place, then quantize it."""
    packet_count, rx, tx, subcarrier_count = channel.shape
    mode_count = RECEIVER.ripple_mode_count
    frequency = (get_subcarrier_indices(radio) / subcarrier_count).astype(np.float32)
    modes = np.cos(np.pi * np.arange(1, mode_count + 1, dtype=np.float32)[:, None] * (frequency + 0.5))
    modes *= 10 ** (radio.ripple_db / 20) * (2 / mode_count) ** 0.5
    ripple = rng.standard_normal((packet_count * rx * tx, mode_count), np.float32) @ modes
    channel *= 1 + ripple.reshape(channel.shape)

    noise = rng.standard_normal((packet_count, rx, tx, 2 * subcarrier_count), np.float32)
    noise *= 10 ** (-radio.snr_db / 20) / 2**0.5
    noise[rng.random(packet_count) < radio.outliers] *= 10
    channel += noise.view(np.complex64)

    offset_rad, slope_rad = rng.uniform(-np.pi, np.pi, (2, packet_count, 1)).astype(np.float32)
    gain = (radio.full_scale * 10 ** (gain_db / 20)).astype(np.float32)[:, None]
    channel *= (gain * compute_phasor(offset_rad + 3 * slope_rad * frequency))[:, None, None]
    np.rint(channel.view(np.float32), out=channel.view(np.float32))
    return np.abs(channel) if radio.amplitude_only else channel
