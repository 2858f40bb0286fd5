"""Logs of the Linux 802.11n CSI Tool (Intel 5300)."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io import binary, values
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_fields, read_u8, read_u16, read_u16_be, scan_chain
from wavesight.io.input_file import InputFile
from wavesight.io.packets import U32_MICROSECOND_WRAP_S, Format, Layout, Packets, ReadContext

_CSI_CODE, _FRAME_CODE = 0xBB, 0xC1
_MAX_OTHER_RECORD_BYTES = 4096
# The length prefix is big-endian in the tool's own logs; socket servers often write it in host order.
_BIG_ENDIAN, _LITTLE_ENDIAN = range(2)
_TONES_20 = np.array([*range(-28, 0, 2), -1, *range(1, 28, 2), 28])
_TONES_40 = np.arange(-58, 59, 4)
_HEADER_DTYPE = binary.make_header_dtype(
    23, clock_us=(3, "<u4"), rx=(11, "u1"), tx=(12, "u1"), rssi=(13, "3u1"), agc=(17, "u1"),
    selection=(18, "u1"), rate=(21, "<u2"),
)  # fmt: skip
_MILLIWATTS = np.float32(10) ** (np.arange(256, dtype=np.float32) / 10) * (np.arange(256) > 0)
_CANDIDATE_PATTERN = re.compile(rb"(?<=..)\xbb(?=.{8}([\1-\3])([\1-\3]).{6}(..))", re.DOTALL)


def _build_permutation_tables() -> tuple[Array, Array]:
    """Return, by chain count and selection byte, the antenna bit mask and each chain's 2-bit row index."""
    antenna_masks, rows = np.zeros((4, 64), np.int64), np.full((4, 64), 0b100100)
    for chain_count in (1, 2, 3):
        for selection in range(64):
            antennas = [selection >> 2 * chain & 3 for chain in range(chain_count)]
            if len({*antennas, 3}) <= chain_count:
                antennas = list(range(chain_count))
            antenna_masks[chain_count, selection] = sum(1 << antenna for antenna in antennas)
            ranks = [sorted(antennas).index(antenna) for antenna in antennas]
            rows[chain_count, selection] = sum(rank << 2 * i for i, rank in enumerate(ranks))
    return antenna_masks, rows


_ANTENNA_SETS, _CHAIN_ROWS = _build_permutation_tables()


def resolve_antenna_order(rx: Array, selection: Array, starts: Array, *, raw: bool) -> tuple[Array, Array]:
    """Return each packet's antenna bit mask, and its offset with the chains' rows in the low six bits."""
    table_index = rx.astype(np.intp) * 64 + (selection & 63)
    antennas, rows = _ANTENNA_SETS.take(table_index), _CHAIN_ROWS.take(table_index)
    if raw:
        # The tool's reference reader permutes rows only if the first antennas are the ones in use.
        rows = np.where(antennas & (antennas + 1), 0b100100, rows)
    return antennas, starts << 6 | rows


def make_layout(rx: int, tx: int, is_40_mhz: int, antennas: int, ht: int = 1, *, raw: bool) -> Layout:
    """Build the layout of a packet; `antennas` is the bit mask from `resolve_antenna_order`."""
    letters = "".join(letter for bit, letter in enumerate("ABC") if antennas >> bit & 1)
    label = f"{rx}x{tx}-{'ht' if ht else 'legacy'}{40 if is_40_mhz else 20}"
    label += f"-{letters}" if rx < 3 else ""
    tones = np.arange(30) if raw else _TONES_40 if is_40_mhz else _TONES_20
    return Layout(label, tones, _make_unpacker(rx, tx), (rx, tx))


@cache
def _make_unpacker(rx: int, tx: int) -> values.Unpacker:
    """Make an unpacker with one variant for each assignment of chains to rows."""
    chains = np.argsort(np.arange(64)[:, None] >> 2 * np.arange(rx) & 3, axis=1, kind="stable")
    pair = chains[:, :, None, None] * tx + np.arange(tx)[:, None]
    bit_offsets = np.arange(30) * (16 * rx * tx + 3) + 3 + 16 * pair
    return values.make_bit_field_unpacker(bit_offsets.reshape(64, -1), 8)


@compile_kernel()
def _read_record_size(data: Bytes, offset: int, mode: int) -> Any:
    length = read_u16(data, offset) if mode == _LITTLE_ENDIAN else read_u16_be(data, offset)
    size, code = length + 2, read_u8(data, offset + 2)
    if code == _CSI_CODE:
        rx, tx = read_u8(data, offset + 11), read_u8(data, offset + 12)
        is_consistent = read_u16(data, offset + 19) == 60 * rx * tx + 12 == size - 23
        return size if 1 <= rx <= 3 and 1 <= tx <= 3 and is_consistent else 0
    has_known_code = code == _FRAME_CODE or read_u8(data, offset + size + 2) in (_CSI_CODE, _FRAME_CODE)
    return -size if 3 <= size <= _MAX_OTHER_RECORD_BYTES and has_known_code else 0


@compile_kernel()
def _scan_records(data: Bytes, mode: int, is_final: bool, state: Array, starts: Array) -> Any:
    return scan_chain(_read_record_size, _MAX_OTHER_RECORD_BYTES + 3, data, mode, is_final, state, starts)


def _detect_byte_order(head: bytes) -> int | None:
    """Return the byte order of the first CSI record's length prefix; None if there is no such record."""
    for match in _CANDIDATE_PATTERN.finditer(head):
        matrix_bytes = 60 * match[1][0] * match[2][0] + 12
        prefix, expected_prefix = head[match.start() - 2 : match.start()], (matrix_bytes + 21).to_bytes(2)
        if int.from_bytes(match[3], "little") == matrix_bytes and expected_prefix in (prefix, prefix[::-1]):
            return _BIG_ENDIAN if prefix == expected_prefix else _LITTLE_ENDIAN
    return None


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    raw = context.options.raw

    def parse_records(data: Bytes, starts: Array) -> list[Packets]:
        starts = starts[context.count_rejected(data[starts + 2] == _CSI_CODE, "records without CSI")]
        header = read_fields(data, starts, _HEADER_DTYPE)
        antennas, offsets = resolve_antenna_order(header["rx"], header["selection"], starts + 23, raw=raw)
        power = sum(_MILLIWATTS.take(header["rssi"][:, antenna]) for antenna in range(3))
        rssi_dbm = 10 * np.log10(np.where(power > 0, power, np.nan)) - 44 - header["agc"]
        kind = header["rx"], header["tx"], header["rate"] >> 11 & 1, antennas, header["rate"] >> 8 & 1
        time_s = header["clock_us"] / 1e6
        packets = Packets(FORMAT.name, data, offsets, time_s, kind, partial(make_layout, raw=raw))
        packets.rssi_dbm, packets.wrap_s = rssi_dbm, U32_MICROSECOND_WRAP_S
        return [packets]

    byte_order = _detect_byte_order(source.head) or _BIG_ENDIAN
    return binary.read_chain(source, context, _scan_records, parse_records, mode=byte_order)


FORMAT = Format("intel5300", lambda source: _detect_byte_order(source.head) is not None, _read_packets)
