"""802.11 tone plans, channels and addresses."""

from typing import NamedTuple

import numpy as np

from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_fields, read_mac_addresses
from wavesight.io.packets import NO_ADDRESS

UNKNOWN_TONES_NOTE = "unknown subcarrier layout; every bin is kept, numbered from 0"


class TonePlan(NamedTuple):
    """The occupied tones of a signal, ascending, and the pilots among them."""

    tones: Array
    pilots: Array

    @property
    def data_tones(self) -> Array:
        """The occupied tones without the pilots."""
        return self.tones[~np.isin(self.tones, self.pilots)]


def _mirror_tones(positive: Array | list[int]) -> Array:
    return np.concatenate([-np.asarray(positive)[::-1], positive])


def _make_plan(first: int, last: int, pilots: list[int]) -> TonePlan:
    return TonePlan(_mirror_tones(np.arange(first, last + 1)), _mirror_tones(pilots))


def _double_plan(half: TonePlan, center: int) -> TonePlan:
    return TonePlan(*(np.concatenate([tones - center, tones + center]) for tones in half))


LEGACY = _make_plan(1, 26, [7, 21])
HT20 = _make_plan(1, 28, [7, 21])
HT40 = _make_plan(2, 58, [11, 25, 53])
VHT80 = _make_plan(2, 122, [11, 39, 75, 103])
VHT160 = _double_plan(VHT80, 128)
HE20 = _make_plan(2, 122, [22, 48, 90, 116])
HE40 = _make_plan(3, 244, [10, 36, 78, 104, 144, 170, 212, 238])
HE80 = _make_plan(3, 500, [24, 92, 158, 226, 266, 334, 400, 468])
HE160 = _double_plan(HE80, 512)


_CHANNEL_MHZ = np.zeros(256, np.int64)
_CHANNEL_MHZ[1:15] = *range(2412, 2473, 5), 2484
_CHANNEL_MHZ[32:178] = range(5160, 5886, 5)


def get_channel_frequency_hz(channel: Array) -> Array:
    """Return the center frequencies of 2.4 and 5 GHz channel numbers; 0 for other numbers."""
    result: Array = (_CHANNEL_MHZ * 1_000_000).take(channel, mode="clip")
    return result


def read_transmitters(data: Bytes, starts: Array, sizes: Array) -> Array:
    """Read each 802.11 frame's transmitter address; `NO_ADDRESS` for ACK and CTS frames."""
    control = read_fields(data, starts, "u1")
    has_transmitter = (sizes >= 16) & (control != 0xC4) & (control != 0xD4)
    return np.where(has_transmitter, read_mac_addresses(data, starts + 10), NO_ADDRESS)
