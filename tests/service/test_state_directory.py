"""The state directory's default location and permissions."""

import os
import pwd
import shutil
from pathlib import Path

import platformdirs
import pytest
from platformdirs.macos import MacOS

from wavesight.core.errors import InputError
from wavesight.service.storage.history import read_history
from wavesight.service.storage.state_directory import StateDirectory, get_default_state_directory

RELEASED_STATE_DIRECTORY = Path(__file__).parents[1] / "compatibility/release-0.1.0/state"


def list_exposed_paths(directory):
    return [path for path in [directory, *directory.rglob("*")] if path.stat().st_mode & 0o077]


@pytest.fixture
def permissive_umask():
    previous_umask = os.umask(0)
    yield
    os.umask(previous_umask)


def test_new_state_is_private(permissive_umask, start_monitor, walk_path, tmp_path):
    monitor = start_monitor(f"replay:{walk_path}", speed=100, loop=True, state_dir=tmp_path / "root/state")
    monitor.command("arm_away")
    monitor.label(monitor.events.wait_for("motion_end")["id"], "pet")
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.glob("root/state/history.sqlite-*"))
    monitor.events.wait_for("motion_end", 2)
    monitor.stop()
    monitor.events.thread.join()
    assert list_exposed_paths(tmp_path / "root") == []


def test_released_state_becomes_private(tmp_path, auto_close):
    directory = shutil.copytree(RELEASED_STATE_DIRECTORY, tmp_path / "state")
    for path in [directory, *directory.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    auto_close(StateDirectory(directory))
    assert list_exposed_paths(directory) == []


def test_shared_directory_and_unrelated_files_keep_their_modes(tmp_path, auto_close):
    tmp_path.chmod(0o1777)
    (tmp_path / "notes.txt").touch()
    (tmp_path / "notes.txt").chmod(0o644)
    auto_close(StateDirectory(tmp_path))
    assert [path.stat().st_mode & 0o7777 for path in (tmp_path, tmp_path / "notes.txt")] == [0o1777, 0o644]


def test_released_default_location_is_found_on_macos(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(platformdirs, "user_state_path", lambda name, **_: MacOS(name).user_state_path)
    directory = shutil.copytree(RELEASED_STATE_DIRECTORY, tmp_path / ".local/state/wavesight/elm_street")
    assert get_default_state_directory("Elm Street") == directory
    assert get_default_state_directory("new") == tmp_path / "Library/Application Support/wavesight/new"
    assert next(read_history())["type"] == "started"


def test_missing_home_directory_raises_input_error(monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(InputError, match=r"no home directory.*--state"):
        get_default_state_directory("home")


def test_file_in_place_of_directory_raises_input_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--state"):
        StateDirectory(tmp_path / "file/state")
