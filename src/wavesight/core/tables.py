"""The one reader and writer of users' tables, in the dialects that editors and spreadsheets produce."""

import csv
import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.text import FilePath, decode_text, read_text

MAX_TITLE_LINE_COUNT = 100
MAX_COLUMN_COUNT = 20_000
SEPARATORS = (",", ";", "\t", "|", " ")
MISSING_VALUES = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none"})
DATE_FORMATS = (
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
)
TIME_FORMATS = (" %H:%M:%S.%f", " %H:%M:%S", " %H:%M", " %I:%M:%S.%f %p", " %I:%M:%S %p")
SERIAL_DATE_RANGE = (36_526, 73_051)  # The years 2000 to 2099, in days from 1899-12-30.
TIME_REMEDY = "write seconds, or dates as 2024-01-31 12:00:00.5"
THOUSANDS_PATTERN = r"[+-]?[1-9]\d{0,2}(%s\d{3})+"

RequiredColumns = Sequence[str | tuple[str, ...]]


def normalize_column_name(header: str) -> str:
    """Convert `Time (s)` to `time_s`. A suffix after a colon is user-defined and keeps its case."""
    name, colon, suffix = unicodedata.normalize("NFKC", header).partition(":")
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") + colon + suffix.strip()


@dataclass(frozen=True)
class Table:
    """Rows of text, with column names from `normalize_column_name`. Cells are parsed on demand."""

    name: str
    title: str
    separator: str
    lines: NDArray[np.int64]
    # Each column as its distinct cells and, per row, an index into them.
    cells: dict[str, tuple[list[str], NDArray[Any]]]

    @property
    def columns(self) -> list[str]:
        """The normalized column names."""
        return list(self.cells)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def make_error(self, row: int, column: str, problem: str) -> InputError:
        """Return an error that names the file, line and cell value, followed by `problem`."""
        values, codes = self.cells[column]
        value = values[codes[row]][:40]
        return InputError(f"{self.name}, line {self.lines[row]}: {column} {value!r} {problem}")

    def get_text(self, column: str) -> NDArray[np.object_]:
        """Return the cells as stripped NFC strings."""
        values, codes = self._get_column(column)
        stripped = [unicodedata.normalize("NFC", value.strip()) for value in values]
        return np.array(stripped, dtype=object).take(codes)

    def parse_numbers(self, column: str, *, blank_ok: bool = False) -> NDArray[np.float64]:
        """Return finite numbers. With `blank_ok`, empty, `nan` and `n/a` cells are NaN instead of errors."""
        values, codes = self._get_column(column)
        try:
            distinct = np.array(values, dtype=np.float64)
        except ValueError:
            distinct = self._parse_localized_numbers(column)
        if (
            self.separator != ","
            and self._has_thousands_separators(column, ".")
            and self._has_decimal_commas()
        ):
            self._reject_cells(
                column, lambda value: "." in value, "is ambiguous; save without thousands separators"
            )
        numbers: NDArray[np.float64] = distinct[codes]
        invalid_mask = np.isinf(numbers) if blank_ok else ~np.isfinite(numbers)
        if invalid_mask.any():
            raise self.make_error(
                int(invalid_mask.argmax()), column, "is not a finite number; fill it in or drop the row"
            )
        return numbers

    def parse_times_s(self, column: str) -> NDArray[np.float64]:
        """Return seconds: numbers as is, times of day from midnight, dates as Unix time (default UTC)."""
        values, codes = self._get_column(column)
        if not re.search(r"\d[:/]\d|\d[-.]\d+[-.]\d", values[codes[0]]):
            times_s = self.parse_numbers(column)
            # Read as seconds, a spreadsheet's day numbers would give a recording of under one second.
            if (
                SERIAL_DATE_RANGE[0]
                < times_s.min()
                < times_s.max()
                < min(times_s.min() + 1, SERIAL_DATE_RANGE[1])
            ):
                raise self.make_error(0, column, f"looks like a spreadsheet's serial date; {TIME_REMEDY}")
            return times_s
        import pandas as pd

        stamps = pd.Series([re.sub(r"(:\d\d),", r"\1.", value.strip()) for value in values])
        if stamps.str.fullmatch(r"\d{1,2}:\d\d:\d\d(\.\d+)?").all():
            time_of_day_s = pd.to_timedelta(stamps).dt.total_seconds().to_numpy()[codes]
            return np.asarray(np.unwrap(time_of_day_s, period=86_400.0))
        first_stamp, epoch = stamps[codes[0]], pd.Timestamp(0, tz="UTC")
        candidates = []
        for formats in (["ISO8601"], *([date + time for time in TIME_FORMATS] for date in DATE_FORMATS)):
            if any(pd.notna(pd.to_datetime(first_stamp, format=spec, errors="coerce")) for spec in formats):
                parsed = [pd.to_datetime(stamps, format=spec, errors="coerce", utc=True) for spec in formats]
                candidates.append(
                    np.fmax.reduce([(dates - epoch).dt.total_seconds() for dates in parsed])[codes]
                )
        complete = [candidate for candidate in candidates if np.isfinite(candidate).all()]
        if not complete:
            row = max((int(np.isnan(candidate).argmax()) for candidate in candidates), default=0)
            raise self.make_error(row, column, f"is not a time; {TIME_REMEDY}")
        if (is_ambiguous := complete[0] != complete[-1]).any():
            raise self.make_error(
                int(is_ambiguous.argmax()), column, f"may be day first or month first; {TIME_REMEDY}"
            )
        return np.asarray(complete[0], dtype=np.float64)

    def _get_column(self, column: str) -> tuple[list[str], NDArray[Any]]:
        if column not in self.cells:
            raise InputError(f"{self.name} has no column {column}; it has {', '.join(self.columns[:20])}")
        return self.cells[column]

    def _reject_cells(self, column: str, is_invalid: Callable[[str], bool], problem: str) -> None:
        values, codes = self.cells[column]
        invalid_mask = np.array([is_invalid(value) for value in values])[codes]
        if invalid_mask.any():
            raise self.make_error(int(invalid_mask.argmax()), column, problem)

    def _has_thousands_separators(self, column: str, mark: str) -> bool:
        """Return whether `mark` occurs, and only at the positions of a thousands separator."""
        pattern = re.compile(THOUSANDS_PATTERN % re.escape(mark))
        values = self.cells[column][0]
        marked = (value.strip() for value in values if mark in value)
        return all(map(pattern.fullmatch, marked)) and any(mark in value for value in values)

    def _has_decimal_commas(self) -> bool:
        pattern = re.compile(r"\s*[+-]?\d+,\d+\s*")
        return any(any(map(pattern.fullmatch, values[:100])) for values, _ in self.cells.values())

    def _parse_localized_numbers(self, column: str) -> NDArray[np.float64]:
        values = self.cells[column][0]
        unit = column.partition(":")[0].partition("_")[2]
        is_ambiguous = self.separator != ";" and self._has_thousands_separators(column, ",")
        if is_ambiguous or any("." in value for value in values):
            self._reject_cells(
                column, lambda value: "," in value, "is ambiguous; save without thousands separators"
            )
        numbers = {value: _parse_number(value, unit) for value in values}
        self._reject_cells(
            column, lambda value: numbers[value] is None, "is not a number; write it as in -12.5"
        )
        return np.array(list(numbers.values()), dtype=np.float64)


