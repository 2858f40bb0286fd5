"""The positions of the tones in the ESP32 driver's CSI buffer, for each chip and frame type."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from wavesight.io import tones, values
from wavesight.io.array_types import Array, Column
from wavesight.io.capture import ReadOptions
from wavesight.io.links import group_rows
from wavesight.io.packets import Layout, Packets


class TrainingField(NamedTuple):
    """One training field: its buffer positions, ordered by ascending tone number."""

    positions: Array
    tones: Array


class BufferType(NamedTuple):
    """A buffer of `bin_count` complex values. If there are several `fields`, any legacy field is first."""

    label: str
    bin_count: int
    fields: tuple[TrainingField, ...]
    occupancy: Array  # 1 for each bin in a field, -1 for each null.


def _make_field(plan: tones.TonePlan, negative_start: int, positive_start: int) -> TrainingField:
    half = np.arange(len(plan.tones) // 2)
    return TrainingField(np.concatenate([negative_start + half, positive_start + half]), plan.tones)


def _make_type(label: str, bin_count: int, *fields: TrainingField) -> BufferType:
    occupancy = np.full(bin_count, -1, np.int32)
    occupancy[np.concatenate([field.positions for field in fields])] = 1
    return BufferType(label, bin_count, fields, occupancy)


def _truncate_field(field: TrainingField, bin_count: int) -> TrainingField:
    mask = field.positions < bin_count
    return TrainingField(field.positions[mask], field.tones[mask])


_make_legacy, _make_ht20, _make_ht40 = (
    partial(_make_field, plan) for plan in (tones.LEGACY, tones.HT20, tones.HT40)
)
_FFT_LTF, _CENTERED_LTF = _make_legacy(38, 1), _make_legacy(6, 33)
_TYPES_BY_NAME = {
    # ESP32, S2, S3 and C3 with no secondary channel.
    "legacy": _make_type("legacy", 64, _FFT_LTF),
    "ht20 only": _make_type("ht20", 64, _make_ht20(36, 1)),
    "ht20": _make_type("ht20", 128, _FFT_LTF, _make_ht20(100, 65)),
    "ht20 stbc": _make_type("ht20-stbc", 192, _FFT_LTF, _make_ht20(100, 65), _make_ht20(164, 129)),
    # The same chips with a secondary channel.
    "centered legacy": _make_type("legacy", 64, _CENTERED_LTF),
    "centered ht20": _make_type("ht20", 128, _CENTERED_LTF, _make_ht20(66, 95)),
    "centered ht20 stbc": _make_type(
        "ht20-stbc", 190, _CENTERED_LTF, _make_ht20(66, 95), _make_ht20(128, 157)
    ),
    "short ht20 stbc": _make_type("ht20-stbc", 188, _CENTERED_LTF, _make_ht20(66, 95), _make_ht20(128, 157)),
    "ht40 only": _make_type("ht40", 128, _make_ht40(70, 2)),
    "ht40": _make_type("ht40", 192, _CENTERED_LTF, _make_ht40(134, 66)),
    "ht40 stbc": _make_type("ht40-stbc", 306, _CENTERED_LTF, _make_ht40(127, 66), _make_ht40(248, 187)),
    # C6.
    "c6 ht20": _make_type("ht20", 64, _make_ht20(4, 33)),
    "c6 ht40": _make_type("ht40", 128, _make_ht40(6, 66)),
    "c6 ht20 stbc": _make_type("ht20-stbc", 128, _make_ht20(4, 33), _make_ht20(68, 97)),
    "c6 he20": _make_type("he20", 256, _make_field(tones.HE20, 6, 130)),
    "c6 ht40 stbc": _make_type("ht40-stbc", 256, _make_ht40(6, 66), _make_ht40(134, 194)),
    # C5 and C61.
    "c5 ht20": _make_type("ht20", 57, _make_ht20(0, 29)),
    "c5 ht20 stbc": _make_type("ht20-stbc", 114, _make_ht20(0, 29), _make_ht20(57, 86)),
    "c5 ht40": _make_type("ht40", 117, _make_ht40(0, 60)),
    "c5 ht40 stbc": _make_type("ht40-stbc", 234, _make_ht40(0, 60), _make_ht40(117, 177)),
    "c5 he20": _make_type("he20", 245, _make_field(tones.HE20, 0, 124)),
    "c5 legacy": _make_type("legacy", 53, _make_legacy(0, 27)),
    "c5 forced legacy": _make_type(
        "legacy", 26, TrainingField(np.arange(26), tones.LEGACY.tones[tones.LEGACY.tones % 2 == 0])
    ),
    # The radar console removes the nulls and, in FFT order, zeroes the first value.
    "radar": _make_type("legacy", 52, _make_legacy(0, 26)),
    "radar fft": _make_type("legacy", 52, TrainingField(np.r_[26:52, 1:26], np.r_[-26:0, 2:27])),
    # RuView's server keeps the first 56 bins.
    "all ht20": _make_type("ht20", 56, _make_ht20(0, 28)),
    "first 56": _make_type("legacy", 56, _truncate_field(_FFT_LTF, 56)),
    "first 56 centered": _make_type("legacy", 56, _truncate_field(_CENTERED_LTF, 56)),
}
BUFFER_TYPES = list(_TYPES_BY_NAME.values())
BIN_COUNTS = sorted({buffer_type.bin_count for buffer_type in BUFFER_TYPES})
UNKNOWN_TYPE = -1
_INDEX_BY_NAME = {name: index for index, name in enumerate(_TYPES_BY_NAME)}
_BAND_LABELS = ("legacy", "ht20", "ht40")
NO_METADATA = -1


def _get_candidates(bin_count: int, band: int, secondary: int) -> list[int]:
    """Return the possible buffer types. `band` is 0 for non-HT, 1 for HT20 and 2 for HT40."""
    names: list[str] = []
    if band != NO_METADATA and bin_count == 64:
        names = ["centered legacy"] if secondary else ["legacy", "ht20 only"] if band else ["legacy"]
    elif band != NO_METADATA and bin_count == 128:
        names = ["ht40 only" if band == 2 else "centered ht20" if secondary else "ht20"]
    elif band != NO_METADATA and bin_count == 192:
        names = ["ht40" if band == 2 else "ht20 stbc"]
    if names:
        return [_INDEX_BY_NAME[name] for name in names]
    return [i for i, other in enumerate(BUFFER_TYPES) if other.bin_count == bin_count] or [UNKNOWN_TYPE]


def detect_buffer_types(
    numbers: Array,
    starts: Array,
    bin_count: Column,
    values_per_bin: Column,
    band: Column = NO_METADATA,
    secondary: Column = 0,
) -> Array:
    """Return each buffer's index in `BUFFER_TYPES`, or `UNKNOWN_TYPE`, shaped (packet,).

    A buffer is `bin_count * values_per_bin` items of `numbers`, from its entry in `starts`. If the metadata
    allows several types, the bins that are null in only some of them vote. No single bin is decisive, because
    leakage can fill a null and a weak tone can be zero.
    """
    buffer_types = np.empty(len(starts), np.int64)
    columns = bin_count, values_per_bin, band, secondary
    for (count, step, *metadata), rows in group_rows(columns, len(starts)):
        candidates = _get_candidates(count, *metadata)
        if len(candidates) == 1:
            buffer_types[rows] = candidates[0]
            continue
        signs = np.array([BUFFER_TYPES[buffer_type].occupancy for buffer_type in candidates])
        distinct_bins = np.flatnonzero((signs != signs[0]).any(axis=0))
        indices = starts[rows, None] + step * distinct_bins
        is_nonzero = (numbers.take(indices) != 0) | (numbers.take(indices + (step - 1)) != 0)
        votes = np.einsum("pb,fb->pf", 2 * is_nonzero.astype(np.int32) - 1, signs[:, distinct_bins])
        buffer_types[rows] = np.array(candidates)[votes.argmax(axis=1)]
    return buffer_types


def measure_null_mismatch(rows: Array, values_per_bin: int) -> Array:
    """Return how far the zeros of each buffer in `rows`, shaped (packet, value), are from any buffer type's.

    The result, shaped (packet,), is the number of bins that contradict the closest type, divided by that
    type's number of nulls. It is infinite if no type of this length has guard bins.
    """
    bin_count, remainder = divmod(rows.shape[1], values_per_bin)
    masks = [other.occupancy > 0 for other in BUFFER_TYPES if other.bin_count == bin_count and not remainder]
    mismatch = np.full(len(rows), np.inf)
    for mask in masks:
        if null_count := np.count_nonzero(~mask[2:]):  # The first word may be invalid.
            is_nonzero = (rows[:, ::values_per_bin] != 0) | (
                rows[:, values_per_bin - 1 :: values_per_bin] != 0
            )
            mismatch = np.minimum(mismatch, (is_nonzero != mask)[:, 2:].sum(axis=1) / null_count)
    return mismatch


def _decode_12_bit(numbers: Array, starts: Array) -> Array:
    """Decode in place each 106-byte buffer that holds a C5's 52 words of 12 bits; return their mask."""
    pairs = numbers[starts[:, None] + np.arange(106)].astype(np.int64).reshape(-1, 53, 2)
    low, high = pairs[:, :52, 0], pairs[:, :52, 1]
    # 8-bit values have a null at DC and a tone in the last bin, where 12-bit values have padding.
    is_8_bit = ~pairs[:, 26].any(axis=1) & pairs[:, 52].any(axis=1)
    is_12_bit: Array = ((high >= 0) & (high < 16)).all(axis=1) & ~is_8_bit
    words = ((low & 255 | high << 8) ^ 2048) - 2048
    numbers[starts[is_12_bit, None] + np.arange(52)] = words[is_12_bit]
    return is_12_bit


