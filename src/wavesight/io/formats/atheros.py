"""Logs of the Atheros CSI Tool, in either byte order."""

import re
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io import binary, tones, values
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_fields, read_u8, read_u16, read_u16_be, scan_chain
from wavesight.io.input_file import InputFile
from wavesight.io.packets import U32_MICROSECOND_WRAP_S, Format, Layout, Packets, ReadContext

_HEADER_DTYPE = binary.make_header_dtype(
    27, clock_us=(2, "<u8"), csi_bytes=(10, "<u2"), channel_mhz=(12, "<u2"), error=(14, "u1"),
    tones=(18, "u1"), rx=(19, "u1"), tx=(20, "u1"), rssi=(21, "u1"), frame_bytes=(25, "<u2"),
)  # fmt: skip
_MIN_MHZ, _MAX_MHZ = (2000, 6500)
# The bandwidth, tone count and antenna counts of a CSI record; detects a file with a damaged start.
_CANDIDATE_PATTERN = re.compile(rb"(?:\x00\x38|\x01\x72)[\1-\3][\1-\3]")


def make_layout(rx: int, tx: int, tone_count: int, error: int = 0, *, raw: bool) -> Layout:
    """Build the layout of a packet with `tone_count` tones; `error` is its PHY error flag."""
    name, plan = ("ht20", tones.HT20) if tone_count == 56 else ("ht40", tones.HT40)
    label = f"{rx}x{tx}-{name}" + ("-phy-error" if error else "")
    chain, stream, tone = np.indices((rx, tx, tone_count)).reshape(3, 1, -1)
    bit_offsets = 20 * ((tone * tx + stream) * rx + chain)
    unpack = values.make_bit_field_unpacker(bit_offsets, 10, imaginary_first=True)
    return Layout(label, np.arange(tone_count) if raw else plan.tones, unpack, (rx, tx))


@compile_kernel()
def _read_record_size(data: Bytes, offset: int, is_big_endian: int) -> Any:
    def read_field(start: int) -> Any:
        return read_u16_be(data, offset + start) if is_big_endian else read_u16(data, offset + start)

    length = read_field(0)
    if length != 25 + read_field(10) + read_field(25):
        return 0
    is_certain = _MIN_MHZ < read_field(12) < _MAX_MHZ and read_u8(data, offset + 17) <= 1
    return length + 2 if is_certain else -length - 2


@compile_kernel()
def _scan_records(data: Bytes, mode: int, is_final: bool, state: Array, starts: Array) -> Any:
    return scan_chain(_read_record_size, 27, data, mode, is_final, state, starts)


def _find_first_record(head: bytes) -> tuple[int, str] | None:
    """Return the first offset at which records form a chain, and their byte order."""
    candidates = [0, 1, *(match.start() - 17 for match in _CANDIDATE_PATTERN.finditer(head, 17))]
    for start in candidates:
        for byte_order in "<>":
            offset, record_count = start, 0
            while record_count < 3 and offset + 27 <= len(head):
                length, csi_bytes, channel_mhz, frame_bytes = struct.unpack_from(
                    f"{byte_order}H8xHH11xH", head, offset
                )
                if length != 25 + csi_bytes + frame_bytes or not _MIN_MHZ < channel_mhz < _MAX_MHZ:
                    break
                offset, record_count = offset + length + 2, record_count + 1
            else:
                if record_count >= (1 if start < 2 else 2):
                    return start, byte_order
    return None


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    start, byte_order = _find_first_record(source.head) or (0, "<")

    def parse_records(data: Bytes, starts: Array) -> list[Packets]:
        header = read_fields(data, starts, _HEADER_DTYPE.newbyteorder(">" if byte_order == ">" else "<"))
        rx, tx, tone_count = (header[name].astype(np.int64) for name in ("rx", "tx", "tones"))
        size = header["csi_bytes"].astype(np.int64)
        is_valid = (rx >= 1) & (rx <= 3) & (tx >= 1) & (tx <= 3) & ((tone_count == 56) | (tone_count == 114))
        is_valid &= size >= (20 * rx * tx * tone_count + 7) // 8
        context.count_rejected(size > 0, "records without CSI")
        context.count_rejected(is_valid | (size == 0), "damaged records")
        packets = Packets(
            FORMAT.name,
            data,
            starts + 27 << 6,
            header["clock_us"] / 1e6,
            (rx, tx, tone_count, header["error"] > 0),
            partial(make_layout, raw=context.options.raw),
            transmitter=tones.read_transmitters(data, starts + 27 + size, header["frame_bytes"]),
            carrier_hz=header["channel_mhz"].astype(np.int64) * 1_000_000,
            rssi_dbm=np.where(header["rssi"] < 128, header["rssi"] - 95.0, np.nan),
            wrap_s=U32_MICROSECOND_WRAP_S,
        )
        return [packets[is_valid]]

    mode, skip_bytes = int(byte_order == ">"), int(start == 1)
    return binary.read_chain(source, context, _scan_records, parse_records, mode=mode, skip_bytes=skip_bytes)


FORMAT = Format("atheros", lambda source: _find_first_record(source.head) is not None, _read_packets)
