"""The compiled scanner of `CSI_DATA` records in serial logs and CSV files."""

import string
from typing import Any

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_i64, read_u8, read_u32

# Columns of the record table. Those from RSSI on are copied from fields, if the dialect has them.
START, COUNT, HAS_DECIMALS, DIALECT, ADDRESS = range(5)
RSSI, SIG_MODE, BANDWIDTH, STBC, CHANNEL, SECONDARY, CLOCK, LENGTH, FIRST_WORD, ANTENNA = range(5, 15)
COLUMN_COUNT = 15
# Indices of `counts`: the skipped items by reason, then the state of the current line.
OTHER_TEXT, MALFORMED, UNKNOWN_COLUMNS, NOT_INTEGER, _LINE_STATE = range(5)
MAX_FIELD_COUNT = 64
MAX_VALUE_COUNT = 2048
MAX_RECORD_BYTES = 1 << 15
ABSENT = 1 << 20

_NOT_AN_INTEGER = -(1 << 62)
_BLANK_LINE, _TEXT_LINE, _RECORD_LINE = range(3)
_RECORD_MARKER = int.from_bytes(b"csi_data", "little") | 0x2020202020202020
_QUOTE, _MINUS, _POINT, _COMMA, _SEMICOLON, _OPEN_BRACKET, _CLOSE_BRACKET = b'"-.,;[]'


def _make_lookup_table(pairs: dict[int, int], default: int) -> Array:
    return np.array([pairs.get(code, default) for code in range(256)], np.int64)


_BASE64_ALPHABET = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
_BASE64_VALUES = _make_lookup_table({ord(digit): i for i, digit in enumerate(_BASE64_ALPHABET)}, -1)
_HEX_VALUES = _make_lookup_table({ord(digit): int(digit, 16) for digit in string.hexdigits}, -1)
_IS_SEPARATOR = _make_lookup_table(dict.fromkeys(b',;\t| "', 1), 0)


@compile_kernel()
def _is_record_marker(data: Bytes, offset: int) -> Any:
    return read_i64(data, offset) | 0x2020202020202020 == _RECORD_MARKER


@compile_kernel()
def _parse_integer(data: Bytes, offset: int, end: int) -> Any:
    """Parse an integer field, allowing the `.0` that data frames add; otherwise return `_NOT_AN_INTEGER`."""
    is_negative = read_u8(data, offset) == _MINUS
    start = offset = offset + is_negative
    value = 0
    while offset < end and 48 <= read_u8(data, offset) <= 57:
        value, offset = 10 * value + read_u8(data, offset) - 48, offset + 1
    if offset == start or offset - start > 17 or (offset > start + 1 and read_u8(data, start) == 48):
        return _NOT_AN_INTEGER
    if offset < end and (read_u8(data, offset) == _POINT or read_u8(data, offset) == _COMMA):
        offset += 1
        while offset < end and read_u8(data, offset) == 48:
            offset += 1
    return _NOT_AN_INTEGER if offset < end else -value if is_negative else value


@compile_kernel()
def _parse_mac_address(data: Bytes, offset: int) -> Any:
    value = 0
    for i in range(6):
        start = offset + 3 * i
        high, low = _HEX_VALUES[read_u8(data, start)], _HEX_VALUES[read_u8(data, start + 1)]
        delimiter = read_u8(data, start + 2)
        if high < 0 or low < 0 or (i < 5 and delimiter != 58 and delimiter != _MINUS):
            return -1
        value |= (high << 4 | low) << 8 * i
    return value


@compile_kernel()
def _parse_array(data: Bytes, offset: int, out: Array, start: int) -> Any:
    """Parse numbers up to `]`. Return the end offset, the count (-1 if malformed) and `has_decimals`."""
    count, has_decimals = 0, False
    while count < MAX_VALUE_COUNT:
        word = read_u32(data, offset)
        if not word:  # `read_u32` returns 0 for the last three bytes of `data`.
            word = read_u8(data, offset) | read_u8(data, offset + 1) << 8 | read_u8(data, offset + 2) << 16
        is_negative = np.int64(word & 255 == _MINUS)
        word = word >> 8 if is_negative else word
        first_digit, second_digit = (word & 255) - 48, (word >> 8 & 255) - 48
        if np.uint64(first_digit) > 9:
            if word & 255 == _CLOSE_BRACKET and not is_negative:
                return offset + 1, count, has_decimals
            if is_negative or not _IS_SEPARATOR[word & 255]:
                break
            offset += 1
            continue
        # Branch-free: nearly all values have one or two digits, in an unpredictable order.
        has_two_digits = np.int64(np.uint64(second_digit) <= 9)
        value = np.float32(first_digit + has_two_digits * (9 * first_digit + second_digit))
        next_byte = word >> (8 + 8 * has_two_digits) & 255
        offset += int(is_negative + 1 + has_two_digits)
        if not _IS_SEPARATOR[next_byte]:
            scale, digit_count = 0.0, 0
            mantissa = np.float64(value)
            while (48 <= next_byte <= 57 or (next_byte == _POINT and scale == 0)) and digit_count < 24:
                if next_byte == _POINT:
                    scale, has_decimals = 1.0, True
                else:
                    mantissa, scale = 10 * mantissa + next_byte - 48, 10 * scale
                offset, digit_count = offset + 1, digit_count + 1
                next_byte = read_u8(data, offset)
            value = np.float32(mantissa / max(scale, 1.0))
            if value > 32768 or not (_IS_SEPARATOR[next_byte] or next_byte == _CLOSE_BRACKET):
                break
            offset -= next_byte == _CLOSE_BRACKET
        out[np.uint64(start + count)] = value * np.float32(1 - 2 * is_negative)
        offset, count = offset + 1, count + 1
    return offset, -1, has_decimals


