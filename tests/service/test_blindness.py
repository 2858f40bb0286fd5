"""An armed monitor is never blind without an alert. Real recordings, through the real engine."""

import json
import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import wire
from tests.support.simulated_host import EPOCH_S, SimulatedHost, repeat_recording, shift_recording
from wavesight.io.reader import read
from wavesight.service.events import describe_event
from wavesight.service.outage import HEARTBEAT_INTERVAL_S

ROOMS = [*(f"bedroom_{number}" for number in range(1, 10)), "large_room_1", "large_room_2"]
MAX_UNDETECTED_S = 30.0


@pytest.fixture(scope="module")
def load_room(data):
    return cache(lambda room, name: shift_recording(read(data / f"homes/rooms/{room}/{name}.npz")[0]))


def apply_fault(link, fault, mask):
    """Drop the packets in `mask`, or replace them with the last good packet or with noise."""
    if fault == "loss":
        return link[~mask]
    if fault == "freeze":
        return replace(link, csi=link.csi[np.maximum.accumulate(np.where(mask, 0, np.arange(len(link))))])
    scale = np.abs(link.csi).mean()
    noise = np.random.default_rng(0).normal(0, scale, (*link.csi.shape, 2)) @ [1, 1j]
    return replace(link, csi=np.where(mask[:, None, None, None], noise, link.csi).astype(link.csi.dtype))


def list_alert_times(host, *event_types):
    return [event["true_s"] for event in host.events if event["type"] in event_types]


@pytest.mark.parametrize("room", ROOMS)
def test_walk_with_packets_on_and_off_for_3_s_raises_intrusion_or_tamper(tmp_path, load_room, room):
    walk = load_room(room, "walk")
    host = SimulatedHost(tmp_path, walk[walk.time_s % 6 < 3]).run_until(29, command="arm_away")
    assert list_alert_times(host, "intrusion", "tamper")
    assert host.get_zone_values("available", 20) == {False}


@settings(max_examples=50)
@given(
    room=st.sampled_from(ROOMS),
    fault=st.sampled_from(["loss", "freeze", "noise"]),
    good_s=st.floats(0, 12),
    bad_s=st.floats(0.1, 12),
    phase_s=st.floats(0, 24),
    loss_probability=st.sampled_from([0, 0.2, 0.5, 0.9]),
    restart=st.none()
    | st.tuples(st.floats(1, 20), st.floats(0, 8), st.sampled_from(["stop", "kill", "power"])),
    clock_step=st.tuples(st.floats(0, 30), st.sampled_from([0, -1e9, -3600, 3600, 1e9])),
)
def test_30_s_of_walking_while_armed_always_raises_an_alert(
    tmp_path_factory, load_room, room, fault, good_s, bad_s, phase_s, loss_probability, restart, clock_step
):
    walk = load_room(room, "walk")
    walk = apply_fault(walk, fault, (walk.time_s + phase_s) % (good_s + bad_s) >= good_s)
    walk = walk[np.random.default_rng(0).random(len(walk)) >= loss_probability]
    host = SimulatedHost(tmp_path_factory.mktemp("state"), walk)
    actions = [(clock_step[0], lambda _: setattr(host.clock, "wall_error_s", clock_step[1]))]
    if restart:
        stop_s, downtime_s, cause = restart
        host.run_until(stop_s, command="arm_away", crash=cause != "stop", actions=actions)
        host.clock.time_s += downtime_s
        if cause == "power":
            host.clock.reboot(uptime_s=downtime_s / 2)
        # The outage is an alert of its own, and the restored alarm must also detect the next 30 s.
        host.events.clear()
        host.recordings = [shift_recording(walk, host.clock.time_s + walk.time_s[0])] if len(walk) else []
    host.run_until(host.clock.time_s + MAX_UNDETECTED_S, command="arm_away", actions=actions)
    assert bool(host.select_events("outage")) == bool(restart)
    assert host.select_events("alarm", state="pending") or host.select_events("tamper")


