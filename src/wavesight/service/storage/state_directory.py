"""The directory that holds a monitor's persistent state: its location, its lock and its permissions."""

import json
import logging
import os
import shutil
import stat
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import platformdirs
from platformdirs.unix import Unix

from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.text import FilePath, read_toml
from wavesight.service.config.names import make_slug
from wavesight.service.config.settings import Settings

logger = logging.getLogger(__name__)

RESERVE_BYTES = 8 << 20
LOCK_NAME, RESERVE_NAME, ALARM_NAME, HISTORY_NAME = "lock", "reserve", "alarm", "history.sqlite"
CLIPS_NAME, FEEDBACK_NAME, EVENT_ID_NAME, HEARTBEAT_NAME = "clips", "feedback", "event-id", "heartbeat"
_SLOT_BYTES = 4096


def get_state_roots() -> list[Path]:
    """Return the platform's state root, then the XDG root that release 0.1.0 used on every platform."""
    try:
        roots = [
            platformdirs.user_state_path("wavesight", appauthor=False),
            Unix("wavesight").user_state_path,
        ]
    except RuntimeError:
        raise InputError(
            "the user has no home directory to hold the monitor's state; set state_dir or --state"
        ) from None
    return list(dict.fromkeys(roots))


def get_default_state_directory(name: str) -> Path:
    """Return the state directory of the monitor `name`, preferring one that exists."""
    candidates = [root / make_slug(name) for root in get_state_roots()]
    return next(filter(Path.is_dir, candidates), candidates[0])


def get_configured_state_directory(table: Mapping[str, Any], base_directory: Path) -> Path:
    """Return the state directory that the `state_dir` and `name` keys of a settings table select."""
    if (state_dir := table.get("state_dir")) is None:
        return get_default_state_directory(str(table.get("name", Settings.model_fields["name"].default)))
    return base_directory / Path(str(state_dir)).expanduser()


def find_state_directory(state_dir: FilePath | None = None, config: FilePath | None = None) -> Path:
    """Return `state_dir`, or else that of the settings file `config`, or else the only default one."""
    if state_dir is not None:
        return Path(state_dir)
    if config is not None:
        return get_configured_state_directory(read_toml(config), Path(config).parent)
    roots = get_state_roots()
    directories = sorted(path.parent for root in roots for path in root.glob(f"*/{HISTORY_NAME}"))
    if len(directories) != 1:
        listing = ", ".join(map(str, directories)) or f"none under {roots[0]}"
        raise InputError(f"name a monitor's state directory with --state or --config (candidates: {listing})")
    return directories[0]


def list_core_entries(directory: Path) -> list[Path]:
    """List the alarm state, history and clip entries; the directory may also hold the user's own files."""
    patterns = (ALARM_NAME, f"{HISTORY_NAME}*", f"damaged-*-{HISTORY_NAME}*", CLIPS_NAME, FEEDBACK_NAME)
    return [path for pattern in patterns for path in sorted(directory.glob(pattern))]


def sync_directory(directory: Path) -> None:
    """Flush a directory, so that a new or renamed entry survives a power cut."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_file(path: Path) -> None:
    """Flush a file and its directory entry, so that both survive a power cut."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    sync_directory(path.parent)


def write_durably(path: Path, content: bytes) -> None:
    """Write a file with mode 0600; after a power cut it has either the old or the new content."""
    with write_atomically(path) as partial:
        partial.touch(0o600)
        partial.write_bytes(content)
        sync_file(partial)
    sync_directory(path.parent)


def create_private_directory(path: Path) -> None:
    """Create `path` and its missing parents with mode 0700."""
    for directory in reversed([path, *path.parents]):
        if not directory.is_dir():
            directory.mkdir(0o700, exist_ok=True)


