"""Analytic channels with a known truth, which are much cheaper than the simulator's."""

import numpy as np

from wavesight import Recording

TONE_COUNT = 52


def make_channel(seed):
    """Return a static response over 52 tones: a direct path and four echoes."""
    rng = np.random.default_rng(seed)
    return 1 + 0.3 * np.exp(
        2j * np.pi * (rng.random((4, 1)) + rng.random((4, 1)) * np.arange(TONE_COUNT) / 30)
    ).sum(0)


def add_noise(csi, rate_hz, deviation=0.02):
    """Return a recording of (packet, tone) values with white receiver noise."""
    noise = np.random.default_rng(0).standard_normal((*csi.shape, 2)) @ [deviation, deviation * 1j]
    return Recording(csi + noise, np.arange(len(csi)) / rate_hz)


def make_moving_echo(time_s, amplitude, start_s=0.0, end_s=np.inf):
    """Return (packet, tone): three echoes with a walker's Doppler shifts, between two times."""
    phases = time_s[:, None, None] * np.array([2.3, -4.1, 6.7])[:, None]
    echo = np.exp(
        2j * np.pi * (phases + np.array([1.0, 1.7, 2.4])[:, None] * np.arange(TONE_COUNT) / 100)
    ).sum(1)
    return amplitude * echo * ((start_s <= time_s) & (time_s < end_s))[:, None]


def make_breathing_echo(time_s, rate_per_min, amplitude=0.03):
    """Return (packet, tone): one echo whose phase follows a chest."""
    phase = 0.5 * np.sin(2 * np.pi * rate_per_min / 60 * time_s[:, None])
    return amplitude * np.exp(1j * (phase + np.arange(TONE_COUNT) / 8))
