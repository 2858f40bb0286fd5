"""Decoding of `CSI_DATA` lines into packets, for files and serial ports."""

import re
from functools import partial

import numpy as np

from wavesight.io import esp32_buffer
from wavesight.io.array_types import Array, Bytes
from wavesight.io.esp32_buffer import make_frame_metadata, measure_null_mismatch
from wavesight.io.formats.esp32 import scanner
from wavesight.io.formats.esp32.scanner import ABSENT
from wavesight.io.gain import mask_invalid_rssi
from wavesight.io.packets import U32_MICROSECOND_WRAP_S, Packets, ReadContext

FORMAT_NAME = "esp32"
_RX_CONTROL_FIELDS = (
    "mac rssi rate sig_mode mcs bandwidth smoothing not_sounding aggregation stbc fec_coding sgi noise_floor "
    "ampdu_cnt channel secondary_channel local_timestamp ant sig_len rx_state "
)
DIALECTS = (
    _RX_CONTROL_FIELDS + "real_time_set real_timestamp len",
    _RX_CONTROL_FIELDS + "len first_word",
    _RX_CONTROL_FIELDS + "agc_gain fft_gain len first_word",
    "mac rssi rate noise_floor fft_gain agc_gain channel local_timestamp sig_len rx_state len first_word",
)
_COLUMNS_BY_NAME = {
    "rssi": scanner.RSSI,
    "sig_mode": scanner.SIG_MODE,
    "bandwidth": scanner.BANDWIDTH,
    "cwb": scanner.BANDWIDTH,
    "stbc": scanner.STBC,
    "channel": scanner.CHANNEL,
    "channel_primary": scanner.CHANNEL,
    "secondary_channel": scanner.SECONDARY,
    "channel_secondary": scanner.SECONDARY,
    "local_timestamp": scanner.CLOCK,
    "ant": scanner.ANTENNA,
    "len": scanner.LENGTH,
    "first_word": scanner.FIRST_WORD,
    "first_word_invalid": scanner.FIRST_WORD,
}
_SKIP_REASONS = {
    scanner.OTHER_TEXT: "lines of other text",
    scanner.MALFORMED: "broken records",
    scanner.UNKNOWN_COLUMNS: "records with unknown columns",
    scanner.NOT_INTEGER: "records whose clock or other field is not a plain integer",
}
_SEPARATOR_PATTERN = re.compile(rb"\s*[,;\t|]\s*")


