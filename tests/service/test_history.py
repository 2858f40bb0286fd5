"""The journal and the event history: order, retention, selection and export."""

import csv
import json
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.service import wait_until
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.service.config.history import HistorySettings
from wavesight.service.outputs.delivery import DeliveryQueue
from wavesight.service.storage import event_ids as event_ids_module
from wavesight.service.storage import journal as journal_module
from wavesight.service.storage.clips import ClipStore
from wavesight.service.storage.history import export_history, read_history
from wavesight.service.storage.journal import Journal
from wavesight.service.storage.state_directory import StateDirectory

DAY_S = 86400
START_S = 1_700_000_000
CLIP = Recording(csi=np.ones((10, 8), np.float32), time_s=np.arange(10) / 100)


class FakeTime:
    """Replaces the `time` module. Setting `wall_s` alone is a step of the system clock."""

    def __init__(self):
        self.wall_s, self.monotonic_s = START_S, 0.0
        self.time, self.monotonic = lambda: self.wall_s, lambda: self.monotonic_s

    def advance_time(self, duration_s):
        self.wall_s += duration_s
        self.monotonic_s += duration_s


@pytest.fixture
def clock(monkeypatch):
    fake_time = FakeTime()
    for module in (journal_module, event_ids_module):
        monkeypatch.setattr(module, "time", fake_time)
    return fake_time


@pytest.fixture
def directory(tmp_path, auto_close):
    return auto_close(StateDirectory(tmp_path))


@pytest.fixture
def open_journal(directory, auto_close, clock):
    return lambda **settings: auto_close(Journal(directory, HistorySettings(**settings), clock.time))


def read_links(path):
    return [event["link"] for event in read_history(path)]


def test_event_is_stored_before_listeners_run(open_journal, tmp_path):
    journal, was_stored = open_journal(), []
    journal.listeners.append(lambda event: was_stored.append(event in list(read_history(tmp_path))))
    journal.emit("motion_start", "door", t=1.5)
    assert was_stored == [True]


def test_expired_events_are_deleted_unless_undelivered(open_journal, tmp_path, clock):
    journal = open_journal(keep_days=7)
    journal.add_outbox(DeliveryQueue("mqtt", lambda event: False))
    journal.emit("motion_start", "old")
    journal.emit("tamper", "undelivered")
    journal.run_periodic_tasks()
    clock.advance_time(6 * DAY_S)
    journal.emit("motion_start", "recent")
    journal.close()
    assert read_links(tmp_path) == ["old", "undelivered", "recent"]

    journal = open_journal(keep_days=7)
    clock.advance_time(2 * DAY_S)
    journal.run_periodic_tasks()
    assert read_links(tmp_path) == ["undelivered", "recent"]


def test_expired_clips_are_deleted_unless_labeled(open_journal, directory, tmp_path, clock):
    journal, events = open_journal(keep_days=7), []
    journal.listeners.append(events.append)
    with closing(ClipStore(directory, "home", limit_mb=1)) as clips:
        for interval_days in (0, 6, 2):
            journal.emit("motion_end", save_clip=lambda event_id: clips.save_clip(CLIP, event_id))
            journal.run_periodic_tasks()
            clock.advance_time(interval_days * DAY_S + 3600)
        journal.run_periodic_tasks()
        clips.set_label(events[0]["id"], "pet")
        clips.delete_expired(journal.expired_id)
    assert [clips.has_clip(event["id"]) for event in events] == [True, False, True]


@given(st.lists(st.tuples(st.integers(0, 2 * START_S), st.booleans()), min_size=1, max_size=6))
def test_clock_steps_and_restarts_delete_nothing_and_keep_ids_ordered(tmp_path_factory, clock, steps):
    path = tmp_path_factory.mktemp("state")
    directory = SimpleNamespace(path=path)  # Without the 8 MiB reserve file.
    journal = Journal(directory, HistorySettings(keep_days=1), clock.time)
    for index, (wall_s, restart) in enumerate(steps):
        journal.emit("motion_start", str(index))
        if restart:
            journal.close()
        clock.wall_s = wall_s
        if restart:
            clock.monotonic_s = 0.0
            journal = Journal(directory, HistorySettings(keep_days=1), clock.time)
        clock.advance_time(3600)
        journal.run_periodic_tasks()
    journal.close()
    assert (read_links(path), journal.expired_id) == ([str(index) for index in range(len(steps))], 0)


def test_monitor_restarted_a_year_ahead_keeps_history_and_clips(
    start_monitor, walk_path, tmp_path, monkeypatch
):
    def run_replay():
        monitor = start_monitor(f"replay:{walk_path}", speed=float("inf"))
        monitor.events.thread.join()
        return list(monitor.events)

    first_events = run_replay()
    (clip_path,) = tmp_path.glob("state/clips/*.npz")
    get_real_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_real_time() + 365 * DAY_S)
    second_events = run_replay()
    assert list(read_history(tmp_path / "state")) == first_events + second_events
    assert clip_path.exists()


