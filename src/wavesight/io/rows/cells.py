"""Rows of named cells, split from delimited text or from JSON records."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from wavesight.io.array_types import Array, Bytes
from wavesight.io.rows import scanner
from wavesight.io.rows.scanner import CELL_COUNT, FILLED_COUNT, FIRST_SPAN, MIN_BUFFER_BYTES

MAX_COLUMN_COUNT = 1 << 16
MAX_KEY_COUNT = 1024
MIN_VALUE_COUNT = 26
_SEPARATORS = b",;\t| "
_MAX_HEADER_ROW = 2000
_MAX_JSON_CELL_COUNT = 1 << 20
_JSON_PATTERN = re.compile(rb"""\{\s*["'][^"'\n]+["']\s*:""")


def normalize_name(name: str) -> str:
    """Convert `Time (µs)` or `timeUs` to `time_us`. A minus sign stays before a digit, as in `k-28`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.replace("\N{MICRO SIGN}", "u")).lower()
    return re.sub(r"(?:-(?!\d)|[^a-z0-9-])+", "_", name).strip("_")


@dataclass(frozen=True)
class Rows:
    """Rows of cells in `data`. A negative column index counts from each row's last filled cell.

    `spans` is shaped (cell, 2) and `table` (row, 3), as `scanner` defines them.
    """

    data: Bytes
    spans: Array
    table: Array

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice | Array) -> Rows:
        return replace(self, table=self.table[rows])

    def get_spans(self, columns: Sequence[int] | Array, stop: Array | None = None) -> Array:
        """Return the spans of `columns`, shaped (row, column, 2); empty from each row's `stop` on."""
        indices = np.asarray(columns, np.int32)[None]
        if indices.min(initial=0) < 0:
            indices = indices + (indices < 0) * self.table[:, FILLED_COUNT, None]
        stop = self.table[:, CELL_COUNT] if stop is None else stop
        spans: Array = self.spans.take(self.table[:, FIRST_SPAN, None] + indices, axis=0, mode="clip")
        if len(self) and not 0 <= indices.min(initial=0) <= indices.max(initial=0) < stop.min():
            spans[(indices < 0) | (indices >= stop[:, None])] = 0
        return spans

    def parse_spans(self, spans: Array) -> Array:
        """Return the number in each of `spans`: NaN if it is empty, infinity if it is other text."""
        numbers = np.empty(spans.shape[:-1])
        scanner.parse_scalars(self.data, spans.reshape(-1, 2), numbers.reshape(-1))
        return numbers

    def parse_numbers(self, column: int) -> Array:
        """Return a column's numbers, shaped (row,); NaN for any other cell."""
        numbers = self.parse_spans(self.get_spans([column]))[:, 0]
        return np.where(np.abs(numbers) < 1e19, numbers, np.nan)

    def get_bytes(self, column: int, max_bytes: int = 64) -> Array:
        """Return the start of each cell of a column, as a bytes array shaped (row,)."""
        starts, ends = self.get_spans([column])[:, 0].T
        offsets = starts[:, None] + np.arange(np.clip((ends - starts).max(initial=0), 1, max_bytes))
        characters = self.data.take(offsets, mode="clip") * (offsets < ends[:, None])
        cells: Array = characters.view(f"S{offsets.shape[1]}")[:, 0]
        return cells

    def get_row_text(self, row: int) -> list[str]:
        """Return the cells of one row, without trailing blanks."""
        first, count = self.table[row, [FIRST_SPAN, FILLED_COUNT]]
        spans = self.spans[first : first + count].tolist()
        return [str(self.data.data[start:end], "utf-8", "ignore") for start, end in spans]


