"""Nexmon's number encodings, and the classification of each frame's bandwidth.

The array spans the receiver's channel, and no header states the frame's own width. Each frame is therefore
measured in a few groups of bins: only a wider signal occupies the gap between 20 MHz channels, and only HT
signals occupy tones 27 and 28.
"""

from typing import Any, NamedTuple

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io import tones, values
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_u32_unchecked
from wavesight.io.values import gather_pairs, read_int16_pair

INTEGER, FLOAT_4358, FLOAT_4366 = range(3)


class BandwidthParameters(NamedTuple):
    """Amplitude ratios of the bandwidth classifier.

    They were chosen by hand on the Nexmon captures of the `formats` and `motion` data sets, and
    `tests/io/test_real.py` checks them there.
    """

    min_gap_ratio: float = 0.5  # A gap is occupied above this fraction of the neighboring level.
    min_signal_ratio: float = 3.0  # A channel is occupied above this multiple of the noise.
    max_leakage_ratio: float = 0.08  # A transmitter may leak -22 dB into adjacent channels.


_PARAMETERS = BandwidthParameters()


# Signal types: 2 * log2(width / 20 MHz), plus 1 if HT or VHT. Wide legacy frames repeat in each channel.
LEGACY20, HT20, LEGACY40, HT40, LEGACY80, VHT80 = range(6)


@compile_kernel(inline="always")
def _decode_packed_float(word: int, exponent_bits: int, mantissa_bits: int) -> Any:
    sign_bit = 1 << (exponent_bits - 1)
    exponent = ((word & (2 * sign_bit - 1)) ^ sign_bit) - sign_bit
    scale = (exponent + 127) << 23
    imaginary, real = word >> exponent_bits, word >> (exponent_bits + mantissa_bits + 1)
    # The scale is assembled as the bit pattern of a float32, including the part's sign bit.
    real_scale = np.uint32(scale | (real >> mantissa_bits & 1) << 31).view(np.float32)
    imaginary_scale = np.uint32(scale | (imaginary >> mantissa_bits & 1) << 31).view(np.float32)
    mask = (1 << mantissa_bits) - 1
    real_part = np.float32(np.int32(real & mask)) * real_scale
    return real_part, np.float32(np.int32(imaginary & mask)) * imaginary_scale


@compile_kernel()
def _read_4358_pair(data: Bytes, offset: int) -> Any:
    return _decode_packed_float(read_u32_unchecked(data, offset), 5, 8)


@compile_kernel()
def _read_4366_pair(data: Bytes, offset: int) -> Any:
    return _decode_packed_float(read_u32_unchecked(data, offset), 6, 11)


@compile_kernel()
def _gather_4358(data: Bytes, offsets: Array, runs: Array, swap: bool, out: Array) -> None:
    gather_pairs(_read_4358_pair, 4, data, offsets, runs, swap, out)


@compile_kernel()
def _gather_4366(data: Bytes, offsets: Array, runs: Array, swap: bool, out: Array) -> None:
    gather_pairs(_read_4366_pair, 4, data, offsets, runs, swap, out)


ENCODINGS: tuple[values.GatherKernel, ...] = (values.gather_int16, _gather_4358, _gather_4366)


# Bin offsets from the center of a 20 MHz channel, or of the gap between two channels.
_PASSBAND_BINS = np.array([-22, -17, -12, -6, 6, 12, 17, 22])
_HT_EDGE_BINS, _LEGACY_EDGE_BINS = np.array([-28, -27, 27]), np.array([-26, -25, 25, 26])
_GAP_BINS, _WIDE_GAP_BINS = np.array([-3, -2, 3]), np.array([-5, -4, -3, 3, 4, 5])
_GAP_NEIGHBOR_BINS = np.array([-9, -8, -7, 7, 8, 9])


