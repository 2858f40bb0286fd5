"""Compiled scanners that locate the cells of delimited text and JSON records, and decode their numbers.

A span is the start and end offset of a cell in `data`. Kernels return counts and fill the caller's arrays.
"""

import string
from typing import Any

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io.array_types import Array, Bytes
from wavesight.io.binary import read_u8

# Encodings of a cell: one number, a list of numbers, or signed bytes.
SCALAR, LIST, HEX, BASE64 = range(4)
# Columns of the row table: the index of the first span, and the cell count with and without trailing blanks.
FIRST_SPAN, CELL_COUNT, FILLED_COUNT = range(3)
# Columns of the key table, which has a row for each JSON key path.
KEY_HASH, PARENT_HASH, KEY_START, KEY_END = range(4)
# Indices of the JSON scanner's state. RECORD_KEY is the hash of an array whose objects are one packet each.
KEY_COUNT, RECORD_KEY = range(2)
MAX_JSON_DEPTH = 16
MIN_BUFFER_BYTES = 52

_QUOTE, _APOSTROPHE, _BACKSLASH, _COLON, _COMMA, _POINT, _MINUS, _PLUS = b"\"'\\:,.-+"
_OPEN_BRACKET, _CLOSE_BRACKET, _OPEN_BRACE, _CLOSE_BRACE, _OPEN_PARENTHESIS, _SPACE = b"[]{}( "
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(309)])


def _make_digit_table(*alphabets: str) -> Array:
    table = np.full(256, -1, np.int8)
    for alphabet in alphabets:
        table[list(alphabet.encode())] = range(len(alphabet))
    return table


_BASE62_ALPHABET = string.ascii_uppercase + string.ascii_lowercase + string.digits
_BASE64_DIGITS = _make_digit_table(_BASE62_ALPHABET + "+/", _BASE62_ALPHABET + "-_")
_HEX_DIGITS = _make_digit_table("0123456789abcdef", "0123456789ABCDEF")
_IS_LIST_PUNCTUATION = _make_digit_table(",;| \t\r\n[]()\"':") >= 0
_IS_LINE_END = _make_digit_table("\0\n\r") >= 0
_IS_STRUCTURAL = _make_digit_table('\0\n\r"[]{') >= 0


@compile_kernel()
def _find_closing_mark(data: Bytes, offset: int) -> Any:
    """Return the offset of the quote or bracket that closes the cell at `offset`, or else of its line end."""
    is_quoted, depth = read_u8(data, offset) == _QUOTE, 0
    offset += is_quoted
    while offset < len(data):
        character = data[np.uint64(offset)]
        if _IS_STRUCTURAL[character]:
            next_character = read_u8(data, offset + 1)
            if is_quoted and character == _QUOTE:
                if next_character != _QUOTE:
                    break
                offset += 1
            depth += int(character == _OPEN_BRACKET) - int(character == _CLOSE_BRACKET)
            if not (is_quoted or depth):
                break
            # NumPy continues a long array on indented lines.
            is_indented = next_character == _SPACE or (
                next_character == 10 and read_u8(data, offset + 2) == 32
            )
            if _IS_LINE_END[character] and not (depth and is_indented):
                break
        offset += 1
    return offset


@compile_kernel()
def split_delimited(data: Bytes, separator: int, is_final: bool, spans: Array, rows: Array) -> Any:
    """Fill `rows` and `spans` from the non-blank lines; return the row count and the bytes consumed.

    A row with an unclosed quote or bracket, or one that ends in NUL bytes, has no cells.
    """
    offset, span_count, row_count, size = 0, 0, 0, len(data)
    while offset < size:
        row_start, first_span, filled_count, is_intact = offset, span_count, 0, True
        while True:
            while read_u8(data, offset) == _SPACE:
                offset += 1
            start, character, end = offset, read_u8(data, offset), -1
            if character in (_QUOTE, _OPEN_BRACKET):
                offset = _find_closing_mark(data, offset)
                is_intact &= not _IS_LINE_END[read_u8(data, offset)]
                if character == _QUOTE:
                    start, end = start + 1, offset
            while offset < size:
                character = data[np.uint64(offset)]
                if character == separator or _IS_LINE_END[character]:
                    break
                offset += 1
            end = offset if end < 0 else end
            while end > start and read_u8(data, end - 1) == _SPACE:
                end -= 1
            spans[span_count, 0], spans[span_count, 1] = start, end
            span_count += 1
            filled_count = span_count - first_span if end > start else filled_count
            if read_u8(data, offset) != separator:
                break
            offset += 1
        if not is_final and offset + (0 if is_intact else 2) >= size:
            return row_count, row_start
        is_intact &= offset >= size or read_u8(data, offset) != 0
        if filled_count:
            rows[row_count, FIRST_SPAN] = first_span
            rows[row_count, CELL_COUNT] = (span_count - first_span) * is_intact
            rows[row_count, FILLED_COUNT] = filled_count * is_intact
            row_count += 1
        else:
            span_count = first_span
        offset += 1
    return row_count, size