class FrameMetadata(NamedTuple):
    """What a log states about each buffer; the defaults mean that it states nothing."""

    band: Column = NO_METADATA  # 0 for non-HT, 1 for HT20 and 2 for HT40.
    secondary: Column = 0  # 1 if the secondary channel is above the primary, 2 if below.
    stbc: Column = 0
    channel: Column = 0
    first_word_invalid: Column = 0
    is_8_bit: Column = 0


def make_frame_metadata(fields: Iterable[Array], absent: int, first_word_invalid: Array) -> FrameMetadata:
    """Convert the columns sig_mode, bandwidth, stbc, secondary_channel and channel of a log."""
    sig_mode, bandwidth, stbc, secondary, channel = fields
    is_wide, is_stbc = ((field != 0) & (field != absent) for field in (bandwidth, stbc))
    band = np.where(
        (sig_mode != absent) & (secondary != absent), (sig_mode != 0) * (1 + is_wide), NO_METADATA
    )
    return FrameMetadata(band, secondary * (secondary != absent), is_stbc, channel, first_word_invalid)


def make_packets(
    format_name: str,
    options: ReadOptions,
    numbers: Array,
    starts: Array,
    bin_counts: Array,
    values_per_bin: Column,
    time_s: Array,
    frame: FrameMetadata,
    notes: tuple[str, ...] = (),
) -> Packets:
    """Wrap the buffers at `starts` in `numbers`, which is float32 and may be modified, or signed bytes.

    `values_per_bin` is 1 for amplitudes and 2 for (imaginary, real) pairs.
    """
    rows = np.flatnonzero((bin_counts == 53) & (values_per_bin == 2) & (frame.is_8_bit == 0))
    if len(rows):
        numbers = numbers.view(np.int8).astype(np.float32) if numbers.itemsize == 1 else numbers
        bin_counts = bin_counts.copy()
        bin_counts[rows[_decode_12_bit(numbers, starts[rows])]] = 26
    pair_encoding = values.gather_int8 if numbers.itemsize == 1 else values.gather_float32

    def make_kind_layout(is_amplitude: int, *kind: int) -> Layout:
        layout = make_layout(options, None if is_amplitude else pair_encoding, *kind)
        return replace(layout, notes=layout.notes + notes)

    band, secondary = frame.band, np.asarray(frame.secondary)
    buffer_type = detect_buffer_types(numbers, starts, bin_counts, values_per_bin, band, frame.secondary != 0)
    first_word_invalid = (frame.first_word_invalid != 0) & uses_first_word(buffer_type, options)
    carrier_hz = tones.get_channel_frequency_hz(np.broadcast_to(frame.channel, len(starts)))
    if not options.legacy_ltf:
        secondary_sign = (secondary == 1).astype(np.int64) - (secondary == 2)
        carrier_hz += 10_000_000 * secondary_sign * ((band == 2) & (bin_counts > 64) & (carrier_hz > 0))
    kind = values_per_bin == 1, buffer_type, bin_counts, first_word_invalid, band, frame.stbc
    data, offsets = numbers.view(np.uint8), starts * numbers.itemsize
    return Packets(format_name, data, offsets, time_s, kind, make_kind_layout, carrier_hz=carrier_hz)


