"""RuView's recordings (JSON lines of raw buffers or amplitudes) and its UDP stream."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wavesight.io import esp32_buffer, tones
from wavesight.io.array_types import Array
from wavesight.io.binary import make_header_dtype, read_fields, read_mac_addresses
from wavesight.io.gain import mask_invalid_rssi
from wavesight.io.input_file import InputFile
from wavesight.io.packets import (
    STATUS_MESSAGES,
    Datagrams,
    Format,
    Packets,
    PayloadDecoder,
    ReadContext,
    format_mac_address,
)

_HEADER_DTYPE = make_header_dtype(
    20, magic=(0, "<u4"), node=(4, "u1"), antennas=(5, "u1"), bins=(6, "<u2"), mhz=(8, "<u4"), rssi=(16, "i1")
)
_ROW_PATTERN = re.compile(rb'"(?:iq_hex"\s*:\s*"|subcarriers"\s*:\s*\[|sensing_update")')
_PREFIX_BYTES = 12
# Versions 2 and 3 append the transmitter's address. Forks use their magic numbers for other messages too.
_MAGIC_PREFIX, _V1_MAGIC, _V2_MAGIC, _V3_MAGIC = 0xC511, 0xC5110001, 0xC5110008, 0xC511000A
_C5_SUFFIX_DTYPE = make_header_dtype(16, tag=(0, "S4"), first_word_invalid=(13, "u1"))


def _format_transmitter(key: int) -> str:
    """Format a node number, with any transmitter address in the bits above it."""
    node = f"node-{key & 255}"
    return f"{format_mac_address(key >> 8)}@{node}" if key >> 8 else node


def _strip_header_prefix(numbers: Array, starts: Array, counts: Array) -> tuple[Array, Array]:
    """Skip the last 12 bytes of the datagram header, which `record-csi-udp.py` once saved with the buffer."""
    rssi_dbm, carrier_mhz = np.full((2, len(starts)), np.nan)
    rows = np.flatnonzero(np.isin((counts - _PREFIX_BYTES) / 2, esp32_buffer.BIN_COUNTS))
    prefix = numbers[starts[rows, None] + np.arange(_PREFIX_BYTES)].clip(-128, 127).astype(np.int8)
    frequency_mhz = prefix.view("<u4")[:, 0]
    # Some of these lengths are also plain buffers, so the prefix must start with a channel's frequency.
    has_prefix = (frequency_mhz > 0) & np.isin(
        frequency_mhz, tones.get_channel_frequency_hz(np.arange(256)) // 10**6
    )
    rows = rows[has_prefix]
    starts[rows] += _PREFIX_BYTES
    counts[rows] -= _PREFIX_BYTES
    rssi_dbm[rows], carrier_mhz[rows] = prefix[has_prefix, 8], frequency_mhz[has_prefix]
    return rssi_dbm, carrier_mhz


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    from wavesight.io.rows.decoder import read_rows
    from wavesight.io.rows.schema import Dialect

    dialect = Dialect(
        FORMAT.name, {"timestamp": 1, "ts_ns": 1e9}, is_documented=True, strip_prefix=_strip_header_prefix
    )
    batches = read_rows(source, context, dialect)
    context.count_skipped("records without CSI", 0 if batches else source.text.strip().count(b"\n") + 1)
    return batches or iter(())


class _PayloadDecoder(PayloadDecoder):
    def match_datagrams(self, first_word: Array, sizes: Array) -> Array:
        result: Array = first_word >> 16 == _MAGIC_PREFIX
        return result

    def decode(self, datagrams: Datagrams) -> list[Packets]:
        data, context = datagrams.data, self.context
        header = read_fields(data, datagrams.starts, _HEADER_DTYPE)
        magic, bin_counts = header["magic"], header["bins"].astype(np.int64)
        header_bytes = 20 + 6 * (magic == _V2_MAGIC) + 8 * (magic == _V3_MAGIC)
        starts, suffix_bytes = (
            datagrams.starts + header_bytes,
            datagrams.sizes - header_bytes - 2 * bin_counts,
        )
        suffix = read_fields(data, starts + 2 * bin_counts, _C5_SUFFIX_DTYPE)
        is_8_bit = (suffix_bytes == _C5_SUFFIX_DTYPE.itemsize) & (suffix["tag"] == b"C5L8")
        is_valid = (header["antennas"] == 1) & (bin_counts > 0) & ((suffix_bytes == 0) | is_8_bit)
        has_address = (header_bytes > 20) & is_valid & (bin_counts >= esp32_buffer.BIN_COUNTS[0])
        is_csi = context.count_rejected((magic == _V1_MAGIC) | has_address, STATUS_MESSAGES)
        mask = is_csi & context.count_rejected(is_valid | ~is_csi, "damaged records")
        addresses = np.where(has_address, read_mac_addresses(data, datagrams.starts + 20), 0)
        frame = esp32_buffer.FrameMetadata(
            first_word_invalid=(is_8_bit * suffix["first_word_invalid"])[mask], is_8_bit=is_8_bit[mask]
        )
        packets = esp32_buffer.make_packets(
            FORMAT.name,
            context.options,
            data,
            starts[mask],
            bin_counts[mask],
            2,
            datagrams.time_s[mask],
            frame,
        )
        packets.transmitter = (addresses << 8 | header["node"])[mask]
        packets.carrier_hz = header["mhz"][mask].astype(np.int64) * 1_000_000
        rssi_dbm = mask_invalid_rssi(header["rssi"][mask])
        return [replace(packets, format_transmitter=_format_transmitter, rssi_dbm=rssi_dbm)]


def _matches_format(source: InputFile) -> bool:
    return _ROW_PATTERN.search(source.text) is not None


FORMAT = Format("ruview", _matches_format, _read_packets, payload_decoder=_PayloadDecoder)