@pytest.mark.parametrize("room", ROOMS)
@pytest.mark.parametrize("pattern", ["random 20 %", "2 s a minute", "both"])
def test_ordinary_loss_in_an_empty_room_raises_no_tamper(tmp_path, load_room, room, pattern):
    empty = repeat_recording(load_room(room, "empty"), 80)
    is_lost = np.zeros(len(empty), bool)
    if pattern != "2 s a minute":
        is_lost |= np.random.default_rng(0).random(len(empty)) < 0.2
    if pattern != "random 20 %":
        is_lost |= (empty.time_s - 5) % 60 < 2
    host = SimulatedHost(tmp_path, empty[~is_lost], step_s=0.5).run_until(79, command="arm_away")
    assert not host.select_events("tamper")
    assert host.get_zone_values("available", 1) == {True}


@pytest.mark.parametrize("fault", ["freeze", "noise", "zeros"])
def test_link_without_information_is_unavailable_and_raises_one_tamper(tmp_path, load_room, fault):
    empty = repeat_recording(load_room("bedroom_1", "empty"), 70)
    mask = (empty.time_s >= 10) & (empty.time_s < 40)
    if fault == "zeros":
        link = replace(empty, csi=empty.csi * ~mask[:, None, None, None])
    else:
        link = apply_fault(empty, fault, mask)
    host = SimulatedHost(tmp_path, link).run_until(69, command="arm_away")
    assert list_alert_times(host, "tamper") == [pytest.approx(15, abs=5)]
    assert host.get_zone_values("available", 20, 40) == {False}
    assert host.get_zone_values("motion", 20, 40) == host.get_zone_values("occupancy", 20, 40) == {None}
    assert host.get_zone_values("available", 60) == {True}


@pytest.mark.parametrize("fault", ["loss", "freeze", "noise"])
def test_fault_in_bursts_of_under_a_second_raises_tamper(tmp_path, load_room, fault):
    walk = load_room("bedroom_1", "walk")
    host = SimulatedHost(tmp_path, apply_fault(walk, fault, walk.time_s % 1.2 >= 0.4))
    assert len(host.run_until(MAX_UNDETECTED_S, command="arm_away").select_events("tamper")) == 1


def test_real_constant_buffer_is_never_reported_as_quiet(tmp_path, data):
    link = shift_recording(read(data / "cases/constant-buffer.csv")[0])
    host = SimulatedHost(tmp_path, link).run_until(link.time_s[-1], command="arm_away")
    assert len(host.select_events("tamper")) == 1
    assert host.get_zone_values("motion") == {None}
    assert host.get_zone_values("available", 3) == {False}


def test_delivery_in_batches_of_2_s_raises_no_tamper(tmp_path, load_room):
    host = SimulatedHost(tmp_path, repeat_recording(load_room("bedroom_1", "empty"), 60), step_s=2)
    assert not host.run_until(58, command="arm_away").select_events("tamper")


def test_intrusion_evidence_survives_a_lost_link(tmp_path, load_room):
    walk = load_room("bedroom_1", "walk")
    # Neither burst suffices alone.
    for index, starts_s in enumerate([[10], [19], [10, 19]]):
        (directory := tmp_path / str(index)).mkdir()
        mask = np.any(
            [(walk.time_s >= start_s) & (walk.time_s < start_s + 3.5) for start_s in starts_s], axis=0
        )
        host = SimulatedHost(directory, walk[mask]).run_until(24)
        assert bool(host.select_events("intrusion")) == (len(starts_s) == 2)


def test_occupancy_is_unknown_after_a_start_and_after_an_outage(tmp_path):
    empty = shift_recording(wire.simulate_link(120))
    host = SimulatedHost(tmp_path, empty[(empty.time_s < 50) | (empty.time_s > 70)], step_s=0.5).run_until(
        119
    )
    # Breathing, the only sign of a still person, takes longer than this to measure.
    assert host.get_zone_values("occupancy", 0, 15) == host.get_zone_values("occupancy", 56, 85) == {None}
    assert host.get_zone_values("occupancy", 45, 50) == host.get_zone_values("occupancy", 115) == {False}
    assert host.get_zone_values("motion", 75, 85) == {False}


def restart_host(host, downtime_s, *, reboot=False, **options):
    host.clock.time_s += downtime_s
    if reboot:
        host.clock.reboot(uptime_s=40)
    return host.run_until(host.clock.time_s + 10, **options)


