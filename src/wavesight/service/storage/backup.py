"""Writing a monitor's settings and state to one backup file."""

import logging
import shutil
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.outputs import check_output_paths
from wavesight.core.text import FilePath, read_toml
from wavesight.service.storage.backup_format import (
    MANIFEST_NAME,
    VERSION,
    BackupSummary,
    Manifest,
    is_backup,
    is_valid_member,
    verify_state,
)
from wavesight.service.storage.database import HistoryDatabase
from wavesight.service.storage.state_directory import (
    ALARM_NAME,
    HISTORY_NAME,
    find_state_directory,
    list_core_entries,
    sync_directory,
    sync_file,
)

logger = logging.getLogger(__name__)

_FILE_SETTING_KEYS = ("model", "site", "empty", "ca_file", "cert_file", "key_file")


def backup(
    output: FilePath,
    *,
    config: FilePath | None = None,
    state_dir: FilePath | None = None,
    force: bool = False,
) -> BackupSummary:
    """Write a monitor's settings and state to one file that only the user can read.

    The monitor may be running.

    Parameters
    ----------
    output
        The ZIP file to write. An earlier backup there is replaced once the new one is complete.
    config
        The settings file. It is included, with the models, site files and certificates that it names inside
        its own directory.
    state_dir
        The state directory. By default that of `config`, or the only one in the default location.
    force
        Replace `output` even if it is not a backup.

    Returns
    -------
    BackupSummary
        What the file holds, and which files named by the settings it does not.
    """
    output_path, config_path = Path(output), None if config is None else Path(config)
    directory = find_state_directory(state_dir, config_path)
    table = read_toml(config_path) if config_path else {}
    members, omitted = _list_settings_members(config_path, table, directory) if config_path else ({}, [])
    if not any(path.name in (ALARM_NAME, HISTORY_NAME) for path in directory.iterdir()):
        raise InputError(f"{directory}: no monitor state here; give the directory that `monitor` prints")
    if output_path.exists() and not output_path.is_file():
        raise InputError(f"{output_path} is not a regular file; give the name of a ZIP file to write")
    if output_path.is_file() and output_path.stat().st_size and not force and not is_backup(output_path):
        raise InputError(
            f"{output_path} exists and is not a backup; "
            "choose another output, or replace it with --force (force=True)"
        )
    check_output_paths([*members.values(), *list_core_entries(directory)], [output_path])
    location: dict[str, str] | None = None
    if config_path and _is_state_directory_of(config_path, directory):
        location = {key: str(table[key]) for key in ("name", "state_dir") if key in table}
    elif state_dir is None:
        location = {"name": directory.name}

    with (
        write_atomically(output_path) as partial,
        tempfile.TemporaryDirectory(prefix=".wavesight-", dir=output_path.parent) as snapshot_directory,
    ):
        alarm_state = _snapshot_state(directory, Path(snapshot_directory))
        members |= {f"state/{path.name}": path for path in Path(snapshot_directory).iterdir()}
        partial.touch(0o600)
        with zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
            for member, path in members.items():
                _add_member(archive, member, path)
            _add_state_files(archive, directory, {output_path, *members.values()})
            manifest = Manifest(
                wavesight_backup=VERSION, created=time.time(), location=location, members=archive.namelist()
            )
            archive.writestr(zipfile.ZipInfo(MANIFEST_NAME), manifest.model_dump_json())
        sync_file(partial)
    sync_directory(output_path.parent)
    return BackupSummary(
        output_path, directory, config_path, len(manifest.members), alarm_state, omitted, None
    )


def _is_state_directory_of(config: Path, directory: Path) -> bool:
    try:
        return find_state_directory(None, config).resolve() == directory.resolve()
    except InputError:  # No home directory.
        return False


def _list_settings_members(
    config: Path, table: Mapping[str, Any], state_directory: Path
) -> tuple[dict[str, Path], list[Path]]:
    """Return the settings file and the files that it names, by member name; and those that are omitted."""
    members, omitted = {f"settings/{config.name.lstrip('.')}": config}, []
    sections = [table, *(value for value in table.values() if isinstance(value, dict))]
    for name in [str(section[key]) for section in sections for key in _FILE_SETTING_KEYS if key in section]:
        path = config.parent / Path(name).expanduser()
        if path.exists() and path.resolve().is_relative_to(state_directory.resolve()):
            continue  # Included with the state.
        if not (path.exists() and is_valid_member(f"settings/{Path(name).as_posix()}") and name[0] != "~"):
            omitted.append(path)
            continue
        files = {f"settings/{file.relative_to(config.parent).as_posix()}": file for file in _walk_files(path)}
        members |= {member: file for member, file in files.items() if is_valid_member(member)}
    return members, omitted


def _walk_files(path: Path) -> Iterator[Path]:
    return filter(Path.is_file, [path, *sorted(path.rglob("*"))])


def _snapshot_state(directory: Path, snapshot_directory: Path) -> str:
    """Copy the files that the monitor modifies in place; return the alarm's state."""
    try:
        # In this order, because the monitor stores the alarm's state before the event that reports it.
        if (directory / HISTORY_NAME).exists():
            with closing(HistoryDatabase(directory / HISTORY_NAME, read_only=True)) as database:
                database.copy_to(snapshot_directory / HISTORY_NAME)
        if (directory / ALARM_NAME).exists():
            shutil.copyfile(directory / ALARM_NAME, snapshot_directory / ALARM_NAME)
        return verify_state(snapshot_directory)
    except (sqlite3.Error, InputError) as error:
        raise InputError(f"{directory}: cannot be backed up: {error}") from None


def _add_state_files(archive: zipfile.ZipFile, directory: Path, excluded: set[Path]) -> None:
    excluded, added = {path.resolve() for path in excluded}, set(archive.namelist())
    for _ in range(2):  # The second pass finds the clips that were written or labeled during the first.
        entries = [entry for entry in sorted(directory.iterdir()) if is_valid_member(f"state/{entry.name}")]
        for path in [file for entry in entries for file in _walk_files(entry)]:
            member = f"state/{path.relative_to(directory).as_posix()}"
            if member in added or not is_valid_member(member) or path.resolve() in excluded:
                continue
            try:
                if path.suffix == ".npz" or not is_backup(path):
                    _add_member(archive, member, path)
                added.add(member)
            except FileNotFoundError:
                logger.debug("%s was moved or deleted during the backup", path)


def _add_member(archive: zipfile.ZipFile, member: str, path: Path) -> None:
    # Clips are noisy floats, which deflate slowly and poorly.
    archive.write(path, member, zipfile.ZIP_STORED if path.suffix == ".npz" else zipfile.ZIP_DEFLATED, 1)
