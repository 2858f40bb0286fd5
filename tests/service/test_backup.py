"""`backup` and `restore`."""

import json
import os
import shutil
import threading
import zipfile
from pathlib import Path

import pytest

from tests.support.service import wait_until
from wavesight.core.errors import InputError
from wavesight.service.config.history import HistorySettings
from wavesight.service.config.loader import load_settings
from wavesight.service.storage import backup as backup_module
from wavesight.service.storage import restore as restore_module
from wavesight.service.storage.backup import backup
from wavesight.service.storage.backup_format import read_manifest
from wavesight.service.storage.history import read_history
from wavesight.service.storage.journal import Journal
from wavesight.service.storage.restore import restore
from wavesight.service.storage.state_directory import StateDirectory

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "compatibility/release-0.1.0"


@pytest.fixture(autouse=True)
def create_home(tmp_path, monkeypatch):
    """Work in a directory with `home/home.toml` and the `home/state` of a triggered monitor."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLE_DIRECTORY / "state", "home/state")
    shutil.copy(SAMPLE_DIRECTORY / "home.toml", "home")


@pytest.fixture
def backup_path():
    return backup("home.zip", config="home/home.toml").file


def read_files(directory):
    """Return each file's content by relative path, except for files that opening the state creates."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in paths
        if path.name not in ("lock", "reserve", "history.sqlite-shm")
    }


def rewrite_backup(path, replacements, **manifest_fields):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | replacements
    manifest = json.loads(members.pop("manifest.json")) | {"members": list(members)} | manifest_fields
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def test_commands_restore_a_running_monitor_elsewhere(start_monitor, walk_path, cli):
    monitor = start_monitor(f"replay:{walk_path}", speed=20, loop=True, alarm={"exit_delay_s": 3600})
    monitor.command("arm_away")
    motion_id = monitor.events.wait_for("motion_end")["id"]
    monitor.label(motion_id, "pet")
    Path("state/baselines").mkdir()
    Path("state/baselines/front.json").write_text("{}")
    expected_events = list(read_history("state"))
    summary = json.loads(cli("backup", "--state", "state", "-o", "home.zip", "--json").stdout)
    assert (summary["alarm_state"], Path("home.zip").stat().st_mode & 0o777) == ("arming", 0o600)
    with pytest.raises(InputError, match="another monitor is using it"):
        restore("home.zip", state_dir="state")
    with pytest.raises(InputError, match="give --state"):
        restore("home.zip")

    assert "the alarm is arming" in cli("restore", "home.zip", "--state", "copy").stdout
    assert list(read_history("copy"))[: len(expected_events)] == expected_events
    assert Path("copy/baselines/front.json").read_text() == "{}"
    assert [path for path in Path("copy").rglob("*") if path.stat().st_mode & 0o077] == []
    restored_monitor = start_monitor(f"replay:{walk_path}", state_dir=Path("copy").absolute())
    assert restored_monitor.snapshot()["alarm"]["mode"] == "armed_away"
    restored_monitor.label(motion_id, "human")


def test_backup_during_writes_holds_a_gapless_history(tmp_path, auto_close):
    journal = auto_close(Journal(auto_close(StateDirectory(tmp_path / "busy")), HistorySettings(), lambda: 0))
    emitted, stop = [], threading.Event()
    journal.listeners.append(emitted.append)

    def emit_events():
        while not stop.wait(0.001):
            journal.emit("motion_start", str(len(emitted)))

    thread = threading.Thread(target=emit_events)
    thread.start()
    try:
        wait_until(lambda: len(emitted) >= 52)
        backup("busy.zip", state_dir="busy")
    finally:
        stop.set()
        thread.join()
    restored = list(read_history(restore("busy.zip", state_dir="copy").state_dir))
    assert len(restored) >= 52
    assert (restored, journal.problem) == (emitted[: len(restored)], None)


def test_clip_labeled_during_backup_is_included(monkeypatch):
    (clip_path,) = Path("home/state/feedback").rglob("*.npz")
    moved_path, add_member = Path("home/state/clips", clip_path.name), backup_module._add_member

    def move_clip_and_add_member(archive, member, path):
        if path == clip_path:
            clip_path.rename(moved_path)
        add_member(archive, member, path)

    moved_path.parent.mkdir()
    monkeypatch.setattr(backup_module, "_add_member", move_clip_and_add_member)
    backup("home.zip", config="home/home.toml")
    assert f"state/clips/{clip_path.name}" in read_manifest(Path("home.zip")).members


@pytest.mark.parametrize("state_dir", ["state", "."])
def test_settings_and_their_files_are_restored_on_a_new_machine(state_dir):
    shutil.copytree(SAMPLE_DIRECTORY / "source-model", "home/my-model")
    if state_dir == ".":
        for path in list(Path("home/state").iterdir()):
            path.move_into("home")
    lines = f'state_dir = "{state_dir}"\nmodel = "my-model"\nsources = "udp://127.0.0.1:5005"\n'
    Path("home/home.toml").write_text(lines + 'mqtt = { host = "localhost", ca_file = "../ca.pem" }')
    Path("ca.pem").touch()
    for name in ("first.zip", "second.zip"):
        summary = backup(f"home/{name}", config="home/home.toml")
    assert summary.omitted == [Path("home/../ca.pem")]
    restore("home/second.zip", config="new/house.toml")
    settings = load_settings("new/house.toml")
    assert read_files(settings.model) == read_files("home/my-model")
    assert list(read_history(settings.state_dir)) == list(read_history(Path("home", state_dir)))
    assert list(Path("new").rglob("*.zip")) == []