def _parse_number(cell: str, unit: str) -> float | None:
    """Only the unit that the column is named for may follow the number."""
    cell = unicodedata.normalize("NFKC", cell).strip().casefold()
    try:
        return (
            np.nan
            if cell in MISSING_VALUES
            else float(cell.removesuffix(unit).replace(",", ".").replace("\u2212", "-"))
        )
    except ValueError:
        return None


def read_table(source: FilePath | IO[bytes], *, required: RequiredColumns, name: str = "") -> Table:
    """Read a delimited table.

    Parameters
    ----------
    source
        A path, compressed or not, or an uncompressed file open in binary mode.
    required
        Normalized names of the columns that identify the header. A tuple lists alternatives.
    name
        The table's name in error messages; the file's name by default.
    """
    import pandas as pd

    if isinstance(source, str | PathLike):
        name, text = name or str(source), read_text(source)
    else:
        name = name or str(getattr(source, "name", "the table"))
        text = decode_text(source.read(), name)
    if "\0" in text:
        raise InputError(f"{name} holds binary data; save it as CSV")
    # A StringIO would use four bytes per character.
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")
    del text
    title, separator, keys = _read_header(stream, required, name)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            # The extra column absorbs a trailing separator, and reveals unquoted decimal commas.
            frame = pd.read_csv(
                stream, sep=separator, header=None, names=range(len(keys) + 1), index_col=False,
                dtype=object, na_filter=False, skip_blank_lines=False, skipinitialspace=True,
            )  # fmt: skip
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        match = re.search(r"(line|row) (\d+)", str(error))
        line = len(title) + 1 + (int(match[2]) + (match[1] == "row") if match else 1)
        raise InputError(f"{name}, line {line}: too many cells or an open quote; correct the row") from None
    stream.close()
    columns = [pd.factorize(frame.pop(index).to_numpy()) for index in list(frame)]
    rows = np.flatnonzero(~_find_non_data_rows(columns, keys))
    if not len(rows):
        raise InputError(f"{name} has a header but no rows; record some data first")
    lines = rows + len(title) + 2
    cells = {}
    for key, (codes, values) in zip([*keys, None], columns, strict=True):
        if len(rows) < len(frame):
            codes, used_codes = pd.factorize(codes[rows])
            values = values[used_codes]
        if key is None and (extra := np.array([bool(value.strip()) for value in values])[codes]).any():
            raise InputError(
                f"{name}, line {lines[extra.argmax()]}: more cells than the header; correct the row"
            )
        if key:
            cells[key] = (values.tolist(), codes.astype(np.min_scalar_type(len(values))))
    return Table(name, "".join(title), separator, lines, cells)