@dataclass
class DelimitedSplitter:
    """Splits delimited text. `names` is empty if there is no header."""

    separator: int
    names: list[str]
    leading_row_count: int = 0  # The title rows and the header that have yet to be dropped.

    def split(self, data: Bytes, is_final: bool) -> tuple[Rows, int, int]:
        """Return the complete rows of `data`, the bytes consumed, and the number of title rows dropped."""
        spans, table = np.empty((len(data) + 2, 2), np.int32), np.empty((len(data) // 2 + 1, 3), np.int32)
        row_count, consumed_bytes = scanner.split_delimited(data, self.separator, is_final, spans, table)
        dropped_count = min(self.leading_row_count, row_count)
        self.leading_row_count -= dropped_count
        title_count = max(dropped_count - (not self.leading_row_count), 0)
        return Rows(data, spans, table[dropped_count:row_count]), consumed_bytes, title_count


class JsonSplitter:
    """Splits JSON objects, with a column for each key in `sample`. A nested key is named `parent.key`."""

    def __init__(self, sample: Bytes) -> None:
        keys, self._state = np.zeros((MAX_KEY_COUNT, 4), np.int64), np.zeros(2, np.int64)
        scanner.split_json(sample, True, keys, self._state, np.empty((len(sample), 0, 2), np.int32))
        self._state[scanner.KEY_COUNT] = max(self._state[scanner.KEY_COUNT], 1)
        self._keys = keys[: self._state[scanner.KEY_COUNT]]
        prefixes: dict[int, str] = {}
        self.names: list[str] = []
        for key_hash, parent_hash, start, end in self._keys.tolist():
            name = normalize_name(str(sample.data[start:end], "utf-8", "ignore"))
            self.names.append(prefixes.get(parent_hash, "") + name)
            prefixes[key_hash] = f"{name}."

    @property
    def has_nested_records(self) -> bool:
        """Whether an object holds an array of packets."""
        return bool(self._state[scanner.RECORD_KEY])

    def split(self, data: Bytes, is_final: bool) -> tuple[Rows, int, int]:
        """Return the first complete records of `data`, the bytes consumed, and the malformed line count."""
        key_count = len(self._keys)
        cells = np.empty((min(_MAX_JSON_CELL_COUNT // key_count, len(data) + 2), key_count, 2), np.int32)
        row_count, *counts = scanner.split_json(data, is_final, self._keys, self._state, cells)
        table = np.full((row_count, 3), key_count, np.int32)
        table[:, FIRST_SPAN] = np.arange(row_count) * key_count
        return Rows(data, cells.reshape(-1, 2), table), counts[0], counts[1]


type Splitter = DelimitedSplitter | JsonSplitter


def _is_header(cells: list[str]) -> bool:
    """Return whether most cells are words, or a run of them counts up as a data frame's labels do."""
    if not cells or max(map(len, cells)) >= MIN_BUFFER_BYTES:
        return False
    word_count = sum(bool(re.match(r"\W*[A-Za-z_]", cell)) for cell in cells)
    labels = [int(cell) for cell in cells if re.fullmatch(r"-?\d{1,5}", cell, re.ASCII)]
    step_count = sum(second == first + 1 for first, second in pairwise(labels))
    return word_count > 0.6 * len(cells) or step_count >= max(MIN_VALUE_COUNT - 1, 0.75 * len(cells))


def propose_splitters(sample: Bytes) -> Iterator[Splitter]:
    """Yield the ways to split the start of a file: as JSON, under a header, and without one."""
    if _JSON_PATTERN.search(sample.data):
        yield JsonSplitter(sample)
    separators = [
        separator for separator in _SEPARATORS if separator in sample or separator == _SEPARATORS[0]
    ]
    proposals = []
    for separator in separators:
        rows = DelimitedSplitter(separator, []).split(sample, True)[0][:_MAX_HEADER_ROW]
        header_index, header, data_row_count = 0, list[str](), 0
        for index in np.flatnonzero(rows.table[:, CELL_COUNT] <= MAX_COLUMN_COUNT).tolist():
            cells = rows.get_row_text(index)
            if not _is_header(cells):
                data_row_count += len(re.findall(r"\d", "".join(cells))) > MIN_BUFFER_BYTES
            elif len(cells) > len(header):
                header_index, header = index, cells
            if data_row_count > 3:
                break
        if header:
            proposals.append(
                DelimitedSplitter(separator, list(map(normalize_name, header)), header_index + 1)
            )
    # Spaces separate cells only if nothing else does: they also occur inside names.
    yield from sorted(proposals, key=lambda splitter: (splitter.separator == 32, -len(splitter.names)))
    yield from (DelimitedSplitter(separator, []) for separator in separators)