def test_default_state_directory_needs_no_options(tmp_path):
    directory = shutil.copytree("home/state", tmp_path / "state-root/wavesight/elm_street")
    backup("home.zip")
    shutil.rmtree(directory)
    assert restore("home.zip").state_dir == directory
    assert list(read_history()) == list(read_history("home/state"))


def test_restore_moves_replaced_files_aside(backup_path):
    Path("home/home.toml").write_text("# edited")
    Path("home/home.toml").chmod(0o640)
    Path("home/state/feedback/new.npz").write_bytes(b"labeled after the backup")
    expected = read_files("home/state")
    summary = restore(backup_path, config="home/home.toml")
    assert read_files(summary.previous_dir / "state") == expected
    assert read_files(summary.previous_dir / "settings") == {"home.toml": b"# edited"}
    assert Path("home/home.toml").stat().st_mode & 0o777 == 0o640
    assert load_settings("home/home.toml").name == "Elm Street"
    assert not Path("home/state/history.sqlite-wal").exists()
    assert backup(backup_path, config="home/home.toml").file_count == summary.file_count


def test_failure_during_restore_is_rolled_back(backup_path, monkeypatch):
    def fail_on_clip(path):
        if path.suffix == ".npz":
            raise OSError("simulated I/O error")

    Path("home/home.toml").write_text("# edited")
    expected = read_files("home")
    monkeypatch.setattr(restore_module, "sync_file", fail_on_clip)
    with pytest.raises(OSError, match="simulated"):
        restore(backup_path, config="home/home.toml")
    assert read_files("home") == expected


def test_restore_as_root_gives_files_to_the_directory_owner(backup_path):
    if os.geteuid():
        pytest.skip("changing a file's owner needs root")
    Path("service").mkdir()
    os.chown("service", 1234, 1234)
    restore(backup_path, state_dir="service")
    assert {path.stat().st_uid for path in Path("service").rglob("*")} == {1234}


@pytest.mark.parametrize(
    ("replacements", "manifest_fields", "message"),
    [
        ({}, {"wavesight_backup": 2, "members": None}, "later release"),
        ({}, {"wavesight_backup": None}, "not a file from"),
        ({}, {"members": ["state/missing"]}, "nothing was changed"),
        ({"state/history.sqlite": b"not a database" * 100}, {}, "history.sqlite is damaged"),
        ({"state/alarm": b"damaged"}, {}, "alarm: damaged"),
        ({"state/../../outside": b""}, {}, "cannot hold"),
        ({"settings//absolute": b""}, {}, "cannot hold"),
        ({"settings/.profile": b""}, {}, "cannot hold"),
        ({"state/compiled/kernel.nbi": b""}, {}, "cannot hold"),
        ({"state/lock": b""}, {}, "cannot hold"),
    ],
)
def test_invalid_backup_changes_nothing(backup_path, replacements, manifest_fields, message):
    rewrite_backup(backup_path, replacements, **manifest_fields)
    expected = read_files(".")
    with pytest.raises(InputError, match=message):
        restore(backup_path, config="home/home.toml")
    assert read_files(".") == expected


def test_corrupted_or_truncated_backup_is_rejected_or_restored_exactly(backup_path, monkeypatch):
    monkeypatch.setattr(StateDirectory, "allocate_reserve", lambda directory: False)  # 8 MiB per attempt.
    content = backup_path.read_bytes()
    expected = read_files(restore(backup_path, config="reference/home.toml").config.parent)
    offsets = [*range(0, len(content), len(content) // 10), *range(len(content) - 600, len(content), 11)]
    variants = [content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :] for at in offsets]
    for index, variant in enumerate([b"", content[:-1], content[: len(content) // 2], *variants]):
        backup_path.write_bytes(variant)
        try:
            restore(backup_path, config=f"{index}/home.toml")
        except InputError:
            assert read_files(str(index)) == {}
        else:
            assert read_files(str(index)) == expected


def test_backup_replaces_only_backups_unless_forced(backup_path):
    backup(backup_path, config="home/home.toml")
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.writestr("manifest.json", "{}")
    with pytest.raises(InputError, match=r"not a backup.*--force"):
        backup("photos.zip", config="home/home.toml")
    assert read_manifest(backup("photos.zip", config="home/home.toml", force=True).file).members
    for input_path in ("home/home.toml", "home/state/alarm"):
        with pytest.raises(InputError, match="input"):
            backup(input_path, config="home/home.toml", force=True)


def test_damaged_state_does_not_replace_an_earlier_backup(backup_path):
    Path("home/state/alarm").write_bytes(b"damaged")
    expected = read_files(".")
    with pytest.raises(InputError, match="cannot be backed up"):
        backup(backup_path, config="home/home.toml")
    assert read_files(".") == expected
