"""A zone's joint decisions, its context and its bypass, through the real engine."""

from functools import cache
from types import SimpleNamespace

import pytest

from tests.support import wire
from tests.support.service import PIN
from tests.support.simulated_host import SimulatedHost, repeat_recording, shift_recording
from wavesight.core.errors import InputError
from wavesight.intrusion.alarm import AlarmObservation, IntrusionRule
from wavesight.io.reader import read
from wavesight.service.alarm import BYPASS_TIMEOUT_S
from wavesight.service.config.credentials import RefusedError
from wavesight.service.links.context import TIMEOUTS_S
from wavesight.service.links.voting import TransitRule, ZoneEvidence
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Scene

ROOMS = [*(f"bedroom_{number}" for number in range(1, 10)), "large_room_1", "large_room_2"]


@cache
def simulate_link(link_id, walk_s=None):
    return shift_recording(wire.simulate_link(60, walk_s, seed=len(link_id)), id=link_id)


def create_links(*zones):
    return {f"link {index}": {"id": f"node-{index}", "zone": zone} for index, zone in enumerate(zones, 1)}


def bypass_zone(zone, is_bypassed=True, pin=None, **options):
    return lambda engine: engine.controls.set_bypass(zone, is_bypassed, pin, by="test", **options)


def start_appliance(zone, appliance):
    return lambda engine: engine.controls.set_context(zone, appliance, True, by="test")


@pytest.mark.parametrize(("second_zone", "expected"), [("hall", {"link 1", "link 2"}), ("attic", {"link 1"})])
def test_person_on_one_link_starts_presence_on_the_links_of_its_zone(tmp_path, second_zone, expected):
    host = SimulatedHost(tmp_path, simulate_link("node-1", (5, 40)), simulate_link("node-2"))
    host.run_until(15, links=create_links("hall", second_zone))
    assert {event["link"] for event in host.select_events("presence_start")} == expected


def test_person_on_two_links_of_a_zone_raises_one_intrusion(tmp_path):
    host = SimulatedHost(tmp_path, simulate_link("node-1", (5, 40)), simulate_link("node-2", (5, 40)))
    host.run_until(26, command="arm_away", links=create_links("hall", "hall"))
    assert len(host.select_events("intrusion")) == len(host.select_events("alarm", state="pending")) == 1


@pytest.mark.parametrize("step_s", [0.25, 2, 10])
def test_fan_on_one_link_does_not_hide_a_person_on_another_in_any_batch_size(tmp_path, step_s):
    fan = render_scene(Scene((Mover(Kind.OSCILLATING_FAN, zone_m=(1.2, 1.2, 1.6, 1.6)),), 30)).recording
    links = shift_recording(fan, id="node-1"), simulate_link("node-2", (5, 40))
    host = SimulatedHost(tmp_path, *links, step_s=step_s)
    host.run_until(20, command="arm_away", links=create_links("hall", "hall"))
    assert host.select_events("motion_start", link="link 1")
    assert len(host.select_events("intrusion", armed=True)) == 1


def test_arming_preserves_occupancy(tmp_path):
    host = SimulatedHost(tmp_path, simulate_link("node-1", (3, 12)))
    host.run_until(25, actions=[(16, lambda engine: engine.alarm.execute_command("arm_home"))])
    assert host.get_zone_values("occupancy", 10) == {True}
    assert not host.select_events("alarm", state="pending")


@pytest.mark.parametrize(("is_first_watched", "expected"), [(True, [0, 1]), (False, [0, 0])])
def test_motion_too_short_for_one_zone_counts_in_the_next_if_watched(is_first_watched, expected):
    def observe(step):
        return AlarmObservation(100 + step / 2, step == 0, 100, 100, 0.5, 4.0, True)

    def decide(step):
        return SimpleNamespace(observation=observe(step), intrusion=False)

    rule = IntrusionRule()
    short_count = next(step for step in range(100) if rule.update(observe(step)))  # One too few to alarm.
    transit_rule = TransitRule(0.5)
    zones = [ZoneEvidence(0.5, transit_rule) for _ in range(2)]
    zones[0].is_watched = is_first_watched
    counts = [
        sum(
            zone.add_decision(f"link {index}", decide(step), (index * (short_count + 2) + step) / 2)
            for step in range(short_count)
        )
        for index, zone in enumerate(zones)
    ]
    assert counts == expected