def _read_header(stream: IO[str], required: RequiredColumns, name: str) -> tuple[list[str], str, list[str]]:
    """Read up to the header; return the lines above it, the separator and the column keys."""
    alternatives = [(entry,) if isinstance(entry, str) else entry for entry in required]
    title: list[str] = []
    min_missing = alternatives
    for line in islice(stream, MAX_TITLE_LINE_COUNT + 1):
        for separator in sorted(SEPARATORS, key=lambda mark: mark == " " or mark not in line):
            if line.count(separator) > MAX_COLUMN_COUNT or len(line) > 50 * MAX_COLUMN_COUNT:
                raise InputError(f"{name} has more than {MAX_COLUMN_COUNT} columns; remove the unused ones")
            try:
                headers = next(csv.reader([line.strip("#\n")], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            keys = [normalize_column_name(header) for header in headers]
            missing = [choice for choice in alternatives if not set(choice) & set(keys)]
            if not missing and any(keys):
                if duplicates := [key for key, count in Counter(keys).items() if key and count > 1]:
                    raise InputError(f"{name} has two columns named {duplicates[0]}; rename or remove one")
                return title, separator, keys
            min_missing = min(min_missing, missing, key=len)
        title.append(line)
    if not "".join(title).strip():
        raise InputError(f"{name} is empty; give a table with a header and rows")
    expected = ", ".join(" or ".join(choice) for choice in min_missing)
    raise InputError(f"{name} has no column {expected}; name the columns in a header row")


def _find_non_data_rows(
    columns: list[tuple[NDArray[Any], NDArray[Any]]], keys: list[str]
) -> NDArray[np.bool_]:
    """Return a mask of empty rows, horizontal rules, comments and repeated headers."""
    codes, values = columns[0]
    empty = np.array([not value.strip(" \t-=") for value in values], dtype=bool)[codes]
    comment = np.array([value.startswith("# ") for value in values], dtype=bool)[codes]
    header = np.array(
        [value[:1].isalpha() and normalize_column_name(value) == keys[0] for value in values], bool
    )[codes]
    for key, (codes, values) in zip([*keys[1:], ""], columns[1:], strict=True):
        empty[empty] = [not value.strip(" \t-=") for value in values[codes[empty]]]
        header[header] = [normalize_column_name(value) == key for value in values[codes[header]]]
    return np.asarray(empty | comment | header)


def escape_spreadsheet_text(text: str) -> str:
    """Escape text so that a spreadsheet does not evaluate it as a formula."""
    text = text.replace("\r", "\n")  # A bare carriage return is written unquoted, and would start a row.
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_table(
    path: FilePath, columns: Mapping[str, ArrayLike], *, decimals: int = 6, title: str = ""
) -> None:
    """Write UTF-8 CSV. NaN and None become empty cells; `title` goes above the header as a comment."""
    import pandas as pd

    frame = pd.DataFrame({escape_spreadsheet_text(key): values for key, values in columns.items()})
    for key in frame:
        if frame[key].dtype.kind == "f":
            frame[key] = frame[key].astype(np.float64).round(decimals)
        elif frame[key].dtype.kind not in "iub":
            escaped = {
                cell: escape_spreadsheet_text(cell) for cell in frame[key].unique() if isinstance(cell, str)
            }
            if any(cell != text for cell, text in escaped.items()):
                frame[key] = [escaped.get(cell, cell) for cell in frame[key]]
    with write_atomically(Path(path)) as output, output.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"# {line}\n" for line in title.splitlines())
        frame.to_csv(file, index=False, lineterminator="\n")