@pytest.mark.parametrize(
    ("crash", "reboot", "reason", "max_error_s"),
    [
        (False, False, "was stopped", 0),
        (False, True, "was stopped", 0),
        (True, False, "ended unexpectedly", HEARTBEAT_INTERVAL_S),
        (True, True, "power failed", HEARTBEAT_INTERVAL_S),
    ],
)
def test_restart_while_armed_reports_the_outage(tmp_path, crash, reboot, reason, max_error_s):
    host = SimulatedHost(tmp_path).run_until(100, command="arm_away", crash=crash)
    [outage] = restart_host(host, 600, reboot=reboot).select_events("outage")
    assert 600 <= outage["duration_s"] <= 600 + max_error_s
    assert outage["since"] + outage["duration_s"] == EPOCH_S + 700
    assert reason in outage["reason"]
    assert "for 10 min" in describe_event(outage)


def test_restart_while_disarmed_reports_no_outage_and_writes_no_heartbeat(tmp_path):
    host = SimulatedHost(tmp_path).run_until(100, crash=True)
    assert not restart_host(host, 600, command="arm_away").select_events("outage")
    (tmp_path / "heartbeat").unlink()
    restart_host(host, 0, command="disarm").clock.time_s += 1
    (tmp_path / "heartbeat").unlink()
    restart_host(host, 0)
    assert not (tmp_path / "heartbeat").exists()


def test_outage_within_one_boot_does_not_depend_on_the_system_clock(tmp_path):
    host = SimulatedHost(tmp_path).run_until(10, command="arm_away")
    host.clock.wall_error_s = -1e6
    assert restart_host(host, 45).select_events("outage")[0]["duration_s"] == 45


@pytest.mark.parametrize(("wall_error_s", "first_duration_s"), [(-EPOCH_S, None), (-7150, 50)])
def test_outage_is_measured_again_when_a_wrong_clock_is_set(tmp_path, wall_error_s, first_duration_s):
    """Without a clock battery, a machine boots in 1970 or at the time that it last saved."""
    host = SimulatedHost(tmp_path).run_until(10, command="arm_away")
    host.clock.wall_error_s = wall_error_s
    restart_host(host, 7200, reboot=True, actions=[(7215, lambda _: setattr(host.clock, "wall_error_s", 0))])
    assert [event["duration_s"] for event in host.select_events("outage")] == [first_duration_s, 7200]


@pytest.mark.parametrize("content", [None, b"damaged"])
def test_outage_without_a_heartbeat_has_an_unknown_duration(tmp_path, content):
    host = SimulatedHost(tmp_path).run_until(1, command="arm_away")
    (tmp_path / "heartbeat").unlink()
    if content:
        (tmp_path / "heartbeat").write_bytes(content)
    [outage] = restart_host(host, 60).select_events("outage")
    assert "for an unknown time" in describe_event(outage)


def test_suspension_while_armed_is_an_outage(tmp_path):
    host = SimulatedHost(tmp_path)
    host.run_until(400, command="arm_away", actions=[(5, lambda _: setattr(host.clock, "time_s", 399))])
    assert [event["duration_s"] for event in host.select_events("outage")] == [pytest.approx(394, abs=1)]


def test_heartbeat_is_written_at_most_twice_a_minute(tmp_path):
    SimulatedHost(tmp_path, step_s=5).run_until(3600, command="arm_away", crash=True)
    slots = (tmp_path / "heartbeat").read_bytes().splitlines()
    assert max(json.loads(slot.partition(b" ")[2])["turn"] for slot in slots) <= 120


@pytest.mark.parametrize("step_s", [-1e9, -30, 30, 1e9])
@pytest.mark.parametrize("restart_s", [5, 15, math.inf])
def test_clock_step_does_not_change_the_exit_delay(tmp_path, step_s, restart_s):
    host, alarm = SimulatedHost(tmp_path, step_s=1), {"exit_delay_s": 60}
    actions = [(10, lambda _: setattr(host.clock, "wall_error_s", step_s))]
    host.run_until(min(restart_s, 70), command="arm_away", crash=True, actions=actions, alarm=alarm)
    host.run_until(71, actions=actions, alarm=alarm)
    assert host.select_events("alarm", state="armed_away")[0]["true_s"] == 60