@pytest.mark.parametrize("room", ROOMS)
def test_real_walk_alarms_while_every_appliance_is_said_to_run(tmp_path, data, room):
    walk = shift_recording(read(data / f"homes/rooms/{room}/walk.npz")[0])
    actions = [(0, start_appliance("hall", appliance)) for appliance in ("vacuum", "fan")]
    host = SimulatedHost(tmp_path, walk, step_s=1)
    host.run_until(30, command="arm_away", actions=actions, links={"hall": {}})
    assert host.snapshots[-1]["zones"][0]["context"] == ["fan", "vacuum"]
    assert host.select_events("alarm", state="pending")


def test_context_emits_changes_only_and_vacuum_times_out(tmp_path):
    host = SimulatedHost(tmp_path, step_s=600)
    actions = [(0, start_appliance("HOME", appliance)) for appliance in ("vacuum", "fan", "fan")]
    host.run_until(TIMEOUTS_S["vacuum"] + 1200, actions=actions)
    changes = [(event["appliance"], event["running"]) for event in host.select_events("context")]
    assert changes == [("vacuum", True), ("fan", True), ("vacuum", False)]


@pytest.mark.parametrize(
    "action",
    [
        start_appliance("attic", "fan"),
        start_appliance("home", "dog"),
        bypass_zone("attic"),
        lambda engine: engine.controls.reset_baseline("attic", by="test"),
    ],
)
def test_unknown_name_is_rejected_with_the_allowed_values(tmp_path, action):
    with pytest.raises(InputError, match="must be one of"):
        SimulatedHost(tmp_path).run_until(1, actions=[(0, action)])


def test_bypass_survives_a_crash_and_lasts_for_one_arming(tmp_path):
    walk = repeat_recording(simulate_link("node-1", (5, 40))[600:3000], 90)
    host, links = SimulatedHost(tmp_path, walk, step_s=1), create_links("hall")
    host.run_until(1, command="arm_away", actions=[(0, bypass_zone("hall"))], crash=True, links=links)
    host.run_until(30, links=links)
    assert host.select_events("intrusion", armed=False)
    assert not host.select_events("alarm", state="pending")
    assert host.get_zone_values("watched", 1) == {False}
    host.run_until(31, command="disarm", links=links).run_until(60, command="arm_away", links=links)
    assert [event["bypassed"] for event in host.select_events("bypass")] == [True, False]
    assert host.select_events("alarm", state="pending")


def test_person_already_in_a_zone_alarms_when_its_bypass_ends(tmp_path):
    host = SimulatedHost(tmp_path, simulate_link("node-1", (5, 55)), step_s=1)
    actions = [(0, bypass_zone("hall")), (26, bypass_zone("hall", False))]
    host.run_until(50, command="arm_away", actions=actions, links=create_links("hall"))
    assert [event["true_s"] > 26 for event in host.select_events("alarm", state="pending")] == [True]


def test_bypass_does_not_cancel_the_entry_delay(tmp_path):
    host = SimulatedHost(tmp_path, simulate_link("node-1", (5, 40)), step_s=1)
    alarm = {"exit_delay_s": 0, "entry_delay_s": 25}
    host.run_until(55, command="arm_away", actions=[(27, bypass_zone("home"))], alarm=alarm)
    assert host.select_events("alarm", state="triggered")


def test_bypass_without_an_arming_times_out(tmp_path):
    host = SimulatedHost(tmp_path, step_s=300)
    host.run_until(BYPASS_TIMEOUT_S + 600, actions=[(0, bypass_zone("home"))])
    assert [event["by"] for event in host.select_events("bypass")] == ["test", "timeout"]


def test_starting_a_bypass_needs_the_pin_even_while_disarmed(start_monitor, udp, pin_hash):
    monitor = start_monitor(udp, alarm={"pin_hash": pin_hash})
    for pin in (None, "0000"):
        with pytest.raises(RefusedError):
            monitor.set_bypass("home", pin=pin)
    assert not monitor.snapshot()["zones"][0]["bypassed"]
    monitor.set_bypass("home", pin=PIN)
    assert monitor.snapshot()["zones"][0]["bypassed"]
    monitor.set_bypass("home", False)
    assert not monitor.snapshot()["zones"][0]["bypassed"]


def test_untrusted_caller_cannot_bypass_without_a_pin_set(tmp_path):
    with pytest.raises(RefusedError):
        SimulatedHost(tmp_path).run_until(1, actions=[(0, bypass_zone("home", trusted=False))])
