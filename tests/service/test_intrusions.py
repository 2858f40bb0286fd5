"""End-to-end tests from packets to the alarm."""

from tests.support import wire
from tests.support.service import SerialBoard, arm_away, wait_until
from wavesight.io.export import write
from wavesight.io.reader import read


def list_alarm_states(monitor):
    return [event["state"] for event in monitor.events.select("alarm")]


def test_real_walk_on_a_serial_port_triggers_the_alarm_and_an_empty_room_does_not(
    data, tmp_path, auto_close, start_monitor
):
    board = auto_close(SerialBoard(tmp_path / "tty"))
    monitor = start_monitor(f"serial:{board.path}", alarm={"exit_delay_s": 0, "entry_delay_s": 0.5})
    monitor.command("arm_away")
    board.wait_until_opened()
    empty, walker = (read(data / f"motion/pulse/{name}.csv.gz")[0] for name in ("vacio_01", "mov_01"))
    board.send_lines(wire.encode_serial_lines(empty[:2000]), rate_hz=3000)
    wait_until(lambda: monitor.snapshot()["packets"] >= 1999)
    assert list_alarm_states(monitor) == ["armed_away"]
    board.send_lines(wire.encode_serial_lines(walker[:3000], start_s=30), rate_hz=3000)
    triggered = monitor.events.wait_for("alarm", state="triggered")
    assert list_alarm_states(monitor) == ["armed_away", "pending", "triggered"]
    assert (triggered["link"], triggered["cause"], triggered["simulated"]) == (
        wire.ROUTER_MAC,
        "intrusion",
        False,
    )
    assert monitor.events.wait_for("intrusion")["armed"]


def test_only_motion_after_the_exit_delay_raises_the_alarm(tmp_path, start_monitor):
    write(wire.simulate_link(60, walk_s=(5, 48)), tmp_path / "walk.npz")
    for exit_delay_s, later_states in [(50, []), (25, ["pending"])]:
        settings = {"state_dir": None, "alarm": {"exit_delay_s": exit_delay_s}}
        with start_monitor(
            f"replay:{tmp_path / 'walk.npz'}", speed=20, before_replay=arm_away, **settings
        ) as monitor:
            monitor.events.wait_for("stopped")
        assert not monitor.events.wait_for("intrusion")["armed"]
        assert list_alarm_states(monitor) == ["arming", "armed_away", *later_states]