@compile_kernel()
def _find_value_end(data: Bytes, offset: int) -> Any:
    """Return the offset after the JSON string, scalar or array at `offset`; negated if it is malformed."""
    opening = read_u8(data, offset)
    if opening in (_QUOTE, _APOSTROPHE):
        offset += 1
        while offset < len(data):
            character = data[np.uint64(offset)]
            if character == opening:
                return offset + 1
            if character < 32:
                break
            offset += 1
            if character == _BACKSLASH and read_u8(data, offset) >= 32:
                offset += 1
    elif opening == _OPEN_BRACKET:
        depth = 0
        while offset < len(data):
            character = data[np.uint64(offset)]
            if _IS_STRUCTURAL[character]:
                depth += int(character == _OPEN_BRACKET) - int(character == _CLOSE_BRACKET)
                if not depth:
                    return offset + 1
                if character == _OPEN_BRACE or not character:
                    break
            offset += 1
    else:
        while read_u8(data, offset) > 32 and read_u8(data, offset) != _OPEN_BRACE:
            if read_u8(data, offset) == _COMMA or read_u8(data, offset) == _CLOSE_BRACE:
                break
            offset += 1
        return offset
    return -offset


@compile_kernel()
def _skip_whitespace(data: Bytes, offset: int) -> Any:
    while 0 < read_u8(data, offset) <= 32:
        offset += 1
    return offset


@compile_kernel()
def _scan_object(
    data: Bytes, offset: int, keys: Array, state: Array, stack: Array, cells: Array, first_row: int
) -> Any:
    """Scan the object at `offset` into `cells[first_row:]`; return its end and row count, 0 if invalid."""
    depth, row, row_count, column = 0, first_row, 1, 0
    stack[0, 0], stack[0, 1] = 0, 0  # The hash of the container's path, and whether it is an array.
    cells[first_row] = 0
    offset += 1
    while True:
        offset = _skip_whitespace(data, offset)
        character, path = read_u8(data, offset), stack[depth, 0]
        if character == _COMMA:
            offset += 1
            continue
        if character == (_CLOSE_BRACKET if stack[depth, 1] else _CLOSE_BRACE):
            if not depth:
                return offset + 1, row_count
            row = first_row if stack[depth, 1] and path == state[RECORD_KEY] else row
            depth, offset = depth - 1, offset + 1
            continue
        key_start = key_end = offset + 1
        if not stack[depth, 1]:
            if character != _QUOTE and character != _APOSTROPHE:
                return offset, 0
            key_end = _find_value_end(data, offset) - 1
            if key_end < 0:
                return -key_end - 1, 0
            for index in range(key_start, key_end):
                path = (path ^ (read_u8(data, index) | 32)) * 0x100000001B3
            path, offset = path * 31 + 1, _skip_whitespace(data, key_end + 1)
            if read_u8(data, offset) != _COLON:
                return offset, 0
            offset = _skip_whitespace(data, offset + 1)
            character = read_u8(data, offset)
            # Keys usually repeat in order, so the search starts at the previous match.
            for _ in range(state[KEY_COUNT]):
                column = column + 1 if column + 1 < state[KEY_COUNT] else 0
                if keys[column, KEY_HASH] == path:
                    break
            if keys[column, KEY_HASH] != path and state[KEY_COUNT] < len(keys):
                column = state[KEY_COUNT]
                state[KEY_COUNT] += 1
                keys[column, KEY_HASH], keys[column, PARENT_HASH] = path, stack[depth, 0]
                keys[column, KEY_START], keys[column, KEY_END] = key_start, key_end
        is_array = character == _OPEN_BRACKET
        if read_u8(data, _skip_whitespace(data, offset + is_array)) == _OPEN_BRACE:
            # A brace at the start of a line is the next record, after a truncated one.
            if _IS_LINE_END[read_u8(data, offset - 1)] or depth + 1 == MAX_JSON_DEPTH:
                return offset, 0
            if stack[depth, 1] and path == state[RECORD_KEY]:
                row, row_count = first_row + row_count, row_count + 1
                if row == len(cells):
                    return offset, 0
                cells[row] = 0
            depth, offset = depth + 1, offset + 1
            stack[depth, 0], stack[depth, 1] = path, is_array
            continue
        end = _find_value_end(data, offset)
        if end <= offset:
            return abs(end), 0
        is_string = character in (_QUOTE, _APOSTROPHE)
        if len(cells[0]) == 0:
            if not state[RECORD_KEY] and depth and stack[depth - 1, 1] and end - offset >= MIN_BUFFER_BYTES:
                state[RECORD_KEY] = stack[depth - 1, 0]
        elif keys[column, KEY_HASH] == path:
            cells[row, column, 0], cells[row, column, 1] = offset + is_string, end - is_string
        offset = end