class LineDecoder:
    """Decodes the complete lines in a byte stream."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._dialects = np.full((scanner.MAX_FIELD_COUNT, scanner.COLUMN_COUNT), ABSENT)
        self._counts = np.zeros(len(_SKIP_REASONS) + 1, np.int64)
        self._numbers = np.empty(0, np.float32)
        for dialect in DIALECTS:
            self._register_dialect(dialect.split())

    def parse_header(self, text: bytes) -> None:
        """Register the columns of any header in lower-case `text`, for logs with added or removed columns."""
        offset = text.find(b"local_timestamp")
        if offset < 0:
            return
        start = max(text.rfind(b"\n", 0, offset), text.rfind(b"\r", 0, offset)) + 1
        line = re.split(rb"[\r\n]", text[start : offset + 2000], maxsplit=1)[0]
        names = [
            name.strip(b'" \xef\xbb\xbf').decode("latin-1").replace(" ", "_")
            for name in _SEPARATOR_PATTERN.split(line)
        ]
        array_indices = [
            i for i, name in enumerate(names) if name in ("data", "csi") or (name == "csi_data" and i)
        ]
        if not array_indices or not {"mac", "local_timestamp"} <= set(names):
            return
        first = names.index("type") + 1 if "type" in names else 0
        record_names = names[first : array_indices[-1]]
        if {"mac", *_COLUMNS_BY_NAME} & set(names) - set(record_names):
            self._dialects[:] = ABSENT  # The columns were reordered, so no record has a known dialect.
        else:
            self._register_dialect(record_names)

    def _register_dialect(self, names: list[str]) -> None:
        mac_index = names.index("mac")
        if len(names) < scanner.MAX_FIELD_COUNT:
            dialect = self._dialects[len(names) - mac_index - 1]
            dialect[:] = ABSENT
            for index, name in enumerate(names):
                if name in _COLUMNS_BY_NAME:
                    dialect[_COLUMNS_BY_NAME[name]] = index - mac_index

    def decode(self, data: Bytes, is_final: bool) -> tuple[list[Packets], int]:
        """Return the packets in the complete lines of `data`, and the number of bytes consumed."""
        consumed_bytes = len(data) if is_final else _find_last_line_end(data)
        if len(self._numbers) < consumed_bytes + scanner.MAX_VALUE_COUNT:
            self._numbers = np.empty(2 * consumed_bytes + scanner.MAX_VALUE_COUNT, np.float32)
        table = np.empty((consumed_bytes // 28 + 1, scanner.COLUMN_COUNT), np.int64)
        scan = partial(scanner.scan_records, dialects=self._dialects, counts=self._counts, out=self._numbers)
        count = scan(data[:consumed_bytes], table=table)
        if is_final:  # A newline ends the last line, so that it is counted.
            scan(np.array([10], np.uint8), table=table[count:])
        for index, reason in _SKIP_REASONS.items():
            self._context.count_skipped(reason, self._counts[index])
            self._counts[index] = 0
        return [self._make_packets(table[:count].T)] if count else [], consumed_bytes

    def _make_packets(self, table: Array) -> Packets:
        context, count = self._context, table[scanner.COUNT]
        length = np.where(table[scanner.LENGTH] == ABSENT, count, table[scanner.LENGTH])
        numbers = self._numbers[: table[scanner.START, -1] + count[-1]]
        # ESP32-CSI-Tool, which prints no first_word, may print only the legacy field, or one value per bin.
        is_csi_tool = table[scanner.FIRST_WORD] == ABSENT
        is_complex = (count % 2 == 0) & ((count == length) | (is_csi_tool & (count == 128) & (length > 128)))
        is_real = is_csi_tool & ((2 * count == length) | (count == 64))
        is_phase = np.zeros_like(is_real)
        if is_real.any():
            is_real, is_phase = _find_real_records(numbers, table, is_real, is_complex)
        is_valid = context.count_rejected(is_real | is_complex, "records with missing or extra values")
        is_valid &= context.count_rejected(~is_phase, "records of phases alone")
        if not is_valid.all():
            table, is_real = table[:, is_valid], is_real[is_valid]
        values_per_bin, time_s = 2 - is_real, (table[scanner.CLOCK] & 0xFFFFFFFF) / 1e6
        buffers = numbers, table[scanner.START], table[scanner.COUNT] // values_per_bin, values_per_bin
        # An absent flag counts as set: ESP32-CSI-Tool's first word is always invalid.
        fields = (
            table[scanner.SIG_MODE],
            table[scanner.BANDWIDTH],
            table[scanner.STBC],
            table[scanner.SECONDARY],
            table[scanner.CHANNEL],
        )
        frame = make_frame_metadata(fields, ABSENT, table[scanner.FIRST_WORD] != 0)
        packets = esp32_buffer.make_packets(FORMAT_NAME, context.options, *buffers, time_s, frame)
        packets.transmitter, packets.rssi_dbm = table[scanner.ADDRESS], mask_invalid_rssi(table[scanner.RSSI])
        packets.wrap_s = U32_MICROSECOND_WRAP_S
        return packets


def _find_real_records(
    numbers: Array, table: Array, is_candidate: Array, is_complex: Array
) -> tuple[Array, Array]:
    """Return the masks of ESP32-CSI-Tool's records with one value per bin, and of the phases among them."""
    starts, has_decimals = table[scanner.START], table[scanner.HAS_DECIMALS] > 0
    minimums = np.minimum.reduceat(numbers, starts)
    is_real = is_candidate & (has_decimals | (minimums >= -4))
    # 128 integers are the legacy field's pairs, or a 256-byte buffer's amplitudes. Their nulls differ.
    rows = np.flatnonzero(is_real & is_complex & ~has_decimals)
    buffers = numbers.take(starts[rows, None] + np.arange(128), mode="clip")
    is_real[rows] = (table[scanner.COUNT, rows] == 128) & (
        measure_null_mismatch(buffers, 1) < measure_null_mismatch(buffers, 2)
    )
    return is_real, is_real & (minimums < 0)


def _find_last_line_end(data: Bytes) -> int:
    """Return the offset after the last line ending. Text without one is split before a record instead."""
    start = max(len(data) - scanner.MAX_RECORD_BYTES, 0)
    tail = data[start:].tobytes()
    end = max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1
    return start + (end if end or not start else max(tail.lower().rfind(b"csi_data"), 0))
