"""Real rooms and breathing recordings, joined into visits and altered as recording chains alter them.

Placements and people are split once. Parameters are chosen on the development part only.
"""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import signal

import wavesight
from tests.support.data import DATA_DIRECTORY

PLACEMENTS = {
    "development": ("bedroom_1", "bedroom_3", "bedroom_5", "bedroom_7", "bedroom_9", "large_room_1"),
    "test": ("bedroom_2", "bedroom_4", "bedroom_6", "bedroom_8", "large_room_2"),
}
SUBJECTS = {
    "development": ("s1", "s4", "s7", "s10", "s13", "s16", "s21", "s24"),
    "test": ("s2", "s5", "s8", "s11", "s14", "s17", "s22"),
}
ALL_PLACEMENTS = PLACEMENTS["development"] + PLACEMENTS["test"]


@cache
def read_room(placement, name):
    """Return one recording with its times from 0, without stray packets before a long gap; None if absent."""
    path = DATA_DIRECTORY / "homes" / "rooms" / placement / f"{name}.npz"
    if not path.exists():
        return None
    link = wavesight.read(path)[0]
    link = max(
        (link[part] for part in np.split(np.arange(len(link)), np.flatnonzero(np.diff(link.time_s) > 2) + 1)),
        key=len,
    )
    return replace(link, time_s=link.time_s - link.time_s[0])


def join_recordings(links):
    """Return the recordings end to end, and the start and end time of each."""
    edges_s = np.cumsum([0, *(link.duration_s + 0.01 for link in links)])
    time_s = np.concatenate(
        [link.time_s - link.time_s[0] + start_s for link, start_s in zip(links, edges_s, strict=False)]
    )
    joined = replace(links[0], csi=np.concatenate([link.csi for link in links]), time_s=time_s, rssi_dbm=None)
    return joined, list(pairwise(edges_s))


def resample_to_grid(link, kind, rate_hz=100):
    """Return amplitudes on a regular grid, by forward fill (`kind` is "previous") or linear interpolation."""
    grid_s = np.arange(0, link.duration_s, 1 / rate_hz)
    position = np.interp(grid_s, link.time_s - link.time_s[0], np.arange(len(link)))
    index = position.astype(int)
    weight = (position - index)[:, None, None, None] * (kind == "linear")
    amplitude = np.abs(link.csi)
    csi = amplitude[index] * (1 - weight) + amplitude[np.minimum(index + 1, len(link) - 1)] * weight
    return replace(link, csi=csi, time_s=grid_s, rssi_dbm=None)


def repeat_packets(link, fraction=0.3):
    """Replace a random fraction of the packets by their predecessors."""
    is_new = np.random.default_rng(0).random(len(link)) >= fraction
    return replace(link, csi=link.csi[np.maximum.accumulate(np.arange(len(link)) * is_new)])


def apply_low_pass(link, cutoff_hz=10):
    """Filter the amplitudes with a fourth-order Butterworth filter, forwards and backwards."""
    sections = signal.butter(4, cutoff_hz, fs=max(link.rate_hz, 2.5 * cutoff_hz), output="sos")
    return replace(link, csi=signal.sosfiltfilt(sections, np.abs(link.csi), axis=0))


def apply_moving_average(link, length=5):
    """Replace each packet's amplitudes by their mean over the last `length` packets."""
    csi = signal.lfilter(np.ones(length) / length, 1, np.abs(link.csi), axis=0)
    return replace(link, csi=csi)[length:]


def deliver_in_bursts(link, period_s=0.1024, spacing_s=0.0005):
    """Stamp packets as a host does that receives them once per beacon interval."""
    burst = np.floor(link.time_s / period_s)
    rank = np.arange(len(link)) - np.searchsorted(burst, burst)
    return replace(link, time_s=np.sort((burst + 1) * period_s + rank * spacing_s))


def mix_transmitters(link, other):
    """Merge the packets of two links by time."""
    other = other[other.time_s <= link.time_s[-1]]
    time_s = np.concatenate([link.time_s, other.time_s])
    order = np.argsort(time_s, kind="stable")
    return replace(
        link, csi=np.concatenate([link.csi, other.csi])[order], time_s=time_s[order], rssi_dbm=None
    )


def switch_antennas(link, mean_dwell_s=0.2, seed=0):
    """Alternate at random between the recorded channel and the same channel with one more echo."""
    rng = np.random.default_rng(seed)
    is_second = np.cumsum(rng.random(len(link)) < 1 / (mean_dwell_s * link.rate_hz)) % 2 == 1
    tones = np.linspace(0, 1, link.csi.shape[-1])
    echo = 1 + rng.uniform(0.2, 0.6) * np.exp(2j * np.pi * (rng.random() + rng.uniform(0.5, 2) * tones))
    return replace(link, csi=np.where(is_second[:, None, None, None], link.csi * np.abs(echo), link.csi))


def thin_packets(link, rate_hz=16):
    """Select random packets, at a mean rate of `rate_hz`."""
    return link[np.random.default_rng(0).random(len(link)) < rate_hz / link.rate_hz]


def alter_recording(alteration, placement, name):
    """Return a room's recording with one of `ALTERATIONS` applied."""
    link = read_room(placement, name)
    if alteration != "two transmitters":
        return ALTERATIONS[alteration](link)
    # The other transmitter's link covers the same activity from another placement of the same split.
    placements = next(group for group in PLACEMENTS.values() if placement in group)
    bedrooms = [other for other in placements if other.startswith("bedroom") and other != placement]
    return mix_transmitters(link, read_room(bedrooms[placements.index(placement) % len(bedrooms)], name))


ALTERATIONS = {
    "forward fill": lambda link: resample_to_grid(link, "previous"),
    "forward fill to 200 Hz": lambda link: resample_to_grid(link, "previous", 200),
    "linear interpolation": lambda link: resample_to_grid(link, "linear"),
    "linear interpolation to 200 Hz": lambda link: resample_to_grid(link, "linear", 200),
    "30 % repeated packets": repeat_packets,
    "low-pass at 10 Hz": apply_low_pass,
    "low-pass at 25 Hz": lambda link: apply_low_pass(link, 25),
    "moving average of 5": apply_moving_average,
    "two transmitters": mix_transmitters,
    "antenna switching, 30 ms": lambda link: switch_antennas(link, 0.03, 1),
    "antenna switching, 200 ms": switch_antennas,
    "antenna switching, 1 s": lambda link: switch_antennas(link, 1.0, 2),
    "bursts every 102 ms": deliver_in_bursts,
    "bursts, 2 ms apart": lambda link: deliver_in_bursts(link, spacing_s=0.002),
    "16 packets per second": thin_packets,
}