def restrict_permissions(path: Path) -> None:
    """Remove group and other access, except from a symbolic link or a shared directory such as /tmp."""
    try:
        mode = path.lstat().st_mode
        if mode & 0o077 and not (stat.S_ISLNK(mode) or mode & stat.S_ISVTX):
            path.chmod(stat.S_IMODE(mode) & ~0o077)
    except FileNotFoundError:
        pass
    except OSError as error:
        logger.warning("cannot make %s private: %s", path, error.strerror)


class StateDirectory:
    """One monitor's directory: private to the user, locked, and with space reserved for a full disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reserve_path = path / RESERVE_NAME
        self._lock = filelock.FileLock(path / LOCK_NAME, mode=0o600, thread_local=False, blocking=False)
        try:
            create_private_directory(path)
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{path}: another monitor is using it; stop it, or choose another name or --state directory"
            ) from None
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; choose another state_dir or --state") from None
        # Release 0.1.0 created its files with the default umask.
        for entry in (path, path / LOCK_NAME, self._reserve_path):
            restrict_permissions(entry)
        for entry in list_core_entries(path):
            for descendant in (entry, *entry.rglob("*")):
                restrict_permissions(descendant)
        self.allocate_reserve()

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def allocate_reserve(self) -> bool:
        """Create the reserve file if the disk has space for it; return whether it exists."""
        try:
            if not self._reserve_path.exists() and self.free_bytes > 2 * RESERVE_BYTES:
                write_durably(self._reserve_path, os.urandom(RESERVE_BYTES))  # Zeros may be compressed.
        except OSError as error:
            logger.debug("cannot write %s: %s", self._reserve_path, error)  # Retried every second.
        return self._reserve_path.exists()

    def release_reserve(self) -> None:
        """Delete the reserve file, to make space on a full disk."""
        try:
            self._reserve_path.unlink(missing_ok=True)
        except OSError as error:
            logger.debug("cannot delete %s: %s", self._reserve_path, error)

    def close(self) -> None:
        self._lock.release()


class SlotFile:
    """A small JSON record in two checksummed slots, which are overwritten alternately and in place.

    Saving needs no free space, and a write torn by a power cut leaves the previous record readable.
    `loaded` is the record that the file held when it was opened.
    """

    VERSION = 1

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            write_durably(path, self._encode_slot(0, {}) * 2)
        with path.open("rb") as file:
            slots = [self._decode_slot(file.read(_SLOT_BYTES)) for _ in range(2)]
        latest = max(filter(None, slots), key=lambda slot: slot["turn"], default=None)
        if latest is None:
            raise InputError(f"{path}: damaged, so the alarm's state is unknown; delete it to start disarmed")
        if latest["version"] > self.VERSION:
            raise InputError(f"{path}: written by a later release; upgrade wavesight")
        self._sequence_number: int = latest["turn"]
        self.loaded: dict[str, Any] = latest["record"]

    def save(self, record: Mapping[str, Any]) -> None:
        """Overwrite the older slot with `record` and flush it to disk."""
        sequence_number = self._sequence_number + 1
        with self.path.open("r+b") as file:
            file.seek(sequence_number % 2 * _SLOT_BYTES)
            file.write(self._encode_slot(sequence_number, record))
            file.flush()
            os.fsync(file.fileno())
        self._sequence_number = sequence_number

    def _encode_slot(self, sequence_number: int, record: Mapping[str, Any]) -> bytes:
        body = json.dumps({"version": self.VERSION, "turn": sequence_number, "record": record}).encode()
        slot = (b"%08x %s" % (zlib.crc32(body), body)).ljust(_SLOT_BYTES - 1) + b"\n"
        if len(slot) > _SLOT_BYTES:
            raise ValueError(f"record must encode to at most {_SLOT_BYTES} bytes, got {len(slot)}")
        return slot

    @staticmethod
    def _decode_slot(slot: bytes) -> dict[str, Any] | None:
        checksum, _, body = slot.rstrip().partition(b" ")
        return json.loads(body) if body and checksum == b"%08x" % zlib.crc32(body) else None