def test_ids_increase_when_history_is_lost_and_clock_is_behind(open_journal, tmp_path, clock):
    journal = open_journal()
    journal.emit("tamper")
    journal.close()
    (previous,) = read_history(tmp_path)
    (tmp_path / "history.sqlite").write_bytes(b"not a database" * 100)
    clock.wall_s = 0
    open_journal().emit("tamper")
    assert next(read_history(tmp_path))["id"] > previous["id"]


def test_damaged_id_file_falls_back_to_the_history(open_journal, tmp_path, clock):
    journal = open_journal()
    journal.emit("tamper", "first")
    journal.close()
    (tmp_path / "event-id").write_bytes(b"damaged")
    clock.wall_s = 0
    open_journal().emit("tamper", "second")
    assert read_links(tmp_path) == ["first", "second"]


def test_outbox_is_restored_in_emission_order_before_new_alerts(open_journal, clock):
    for link, wall_s in [("first", START_S), ("second", 0), ("third", START_S - 1)]:
        clock.wall_s, delivered = wall_s, []
        journal, queue = open_journal(), DeliveryQueue("mqtt", lambda event: not delivered.append(event))  # noqa: B023
        journal.add_outbox(queue)
        journal.emit("tamper", link)
    queue.start()
    wait_until(lambda: not len(queue))
    queue.close()
    assert [event["link"] for event in delivered] == ["first", "second", "third"]


def test_outbox_is_restored_while_the_history_rejects_writes(open_journal, tmp_path, auto_close):
    journal, delivered = open_journal(), []
    journal.add_outbox(DeliveryQueue("mqtt", lambda event: False))
    journal.emit("tamper", "before")
    journal.close()
    auto_close(sqlite3.connect(tmp_path / "history.sqlite")).executescript(
        "DROP TABLE run_time; BEGIN IMMEDIATE"
    )
    journal, queue = open_journal(), DeliveryQueue("mqtt", lambda event: not delivered.append(event))
    journal.add_outbox(queue)
    journal.emit("tamper", "after")
    queue.start()
    wait_until(lambda: not len(queue))
    queue.close()
    assert "locked" in journal.problem
    assert [event["link"] for event in delivered] == ["before", "after"]


def test_max_events_evicts_oldest_but_not_alarm_events(open_journal, tmp_path):
    journal = open_journal(max_events=100)
    journal.emit("alarm", state="triggered")
    for index in range(300):
        journal.emit("link_up", str(index))
    journal.run_periodic_tasks()
    assert read_links(tmp_path) == [None, *map(str, range(201, 300))]


def test_read_history_filters_by_type_time_and_count(open_journal, tmp_path, clock):
    journal = open_journal()
    for event_type in ("motion_start", "tamper", "motion_start", "tamper", "tamper"):
        clock.advance_time(1)
        journal.emit(event_type)

    def read_offsets_s(**options):
        return [event["time"] - START_S for event in read_history(tmp_path, **options)]

    assert read_offsets_s(types=["tamper"], newest=2) == [4, 5]
    assert read_offsets_s(since_s=START_S + 3) == [3, 4, 5]
    for unknown_type in ("motion", "' OR 1=1 --"):
        with pytest.raises(InputError, match=r"no event type .* motion_start"):
            read_offsets_s(types=[unknown_type])


def test_export_escapes_spreadsheet_formulas(open_journal, tmp_path):
    names = ['=HYPERLINK("x")', "+1", "@a", "-2", 'Küche, "oben"', "'); DROP TABLE events; --"]
    journal = open_journal()
    for name in names:
        journal.emit("motion_start", name, zone=name, t=2.0)
    assert export_history(read_history(tmp_path), tmp_path / "out.csv") == 6
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["zone"] for row in rows] == ["'" + name for name in names[:4]] + names[4:]
    assert (rows[0]["utc"], rows[0]["details"]) == ("2023-11-14T22:13:20+00:00", '{"t": 2.0}')
    export_history(read_history(tmp_path), tmp_path / "out.jsonl")
    assert [json.loads(line)["link"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == names


def test_later_history_version_is_rejected(open_journal, tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="later release"):
        open_journal()


def test_damaged_history_is_renamed_and_replaced(open_journal, tmp_path):
    (tmp_path / "history.sqlite").write_bytes(b"not a database" * 100)
    open_journal().run_periodic_tasks()
    (event,) = read_history(tmp_path)
    (renamed_path,) = tmp_path.glob("damaged-*-history.sqlite")
    assert event["type"] == "storage_failing"
    assert renamed_path.name in event["reason"]
    assert renamed_path.read_bytes() == b"not a database" * 100


def test_history_command_finds_state_directory_from_settings(open_journal, tmp_path, cli):
    open_journal().emit("tamper", "door\x1b[2J", zone="hall", reason="silent for 5 s")
    (tmp_path / "home.toml").write_text('state_dir = "."')
    output = cli("history", "--config", tmp_path / "home.toml").stdout
    assert "hall: door [2J: Tamper: silent for 5 s" in output
    assert "--state or --config" in cli("history", ok=False).stderr