@compile_kernel()
def split_json(data: Bytes, is_final: bool, keys: Array, state: Array, cells: Array) -> Any:
    """Fill `cells`, shaped (row, key, 2), with spans; return the counts of rows, bytes and malformed lines.

    New keys are added to `keys` while it has room. If `cells` has no columns, RECORD_KEY is detected.
    The scan stops when half of `cells` is full, which leaves the rest for an object of many records.
    """
    stack = np.empty((MAX_JSON_DEPTH, 2), np.int64)
    offset, row_count, malformed_count, consumed_bytes, is_malformed = 0, 0, 0, 0, False
    while offset < len(data) and 2 * row_count < len(cells):
        character = read_u8(data, offset)
        if character != _OPEN_BRACE:
            offset += 1
            if _IS_LINE_END[character]:
                malformed_count, consumed_bytes, is_malformed = malformed_count + is_malformed, offset, False
            elif character > 32 and character < 128 and not _IS_LIST_PUNCTUATION[character]:
                is_malformed = True
            continue
        end, count = _scan_object(data, offset, keys, state, stack, cells, row_count)
        if not count and not is_final and end + 1 >= len(data):
            break
        if not count:
            malformed_count += _IS_LINE_END[read_u8(data, end - 1)] and read_u8(data, end) == _OPEN_BRACE
            offset, is_malformed = end, True
            continue
        if count > 1:  # The nested records inherit the enclosing object's cells, and replace its row.
            for column in range(cells.shape[1]):
                parent_start, parent_end = cells[row_count, column, 0], cells[row_count, column, 1]
                for row in range(row_count, row_count + count - 1):
                    is_set = cells[row + 1, column, 1] > 0
                    cells[row, column, 0] = cells[row + 1, column, 0] if is_set else parent_start
                    cells[row, column, 1] = cells[row + 1, column, 1] if is_set else parent_end
        row_count += max(count - 1, 1)
        offset, consumed_bytes, is_malformed = end, end, False
    if is_final and offset >= len(data):
        return row_count, len(data), malformed_count + is_malformed
    return row_count, consumed_bytes, malformed_count


@compile_kernel(inline="always")
def _widen_span(start: int, end: int) -> Any:
    return np.int64(start), np.int64(end)


@compile_kernel(inline="always")
def _parse_number(data: Bytes, offset: int, end: int, point: int) -> Any:
    """Return the number at `offset` and the offset after it, or -1. `point` is a second decimal mark."""
    character = data[np.uint64(offset)]
    sign = 1.0 - 2.0 * (character == _MINUS)
    start = offset = offset + int((character == _MINUS) | (character == _PLUS))
    digit: Any = -1
    integer = 0
    while offset < end:
        digit = np.int64(data[np.uint64(offset)]) - 48
        if np.uint64(digit) > 9:
            break
        integer, offset = 10 * integer + digit, offset + 1
    if offset - start > 19 or integer < 0:
        return 0.0, -1
    value = whole = np.float64(integer)
    digit_count = offset - start
    if offset < end and (digit + 48 == _POINT or digit + 48 == point):
        fraction, decimal_count, offset = 0, 0, offset + 1
        while offset < end:
            digit = np.int64(data[np.uint64(offset)]) - 48
            if np.uint64(digit) > 9:
                break
            if fraction < 10**17 and decimal_count < 300:
                fraction, decimal_count = 10 * fraction + digit, decimal_count + 1
            offset += 1
        scale, digit_count = _POWERS_OF_TEN[decimal_count], digit_count + decimal_count
        # One division rounds correctly while the digits fit a float64's mantissa.
        value = (whole * scale + fraction) / scale if whole * scale < 9e15 else whole + fraction / scale
    if offset + 1 < end and (digit + 48) | 32 == 101:
        is_negative = read_u8(data, offset + 1) == _MINUS
        offset += 1 + int(is_negative or read_u8(data, offset + 1) == _PLUS)
        exponent = 0
        while offset < end and 48 <= read_u8(data, offset) <= 57:
            exponent, offset = min(10 * exponent + read_u8(data, offset) - 48, 308), offset + 1
        value = value / _POWERS_OF_TEN[exponent] if is_negative else value * _POWERS_OF_TEN[exponent]
    return sign * value, offset if digit_count else -1


