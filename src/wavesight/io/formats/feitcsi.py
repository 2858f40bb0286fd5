"""FeitCSI records (Intel AX200 and AX210), in files and over UDP."""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io import binary, tones, values
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_fields, read_u8, read_u32, scan_chain
from wavesight.io.input_file import InputFile
from wavesight.io.packets import (
    U32_MICROSECOND_WRAP_S,
    Datagrams,
    Format,
    Layout,
    Packets,
    PayloadDecoder,
    ReadContext,
)

_HEADER_BYTES = 272
_HEADER_DTYPE = binary.make_header_dtype(
    96, size=(0, "<u4"), rx=(46, "u1"), tx=(47, "u1"), tones=(52, "<u4"), rssi=(60, "(2,)<u4"),
    clock_us=(88, "<u4"), rate=(92, "<u4"),
)  # fmt: skip
_MAX_CHAIN_COUNT, _MAX_TONE_COUNT = 4, 4096
_CANDIDATE_PATTERN = re.compile(rb"(?=[\1-\4][\1-\4].{5}[\0-\x10]\0\0)", re.DOTALL)
SIGNAL_NAMES = ("cck", "legacy", "ht", "vht", "he", "eht")
_PLANS = {
    "legacy": {20: tones.LEGACY},
    "ht": {20: tones.HT20, 40: tones.HT40},
    "vht": {20: tones.HT20, 40: tones.HT40, 80: tones.VHT80, 160: tones.VHT160},
    "he": {20: tones.HE20, 40: tones.HE40, 80: tones.HE80, 160: tones.HE160},
}
# At 160 MHz the firmware pads the lower half to these lengths.
_UNPADDED_COUNTS = {498: 484, 2020: 1992}


def make_layout(
    rx: int, tx: int, stored_count: int, signal: int, *, raw: bool, imaginary_first: bool = False
) -> Layout:
    """Build the layout of an AX200 or AX210 packet, without its pilots: they are zero, weak or absent."""
    name = SIGNAL_NAMES[min(signal, len(SIGNAL_NAMES) - 1)]
    used_count = _UNPADDED_COUNTS.get(stored_count, stored_count)
    positions = subcarriers = np.arange(stored_count)
    label, notes = f"{rx}x{tx}-{name}-{stored_count}", () if raw else (tones.UNKNOWN_TONES_NOTE,)
    for width_mhz, plan in _PLANS.get("he" if name == "eht" else name, {}).items():
        if used_count in (len(plan.tones), len(plan.data_tones)):
            label, notes = f"{rx}x{tx}-{name}{width_mhz}", ()
            if not raw:
                subcarriers = plan.data_tones
            if not raw and used_count == len(plan.tones):
                padding = (subcarriers > 0) * (stored_count - used_count)
                positions = np.searchsorted(plan.tones, subcarriers) + padding
    positions = values.repeat_per_antenna(positions, stored_count, (rx, tx))
    unpack = values.make_pair_unpacker(values.gather_int16, positions, imaginary_first=imaginary_first)
    return Layout(label, subcarriers, unpack, (rx, tx), notes=notes)


def _make_packets(context: ReadContext, data: Bytes, starts: Array) -> Packets:
    header = read_fields(data, starts, _HEADER_DTYPE)
    loss_db = np.where(header["rssi"] > 0, header["rssi"], 255).min(axis=1)
    return Packets(
        FORMAT.name,
        data,
        starts + _HEADER_BYTES,
        header["clock_us"] / 1e6,
        (header["rx"], header["tx"], header["tones"], header["rate"] >> 8 & 7),
        partial(make_layout, raw=context.options.raw),
        transmitter=binary.read_mac_addresses(data, starts + 68),
        rssi_dbm=np.where(loss_db < 128, -loss_db.astype(np.float32), np.nan),
        wrap_s=U32_MICROSECOND_WRAP_S,
    )


def _is_consistent(size: Any, rx: Any, tx: Any, tone_count: Any) -> Any:
    is_in_range = (rx <= _MAX_CHAIN_COUNT) & (tx <= _MAX_CHAIN_COUNT) & (tone_count <= _MAX_TONE_COUNT)
    return is_in_range & (size > 0) & (size == 4 * tone_count * rx * tx)


_is_consistent_compiled = compile_kernel()(_is_consistent)


@compile_kernel()
def _read_record_size(data: Bytes, offset: int, mode: int) -> Any:
    size, tone_count = read_u32(data, offset), read_u32(data, offset + 52)
    rx, tx = read_u8(data, offset + 46), read_u8(data, offset + 47)
    return size + _HEADER_BYTES if _is_consistent_compiled(size, rx, tx, tone_count) else 0


@compile_kernel()
def _scan_records(data: Bytes, mode: int, is_final: bool, state: Array, starts: Array) -> Any:
    return scan_chain(_read_record_size, 56, data, mode, is_final, state, starts)


def _matches_format(source: InputFile) -> bool:
    head = source.head

    def read_size(offset: int) -> int:
        fields = struct.unpack_from("<I42xBB4xI", head, offset) if offset + 56 <= len(head) else (0, 0, 0, 0)
        return int(fields[0]) + _HEADER_BYTES if _is_consistent(*fields) else 0

    # PicoScenes embeds this header, so a match after offset 0 requires two consecutive records.
    starts = (match.start() - 46 for match in _CANDIDATE_PATTERN.finditer(head, 46))
    is_chained = ((size := read_size(start)) and read_size(start + size) for start in starts)
    return bool(read_size(0)) or any(is_chained)


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    return binary.read_chain(
        source, context, _scan_records, lambda data, starts: [_make_packets(context, data, starts)]
    )


class _PayloadDecoder(PayloadDecoder):
    def match_datagrams(self, first_word: Array, sizes: Array) -> Array:
        result: Array = (first_word == sizes - _HEADER_BYTES) & (first_word > 0)
        return result

    def decode(self, datagrams: Datagrams) -> list[Packets]:
        header = read_fields(datagrams.data, datagrams.starts, _HEADER_DTYPE)
        is_complete = _is_consistent(header["size"], header["rx"], header["tx"], header["tones"])
        complete = datagrams[self.context.count_rejected(is_complete, "damaged records")]
        packets = _make_packets(self.context, complete.data, complete.starts)
        return [replace(packets, time_s=complete.time_s, receiver=complete.senders)]


FORMAT = Format("feitcsi", _matches_format, _read_packets, payload_decoder=_PayloadDecoder)
