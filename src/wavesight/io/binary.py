"""Unaligned reads from byte buffers, and the scan of a chain of length-prefixed records."""

import os
from collections.abc import Callable, Iterator
from typing import Any, cast

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

from wavesight.core.jit import compile_kernel
from wavesight.io.array_types import Array, Bytes
from wavesight.io.input_file import InputFile
from wavesight.io.packets import Packets, ReadContext

_CHECKS_ALL_READS = os.environ.get("NUMBA_BOUNDSCHECK") == "1"


def _make_reader(
    stored_type: Any, *, checked: bool = True, big_endian: bool = False
) -> Callable[[Bytes, int], Any]:
    """Make `read(data, offset)` for kernels, which loads one unaligned number as int64 or float32.

    Assembling the number from single bytes would need no intrinsic, but makes reading up to 30 % slower.
    """
    size = stored_type.bitwidth // 8
    result_type = np.float32 if stored_type in (numba.float32, numba.float64) else np.int64

    def generate_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, offset = arguments
        base = builder.inttoptr(address, context.get_value_type(numba.uint8).as_pointer())
        pointer_type = context.get_value_type(stored_type).as_pointer()
        value = builder.load(builder.bitcast(builder.gep(base, [offset]), pointer_type), align=1)
        return builder.bswap(value) if big_endian else value

    def type_load(typing_context: Any, address: Any, offset: Any) -> Any:
        return stored_type(numba.uintp, numba.int64), generate_load

    load: Any = intrinsic(type_load)

    def read(data: Bytes, offset: int) -> Any:
        if (checked or _CHECKS_ALL_READS) and not 0 <= offset <= len(data) - size:
            if not checked:
                raise IndexError("offset is outside the buffer")
            return result_type(0)
        return result_type(load(data.ctypes.data, offset))

    return cast(Callable[[Bytes, int], Any], register_jitable(read))


# For header fields. Outside the buffer they return 0.
read_u8, read_i8, read_u16, read_i16, read_u32, read_i64 = map(
    _make_reader, (numba.uint8, numba.int8, numba.uint16, numba.int16, numba.uint32, numba.int64)
)
read_u16_be, read_u32_be = (_make_reader(dtype, big_endian=True) for dtype in (numba.uint16, numba.uint32))
# For values, in loops whose entire range was validated. NUMBA_BOUNDSCHECK=1 checks these too.
read_i8_unchecked, read_i16_unchecked, read_u32_unchecked, read_f32_unchecked, read_f64_unchecked = (
    _make_reader(dtype, checked=False)
    for dtype in (numba.int8, numba.int16, numba.uint32, numba.float32, numba.float64)
)

# Indices of the scanner's state: whether it has lost synchronization, and two error counts.
_OUT_OF_SYNC, _DAMAGED_COUNT, _TRUNCATED_COUNT = range(3)
type ChainScanner = Callable[[Bytes, int, bool, Array, Array], tuple[int, int]]


@compile_kernel(inline="always")
def scan_chain(
    read_size: Any, lookahead_bytes: int, data: Bytes, mode: int, is_final: bool, state: Array, starts: Array
) -> Any:
    """Fill `starts` with the offsets of complete records; return their count and the bytes consumed.

    `read_size(data, offset, mode)` reads at most `lookahead_bytes` and returns the size of the record at
    `offset`: positive if it is certainly a record, negative if it is only plausible, 0 if it is not one.
    After damage, only a certain record restores synchronization.
    """
    offset, count, size = 0, 0, 0
    while offset < len(data) and (is_final or offset + lookahead_bytes <= len(data)):
        size = size or read_size(data, offset, mode)
        end = offset + abs(size)
        is_valid = size > 0 or (size < 0 and not state[_OUT_OF_SYNC])
        next_size = 0
        if is_valid:
            if not is_final and end + lookahead_bytes > len(data):
                break
            next_size = read_size(data, end, mode)
            if not next_size and end != len(data):
                # Either invalid data follows, or this record is truncated and another starts inside it.
                inner_offset = offset + 1
                while inner_offset < min(end, len(data)) and read_size(data, inner_offset, mode) <= 0:
                    inner_offset += 1
                if inner_offset < end:
                    state[_TRUNCATED_COUNT] += 1
                    state[_OUT_OF_SYNC], offset, size = 1, inner_offset, 0
                    continue
        if is_valid and count < len(starts):
            starts[count] = offset
            state[_OUT_OF_SYNC], offset, size, count = 0, end, next_size, count + 1
        else:
            # A remainder shorter than a header counts as a truncated record.
            state[_TRUNCATED_COUNT if len(data) - offset < 32 else _DAMAGED_COUNT] += 1 - state[_OUT_OF_SYNC]
            state[_OUT_OF_SYNC], offset, size = 1, offset + 1, 0
    return count, offset


def read_chain(
    source: InputFile,
    context: ReadContext,
    scanner: ChainScanner,
    parse: Callable[[Bytes, Array], list[Packets]],
    *,
    mode: int = 0,
    skip_bytes: int = 0,
) -> Iterator[Packets]:
    """Read a file of length-prefixed records, and resynchronize after damage.

    Parameters
    ----------
    source
        The open file.
    context
        Receives the counts of damaged and truncated records.
    scanner
        A kernel that calls `scan_chain` with the format's `read_size`.
    parse
        Takes a block of the file, shaped (byte,), and the offsets of its complete records, shaped (record,).
    mode
        Passed to `read_size`; the byte order, for example.
    skip_bytes
        The size of the file header.

    Returns
    -------
    Iterator[Packets]
        The results of `parse`, block by block.
    """
    state = np.zeros(3, np.int64)

    def decode_block(data: Bytes, is_final: bool) -> tuple[list[Packets], int]:
        nonlocal skip_bytes
        header_bytes = min(skip_bytes, len(data))
        skip_bytes -= header_bytes
        data = data[header_bytes:]
        starts = np.empty(len(data) // 3 + 1, np.int64)
        count, consumed_bytes = scanner(data, mode, is_final, state, starts)
        context.count_skipped("damaged stretches", state[_DAMAGED_COUNT])
        context.count_skipped("cut records", state[_TRUNCATED_COUNT])
        state[_DAMAGED_COUNT] = state[_TRUNCATED_COUNT] = 0
        return parse(data, starts[:count]) if count else [], header_bytes + consumed_bytes

    return source.decode_blocks(decode_block)


def make_header_dtype(size: int, /, **fields: tuple[int, str]) -> np.dtype[Any]:
    """Build the dtype of a record header of `size` bytes from each field's offset and NumPy type."""
    offsets, types = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": types, "offsets": offsets, "itemsize": size})


def read_fields(data: Bytes, starts: Array, dtype: Any) -> Array:
    """Read one `dtype` item at each of `starts`. An offset too near the end is clamped into the buffer."""
    size = np.dtype(dtype).itemsize
    if len(data) < size:
        return np.zeros(len(starts), dtype)
    windows: Array = np.ndarray(len(data) - size + 1, f"V{size}", data.data, strides=(1,))
    return cast(Array, windows[np.minimum(starts, len(windows) - 1)].view(dtype))


def read_mac_addresses(data: Bytes, starts: Array) -> Array:
    """Read the 6-byte address at each of `starts` as a little-endian int64."""
    low, high = read_fields(data, starts, "<u4"), read_fields(data, starts + 4, "<u2")
    result: Array = low.astype(np.int64) | high.astype(np.int64) << 32
    return result
