"""Storing, showing and resetting each link's baseline. The packets are simulated."""

import json
import math
import shutil
from functools import cache

import pytest

from tests.support import wire
from tests.support.service import PIN
from tests.support.simulated_host import SimulatedHost, repeat_recording
from wavesight.core.errors import InputError
from wavesight.io.export import write
from wavesight.service.config.credentials import RefusedError
from wavesight.service.learning.overview import execute_request, read_overview
from wavesight.service.learning.requests import LinkRequest

LINKS = {"hall": {"id": "node-1"}}


@cache
def simulate_empty_room(link_id="node-1"):
    return repeat_recording(wire.simulate_link(20), 200, id=link_id)


@pytest.fixture(scope="module")
def learned_directory(tmp_path_factory):
    """The state of a monitor that crashed after 60 s of an empty room."""
    directory = tmp_path_factory.mktemp("learned")
    SimulatedHost(directory, simulate_empty_room(), step_s=2).run_until(60, crash=True, links=LINKS)
    return directory


@pytest.fixture
def state(learned_directory, tmp_path):
    return shutil.copytree(learned_directory, tmp_path / "state")


def get_baseline(snapshot):
    return snapshot["links"][0]["baseline"]


def test_baseline_survives_a_crash_and_a_lost_link(state):
    empty = simulate_empty_room()
    host = SimulatedHost(state, empty[(empty.time_s < 10) | (empty.time_s > 40)], step_s=1)
    host.run_until(45, links=LINKS)
    assert host.select_events("link_lost")
    assert {get_baseline(snapshot)["learned"] for snapshot in host.snapshots} == {True}


def test_baseline_is_written_once_an_hour_and_at_a_stop(state):
    [path] = state.glob("learning/*/link.json")
    host, content = SimulatedHost(state, simulate_empty_room(), step_s=2), path.read_bytes()
    assert host.run_until(100, crash=True, links=LINKS) and path.read_bytes() == content
    assert host.run_until(150, links=LINKS) and path.read_bytes() != content
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:100],
        lambda _: "[]",
        lambda _: "[" * 100_000,
        lambda content: content.replace('"version": 1', '"version": 2'),
        lambda content: content.replace('"noise_histogram": [', '"noise_histogram": [NaN, '),
        lambda content: content.replace('"models": []', '"models": [{"version": 1, "adopted_at": 0}]'),
    ],
)
def test_damaged_record_gives_a_notice_and_the_link_works(state, damage):
    [path] = state.glob("learning/*/link.json")
    path.write_text(damage(path.read_text()))
    host = SimulatedHost(state, simulate_empty_room(), step_s=1).run_until(5, links=LINKS)
    assert ["cannot be read" in event["reason"] for event in host.select_events("notice")] == [True]
    assert host.get_zone_values("motion", 3) == {False}


def test_version_1_record_is_read(tmp_path):
    """Every later release must read this file, in this directory."""
    baseline = {"version": 1, "layout": [1, 1, 52, 2.437e9], "noise_histogram": [0, 0, 9] + [0] * 97}
    baseline |= {"profiles": [[1] + [0] * 11], "quiet_levels_db": [-40, -50, -60], "quiet_s": 30}
    report = {"person_samples": 2, "other_samples": 5, "days": 1, "summary": "Text.", "assessment": None}
    record = {"version": 1, "name": "hall", "zone": "hall", "is_replay": False, "transmitter_id": "node:1"}
    (directory := tmp_path / "learning/live-3cbaeb57c64020ee").mkdir(parents=True)
    (directory / "link.json").write_text(json.dumps(record | {"baseline": baseline, "report": report}))
    [link] = SimulatedHost(tmp_path).run_until(1, links=LINKS).snapshots[-1]["links"]
    assert link["baseline"] == {"learned": True, "noise_floor": 0.03, "quiet_s": 30}
    assert link["learning"]["other_samples"] == 5


def test_new_transmitter_discards_the_baseline(state):
    host = SimulatedHost(state, simulate_empty_room("node-2"), step_s=1)
    host.run_until(8, links={"hall": {"id": "node-2"}})
    assert not get_baseline(host.snapshots[-1])["learned"]


def test_replay_under_a_live_link_name_does_not_touch_its_record(state, tmp_path, start_monitor):
    [path] = state.glob("learning/*/link.json")
    content = path.read_bytes()
    write(wire.simulate_link(45, seed=1), tmp_path / "empty.npz")
    with start_monitor(f"replay:{tmp_path / 'empty.npz'}", speed=math.inf, links={"hall": {}}) as monitor:
        monitor.events.wait_for("stopped")
    assert path.read_bytes() == content
    assert len(list(state.glob("learning/*/link.json"))) == 2


def test_reset_needs_the_pin_while_armed(state, start_monitor, udp, pin_hash):
    monitor = start_monitor(udp, links=LINKS, alarm={"pin_hash": pin_hash})
    monitor.command("arm_away")
    with pytest.raises(RefusedError):
        monitor.reset_baseline("hall")
    assert get_baseline(monitor.snapshot())["learned"]
    monitor.reset_baseline("hall", PIN)
    monitor.events.wait_for("baseline_reset", link="hall")
    assert get_baseline(monitor.snapshot()) == {"learned": False, "noise_floor": None, "quiet_s": 0}


def test_request_from_another_process_reaches_the_running_monitor(state, start_monitor, udp):
    monitor = start_monitor(udp, links=LINKS)
    execute_request(state, LinkRequest(action="reset_baseline", link="hall", by="test"))
    assert not get_baseline(monitor.snapshot())["learned"]
    assert not get_baseline(read_overview(state))["learned"]


@pytest.mark.parametrize(
    ("action", "link", "message"),
    [("reset_baseline", "attic", r"one of \[hall\]"), ("roll_back_model", "hall", "nothing to roll back")],
)
def test_impossible_request_names_the_cause(state, action, link, message):
    with pytest.raises(InputError, match=message):
        execute_request(state, LinkRequest(action=action, link=link, by="test"))


def test_command_shows_and_resets_the_baseline_of_a_stopped_monitor(state, cli):
    assert "Baseline: noise floor" in cli("learning", "--state", state).stdout
    overview = json.loads(cli("learning", "--state", state, "--reset-baseline", "hall", "--json").stdout)
    assert not get_baseline(overview)["learned"]
    assert overview["zones"]["hall"]["status"] == "insufficient_data"
