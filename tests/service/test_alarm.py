import hashlib
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.service import PIN
from tests.support.simulated_host import SimulatedClock
from wavesight.core.errors import InputError
from wavesight.service.alarm import Alarm
from wavesight.service.config.alarm import AlarmSettings, ZoneSettings
from wavesight.service.config.credentials import AttemptLimiter, RefusedError, hash_secret, verify_secret
from wavesight.service.storage.state_directory import SlotFile, StateDirectory

# A slot as release 0.1.0 writes it. Every later release must read it.
VERSION_1 = (
    b'60011367 {"version": 1, "turn": 4, "record": {"state": "armed_away", "mode": "armed_away", '
    b'"deadline_s": 0.0, "cause": {}, "failures": 2, "locked_until_s": 0.0}}'
)


class AlarmHarness:
    """An alarm on a simulated clock."""

    def __init__(self, directory, **settings):
        self.path, self.settings = directory / "alarm", AlarmSettings(**settings)
        self.clock, self.events = SimulatedClock(), []
        self.restart_process()

    def restart_process(self):
        def emit(event_type, link=None, /, **details):
            self.events.append({"type": event_type, "link": link, **details})

        self.clock.start_process()
        self.alarm = Alarm(self.settings, SlotFile(self.path), self.clock, emit)

    def advance_time(self, duration_s):
        self.clock.time_s += duration_s
        self.alarm.update_timers()
        return self.alarm.state

    def report_intrusion(self, **zone_settings):
        self.alarm.report_intrusion("door", "hall", ZoneSettings(**zone_settings))
        return self.alarm.state


def test_states_follow_the_default_delays(tmp_path):
    harness = AlarmHarness(tmp_path)
    intrude, advance = harness.report_intrusion, harness.advance_time
    assert intrude() == "disarmed"
    harness.alarm.execute_command("arm_away")
    assert (intrude(), advance(59), advance(1)) == ("arming", "arming", "armed_away")
    assert (intrude(), advance(30), intrude(), advance(29)) == ("pending",) * 4
    assert (advance(1), advance(119), advance(1)) == ("triggered", "triggered", "armed_away")
    harness.alarm.execute_command("disarm")
    states = ["arming", "armed_away", "pending", "triggered", "armed_away", "disarmed"]
    assert [event["state"] for event in harness.events] == states
    assert (harness.events[3]["link"], harness.events[3]["zone"]) == ("door", "hall")


def test_zone_settings_select_the_response_to_an_intrusion(tmp_path):
    harness = AlarmHarness(tmp_path, exit_delay_s=0)
    harness.alarm.execute_command("arm_home")
    assert harness.report_intrusion(watch_when_home=False) == "armed_home"
    assert harness.report_intrusion() == "pending"
    assert harness.report_intrusion(entry_delay=False) == "triggered"


@pytest.mark.parametrize(("tamper_triggers", "state"), [(False, "armed_away"), (True, "triggered")])
def test_tamper_triggers_only_if_configured(tmp_path, tamper_triggers, state):
    harness = AlarmHarness(tmp_path, exit_delay_s=0, tamper_triggers=tamper_triggers)
    harness.alarm.execute_command("arm_away")
    harness.alarm.report_tamper("door", "hall", "silent")
    assert (harness.events[1]["type"], harness.alarm.state) == ("tamper", state)


def test_rearming_does_not_bypass_the_pin(tmp_path, pin_hash):
    harness = AlarmHarness(tmp_path, exit_delay_s=0, pin_hash=pin_hash)
    harness.alarm.execute_command("arm_away")
    harness.report_intrusion()
    harness.alarm.execute_command("arm_away")
    for action in ("arm_home", "disarm"):
        with pytest.raises(RefusedError, match="PIN is needed"):
            harness.alarm.execute_command(action)
    assert harness.advance_time(60) == "triggered"


def test_change_from_home_to_away_needs_the_pin(tmp_path, pin_hash):
    harness = AlarmHarness(tmp_path, exit_delay_s=0, pin_hash=pin_hash)
    harness.alarm.execute_command("arm_home", trusted=False)
    with pytest.raises(RefusedError, match="PIN is needed"):
        harness.alarm.execute_command("arm_away", trusted=False)
    harness.alarm.execute_command("arm_away", PIN, trusted=False)
    assert harness.alarm.state == "armed_away"


@pytest.mark.parametrize("action", ["disarm", "arm_away"])
def test_untrusted_caller_can_only_arm_when_no_pin_is_set(tmp_path, action):
    harness = AlarmHarness(tmp_path, exit_delay_s=0)
    harness.alarm.execute_command("arm_home", trusted=False)
    with pytest.raises(RefusedError, match="no PIN is set"):
        harness.alarm.execute_command(action, "1234", trusted=False)
    assert harness.alarm.state == "armed_home"