@compile_kernel(inline="always")
def _classify_frames_with(
    read_pair: Any, data: Bytes, records: Array, bin_count: int, primary: Array, out: Array
) -> None:
    def measure_level(frame: int, center: int, bins: Array) -> Any:
        # The mean of |real| + |imaginary| over `bins`, summed over the frame's records.
        total = np.float32(0)
        for record in range(records.shape[1]):
            for i in range(len(bins)):
                real, imag = read_pair(data, records[frame, record] + 4 * (center + bins[i] & bin_count - 1))
                total += abs(real) + abs(imag)
        return total / np.float32(len(bins))

    gap_ratio, signal_ratio, leakage_ratio = _PARAMETERS
    channel_count, lowest_center = bin_count // 64, 32 - bin_count // 2
    if records.min() < 0 or records.max() + 4 * bin_count > len(data):
        raise IndexError("packet offset is outside the buffer")
    levels = np.zeros(4, np.float32)
    for frame in range(len(records)):
        main = strongest = min(primary[frame], channel_count - 1)
        for channel in range(channel_count):
            levels[channel] = measure_level(frame, lowest_center + 64 * channel, _PASSBAND_BINS)
        for channel in range(channel_count):
            if levels[channel] > max(levels[strongest], signal_ratio * levels[main]):
                strongest = channel
        main, signal = strongest, LEGACY20
        if channel_count > 1:
            gap_center = lowest_center + 32 + 64 * (main & 2)
            gap_level = measure_level(frame, gap_center, _GAP_BINS)
            if gap_level > gap_ratio * measure_level(frame, gap_center, _GAP_NEIGHBOR_BINS):
                signal, dc_level = HT40, measure_level(frame, 0, _WIDE_GAP_BINS)
                if channel_count == 4 and dc_level > gap_ratio * measure_level(frame, 0, _GAP_NEIGHBOR_BINS):
                    signal = VHT80
            elif levels[main ^ 1] > leakage_ratio * levels[main]:
                noise_level = (gap_level + measure_level(frame, -gap_center, _GAP_BINS)) / 2
                threshold = max(signal_ratio * noise_level, leakage_ratio * levels[main])
                if levels[main ^ 1] > threshold:
                    other_half_level = (levels[main & 2 ^ 2] + levels[main & 2 ^ 3]) / 2
                    signal = LEGACY40 if other_half_level <= threshold else LEGACY80
        if signal == LEGACY20:
            ht_edge = measure_level(frame, lowest_center + 64 * main, _HT_EDGE_BINS)
            legacy_edge = measure_level(frame, lowest_center + 64 * main, _LEGACY_EDGE_BINS)
            # Invalid values in the guard bins are far above the signal.
            signal = HT20 if gap_ratio * legacy_edge < ht_edge < signal_ratio * legacy_edge else LEGACY20
        out[0, frame], out[1, frame] = signal, main >> (signal >> 1) << (signal >> 1)


@compile_kernel()
def _classify_integers(data: Bytes, records: Array, bin_count: int, primary: Array, out: Array) -> None:
    _classify_frames_with(read_int16_pair, data, records, bin_count, primary, out)


@compile_kernel()
def _classify_4358(data: Bytes, records: Array, bin_count: int, primary: Array, out: Array) -> None:
    _classify_frames_with(_read_4358_pair, data, records, bin_count, primary, out)


@compile_kernel()
def _classify_4366(data: Bytes, records: Array, bin_count: int, primary: Array, out: Array) -> None:
    _classify_frames_with(_read_4366_pair, data, records, bin_count, primary, out)


def classify_frames(data: Bytes, records: Array, encoding: int, bin_count: int, primary: Array) -> Array:
    """Return each frame's signal type and lowest occupied 20 MHz channel, shaped (2, frame).

    `records` holds byte offsets, shaped (frame, record); `primary` is each frame's primary channel index.
    """
    out = np.empty((2, len(records)), np.int64)
    kernel = (_classify_integers, _classify_4358, _classify_4366)[encoding]
    kernel(data, np.ascontiguousarray(records), bin_count, primary, out)
    return out


def get_valid_tones(signal: int, channel: int, bin_count: int, *, pilots: bool) -> Array:
    """Return the tones that a signal occupies, relative to the center of the receiver's channel."""
    channel_count = 1 << (signal >> 1)
    lowest_tone = 64 * channel - bin_count // 2
    plan = {HT20: tones.HT20, HT40: tones.HT40, VHT80: tones.VHT80}.get(signal)
    if plan is None:
        return np.concatenate([tones.LEGACY.tones + lowest_tone + 32 + 64 * i for i in range(channel_count)])
    result: Array = (plan.tones if pilots else plan.data_tones) + lowest_tone + 32 * channel_count
    return result