@compile_kernel()
def parse_scalars(data: Bytes, spans: Array, out: Array) -> None:
    """Fill `out` with the number in each span: NaN if it is empty, infinity if it is other text."""
    for index in range(len(spans)):
        start, end = _widen_span(spans[index, 0], spans[index, 1])
        if start >= end:
            out[index] = np.nan
        else:
            value, offset = _parse_number(data, start, end, _COMMA)
            out[index] = value if offset == end else np.inf


@compile_kernel()
def _parse_list(data: Bytes, offset: int, end: int, out: Array, index: int) -> Any:
    """Append a list's numbers to `out` at `index`; return the next index, or -1 if it is malformed."""
    real_end = -1
    while offset < end:
        if _IS_LIST_PUNCTUATION[data[np.uint64(offset)]]:
            offset += 1
            continue
        value, number_end = _parse_number(data, offset, end, _POINT)
        if number_end < 0:
            if read_u8(data, offset) == _BACKSLASH:  # An escaped line break in a JSON string.
                offset += 2
                continue
            if read_u8(data, offset + 1) != 112:  # NumPy 2 prints `np.int8(3)`.
                return -1
            while offset < end and read_u8(data, offset) != _OPEN_PARENTHESIS:
                offset += 1
            continue
        next_character = data[np.uint64(number_end)] if number_end < end else _SPACE
        if _IS_LIST_PUNCTUATION[next_character]:
            number_end += 1
        elif next_character == 105 or next_character == 106:
            if real_end != offset:  # Python omits a real part of zero: `3j`.
                out[index], index = 0, index + 1
            number_end += 1
        elif next_character in (_PLUS, _MINUS, _BACKSLASH):
            real_end = number_end
        else:
            return -1
        out[np.uint64(index)], index, offset = value, index + 1, number_end
    return index


@compile_kernel()
def _decode_bytes(data: Bytes, offset: int, end: int, encoding: int, out: Array, index: int) -> Any:
    """Append hexadecimal or base64 text to `out` as signed bytes; return the next index, or -1."""
    digits, digit_bits = (_HEX_DIGITS, 4) if encoding == HEX else (_BASE64_DIGITS, 6)
    bits, bit_count = 0, 0
    if read_u8(data, offset + 1) == _APOSTROPHE or (encoding == HEX and read_u8(data, offset + 1) == 120):
        offset += 2  # The prefix of `b'...'` or `0x...`.
    for position in range(offset, end):
        character = data[np.uint64(position)]
        digit = digits[character]
        if digit >= 0:
            bits, bit_count = bits << digit_bits | digit, bit_count + digit_bits
            if bit_count >= 8:
                bit_count -= 8
                out[np.uint64(index)], index = np.int8(bits >> bit_count), index + 1
        elif character != 61 and character != _BACKSLASH and not _IS_LIST_PUNCTUATION[character]:
            return -1
    return -1 if encoding == HEX and bit_count else index


@compile_kernel()
def decode_cells(data: Bytes, spans: Array, encoding: int, out: Array, counts: Array) -> Any:
    """Concatenate the values of each row of `spans`, shaped (row, cell, 2), in `out`; return their total.

    `counts` receives each row's number of values, or -1 if it is malformed. `out` needs `len(data)` items.
    """
    total = 0
    for row in range(len(spans)):
        index = total
        for cell in range(spans.shape[1]):
            start, end = _widen_span(spans[row, cell, 0], spans[row, cell, 1])
            if index >= 0 and encoding == LIST:
                index = _parse_list(data, start, end, out, index)
            elif index >= 0:
                index = _decode_bytes(data, start, end, encoding, out, index)
        counts[row] = index - total if index >= 0 else -1
        total = max(index, total)
    return total
