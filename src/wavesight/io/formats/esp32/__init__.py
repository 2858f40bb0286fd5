"""ESP32 serial logs and CSV files: ESP32-CSI-Tool, esp-csi and the esp-radar console."""

import re
from collections.abc import Iterator

import numpy as np

from wavesight.io.formats.esp32.decoder import DIALECTS, FORMAT_NAME, LineDecoder
from wavesight.io.input_file import InputFile
from wavesight.io.packets import Format, Packets, ReadContext

_MAX_FAILURE_COUNT = 64  # A log may start with some records that were garbled at another baud rate.
_RECORD_PATTERN = re.compile(rb'csi_data"?[,;\t| ][^\r\n]{0,120}?[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5}')


def _make_decoder(source: InputFile, context: ReadContext) -> LineDecoder:
    decoder = LineDecoder(context)
    decoder.parse_header(source.text)
    return decoder


def _has_known_records(source: InputFile) -> bool:
    """Return whether the first records are in a known dialect, and few have rewritten numbers."""
    while True:
        context, data = ReadContext(), np.frombuffer(bytearray(source.decoded_head), np.uint8)
        record_count = sum(map(len, _make_decoder(source, context).decode(data, True)[0]))
        record_count += context.skipped["records of phases alone"]
        failures = {reason: count for reason, count in context.skipped.items() if "records" in reason}
        if record_count or sum(failures.values()) > _MAX_FAILURE_COUNT or not source.extend_head():
            return record_count > sum(
                count for reason, count in failures.items() if "plain integer" in reason
            )


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    if not _has_known_records(source):
        # The logging script was changed, so the structure has to be inferred.
        from wavesight.io.rows.decoder import read_rows
        from wavesight.io.rows.schema import Dialect

        dialect = Dialect(FORMAT_NAME, {"local_timestamp": 1e6}, [names.split() for names in DIALECTS])
        if batches := read_rows(source, context, dialect):
            return batches
    return source.decode_blocks(_make_decoder(source, context).decode, text=True)


def _matches_format(source: InputFile) -> bool:
    text = source.text
    header = b"local_timestamp" in text and (b"csi_data" in text or b"first_word" in text)
    return header or _RECORD_PATTERN.search(text) is not None


FORMAT = Format(FORMAT_NAME, _matches_format, _read_packets)
