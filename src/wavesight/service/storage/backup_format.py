"""The backup file: a ZIP archive of `manifest.json`, `settings/...` and `state/...`."""

import os
import sqlite3
import zipfile
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from wavesight.core.errors import InputError
from wavesight.service.storage import state_directory
from wavesight.service.storage.database import HistoryDatabase
from wavesight.service.storage.state_directory import ALARM_NAME, HISTORY_NAME, SlotFile

VERSION = 1
MANIFEST_NAME = "manifest.json"
PREVIOUS_STATE_PREFIX = "before-restore-"
MAX_MANIFEST_BYTES = 64 << 20
# What `zipfile` raises for a damaged, truncated or encrypted archive.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError, OSError)

_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_TRANSIENT_NAMES = {
    state_directory.LOCK_NAME,
    state_directory.RESERVE_NAME,
    state_directory.EVENT_ID_NAME,
    state_directory.HEARTBEAT_NAME,
    *(f"{HISTORY_NAME}-{suffix}" for suffix in ("wal", "shm", "journal")),
}
_KERNEL_CACHE_SUFFIXES = (".nbi", ".nbc")  # Numba unpickles these, so a backup must never supply them.


class _VersionField(BaseModel):
    wavesight_backup: int


class Manifest(_VersionField):
    """The index of a backup; `wavesight_backup` is the format's version, and `created` a Unix time.

    `location` holds the `name` and `state_dir` settings that select the state directory, or is None if the
    directory was given explicitly. `members` lists the settings file first, if there is one.
    """

    created: float
    location: dict[str, str] | None
    members: list[str]


@dataclass(frozen=True)
class BackupSummary:
    """What `backup` read or `restore` wrote.

    Attributes
    ----------
    file : Path
        The backup file.
    state_dir : Path
        The monitor's state directory.
    config : Path or None
        The settings file, if the backup has one.
    file_count : int
        Number of files in the backup.
    alarm_state : str
        The alarm's state in the backup, such as `disarmed` or `armed_away`.
    omitted : list of Path
        After `backup`: files that the settings name and that the backup does not hold.
    previous_dir : Path or None
        After `restore`: the directory to which the replaced files were moved.
    """

    file: Path
    state_dir: Path
    config: Path | None
    file_count: int
    alarm_state: str
    omitted: list[Path]
    previous_dir: Path | None


def is_valid_member(member: str) -> bool:
    """Return whether a backup may hold this name: nothing transient, hidden or outside its section."""
    section, *parts = member.split("/")
    if section not in ("settings", "state") or not parts or member.endswith(_KERNEL_CACHE_SUFFIXES):
        return False
    if section == "state" and (parts[0] in _TRANSIENT_NAMES or parts[0].startswith(PREVIOUS_STATE_PREFIX)):
        return False
    # A colon names a drive or a stream on Windows, and is an ordinary character elsewhere.
    forbidden = {"\0", "\\", ":"} if os.name == "nt" else {"\0"}
    return forbidden.isdisjoint(member) and all(part and part[0] != "." for part in parts)


def read_manifest(path: Path) -> Manifest:
    """Read and validate the manifest of the backup at `path`, or raise `InputError`."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            if any(entry.compress_type not in _COMPRESSION_METHODS for entry in archive.infolist()):
                raise zipfile.BadZipFile
            content = archive.open(MANIFEST_NAME).read(MAX_MANIFEST_BYTES)
            version = _VersionField.model_validate_json(content).wavesight_backup
            manifest = Manifest.model_validate_json(content) if version <= VERSION else None
        except ZIP_ERRORS:
            raise InputError(f"{path}: not a file from `wavesight backup`, or damaged") from None
    if manifest is None:
        raise InputError(f"{path}: backup version {version} is from a later release; upgrade wavesight")
    for member in manifest.members:
        if not is_valid_member(member):
            raise InputError(f"{path}: a backup cannot hold {member!r}")
    return manifest


def is_backup(path: Path) -> bool:
    """Return whether `path` is a backup that this release can read."""
    try:
        return path.is_file() and bool(read_manifest(path))
    except InputError, OSError:
        return False


def verify_state(directory: Path) -> str:
    """Check that a monitor can start from a copy of its state in `directory`; return the alarm's state."""
    try:
        if (history_path := directory / HISTORY_NAME).exists():
            with closing(HistoryDatabase(history_path, read_only=True)) as database:
                database.check_integrity()
        record = SlotFile(directory / ALARM_NAME).loaded if (directory / ALARM_NAME).exists() else {}
        return str(record.get("state", "disarmed"))
    except sqlite3.Error as error:
        raise InputError(f"{HISTORY_NAME} is damaged ({error})") from None
    except InputError as error:
        raise InputError(str(error).removeprefix(str(directory))[1:]) from None
