"""Finding the captures in a directory, among the other files that data sets contain."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from wavesight.core.text import FilePath, detect_unicode_encoding

NON_CAPTURE_SUFFIXES = (
    ".md", ".html", ".pdf", ".png", ".jpg", ".jpeg", ".svg", ".toml", ".yaml", ".json", ".parquet", ".py",
    ".db", ".ini",  # Windows creates Thumbs.db and desktop.ini.
)  # fmt: skip
NON_CAPTURE_STEMS = ("readme", "license", "licence", "manifest")
NON_CAPTURE_DIRECTORIES = ("__MACOSX", "__pycache__")
INDEX_FILE_NAMES = ("captures.csv", "labels.csv")

# The layout of an `analyze -o` directory, which may be inside the directory that is searched.
ARCHIVE_VERSION = 1
ARCHIVE_MARKER = Path("parts", f"version-{ARCHIVE_VERSION}")
ARCHIVE_TABLE_NAMES = ("events", "windows", "links", "errors")


def find_capture_files(directory: FilePath) -> list[Path]:
    """Return the sorted paths below `directory`, at any depth, for which `is_capture_file` is true.

    Hidden directories are skipped. Symbolic links are followed unless they form a cycle.
    """
    return sorted(_walk_directory(Path(directory), ()))


def is_capture_name(name: str) -> bool:
    """Return whether a file name or URL may be a capture's: not hidden, a document, an image or settings."""
    path = PurePosixPath(name.lower())
    return not (
        path.name.startswith(".") or path.suffix in NON_CAPTURE_SUFFIXES or path.stem in NON_CAPTURE_STEMS
    )


def is_capture_file(path: Path) -> bool:
    """Apply `is_capture_name`, and also exclude a data set's index and the outputs of ``analyze -o``."""
    return is_capture_name(path.name) and not _is_data_set_index(path) and not _is_archive_output(path)


def _walk_directory(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    resolved_directory = directory.resolve()
    if any(ancestor.is_relative_to(resolved_directory) for ancestor in ancestors):
        return
    # os.walk skips unreadable directories, such as lost+found.
    _, directory_names, file_names = next(os.walk(directory), ("", [], []))
    yield from filter(is_capture_file, (directory / name for name in file_names))
    for name in directory_names:
        if not name.startswith(".") and name not in NON_CAPTURE_DIRECTORIES:
            yield from _walk_directory(directory / name, (*ancestors, resolved_directory))


def _is_data_set_index(path: Path) -> bool:
    """A capture may have the same name as an index, so the header decides."""
    if path.name.lower() not in INDEX_FILE_NAMES or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1000)
    words = set(re.split(r"\W+", head.decode(detect_unicode_encoding(head), "replace").lower()))
    return "label" in words and not words.isdisjoint(("file", "path"))


def _is_archive_output(path: Path) -> bool:
    if path.name == ARCHIVE_MARKER.name or path.name.endswith(".jsonl.gz"):
        return (path.parent / ARCHIVE_MARKER.name).exists()
    is_table = path.suffix == ".csv" and path.stem in ARCHIVE_TABLE_NAMES
    return is_table and (path.parent / ARCHIVE_MARKER).exists()
