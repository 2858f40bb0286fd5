"""Binding, adoption and zones, through the real engine. The packets are simulated."""

import json
from functools import cache

import pytest

from tests.support import wire
from tests.support.simulated_host import SOURCE, SimulatedHost, repeat_recording, shift_recording
from wavesight.core.errors import InputError
from wavesight.service.links.admission import MAX_CANDIDATE_COUNT, AdmissionBuffer
from wavesight.service.links.registry import MAX_IGNORED_COUNT

ROUTER, NEIGHBOR = "02:00:00:00:00:01", "02:00:00:00:00:99"
# As version 1 stores it. Every later release must read it.
VERSION_1 = {"version": 1, "links": [{"source": SOURCE, "id": "node-1", "name": "hall", "supervised": False}]}


@cache
def simulate_empty_room():
    return wire.simulate_link(10)


def create_stream(stream_id, start_s=0, end_s=60, rate_hz=50):
    recording = repeat_recording(simulate_empty_room(), end_s - start_s, id=stream_id)
    return shift_recording(recording[:: 100 // rate_hz], start_s)


def get_link_ids(host):
    return {link["name"]: link["id"] for link in host.snapshots[-1]["links"] if link["up"]}


def test_faster_transmitter_does_not_take_over_a_bound_link(tmp_path):
    host = SimulatedHost(tmp_path, create_stream(ROUTER, 0, 20), create_stream(NEIGHBOR, 8, rate_hz=100))
    host.run_until(30, command="arm_away", links={"hall": {}})
    assert not host.select_events("link_changed")
    assert [event["link"] for event in host.select_events("tamper")] == ["hall"]
    assert host.snapshots[-1]["strangers"] == [{"id": NEIGHBOR, "source": SOURCE}]
    assert [NEIGHBOR in event["reason"] for event in host.select_events("notice")] == [True]

    host.run_until(40, links={"hall": {}})
    assert host.select_events("tamper")[-1]["reason"] == f"no packets from {ROUTER} since the start"
    assert get_link_ids(host) == {}

    host.run_until(45, links={"hall": {"id": NEIGHBOR}})
    assert get_link_ids(host) == {"hall": NEIGHBOR}


def test_link_binds_to_the_busiest_transmitter_and_not_the_first(tmp_path):
    host = SimulatedHost(
        tmp_path, create_stream(NEIGHBOR, rate_hz=20), create_stream(ROUTER, 0.5, rate_hz=100)
    )
    host.run_until(10, links={"hall": {}})
    assert get_link_ids(host) == {"hall": ROUTER}
    assert json.loads((tmp_path / "links.json").read_text())["links"][0]["id"] == ROUTER


def test_bound_link_follows_its_transmitter_to_another_channel(tmp_path):
    host = SimulatedHost(
        tmp_path, create_stream(f"{ROUTER}/2412MHz", 0, 8), create_stream(f"{ROUTER}/2462MHz", 8)
    )
    host.run_until(35, command="arm_away", links={"hall": {}})
    assert [event["stream"] for event in host.select_events("link_changed")] == [f"{ROUTER}/2462MHz"]
    assert not host.select_events("tamper")


@pytest.mark.parametrize("link", [{}, {"id": "NODE-1"}])
def test_named_link_does_not_hide_another_board(tmp_path, link):
    host = SimulatedHost(tmp_path, create_stream("node-1"), create_stream("node-2", 5, rate_hz=100))
    host.run_until(10, links={"hall": link})
    assert get_link_ids(host) == {"hall": "node-1", "node-2": "node-2"}
    assert [zone["name"] for zone in host.snapshots[0]["zones"]] == ["hall"]
    assert [(zone["name"], zone["motion"]) for zone in host.snapshots[-1]["zones"]] == [
        ("hall", False),
        ("home", False),
    ]


def test_named_link_excludes_only_new_transmitters_at_its_own_receiver(tmp_path):
    ids = [f"{ROUTER}@10.0.0.1", f"{NEIGHBOR}@10.0.0.1", f"{ROUTER}@10.0.0.2"]
    host = SimulatedHost(tmp_path, *map(create_stream, ids)).run_until(2, links={"hall": {"id": ids[0]}})
    assert get_link_ids(host) == {"hall": ids[0], ids[2]: ids[2]}


def test_naming_one_link_keeps_the_adopted_ones_on_the_same_receiver(tmp_path):
    host = SimulatedHost(tmp_path, create_stream(ROUTER), create_stream(NEIGHBOR)).run_until(6)
    for end_s in (7, 8):
        host.run_until(end_s, links={"hall": {"id": ROUTER}})
        assert get_link_ids(host) == {"hall": ROUTER, NEIGHBOR: NEIGHBOR}
    host.run_until(9, links={"hall": {"id": ROUTER}}, adopt_unknown=False)
    assert get_link_ids(host) == {"hall": ROUTER}
    assert host.snapshots[-1]["strangers"] == [{"id": NEIGHBOR, "source": SOURCE}]


def test_adopted_board_that_fails_during_a_restart_raises_tamper(tmp_path):
    host = SimulatedHost(tmp_path, create_stream("node-1"), create_stream("node-2", 0, 10))
    host.run_until(10, crash=True, actions=[(9, lambda engine: engine.alarm.execute_command("arm_away"))])
    assert [event["link"] for event in host.run_until(20).select_events("tamper")] == ["node-2"]


def test_transmitter_that_passes_by_while_armed_raises_no_tamper(tmp_path):
    host = SimulatedHost(tmp_path, create_stream(ROUTER), create_stream(NEIGHBOR, 5, 15))
    host.run_until(25, command="arm_away")
    assert (len(host.select_events("link_lost")), host.select_events("tamper")) == (1, [])


def test_version_1_of_the_link_store_opens(tmp_path):
    (tmp_path / "links.json").write_text(json.dumps(VERSION_1))
    host = SimulatedHost(tmp_path, create_stream("node-2", rate_hz=100), create_stream("node-1"))
    assert get_link_ids(host.run_until(3, links={"hall": {}}))["hall"] == "node-1"
    links = {"hall": {}, "door": {"id": "node-1"}}
    assert get_link_ids(host.run_until(6, links=links)) == {"hall": "node-2", "door": "node-1"}


@pytest.mark.parametrize("content", ["", "[]", '{"version": 1, "links": [7]}'])
def test_damaged_link_store_is_reported_and_replaced(tmp_path, content):
    (tmp_path / "links.json").write_text(content)
    host = SimulatedHost(tmp_path, create_stream("node-1")).run_until(6, links={"hall": {}})
    assert ["damaged" in event["reason"] for event in host.select_events("notice")] == [True]
    assert json.loads((tmp_path / "links.json").read_text()) == VERSION_1


def test_link_store_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "links.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="later release"):
        SimulatedHost(tmp_path).run_until(1)


def test_unknown_transmitters_are_bounded_and_do_not_displace_named_links(tmp_path):
    unknown = [shift_recording(simulate_empty_room()[:5], 1, id=f"10.0.0.{index}") for index in range(50)]
    host = SimulatedHost(tmp_path, create_stream("node-1"), *unknown, create_stream("node-2", 2))
    host.run_until(3, links={"hall": {"id": "node-1"}, "late": {"id": "node-2"}}, max_unknown_links=3)
    assert list(get_link_ids(host)) == ["hall", "late", "10.0.0.0", "10.0.0.1", "10.0.0.2"]
    assert len(host.snapshots[-1]["strangers"]) == MAX_IGNORED_COUNT
    assert ["max_unknown_links" in event["reason"] for event in host.select_events("notice")] == [True]


def test_admission_buffer_is_bounded():
    buffer, packet = AdmissionBuffer(), simulate_empty_room()[:1]
    for index in range(MAX_CANDIDATE_COUNT + 100):
        assert buffer.add_chunk((None, str(index)), packet, 0.0) is None
    assert len(buffer) == MAX_CANDIDATE_COUNT


@pytest.mark.parametrize("names", [("Floor 1", "Floor -1"), ("a+", "a#")])
def test_zone_with_a_similar_name_does_not_inherit_watch_when_home(tmp_path, names):
    walk = shift_recording(wire.simulate_link(12, walk_s=(3, 12)), id="node-2")
    links = {"first": {"id": "node-1", "zone": names[0]}, "second": {"id": "node-2", "zone": names[1]}}
    host = SimulatedHost(tmp_path, create_stream("node-1"), walk)
    host.run_until(12, command="arm_home", links=links, zones={names[0]: {"watch_when_home": False}})
    assert [(zone["name"], zone["watched"]) for zone in host.snapshots[-1]["zones"]] == list(
        zip(names, (False, True), strict=True)
    )
    assert [event["zone"] for event in host.select_events("alarm", state="pending")] == [names[1]]
