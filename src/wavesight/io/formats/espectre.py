"""ESPectre's recordings and its UDP stream."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from wavesight.core import npz
from wavesight.core.errors import InputError
from wavesight.io import esp32_buffer, matrices, tones, values
from wavesight.io.array_types import Array
from wavesight.io.binary import make_header_dtype, read_fields
from wavesight.io.gain import mask_invalid_rssi
from wavesight.io.input_file import InputFile
from wavesight.io.packets import (
    U32_MICROSECOND_WRAP_S,
    Datagrams,
    Format,
    Packets,
    PayloadDecoder,
    ReadContext,
    format_ip_address,
)

_HEADER_DTYPE = make_header_dtype(7, chip=(2, "u1"), bins=(5, "<u2"))
# The original ESP32 writes an invalid first word; an unknown chip (id 0) may be one.
_ORIGINAL_ESP32_CHIP_ID, _OLD_CHIPS = 1, ("esp32", "unknown")
_DOCUMENTED_RATE_HZ = 100.0


def _read_column(source: InputFile, name: str, packet_count: int) -> Array | None:
    """Read one of version 3's per-packet arrays, shaped (packet,); None if it is absent."""
    column = npz.read_optional_array(source.archive, name)
    if column is None or column.dtype.kind not in "iuf" or column.shape not in ((), (packet_count,)):
        return None
    return np.broadcast_to(column, packet_count)


def _read_clock(source: InputFile, packet_count: int) -> tuple[Array | None, float]:
    """Return version 3's timestamps in µs and their wrap period in seconds, preferring the radio's clock."""
    for name, wrap_s in (("wifi_rx_ts_us", U32_MICROSECOND_WRAP_S), ("device_ticks_us", 0.0)):
        time_us = _read_column(source, name, packet_count)
        # The firmware writes 0 where a timestamp is unavailable.
        if time_us is not None and (time_us[1:] > 0).all() and (time_us != time_us[:1]).any():
            return time_us, wrap_s
    return None, 0.0


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    csi = npz.NpzArray(source.archive, "csi_data")
    if csi.dtype.kind not in "iuf" or len(csi.shape) != 2 or csi.shape[1] % 2:
        raise InputError(f"`csi_data` must be (packet, 2 x subcarrier) integers, got {csi.dtype} {csi.shape}")
    packet_count = csi.shape[0]
    duration_ms = npz.read_optional_scalar(source.archive, "duration_ms")
    time_us, wrap_s = _read_clock(source, packet_count)
    rssi_dbm, channel = (_read_column(source, name, packet_count) for name in ("rssi_dbm", "channel"))
    notes: tuple[str, ...] = ()
    if time_us is not None:
        rate_hz = 0.0
    elif duration_ms and 0 < duration_ms < 1e12 and packet_count > 1:
        rate_hz = (packet_count - 1) / (duration_ms / 1000)
        notes = ("no packet times in the file; spread evenly over its duration",)
    else:
        rate_hz, notes = matrices.get_fallback_rate(context, _DOCUMENTED_RATE_HZ)
    chip = str(npz.read_optional_scalar(source.archive, "chip", "USiu") or "unknown").lower()
    for row_slice, block in csi.read_row_blocks(source.block_bytes):
        rows, indices = matrices.convert_to_rows(block), np.arange(row_slice.start, row_slice.stop)
        time_s = indices / rate_hz if time_us is None else time_us[row_slice] / 1e6
        packets = matrices.make_esp32_packets(
            FORMAT.name, context, rows, time_s, notes, values_per_bin=2, first_word_invalid=chip in _OLD_CHIPS
        )
        packets.wrap_s = wrap_s
        if rssi_dbm is not None:
            packets.rssi_dbm = mask_invalid_rssi(rssi_dbm[row_slice])
        if channel is not None and channel.dtype.kind != "f":
            packets.carrier_hz = tones.get_channel_frequency_hz(channel[row_slice].astype(np.int64))
        source.progress = row_slice.stop / packet_count
        yield packets[matrices.find_finite_rows(context, rows, time_s)]


class _PayloadDecoder(PayloadDecoder):
    def match_datagrams(self, first_word: Array, sizes: Array) -> Array:
        result: Array = (first_word & 0xFFFF == 0x4353) & (sizes > _HEADER_DTYPE.itemsize)
        return result

    def decode(self, datagrams: Datagrams) -> list[Packets]:
        header = read_fields(datagrams.data, datagrams.starts, _HEADER_DTYPE)
        is_complete = datagrams.sizes == 7 + 2 * header["bins"].astype(np.int64)
        self.context.count_rejected(is_complete, "damaged records")
        datagrams, header = datagrams[is_complete], header[is_complete]
        starts = datagrams.starts + 7
        buffer_types = esp32_buffer.detect_buffer_types(datagrams.data, starts, header["bins"], 2)
        kind = buffer_types, header["bins"], header["chip"] <= _ORIGINAL_ESP32_CHIP_ID
        make_layout = partial(esp32_buffer.make_layout, self.context.options, values.gather_int8)
        packets = Packets(FORMAT.name, datagrams.data, starts, datagrams.time_s, kind, make_layout)
        return [replace(packets, transmitter=datagrams.senders, format_transmitter=format_ip_address)]


def _matches_format(source: InputFile) -> bool:
    return "csi_data.npy" in source.members and "csi.npy" not in source.members


FORMAT = Format("espectre", _matches_format, _read_packets, has_magic=True, payload_decoder=_PayloadDecoder)
