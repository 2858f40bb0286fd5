"""Captures with a source label, found in a directory tree or listed in a table."""

from dataclasses import dataclass
from pathlib import Path

from wavesight.core.capture_files import find_capture_files
from wavesight.core.errors import InputError
from wavesight.core.labels import LABEL_SPELLINGS, normalize_label, parse_source_label
from wavesight.core.tables import read_table
from wavesight.core.text import FilePath

MAX_CAPTURE_COUNT = 1_000_000
_LAYOUT, _LABEL_LIST = "<site>/<label>/<file>", ", ".join(LABEL_SPELLINGS)


@dataclass(frozen=True)
class LabeledCapture:
    """One capture file. `subject` is empty if the data set names none."""

    path: Path
    label: str
    site: str
    subject: str = ""


def find_captures(data: FilePath) -> list[LabeledCapture]:
    """List a data set, given as a directory or as a table.

    A directory holds ``<site>/<label>/<file>``, or ``<label>/<file>`` for a single site. A table has the
    columns ``file`` (relative to the table) and ``label``, and optionally ``site`` and ``subject``.
    """
    path = Path(data)
    if not path.exists():
        raise InputError(f"{path} does not exist; give a directory of {_LAYOUT}, or a table")
    captures = _scan_directory(path) if path.is_dir() else _read_index_table(path)
    if not captures:
        raise InputError(f"{path} contains no captures; the layout must be {_LAYOUT}")
    return captures


def _scan_directory(root: Path) -> list[LabeledCapture]:
    captures = []
    for file in find_capture_files(root):
        parts = file.relative_to(root).parts
        if len(parts) == 1 or any(part.startswith("__") for part in parts):
            continue
        if len(parts) > 3:
            raise InputError(f"{file} is nested too deeply; the layout must be {_LAYOUT}")
        if label := parse_source_label(file.parent.name):
            captures.append(LabeledCapture(file, label, parts[0] if len(parts) == 3 else root.resolve().name))
        # A file beside a site's label directories is not a capture.
        elif len(parts) == 3 or not any(parse_source_label(entry.name) for entry in file.parent.iterdir()):
            raise InputError(f"{file.parent} is not named for a label; use one of {_LABEL_LIST}")
    _validate_capture_count(len(captures), root)
    return captures


def _read_index_table(path: Path) -> list[LabeledCapture]:
    try:
        table = read_table(path, required=[("file", "path"), "label"])
    except InputError as error:
        raise InputError(f"{error}, or give a directory of {_LAYOUT}") from error
    _validate_capture_count(len(table), path)
    file_column = "file" if "file" in table else "path"
    sites, subjects = (
        [*map(normalize_label, table.get_text(column))] if column in table else [""] * len(table)
        for column in ("site", "subject")
    )
    captures, resolved_files = [], set()
    for row, (name, spelling) in enumerate(
        zip(table.get_text(file_column), table.get_text("label"), strict=True)
    ):
        file, label = path.parent / name.replace("\\", "/"), parse_source_label(spelling)
        if label is None:
            raise table.make_error(row, "label", f"is not one of {_LABEL_LIST}")
        if not file.is_file():
            raise table.make_error(row, file_column, "is not a file; paths are relative to the table")
        if file.resolve() in resolved_files:
            raise table.make_error(row, file_column, "is listed twice, which would leak it across a split")
        if "site" in table and not sites[row]:
            raise table.make_error(row, "site", "is blank; name the site of every capture")
        resolved_files.add(file.resolve())
        captures.append(LabeledCapture(file, label, sites[row] or path.stem, subjects[row]))
    return captures


def _validate_capture_count(count: int, data: Path) -> None:
    if count > MAX_CAPTURE_COUNT:
        raise InputError(f"a data set may have {MAX_CAPTURE_COUNT} captures; {data} has {count}")
