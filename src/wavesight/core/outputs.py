"""Output path validation and the overwrite rule: a command replaces only files that it wrote itself.

Each output gets a provenance record of the command, size and modification time, so a file that was edited
afterwards belongs to the user. The record is an extended attribute or, on file systems without those, a line
in a hidden manifest beside the file.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wavesight.core.errors import InputError
from wavesight.core.text import FilePath

logger = logging.getLogger(__name__)

FIGURE_FORMATS = ("png", "svg", "pdf")
PROVENANCE_ATTRIBUTE = "user.wavesight.output.v1"
PROVENANCE_MANIFEST_NAME = ".wavesight-outputs-v1"


def get_output_format(path: FilePath, formats: Sequence[str]) -> str:
    """Return the extension in lower case, which must be one of `formats`."""
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in formats:
        raise InputError(f"{path}: the name must end in .{' or .'.join(formats)}")
    return extension


def check_output_paths(inputs: Iterable[FilePath | None], outputs: Iterable[FilePath | None]) -> None:
    """Reject an output that is the same file as an input or another output. None is ignored."""
    input_identities = {_get_file_identity(Path(path)) for path in inputs if path}
    output_identities = set()
    for path in filter(None, outputs):
        identity = _get_file_identity(Path(path))
        if identity in input_identities:
            raise InputError(f"writing to {path} would overwrite an input; choose another output")
        if identity in output_identities:
            raise InputError(f"{path} is given for two outputs; choose another name for one")
        output_identities.add(identity)


@contextmanager
def guard_outputs(
    command: str,
    outputs: Iterable[FilePath | None],
    *,
    inputs: Iterable[FilePath | None] = (),
    force: bool = False,
) -> Iterator[None]:
    """Enforce the overwrite rule on entry, and record the provenance of the written files on exit.

    Parameters
    ----------
    command
        Name of the top-level command, such as ``"simulate"``.
    outputs
        Every file that the block may write. None is ignored. Empty files, pipes and devices may exist.
    inputs
        Files that the block reads, which are never replaced, even with `force`.
    force
        Also replace files that `command` did not write, or that were modified since.
    """
    paths = [Path(path) for path in outputs if path]
    check_output_paths(inputs, paths)
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a directory; give the name of an output file")
        if not force and path.is_file() and path.stat().st_size and not is_command_output(command, path):
            raise InputError(
                f"{path} exists and is not an unmodified output of `wavesight {command}`; "
                "choose another output, or replace it with --force (force=True)"
            )
    initial_records = [_make_provenance_record(command, path) for path in paths]
    try:
        yield
    finally:  # Also after a failure, so that an interrupted command can be run again.
        for path, initial_record in zip(paths, initial_records, strict=True):
            if (record := _make_provenance_record(command, path)) and record != initial_record:
                _store_provenance_record(path, record)


def is_command_output(command: str, path: FilePath) -> bool:
    """Return whether `command` wrote this file under `guard_outputs` and it is unmodified."""
    if not (record := _make_provenance_record(command, Path(path))):
        return False
    with suppress(AttributeError, OSError):  # No record, or no extended attributes on this system.
        return os.getxattr(path, PROVENANCE_ATTRIBUTE) == record
    manifest, line = _get_manifest_entry(Path(path), record)
    return manifest.is_file() and line in manifest.read_bytes()


def _make_provenance_record(command: str, path: Path) -> bytes | None:
    if not path.is_file():
        return None
    status = path.stat()
    return f"{command} {status.st_size} {status.st_mtime_ns}".encode()


def _store_provenance_record(path: Path, record: bytes) -> None:
    try:
        os.setxattr(path, PROVENANCE_ATTRIBUTE, record)
    except AttributeError, OSError:
        manifest, line = _get_manifest_entry(path, record)
        try:
            with manifest.open("ab") as file:  # Appends from concurrent commands do not interleave.
                file.write(line)
        except OSError as error:
            logger.info("cannot record the provenance of %s, so replacing it needs --force: %s", path, error)


def _get_manifest_entry(path: Path, record: bytes) -> tuple[Path, bytes]:
    path = path.resolve()
    return path.with_name(PROVENANCE_MANIFEST_NAME), b"%b %b\n" % (record, os.fsencode(path.name))


def _get_file_identity(path: Path) -> object:
    # Comparing names would miss hard links, and another letter case on case-insensitive file systems.
    if path.exists():
        status = path.stat()
        return status.st_dev, status.st_ino
    return path.resolve()
