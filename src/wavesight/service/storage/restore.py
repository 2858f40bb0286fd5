"""Restoring a monitor's settings and state from a backup file."""

import filecmp
import os
import shutil
import tempfile
import time
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path

from wavesight.core.errors import InputError
from wavesight.core.text import FilePath
from wavesight.service.storage.backup_format import (
    PREVIOUS_STATE_PREFIX,
    ZIP_ERRORS,
    BackupSummary,
    read_manifest,
    verify_state,
)
from wavesight.service.storage.state_directory import (
    HEARTBEAT_NAME,
    LOCK_NAME,
    RESERVE_NAME,
    StateDirectory,
    create_private_directory,
    find_state_directory,
    get_configured_state_directory,
    list_core_entries,
    sync_file,
)


def restore(
    file: FilePath, *, config: FilePath | None = None, state_dir: FilePath | None = None
) -> BackupSummary:
    """Restore the settings and state that `backup` wrote. The monitor must be stopped.

    The whole backup is verified before anything changes. Replaced files are moved to a `before-restore-*`
    directory inside the state directory, and none is deleted.

    Parameters
    ----------
    file
        The backup file.
    config
        Where to write the settings file; by default under its original name in the working directory.
    state_dir
        The state directory; by default the one that the settings select.

    Returns
    -------
    BackupSummary
        The restored paths, the alarm's state, and the location of the replaced files.
    """
    path, config_path = Path(file), None if config is None else Path(config)
    manifest = read_manifest(path)
    settings_members = [member for member in manifest.members if member.startswith("settings/")]
    base_directory = Path(config or ".")
    if not base_directory.is_dir():
        base_directory = base_directory.parent
    elif settings_members:
        config_path = base_directory / settings_members[0].removeprefix("settings/")
    if state_dir is not None or (config_path and not settings_members):
        directory = find_state_directory(state_dir, config_path)
    elif manifest.location is None:
        raise InputError(f"{path} was made from a directory given with --state; give --state (state_dir) too")
    else:
        directory = get_configured_state_directory(manifest.location, base_directory)

    targets = {member: directory / member.removeprefix("state/") for member in manifest.members}
    if config_path and settings_members:
        targets |= {name: base_directory / name.removeprefix("settings/") for name in settings_members}
        targets[settings_members[0]] = config_path
    with (
        closing(StateDirectory(directory)),
        tempfile.TemporaryDirectory(prefix=".restore-", dir=directory) as staging_name,
    ):
        staging_directory = Path(staging_name)
        try:
            _extract_members(path, list(targets), staging_directory)
            alarm_state = verify_state(staging_directory / "state")
        except ZIP_ERRORS as error:
            raise InputError(f"{path}: cannot be restored, and nothing was changed: {error}") from None
        previous_directory = _install_members(targets, staging_directory, directory)
    restored_config = config_path if settings_members else None
    return BackupSummary(path, directory, restored_config, len(targets), alarm_state, [], previous_directory)


def _extract_members(path: Path, members: list[str], staging_directory: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        entries = [archive.getinfo(member) for member in members]
        size_bytes = sum(entry.file_size for entry in entries)
        if size_bytes > (free_bytes := shutil.disk_usage(staging_directory).free):
            raise InputError(f"it needs {size_bytes} bytes of disk space, and {free_bytes} are free")
        for entry in entries:
            staged = staging_directory / entry.filename
            create_private_directory(staged.parent)
            staged.touch(0o600)
            with archive.open(entry) as source, staged.open("wb") as target:
                shutil.copyfileobj(source, target)  # Verifies the member's CRC-32.


def _install_members(targets: dict[str, Path], staging_directory: Path, directory: Path) -> Path | None:
    """Move the current files aside and the staged ones into place; after a failure, undo every move."""
    stamp = f"{PREVIOUS_STATE_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-"
    previous_directory = Path(tempfile.mkdtemp(prefix=stamp, dir=directory))
    owner = directory.stat()

    def move_file(source: Path, target: Path, template: os.stat_result | None = None) -> None:
        for parent in reversed(target.parents):
            if not parent.is_dir():
                parent.mkdir(0o700)
                rollback.callback(parent.rmdir)
                _copy_owner(parent, owner)
        shutil.move(source, target)
        rollback.callback(shutil.move, target, source)
        if template:
            _copy_owner(target, template)

    try:
        with ExitStack() as rollback:
            for entry in filter(Path.exists, [*list_core_entries(directory), directory / HEARTBEAT_NAME]):
                move_file(entry, previous_directory / "state" / entry.name)
            for member, target in targets.items():
                staged, template = staging_directory / member, owner
                if target.is_file() and filecmp.cmp(staged, target, shallow=False):
                    continue
                if target.is_dir():
                    raise InputError(f"{target} is a directory, where the backup has a file")
                if target.exists():
                    if member.startswith("settings/"):  # The service may read it through its group.
                        template = target.stat()
                        staged.chmod(template.st_mode & 0o660 | 0o600)
                    move_file(target, previous_directory / member, template)
                move_file(staged, target, template)
                sync_file(target)
            rollback.pop_all()
    finally:
        for entry in (previous_directory, directory / LOCK_NAME, directory / RESERVE_NAME):
            _copy_owner(entry, owner)
        if not any(previous_directory.iterdir()):
            previous_directory.rmdir()
    return previous_directory if previous_directory.exists() else None


def _copy_owner(path: Path, template: os.stat_result) -> None:
    """Under sudo, leave the files to the user who runs the monitor."""
    if os.name == "posix" and os.geteuid() == 0 and path.exists():
        os.chown(path, template.st_uid, template.st_gid, follow_symlinks=False)
