"""`Packets` from arrays in memory that have one row per packet."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wavesight.core.errors import InputError
from wavesight.io import esp32_buffer, values
from wavesight.io.array_types import Array
from wavesight.io.packets import Layout, Packets, ReadContext

# Far above any real channel value, and small enough that its square fits a float32.
_MAX_MAGNITUDE = 1e18


def find_finite_rows(context: ReadContext, rows: Array, time_s: Array) -> Array:
    """Return the mask of packets with finite values and times; count the others as skipped."""
    numbers = rows.view(np.float32)
    is_valid: Array = np.abs(time_s) < _MAX_MAGNITUDE
    if numbers.size and not -_MAX_MAGNITUDE < numbers.min() <= numbers.max() < _MAX_MAGNITUDE:
        is_valid &= (np.abs(numbers) < _MAX_MAGNITUDE).all(axis=1)
    return context.count_rejected(is_valid, "packets with missing or infinite numbers")


def convert_to_rows(csi: Array) -> Array:
    """Convert `csi` to contiguous complex64 or float32, shaped (packet, value)."""
    with np.errstate(over="ignore", invalid="ignore"):
        rows = np.ascontiguousarray(csi, np.complex64 if csi.dtype.kind == "c" else np.float32)
    return rows.reshape(len(rows), -1)


def make_dense_layout(
    subcarriers: Array, antennas: tuple[int, int], is_amplitude: bool, notes: tuple[str, ...], simulated: bool
) -> Layout:
    """Build the layout of rows that hold every value of a packet, in (rx, tx, subcarrier) order."""
    positions = np.arange(antennas[0] * antennas[1] * len(subcarriers))
    unpack = values.make_element_unpacker(positions, np.float32 if is_amplitude else np.complex64)
    return Layout("", subcarriers, unpack, antennas, is_amplitude, notes, simulated)


def make_row_packets(
    format_name: str, rows: Array, time_s: Array, make_layout: Callable[..., Layout]
) -> Packets:
    """Wrap `rows` as the packets of one link; the layout unpacks from their bytes."""
    offsets = np.arange(len(rows)) * (rows.shape[1] * rows.itemsize)
    return Packets(format_name, rows.reshape(-1).view(np.uint8), offsets, time_s, (), make_layout)


def make_esp32_packets(
    format_name: str,
    context: ReadContext,
    rows: Array,
    time_s: Array,
    notes: tuple[str, ...],
    *,
    values_per_bin: int = 1,
    first_word_invalid: bool = False,
) -> Packets:
    """Wrap float32 `rows` as ESP32 buffers, whose types are detected from their length and zeros.

    `values_per_bin` is 1 for amplitudes and 2 for (imaginary, real) pairs.
    """
    options, bin_count = context.options, rows.shape[1] // values_per_bin
    encoding = values.gather_float32 if values_per_bin == 2 else None

    def make_layout(buffer_type: int) -> Layout:
        layout = esp32_buffer.make_layout(options, encoding, buffer_type, bin_count, first_word_invalid)
        return replace(layout, notes=layout.notes + notes)

    packets = make_row_packets(format_name, rows, time_s, make_layout)
    starts = packets.offsets // 4
    packets.kind = [esp32_buffer.detect_buffer_types(rows.ravel(), starts, bin_count, values_per_bin)]
    return packets


def get_fallback_rate(
    context: ReadContext, documented_hz: float | None = None
) -> tuple[float, tuple[str, ...]]:
    """Return the packet rate for a file without timestamps, and the note that reports it."""
    rate_hz = context.options.rate_hz or documented_hz
    if rate_hz is None:
        raise InputError("the file has no packet times; add time_s, or give the packet rate with --rate-hz")
    origin = "given" if context.options.rate_hz else "documented"
    return rate_hz, (f"no clock in the file; took the {origin} {rate_hz:g} packets a second",)