def test_lockout_survives_a_restart_and_a_clock_step(tmp_path, pin_hash):
    harness = AlarmHarness(tmp_path, exit_delay_s=0, pin_hash=pin_hash)
    harness.alarm.execute_command("arm_away")
    for _ in range(5):
        harness.restart_process()
        with pytest.raises(RefusedError, match="wrong PIN"):
            harness.alarm.execute_command("disarm", "0000")
    harness.clock.wall_error_s = 3600
    harness.restart_process()
    with pytest.raises(RefusedError, match="try again in 60 s"):
        harness.alarm.execute_command("disarm", PIN)
    harness.advance_time(60)
    harness.alarm.execute_command("disarm", PIN)
    assert [event["type"] for event in harness.events[-3:]] == ["pin_wrong", "pin_locked", "alarm"]
    assert harness.alarm.state == "disarmed"


def test_limiter_allows_under_40_attempts_a_day():
    limiter, now_s = AttemptLimiter(), 0.0
    while now_s < 86400:
        limiter.record_attempt(now_s)
        now_s = max(now_s, limiter.locked_until_s)
    assert limiter.failures < 40


def test_hash_is_salted_scrypt(pin_hash):
    _, salt, digest = pin_hash.split(":")
    assert hashlib.scrypt(PIN.encode(), salt=bytes.fromhex(salt), n=16384, r=8, p=5, dklen=32).hex() == digest
    assert hash_secret(PIN) != pin_hash


@pytest.mark.parametrize(
    ("reboot", "downtime_s", "wall_error_s", "remaining_s"),
    [
        (False, 20, 0, 40),
        (False, 20, 86400, 40),
        (False, 20, -86400, 40),
        (False, 600, 0, 0),
        (True, 20, 0, 40),
        (True, 20, -86400, 60),
    ],
)
def test_entry_delay_continues_across_a_restart(tmp_path, reboot, downtime_s, wall_error_s, remaining_s):
    harness = AlarmHarness(tmp_path, exit_delay_s=0)
    harness.alarm.execute_command("arm_away")
    harness.report_intrusion()
    harness.clock.time_s += downtime_s
    harness.clock.wall_error_s = wall_error_s
    if reboot:
        harness.clock.reboot(uptime_s=10)
    harness.restart_process()
    assert harness.alarm.get_status()["remaining_s"] == remaining_s
    assert harness.advance_time(remaining_s) == "triggered"


@given(st.lists(st.sampled_from(["arm_home", "arm_away", "disarm", "intrusion", 30, 200]), max_size=10))
def test_restart_after_every_step_does_not_change_the_outcome(tmp_path_factory, steps):
    reference, restarted = (AlarmHarness(tmp_path_factory.mktemp("alarm")) for _ in range(2))
    for step in steps:
        for harness in (reference, restarted):
            if isinstance(step, int):
                harness.advance_time(step)
            elif step == "intrusion":
                harness.report_intrusion()
            else:
                harness.alarm.execute_command(step)
        restarted.restart_process()
        assert restarted.alarm.get_status() == reference.alarm.get_status()
    assert restarted.events == reference.events


def test_torn_write_restores_the_previous_state(tmp_path):
    harness = AlarmHarness(tmp_path, exit_delay_s=0)
    harness.alarm.execute_command("arm_away")
    harness.alarm.execute_command("disarm")
    harness.path.write_bytes(harness.path.read_bytes().replace(b'"disarmed"', b'"disar\0\0\0\0'))
    harness.restart_process()
    assert harness.alarm.state == "armed_away"
    harness.path.write_bytes(b"")
    with pytest.raises(InputError, match="state is unknown"):
        harness.restart_process()


def test_version_1_of_the_state_file_opens(tmp_path):
    (tmp_path / "alarm").write_bytes(VERSION_1.ljust(8192))
    assert AlarmHarness(tmp_path).alarm.state == "armed_away"


def test_two_monitors_cannot_share_a_state_directory(tmp_path, auto_close):
    auto_close(StateDirectory(tmp_path / "state"))
    with pytest.raises(InputError, match="another monitor is using it"):
        StateDirectory(tmp_path / "state")
    assert (tmp_path / "state").stat().st_mode & 0o077 == 0


def test_hash_secret_command_reads_a_pipe():
    command = [sys.executable, "-m", "wavesight", "hash-secret"]
    output = subprocess.run(command, input=f"{PIN}\r\n", capture_output=True, text=True, check=True).stdout
    assert verify_secret(PIN, output.strip())
