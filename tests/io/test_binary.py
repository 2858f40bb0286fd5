"""The kernels' unaligned readers against `struct`."""

import struct

import numba
import numpy as np

from wavesight.io import binary

STRUCT_FORMATS = ("<B", "<b", "<H", "<h", "<I", "<q", ">H", ">I")


@numba.njit
def read_all_types(data, offset):
    return (
        binary.read_u8(data, offset),
        binary.read_i8(data, offset),
        binary.read_u16(data, offset),
        binary.read_i16(data, offset),
        binary.read_u32(data, offset),
        binary.read_i64(data, offset),
        binary.read_u16_be(data, offset),
        binary.read_u32_be(data, offset),
    )


def test_checked_readers_equal_struct_inside_buffer_and_return_zero_outside():
    data = np.random.default_rng(0).integers(1, 256, 64, np.uint8)[16:48]  # Nonzero bytes surround the slice.
    for offset in [-(2**63), *range(-9, 42), 2**63 - 1]:
        expected = tuple(
            struct.unpack_from(code, data, offset)[0] if 0 <= offset <= 32 - struct.calcsize(code) else 0
            for code in STRUCT_FORMATS
        )
        assert read_all_types(data, offset) == expected, offset