def _select_field(buffer_type: BufferType, legacy_ltf: bool) -> TrainingField:
    fields = buffer_type.fields
    has_legacy_and_ht = len(fields) > 1 and len(fields[0].tones) == len(tones.LEGACY.tones)
    return fields[has_legacy_and_ht and not legacy_ltf]


_USES_FIRST_WORD = np.array(
    [
        [*(_select_field(buffer_type, legacy).positions.min() < 2 for buffer_type in BUFFER_TYPES), False]
        for legacy in (False, True)
    ]
)


def uses_first_word(buffer_types: Array, options: ReadOptions) -> Array:
    """Return the mask of `buffer_types` whose selected field overlaps the buffer's first word."""
    result: Array = _USES_FIRST_WORD[int(options.legacy_ltf), buffer_types]
    return result


def make_layout(
    options: ReadOptions,
    encoding: values.GatherKernel | None,
    buffer_type: int,
    bin_count: int,
    first_word_invalid: int = 0,
    band: int = NO_METADATA,
    stbc: int = 0,
) -> Layout:
    """Build a buffer type's layout. `encoding` is None for amplitudes."""
    positions = subcarriers = np.arange(bin_count)
    label, notes = f"{bin_count}bins", () if options.raw else (tones.UNKNOWN_TONES_NOTE,)
    if buffer_type != UNKNOWN_TYPE:
        label, notes = BUFFER_TYPES[buffer_type].label, ()
        if not options.raw:
            positions, subcarriers = _select_field(BUFFER_TYPES[buffer_type], options.legacy_ltf)
            if first_word_invalid:
                positions, subcarriers = positions[positions > 1], subcarriers[positions > 1]
        if band != NO_METADATA:
            frame_label = _BAND_LABELS[band] + ("-stbc" if stbc else "")
            label = f"{frame_label}-lltf" if label == "legacy" and band else frame_label
    if encoding is None:
        unpack = values.make_element_unpacker(positions, np.float32)
    else:
        unpack = values.make_pair_unpacker(encoding, positions, imaginary_first=True)
    return Layout(label, subcarriers, unpack, amplitudes_only=encoding is None, notes=notes)
