"""Results as CSV or Parquet tables, streamed so that memory does not grow with the archive."""

import csv
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, get_args, get_type_hints

from wavesight.analysis.results import Health
from wavesight.batch.parts import Row, SerializedResult
from wavesight.core.capture_files import ARCHIVE_VERSION
from wavesight.core.errors import InputError, WavesightError
from wavesight.core.files import write_atomically
from wavesight.core.tables import escape_spreadsheet_text
from wavesight.detection.records import Event, Window

TableFormat = Literal["csv", "parquet"]
type Schema = dict[str, type]
type ColumnWriter = Callable[[Sequence[list[Any]]], None]

ROW_GROUP_LENGTH = 1 << 15
LINK_SCHEMA: Schema = {"file": str, "link": str, "simulated": bool}
CSV_BOOLEANS = {True: "true", False: "false", None: None}


def _get_scalar_schema(record_type: type) -> Schema:
    """Return the type of each field that holds one optional scalar."""
    return {
        name: scalar_type
        for name, hint in get_type_hints(record_type).items()
        for scalar_type in (bool, int, float, str)
        if hint in (scalar_type, scalar_type | None) and name != "closed"
    }


TABLE_SCHEMAS: dict[str, Schema] = {
    "events": LINK_SCHEMA | _get_scalar_schema(Event),
    "windows": LINK_SCHEMA | _get_scalar_schema(Window),
    "links": LINK_SCHEMA | _get_scalar_schema(Health),
    "errors": {"file": str, "error": str},
}


def get_table_paths(directory: Path, table_format: str) -> dict[str, Path]:
    """Return the path of each table, after checking that `table_format` can be written."""
    if table_format not in get_args(TableFormat):
        raise InputError(f"table_format must be csv or parquet, got {table_format!r}")
    if table_format == "parquet" and not importlib.util.find_spec("pyarrow"):
        raise WavesightError("Parquet tables need PyArrow; install the extra: uv sync --extra parquet")
    return {name: directory / f"{name}.{table_format}" for name in TABLE_SCHEMAS}


def write_tables(
    paths: Mapping[str, Path], links: Iterable[SerializedResult], errors: Mapping[str, str]
) -> None:
    """Write the tables of `get_table_paths`; `errors` maps file names to messages."""
    with ExitStack() as stack:
        writers = {}
        for name, path in paths.items():
            open_writer = _open_csv_writer if path.suffix == ".csv" else _open_parquet_writer
            temporary_path = stack.enter_context(write_atomically(path))
            writers[name] = stack.enter_context(open_writer(temporary_path, TABLE_SCHEMAS[name]))

        def write_rows(table_name: str, shared_cells: Row, rows: list[Row]) -> None:
            # A part from an earlier release lacks the columns that were added since.
            writers[table_name]([
                [_replace_surrogates(shared_cells[name])] * len(rows)
                if name in shared_cells
                else [row.get(name) for row in rows]
                for name in TABLE_SCHEMAS[table_name]
            ])  # fmt: skip

        for summary, window_blocks in links:
            link_cells = {name: summary[name] for name in LINK_SCHEMA}
            write_rows("events", link_cells, summary["events"])
            write_rows("links", link_cells, [summary["health"]])
            for block in window_blocks:
                write_rows("windows", link_cells, block)
        for file, error in errors.items():
            write_rows("errors", {"file": file, "error": error}, [{}])


def _replace_surrogates(cell: object) -> object:
    """A file name that is not valid UTF-8 contains surrogates, which cannot be encoded."""
    return cell.encode(errors="replace").decode() if isinstance(cell, str) else cell


@contextmanager
def _open_csv_writer(path: Path, schema: Schema) -> Iterator[ColumnWriter]:
    def format_column(column_type: type, cells: list[Any]) -> Iterable[Any]:
        if column_type is str:
            return map({text: escape_spreadsheet_text(text) for text in set(cells) if text}.get, cells)
        return map(CSV_BOOLEANS.get, cells) if column_type is bool else cells

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(schema)
        yield lambda columns: writer.writerows(
            zip(*map(format_column, schema.values(), columns, strict=True), strict=True)
        )


@contextmanager
def _open_parquet_writer(path: Path, schema: Schema) -> Iterator[ColumnWriter]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    arrow_types = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
    arrow_schema = pa.schema(
        {name: arrow_types[schema[name]] for name in schema}, {"version": str(ARCHIVE_VERSION)}
    )
    buffers: list[list[Any]] = [[] for _ in schema]

    def write_row_group() -> None:
        if buffers[0]:
            writer.write_table(pa.table(buffers, schema=arrow_schema))
            buffers[:] = [[] for _ in schema]

    def write_columns(columns: Sequence[list[Any]]) -> None:
        for buffer, cells in zip(buffers, columns, strict=True):
            buffer.extend(cells)
        if len(buffers[0]) >= ROW_GROUP_LENGTH:
            write_row_group()

    with ParquetWriter(str(path), arrow_schema) as writer:
        yield write_columns
        write_row_group()
