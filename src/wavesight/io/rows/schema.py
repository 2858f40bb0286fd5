"""Inference of the structure of a table or of JSON records from the start of the file."""

import re
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from wavesight.io.array_types import Array
from wavesight.io.input_file import InputFile
from wavesight.io.rows import clocks
from wavesight.io.rows.buffers import BufferSpec, detect_buffer
from wavesight.io.rows.cells import MAX_COLUMN_COUNT, JsonSplitter, Rows, Splitter, propose_splitters
from wavesight.io.rows.scanner import FILLED_COUNT, MIN_BUFFER_BYTES

_MAX_SAMPLE_ROW_COUNT = 1000
MAC_PATTERN = re.compile(rb"[\da-f]{2}(?:[:-][\da-f]{2}){5}", re.IGNORECASE)
# The names of each metadata column, most specific first.
_ROLE_PATTERNS = {
    "mac": r"(?:(?:src|source|tx|sender|transmitter|peer|from)_?)?(?:mac|addr)(?:_?addr(?:ess)?)?"
        r"|bssid|transmitter(?:_id)?|sender(?:_id)?|tx(?:_id)?|(?:src|source)(?:_id|_ip)?|station",
    "node": r"(?:node|device|dev|sensor|board|esp|esp32|receiver|anchor|link)(?:_?(?:id|name|mac))?"
        r"|rx(?:_id|_mac)?",
    "rssi": r"rssi?(?:_dbm?)?",
    "length": r"(?:csi_|data_|buf_)?len(?:gth)?",
    "sig_mode": r"sig_mode",
    "bandwidth": r"bandwidth|cwb",
    "stbc": r"stbc",
    "channel": r"channel(?:_primary)?|primary_channel|chan|ch",
    "secondary": r"secondary_channel|channel_secondary",
    "first_word": r"first_word(?:_invalid)?",
    "carrier_mhz": r"freq(?:uency)?_mhz",
    "carrier_hz": r"carrier_hz",
    "settling": r"settling",
    "simulated": r"simulated",
    "source": r"source",
}  # fmt: skip


@dataclass(frozen=True)
class Dialect:
    """What a format knows about its rows, beyond their structure.

    Attributes
    ----------
    format
        The format's name.
    clocks
        The ticks per second of its documented clocks, in order of preference.
    headers
        The names of the columns from the transmitter address to the buffer, in logs without a header.
    is_documented
        True if the format defines its buffers, so that any size is valid and nothing is assumed.
    strip_prefix
        Takes the values and each row's start and count. It advances those past any prefix, and returns the
        RSSI and the carrier in MHz that the prefix holds (NaN elsewhere).
    """

    format: str
    clocks: dict[str, float] = field(default_factory=clocks.DOCUMENTED_CLOCKS.copy)
    headers: Sequence[Sequence[str]] = ()
    is_documented: bool = False
    strip_prefix: Callable[[Array, Array, Array], tuple[Array, Array]] | None = None


@dataclass(frozen=True)
class Schema:
    """The structure of a file. `columns` has the index of each metadata column by name, `roles` by role."""

    splitter: Splitter
    buffer: BufferSpec
    columns: dict[str, int]
    roles: dict[str, int]
    cell_count: int
    sample: Rows


def _find_mac_column(rows: Rows, columns: Sequence[int]) -> int | None:
    row = rows[len(rows) // 2 :][:1]
    return next((column for column in columns if MAC_PATTERN.fullmatch(row.get_bytes(column)[0])), None)


def _name_columns(
    names: list[str], rows: Rows, buffer: BufferSpec, cell_count: int, dialect: Dialect
) -> dict[str, int]:
    """Return the index of each metadata column by name; without a header, the values suggest the names."""
    first, trailing_count = buffer.columns[0], buffer.trailing_count
    if trailing_count is None:
        indices = sorted(set(range(max(len(names), cell_count))) - set(buffer.columns))
    else:
        indices = [*range(first), *range(-trailing_count, 0)]
    labels = {index: f"column {index % cell_count + 1}" for index in indices}
    if names:
        labels |= {index: names[index].rpartition(".")[2] for index in indices if index < len(names)}
    elif (mac_column := _find_mac_column(rows, indices)) is not None:
        header = next((header for header in dialect.headers if len(header) == first - mac_column), ["mac"])
        labels |= dict(enumerate(header, mac_column))
    if not names and "rssi" not in labels.values():
        numbers = {index: rows.parse_numbers(index) for index in indices[:64]}
        rssi_columns = [
            index for index in numbers if ((numbers[index] > -110) & (numbers[index] < -5)).mean() > 0.9
        ]
        labels |= dict.fromkeys(rssi_columns[:1], "rssi")
    return {name: index for index, name in reversed(labels.items())}


def infer_schema(source: InputFile, dialect: Dialect) -> Schema | None:
    """Infer the structure of a file from its `head`; return None if that has no rows of CSI."""
    data = np.frombuffer(bytearray(source.decoded_head), np.uint8)
    for splitter in propose_splitters(data):
        rows, names = copy(splitter).split(data, not source.has_more)[0], splitter.names
        is_json = isinstance(splitter, JsonSplitter)
        if not is_json:
            last_spans = rows.get_spans([0, -1])
            is_long = last_spans[:, 1, 1] - last_spans[:, 0, 0] >= MIN_BUFFER_BYTES
            rows = rows[is_long] if is_long.any() else rows
        cell_counts = rows.table[:, FILLED_COUNT]
        cell_count = int(np.bincount(cell_counts).argmax()) if len(rows) else len(names)
        if not 0 < cell_count <= MAX_COLUMN_COUNT or not (len(rows) or names):
            continue
        sample = rows[:: len(rows) * cell_count // 2**19 + 1]
        has_radio_columns = (
            any(re.search("rssi|(?<![a-z])mac(?![a-z])", name) for name in names) or dialect.format != "table"
        )
        if buffer := detect_buffer(names, sample, cell_count, has_radio_columns):
            rows = rows[buffer.decode(rows)[2] > 0] if len(rows) * cell_count < 2**21 else sample
            rows = rows[:_MAX_SAMPLE_ROW_COUNT]
            columns = _name_columns(names, rows, buffer, cell_count, dialect)
            roles = {
                role: columns[name]
                for role, pattern in _ROLE_PATTERNS.items()
                for name in sorted(
                    columns,
                    key=lambda name: (name == "rssi_dbm" or "mac" in name, name != "source", -columns[name]),
                )
                if re.fullmatch(pattern, name)
            }
            if dialect.is_documented:
                if "source" in columns and roles["mac"] == columns["source"]:
                    del roles["mac"]  # RuView's `source` names the kind of hardware.
                buffer = replace(buffer, is_documented=True, first_word_invalid=False, layout=None, notes=())
            if buffer.is_documented:
                roles.pop("channel", None)
            elif "mac" not in roles and len(rows):
                unused_columns = [
                    index for name, index in columns.items() if not re.search("d(e?st|mac)", name)
                ]
                mac_column = _find_mac_column(rows, sorted(set(unused_columns) - set(roles.values()))[:64])
                roles |= {} if mac_column is None else {"mac": mac_column}
            return Schema(splitter, buffer, columns, roles, cell_count, rows)
    return None
