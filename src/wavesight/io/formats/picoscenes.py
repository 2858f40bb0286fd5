"""PicoScenes files: Intel 5300, QCA9300, AX200, AX210 and USRP frames."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io import tones, values
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import (
    read_chain,
    read_f32_unchecked,
    read_f64_unchecked,
    read_fields,
    read_i8,
    read_i16,
    read_i64,
    read_u8,
    read_u16,
    read_u32,
    scan_chain,
)
from wavesight.io.formats import atheros, feitcsi, intel5300
from wavesight.io.input_file import InputFile
from wavesight.io.links import group_rows
from wavesight.io.packets import U32_MICROSECOND_WRAP_S, Format, Layout, Packets, ReadContext

_MAGIC = 0x20150315
_MAX_FRAME_BYTES = 1 << 24
_MAX_CHAIN_COUNT, _MAX_TONE_COUNT = 16, 8192
_IWL5300, _QCA9300, _AX200, _AX210, _USRP = 0x5300, 0x9300, 0x2000, 0x2100, 0x1234
_BASIC_SEGMENT, _MVM_SEGMENT = (int.from_bytes(name, "little") for name in (b"RxSBasic", b"MVMExtra"))
_CSI_SEGMENT, _MATRIX_MAGIC = (int.from_bytes(name, "little") for name in (b"CSI\0", b"BBv\0"))

# Columns of the frame table. The first eight are `Packets.kind`.
_DEVICE, _RX, _TX, _TONES, _SIGNAL, _WIDTH, _SHIFT, _DETAIL = range(8)
_DATA, _TONE_LIST, _CARRIER, _CLOCK_NS, _RSSI, _FRAME, _FRAME_BYTES, _STATUS, _COLUMN_COUNT = range(8, 17)
_VALID, _DAMAGED, _NO_CSI, _UNKNOWN_VERSION, _UNKNOWN_DEVICE = range(5)
_SKIP_REASONS = {
    _DAMAGED: "damaged records",
    _NO_CSI: "records without CSI",
    _UNKNOWN_VERSION: "records of an unknown version",
    _UNKNOWN_DEVICE: "records of an unknown device",
}


@compile_kernel()
def _read_record_size(data: Bytes, offset: int, mode: int) -> Any:
    length = read_u32(data, offset)
    return length + 4 if read_u32(data, offset + 4) == _MAGIC and 7 <= length <= _MAX_FRAME_BYTES else 0


@compile_kernel()
def _scan_records(data: Bytes, mode: int, is_final: bool, state: Array, starts: Array) -> Any:
    return scan_chain(_read_record_size, 8, data, mode, is_final, state, starts)


@compile_kernel()
def _parse_basic_segment(data: Bytes, offset: int, version: int, row: Array) -> None:
    row[_CLOCK_NS] = read_i64(data, offset + 2) * (1 if read_u16(data, offset) == _USRP else 1000)
    offset += 21 + 2 * (version >= 2) + 4 * (version >= 3) + 8 * (version >= 4) + 2 * (version >= 5)
    if version < 3:
        noise_dbm = read_i8(data, offset)
        row[_RSSI] = noise_dbm + read_u8(data, offset + 1) if noise_dbm < 0 else 0
    elif version < 6:
        row[_RSSI] = read_i8(data, offset + 1)


@compile_kernel()
def _parse_usrp_matrix(data: Bytes, offset: int, end: int, version: int, row: Array) -> Any:
    tone_count = row[_TONES]
    matrix_offset = offset if version >= 7 else offset + 2 * tone_count
    shape_offset, dimension_count = matrix_offset + 5, read_u8(data, matrix_offset + 4)
    step = 8 if read_u8(data, matrix_offset + 3) == 50 else 4
    type_offset = shape_offset + dimension_count * step
    bits, size = read_u8(data, type_offset + 2), 1
    has_valid_type = read_u8(data, type_offset) == read_u8(data, type_offset + 3) == 67
    if read_u32(data, matrix_offset) & 0xFFFFFF != _MATRIX_MAGIC or not has_valid_type:
        return _DAMAGED
    for dimension in range(dimension_count):
        size = min(size * read_u32(data, shape_offset + dimension * step), _MAX_FRAME_BYTES)
    if dimension_count >= 3:
        row[_TX], row[_RX] = read_u32(data, shape_offset + step), read_u32(data, shape_offset + 2 * step)
    data_end = type_offset + 4 + size * bits // 4
    row[_DATA], row[_DETAIL], row[_TONE_LIST] = type_offset + 4, bits, data_end if version >= 7 else offset
    if (bits != 32 and bits != 64) or max(data_end, row[_TONE_LIST] + 2 * tone_count) > min(end, len(data)):
        return _DAMAGED
    has_valid_shape = max(row[_RX], row[_TX]) <= _MAX_CHAIN_COUNT and tone_count * row[_RX] * row[_TX] <= size
    if read_u32(data, shape_offset) != tone_count or not has_valid_shape:
        return _DAMAGED
    for start in range(type_offset + 4, data_end, bits // 8):
        if not abs(read_f32_unchecked(data, start) if bits == 32 else read_f64_unchecked(data, start)) < 1e18:
            return _DAMAGED
    return _VALID


@compile_kernel()
def _parse_csi_segment(data: Bytes, offset: int, end: int, version: int, row: Array) -> Any:
    device = row[_DEVICE] = read_u16(data, offset)
    offset += 2 + (version >= 4)
    row[_SIGNAL], row[_WIDTH] = read_i8(data, offset), read_u16(data, offset + 1)
    row[_CARRIER] = read_i64(data, offset + 3)
    offset += 23 + 9 * (version >= 5)
    tone_count, rx = read_u16(data, offset), read_u8(data, offset + 3)
    tx = read_u8(data, offset + 2) + read_u8(data, offset + 4)
    matrix_count = max(read_u16(data, offset + 5), 1) if version >= 3 else 1
    offset += 5 + 2 * (version >= 3)
    selection, row[_SHIFT] = read_u8(data, offset), read_i16(data, offset + 1) if version >= 2 else 0
    offset += 1 + 2 * (version >= 2)
    size, offset = read_u32(data, offset), offset + 4
    if size == 0:
        return _NO_CSI
    if offset + size > end or not (1 <= rx <= _MAX_CHAIN_COUNT and 1 <= tone_count <= _MAX_TONE_COUNT):
        return _DAMAGED
    if device == _IWL5300:
        tone_count, tx, row[_DETAIL] = 30, (size - 12) // 60 // rx, selection
    elif device == _QCA9300:
        tone_count = 114 if row[_WIDTH] == 40 else 56
        tx = 2 * size // (5 * tone_count * rx)
    elif device in (_AX200, _AX210):
        tone_count = size // (4 * rx * max(tx, 1) * matrix_count)
    elif device != _USRP:
        return _UNKNOWN_DEVICE
    row[_RX], row[_TX], row[_TONES], row[_DATA] = rx, tx, tone_count, offset
    if device == _USRP and _parse_usrp_matrix(data, offset, offset + size, version, row) != _VALID:
        return _DAMAGED
    max_chain_count = 3 if device in (_IWL5300, _QCA9300) else _MAX_CHAIN_COUNT
    has_valid_antennas = 1 <= row[_RX] <= max_chain_count and 1 <= row[_TX] <= max_chain_count
    return _VALID if has_valid_antennas and 1 <= tone_count <= _MAX_TONE_COUNT else _DAMAGED


@compile_kernel()
def _parse_frame(data: Bytes, offset: int, row: Array) -> Any:
    end = offset + 4 + read_u32(data, offset)
    frame_version, segment_count = read_u16(data, offset + 8), read_u8(data, offset + 10)
    if not 1 <= frame_version <= 2:
        return _UNKNOWN_VERSION
    offset += 11 if frame_version == 1 else 13
    status, has_timestamp, card_clock_us = _NO_CSI, False, 0
    for _ in range(segment_count):
        next_offset = offset + 4 + read_u32(data, offset)
        name_bytes, name = read_u8(data, offset + 4), read_i64(data, offset + 5)
        version, body_offset = read_u16(data, offset + 5 + name_bytes), offset + 7 + name_bytes
        if not body_offset <= next_offset <= end:
            return _DAMAGED
        # Old files omit the name's terminating NUL.
        if name == _BASIC_SEGMENT and name_bytes <= 9:
            if not 1 <= version <= 6:
                return _UNKNOWN_VERSION
            _parse_basic_segment(data, body_offset, version, row)
            has_timestamp = True
        elif name == _MVM_SEGMENT and body_offset + 94 <= next_offset:
            card_clock_us = read_u32(data, body_offset + 90)
        elif 3 <= name_bytes <= 4 and name & (1 << 8 * name_bytes) - 1 == _CSI_SEGMENT:
            status = _UNKNOWN_VERSION
            if 1 <= version <= 7:
                status = _parse_csi_segment(data, body_offset, next_offset, version, row)
        offset = next_offset
    # Each AX200 firmware leaves one of its two clocks at zero.
    row[_CLOCK_NS] = 1000 * card_clock_us or row[_CLOCK_NS]
    row[_FRAME] = offset + 4 * (frame_version - 1)
    row[_FRAME_BYTES] = end - row[_FRAME]
    return status if has_timestamp or status != _VALID else _DAMAGED


@compile_kernel()
def _parse_frames(data: Bytes, starts: Array, table: Array) -> None:
    for i in range(len(starts)):
        table[i, _STATUS] = _parse_frame(data, starts[i], table[i])


def _make_layout(raw: bool, tones_by_kind: dict[tuple[int, ...], Array], *kind: int) -> Layout:
    device, rx, tx, tone_count, signal, width, shift, detail = kind
    signal_index = min(max(signal, 0), 3) + 1 if signal < 5 else 5
    if device == _IWL5300:
        layout = intel5300.make_layout(rx, tx, width == 40, detail, raw=raw)
    elif device == _QCA9300:
        layout = atheros.make_layout(rx, tx, tone_count, raw=raw)
    elif device == _USRP:
        encoding = values.gather_float32 if detail == 32 else values.gather_float64
        unpack = values.make_pair_unpacker(encoding, np.arange(rx * tx * tone_count))
        subcarriers = np.arange(tone_count) if raw else tones_by_kind[kind].astype(np.int64)
        label = f"{rx}x{tx}-{feitcsi.SIGNAL_NAMES[signal_index]}{width}"
        layout = Layout(label, subcarriers, unpack, (rx, tx))
    else:
        layout = feitcsi.make_layout(rx, tx, tone_count, signal_index, raw=raw, imaginary_first=True)
    return layout if raw else replace(layout, subcarriers=layout.subcarriers + shift)


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    raw = context.options.raw

    def parse_records(data: Bytes, starts: Array) -> list[Packets]:
        rows = np.zeros((len(starts), _COLUMN_COUNT), np.int64)
        _parse_frames(data, starts, rows)
        if rows[:, _STATUS].any():
            for status, reason in _SKIP_REASONS.items():
                context.count_rejected(rows[:, _STATUS] != status, reason)
            rows = rows[rows[:, _STATUS] == _VALID]
        table = rows.T
        table[_DATA] <<= 6 * (table[_DEVICE] == _QCA9300)
        if (is_intel := table[_DEVICE] == _IWL5300).any():
            table[_DETAIL, is_intel], table[_DATA, is_intel] = intel5300.resolve_antenna_order(
                table[_RX, is_intel], table[_DETAIL, is_intel], table[_DATA, is_intel], raw=raw
            )

        # Copied now, because the next block overwrites `data`.
        tones_by_kind = {}
        usrp_rows = rows[table[_DEVICE] == _USRP]
        for kind, indices in group_rows(list(usrp_rows.T[:_DATA]), len(usrp_rows)):
            first_row = usrp_rows[indices][0]
            tone_offsets = first_row[_TONE_LIST] + 2 * np.arange(first_row[_TONES])
            tones_by_kind[tuple(kind)] = read_fields(data, tone_offsets, "<i2")
        time_s, make_layout = table[_CLOCK_NS] / 1e9, partial(_make_layout, raw, tones_by_kind)
        packets = Packets(FORMAT.name, data, table[_DATA], time_s, list(table[:_DATA]), make_layout)
        packets.transmitter = tones.read_transmitters(data, table[_FRAME], table[_FRAME_BYTES])
        packets.rssi_dbm = np.where((table[_RSSI] < 0) & (table[_RSSI] > -128), table[_RSSI], np.nan)
        packets.carrier_hz, packets.wrap_s = table[_CARRIER], U32_MICROSECOND_WRAP_S
        return [packets]

    return read_chain(source, context, _scan_records, parse_records)


def _matches_format(source: InputFile) -> bool:
    head, magic = source.head, _MAGIC.to_bytes(4, "little")
    offset = head.find(magic, 4)
    return offset == 4 or (offset > 0 and b"RxSBasic" in head[offset : offset + 32])


FORMAT = Format("picoscenes", _matches_format, _read_packets, has_magic=True)
