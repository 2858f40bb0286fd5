import json
import math
import time

import pytest

from wavesight.analysis.api import analyze
from wavesight.core.errors import InputError
from wavesight.io.export import write
from wavesight.io.reader import read
from wavesight.service.api import monitor

NO_DASHBOARD = {"enabled": False}


def replay_files(*paths, **options):
    return list(
        monitor(
            *(f"replay:{path}" for path in paths), dashboard=NO_DASHBOARD, **{"speed": math.inf} | options
        )
    )


def list_event_times(events, event_type):
    return [event["t"] for event in events if event["type"] == event_type]


def test_command_prints_json_lines_and_ends_with_the_file(cli, walk_path, tmp_path):
    lines = cli("monitor", f"replay:{walk_path}", "--speed", "inf", "--json").stdout.splitlines()
    events = [json.loads(line) for line in lines]
    assert all({"type", "link", "time"} <= event.keys() for event in events)
    event_types = [
        event["type"] for event in events if not event["type"].startswith(("presence", "intrusion"))
    ]
    assert event_types == ["started", "link_up", "motion_start", "motion_end", "replay_end", "stopped"]
    assert list_event_times(events, "motion_start") == [pytest.approx(4, abs=0.5)]
    assert list_event_times(events, "motion_end") == [pytest.approx(15, abs=0.7)]
    assert all(event["simulated"] for event in events if event["link"])
    assert not (tmp_path / "state-root").exists(), "a replay must not create the default state directory"


@pytest.mark.parametrize("pattern", ["pulse/*mov*", "espectre/test_c3*", "witraj/*circle*-1.dat"])
def test_live_events_equal_those_of_analyze(data, pattern):
    path = min((data / "motion").glob(pattern))
    link = read(path)[0]
    result, events = analyze(link), replay_files(path)
    assert result.events
    assert list_event_times(events, "motion_start") == [event.start_s for event in result.events]
    assert list_event_times(events, "motion_end") == [event.end_s for event in result.events]
    assert list_event_times(events, "intrusion") == [intrusion.t for intrusion in result.intrusions]
    assert [e["source"] for e in events if e["type"] == "motion_end"] == [e.source for e in result.events]


def test_replay_runs_at_the_given_speed(walk_path):
    start_s = time.monotonic()
    events = replay_files(walk_path, speed=20)
    assert time.monotonic() - start_s > 0.95
    assert events[-1]["time"] - events[0]["time"] == pytest.approx(20, abs=1)


def test_loop_runs_for_its_duration_on_one_link(walk_path):
    events = replay_files(walk_path, loop=True, duration_s=60)
    assert list_event_times(events, "motion_start") == pytest.approx([4, 24, 44], abs=0.5)
    assert [event["type"] for event in events].count("link_up") == 1


def test_gap_in_the_file_loses_the_link(walk_path, tmp_path):
    link = read(walk_path)[0]
    write(link[(link.time_s < 7) | (link.time_s > 16)], tmp_path / "gap.npz")
    events = [
        event for event in replay_files(tmp_path / "gap.npz") if event["type"].startswith(("link", "motion"))
    ]
    assert [event["type"] for event in events] == [
        "link_up",
        "motion_start",
        "motion_end",
        "link_lost",
        "link_up",
    ]
    assert events[3]["time"] - events[0]["time"] == pytest.approx(12, abs=0.6)


def test_invalid_replay_raises_an_error(tmp_path, udp, data):
    with pytest.raises(FileNotFoundError):
        replay_files(tmp_path / "missing.dat")
    with pytest.raises(InputError, match="--rate-hz"):
        replay_files(data / "formats/intel5300/halperin-mixed-ntx.dat")
    with pytest.raises(InputError, match="only replays can change speed"):
        list(monitor(udp, speed=2))


def test_first_line_names_the_state_directory(tmp_path, walk_path, cli):
    result = cli(
        "monitor", f"replay:{walk_path}", "--speed", "inf", "--duration-s", "1", "--state", tmp_path / "state"
    )
    assert result.stdout.splitlines()[0].endswith(f"its state is in {tmp_path / 'state'}")