@compile_kernel()
def _decode_base64(data: Bytes, offset: int, end: int, out: Array, start: int) -> Any:
    """Decode signed bytes into `out`; return their count, or -1 if malformed."""
    count, bits, bit_count = 0, 0, 0
    while offset < end and read_u8(data, offset) != 61:
        digit = _BASE64_VALUES[read_u8(data, offset)]
        if digit < 0 or count == MAX_VALUE_COUNT:
            return -1
        bits, bit_count, offset = (bits << 6 | digit) & 0xFFFF, bit_count + 6, offset + 1
        if bit_count >= 8:
            bit_count -= 8
            out[start + count] = np.int8(bits >> bit_count)
            count += 1
    return count


@compile_kernel()
def _parse_record(data: Bytes, offset: int, dialects: Array, fields: Array, row: Array, out: Array) -> Any:
    """Parse the record whose marker ends at `offset`. Return the next offset, and the failure or -1."""
    offset += read_u8(data, offset) == _QUOTE
    offset += read_u8(data, offset) == 32 and read_u8(data, offset + 1) in (_COMMA, _SEMICOLON, 9)
    separator = read_u8(data, offset)
    if not _IS_SEPARATOR[separator] or separator == _QUOTE:
        return offset, OTHER_TEXT
    count, mac_index, has_decimals, offset = -1, -1, False, offset + 1
    for field in range(MAX_FIELD_COUNT):
        while read_u8(data, offset) == 32 or read_u8(data, offset) == _QUOTE:
            offset += 1
        if read_u8(data, offset) == _OPEN_BRACKET:
            offset, count, has_decimals = _parse_array(data, offset + 1, out, row[START])
            break
        start = offset
        character = read_u8(data, offset)
        while character != separator and (character >= 32 or character == 9):
            if character | 32 == 99 and _is_record_marker(data, offset):
                return offset, MALFORMED if field else OTHER_TEXT
            offset, character = offset + 1, read_u8(data, offset + 1)
        end = offset
        while end > start and (read_u8(data, end - 1) == 32 or read_u8(data, end - 1) == _QUOTE):
            end -= 1
        if end - start >= 64 and mac_index >= 0:
            count = _decode_base64(data, start, end, out, row[START])
            break
        if read_u8(data, offset) != separator:
            # This may be a header line: one dialect names its last column CSI_DATA.
            return offset, MALFORMED if mac_index >= 0 or field > 1 else OTHER_TEXT
        if end - start == 17 and mac_index < 0:
            row[ADDRESS] = _parse_mac_address(data, start)
            mac_index = field if row[ADDRESS] >= 0 else -1
        fields[field], offset = _parse_integer(data, start, end), offset + 1
    if count <= 0:
        return offset, MALFORMED
    dialect = field - mac_index - 1
    if mac_index < 0 or dialects[dialect, CLOCK] == ABSENT:
        return offset, UNKNOWN_COLUMNS
    row[COUNT], row[HAS_DECIMALS], row[DIALECT] = count, has_decimals, dialect
    for column in range(RSSI, COLUMN_COUNT):
        field_index = mac_index + dialects[dialect, column]
        row[column] = fields[field_index] if 0 <= field_index < field else ABSENT
        if row[column] == _NOT_AN_INTEGER:
            return offset, NOT_INTEGER
    # Thousands separators split the clock into fields, which can match another dialect's field count.
    return offset, UNKNOWN_COLUMNS if 1 < row[ANTENNA] < ABSENT else -1


@compile_kernel()
def scan_records(data: Bytes, dialects: Array, counts: Array, table: Array, out: Array) -> Any:
    """Fill `table` with the complete records and `out` with their values; return the record count.

    `dialects[number of fields after the address, column]` is that column's index relative to the address.
    """
    fields = np.empty(MAX_FIELD_COUNT, np.int64)
    offset, record_count, value_count = 0, 0, 0
    while offset < len(data):
        character = read_u8(data, offset)
        if character | 32 == 99 and _is_record_marker(data, offset):
            if record_count == len(table) or value_count + MAX_VALUE_COUNT > len(out):
                raise IndexError("table or out is too small for another record")
            table[record_count, START] = value_count
            offset, failure = _parse_record(data, offset + 8, dialects, fields, table[record_count], out)
            if failure == OTHER_TEXT and counts[_LINE_STATE] != _TEXT_LINE:
                failure = MALFORMED
            if failure < 0:
                record_count, value_count = record_count + 1, value_count + table[record_count, COUNT]
            elif failure != OTHER_TEXT:
                counts[failure] += 1
            line_state = _TEXT_LINE if failure == OTHER_TEXT else _RECORD_LINE
            counts[_LINE_STATE] = max(counts[_LINE_STATE], line_state)
            continue
        if character == 10 or character == 13:
            counts[OTHER_TEXT] += counts[_LINE_STATE] == _TEXT_LINE
            counts[_LINE_STATE] = _BLANK_LINE
        elif counts[_LINE_STATE] == _BLANK_LINE and character > 32 and not _IS_SEPARATOR[character]:
            counts[_LINE_STATE] = _TEXT_LINE
        offset += 1
    return record_count
