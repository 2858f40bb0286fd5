"""Unpackers that copy selected CSI values from a byte buffer into a link's array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wavesight.core.jit import compile_kernel
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import (
    read_f32_unchecked,
    read_f64_unchecked,
    read_i8_unchecked,
    read_i16_unchecked,
    read_u32_unchecked,
)

type Unpacker = Callable[[Array, Array, Array], None]
type GatherKernel = Callable[[Bytes, Array, Array, bool, Array], None]
_BATCH_SIZE = 8


@compile_kernel(inline="always")
def gather_pairs(
    read_pair: Any, pair_bytes: int, data: Bytes, offsets: Array, runs: Array, swap: bool, out: Array
) -> None:
    """Fill one row of `out` from each of `offsets`, with `read_pair(data, offset)`.

    `runs` is shaped (run, 2): the first position and the length of each run of consecutive values. A run
    outside `data` gives zeros.
    """
    for row in range(len(offsets)):
        column = np.uint64(0)
        for run in range(len(runs)):
            start, count = offsets[row] + runs[run, 0] * pair_bytes, runs[run, 1]
            # Unsigned indices avoid the check for negative ones, so that the loops vectorize.
            if offsets[row] < 0 or start + count * pair_bytes > len(data):
                for i in range(2 * count):
                    out[row, column + np.uint64(i)] = 0
            elif swap:
                for i in range(count):
                    index = column + np.uint64(2 * i)
                    out[row, index + np.uint64(1)], out[row, index] = read_pair(data, start + i * pair_bytes)
            else:
                for i in range(count):
                    index = column + np.uint64(2 * i)
                    out[row, index], out[row, index + np.uint64(1)] = read_pair(data, start + i * pair_bytes)
            column += np.uint64(2 * count)


@compile_kernel()
def _read_int8_pair(data: Bytes, offset: int) -> Any:
    return np.float32(read_i8_unchecked(data, offset)), np.float32(read_i8_unchecked(data, offset + 1))


@compile_kernel()
def read_int16_pair(data: Bytes, offset: int) -> Any:
    """Read two int16 values as float32, without a bounds check."""
    return np.float32(read_i16_unchecked(data, offset)), np.float32(read_i16_unchecked(data, offset + 2))


@compile_kernel()
def _read_float32_pair(data: Bytes, offset: int) -> Any:
    return read_f32_unchecked(data, offset), read_f32_unchecked(data, offset + 4)


@compile_kernel()
def _read_float64_pair(data: Bytes, offset: int) -> Any:
    return read_f64_unchecked(data, offset), read_f64_unchecked(data, offset + 8)


@compile_kernel()
def gather_int8(data: Bytes, offsets: Array, runs: Array, swap: bool, out: Array) -> None:
    """Run `gather_pairs` on int8 values."""
    gather_pairs(_read_int8_pair, 2, data, offsets, runs, swap, out)


@compile_kernel()
def gather_int16(data: Bytes, offsets: Array, runs: Array, swap: bool, out: Array) -> None:
    """Run `gather_pairs` on int16 values."""
    gather_pairs(read_int16_pair, 4, data, offsets, runs, swap, out)


@compile_kernel()
def gather_float32(data: Bytes, offsets: Array, runs: Array, swap: bool, out: Array) -> None:
    """Run `gather_pairs` on float32 values."""
    gather_pairs(_read_float32_pair, 8, data, offsets, runs, swap, out)


@compile_kernel()
def gather_float64(data: Bytes, offsets: Array, runs: Array, swap: bool, out: Array) -> None:
    """Run `gather_pairs` on float64 values."""
    gather_pairs(_read_float64_pair, 16, data, offsets, runs, swap, out)


def make_pair_unpacker(
    encoding: GatherKernel, positions: Array, *, imaginary_first: bool = False
) -> Unpacker:
    """Make an unpacker of the complex values at `positions`, relative to each byte offset."""
    run_starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    run_lengths = np.diff(run_starts, append=len(positions))
    runs = np.column_stack([positions[run_starts], run_lengths]).astype(np.int64)

    def unpack(data: Array, offsets: Array, out: Array) -> None:
        rows = out.view(np.float32).reshape(len(offsets), 2 * len(positions))
        encoding(data, np.ascontiguousarray(offsets), runs, imaginary_first, rows)

    return unpack


def make_element_unpacker(positions: Array, dtype: type[np.generic]) -> Unpacker:
    """Make an unpacker of the `dtype` items at `positions`, relative to each aligned byte offset."""
    is_identity = np.array_equal(positions, np.arange(len(positions)))

    def unpack(data: Array, offsets: Array, out: Array) -> None:
        numbers = data.view(dtype)
        rows = sliding_window_view(numbers, int(positions.max()) + 1)[offsets // numbers.itemsize]
        out.reshape(len(offsets), -1)[:] = rows if is_identity else rows[:, positions]

    return unpack


def repeat_per_antenna(positions: Array, stored_count: int, antennas: tuple[int, int]) -> Array:
    """Repeat `positions` in each antenna pair's block of `stored_count` values."""
    result: Array = (np.arange(antennas[0] * antennas[1])[:, None] * stored_count + positions).ravel()
    return result


@compile_kernel()
def _unpack_bit_fields(
    data: Bytes, offsets: Array, byte_offsets: Array, shifts: Array, width: int, swap: bool, out: Array
) -> None:
    count, span = byte_offsets.shape[1], byte_offsets.max() + 4
    words = np.empty((_BATCH_SIZE, count), np.uint32)
    # Two passes over a few packets: the scattered loads cannot be vectorized, but the arithmetic can.
    real_shift, imaginary_shift = np.uint32(0 if swap else width), np.uint32(width if swap else 0)
    sign_shift = np.int32(32 - width)
    for batch in range(0, len(offsets), _BATCH_SIZE):
        size = min(_BATCH_SIZE, len(offsets) - batch)
        for i in range(size):
            start, variant = offsets[batch + i] >> 6, offsets[batch + i] & 63
            if start < 1 or start - 1 + span > len(data) or variant >= len(byte_offsets):
                raise IndexError("packet offset is outside the buffer")
            for j in range(count):
                words[i, j] = read_u32_unchecked(data, start - 1 + byte_offsets[variant, j])
        for i in range(size):
            variant = offsets[batch + i] & 63
            for j in range(count):
                word = np.uint32(words[i, j] << (shifts[variant, j] & 31))
                real = np.int32(np.int32(word << (real_shift & 31)) >> (sign_shift & 31))
                imaginary = np.int32(np.int32(word << (imaginary_shift & 31)) >> (sign_shift & 31))
                out[batch + i, np.uint64(2 * j)], out[batch + i, np.uint64(2 * j + 1)] = real, imaginary


def make_bit_field_unpacker(bit_offsets: Array, width: int, *, imaginary_first: bool = False) -> Unpacker:
    """Make an unpacker of pairs of signed `width`-bit integers in a bit stream, least significant bit first.

    `bit_offsets[variant, value]` is the start of each pair. Each packet offset is `64 * byte + variant`.
    """
    # Loading from one byte earlier keeps the last load inside the stream.
    byte_offsets = (bit_offsets >> 3).astype(np.uint16)
    shifts = (24 - 2 * width - (bit_offsets & 7)).astype(np.uint32)

    def unpack(data: Array, offsets: Array, out: Array) -> None:
        rows, offsets = out.view(np.float32).reshape(len(offsets), -1), np.ascontiguousarray(offsets)
        _unpack_bit_fields(data, offsets, byte_offsets, shifts, width, imaginary_first, rows)

    return unpack
