import random

import pytest

from tests.support import wire
from tests.support.service import SerialBoard, wait_until
from wavesight.io.reader import read


@pytest.fixture
def board(tmp_path, auto_close):
    return auto_close(SerialBoard(tmp_path / "ttyUSB0"))


def make_static_lines(seed=1, **options):
    return wire.encode_serial_lines(wire.simulate_link(4, seed=seed), **options)


def send_and_wait(board, monitor, lines):
    initial_count = monitor.snapshot()["packets"]
    board.send_lines(lines)
    wait_until(
        lambda: monitor.snapshot()["packets"] >= initial_count + len(lines) - 1, "every line to be read"
    )


@pytest.mark.parametrize("name", ["esp32-csi-tool/passive-100hz.csv", "esp-csi/get-started-ht40.csv"])
def test_real_log_is_received_completely(board, start_monitor, data, name):
    path = data / "formats" / name
    capture, monitor = read(path), start_monitor(f"serial:{board.path}")
    board.wait_until_opened()
    board.send_lines(path.read_bytes().splitlines(keepends=True))
    wait_until(lambda: monitor.snapshot()["packets"] == sum(map(len, capture)), "every packet")
    assert monitor.events.wait_for("link_up")["link"] == capture[0].id.partition("/")[0]


def test_baud_rate_is_detected(board, start_monitor):
    monitor, rng = start_monitor(f"serial:{board.path}"), random.Random(0)
    board.wait_until_opened()
    assert board.baud == 921600

    def send_noise_and_check_baud():
        board.send_lines([rng.randbytes(100)], rate_hz=200)
        return board.baud == 2000000

    wait_until(send_noise_and_check_baud)
    board.send_lines(make_static_lines(), rate_hz=300)
    assert (monitor.events.wait_for("link_up")["link"], board.baud) == (wire.ROUTER_MAC, 2000000)


def test_disconnect_while_armed_emits_tamper_and_recovers_without_motion(board, start_monitor):
    monitor = start_monitor(f"serial:{board.path}?baud=115200", alarm={"exit_delay_s": 0})
    board.wait_until_opened()
    send_and_wait(board, monitor, make_static_lines(start_s=100))
    monitor.command("arm_away")
    board.close()
    lost, tamper = monitor.events.wait_for("link_lost"), monitor.events.wait_for("tamper")
    assert "plugged in" in lost["reason"]
    assert (lost["link"], tamper["link"]) == (wire.ROUTER_MAC, wire.ROUTER_MAC)
    zone = monitor.snapshot()["zones"][0]
    assert (zone["available"], zone["motion"]) == (False, None)

    board.connect()
    board.wait_until_opened()
    send_and_wait(board, monitor, [b"ets Jun  8 2016 00:22:57\r\n", *make_static_lines(seed=2)])
    wait_until(lambda: monitor.snapshot()["zones"][0]["motion"] is False)
    assert [len(monitor.events.select(kind)) for kind in ("link_up", "tamper", "motion_start")] == [2, 1, 0]
    assert monitor.snapshot()["alarm"]["state"] == "armed_away"


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"start_s": 0.5, "seed": 2}, id="reboot"),
        pytest.param({"start_s": 104, "gain": 2.5}, id="gain step"),
        pytest.param({"start_s": 104, "channel": 11, "seed": 2}, id="channel change"),
    ],
)
def test_radio_change_emits_no_motion_but_later_walk_does(board, start_monitor, change):
    monitor = start_monitor(f"serial:{board.path}")
    board.wait_until_opened()
    send_and_wait(board, monitor, make_static_lines(start_s=100))
    board.send_lines(make_static_lines(**change), rate_hz=200)
    wait_until(lambda: monitor.snapshot()["packets"] > 780)
    assert not monitor.events.select("motion_start")
    radio = {key: value for key, value in change.items() if key in ("gain", "channel")}
    board.send_lines(
        wire.encode_serial_lines(wire.simulate_link(4, walk_s=(0, 4)), change["start_s"] + 4, **radio)
    )
    monitor.events.wait_for("motion_start")
    assert [len(monitor.events.select(kind)) for kind in ("link_up", "link_lost")] == [1, 0]


def test_other_transmitter_does_not_replace_lost_link(board, start_monitor):
    monitor = start_monitor(links={"hall": {"source": f"serial:{board.path}"}})
    board.wait_until_opened()
    send_and_wait(board, monitor, make_static_lines())
    board.send_lines(
        wire.encode_serial_lines(wire.simulate_link(6), start_s=4, mac="02:00:00:00:00:99")[::10], rate_hz=10
    )
    assert monitor.events.wait_for("link_lost")["link"] == "hall"


def test_first_packet_from_other_transmitter_does_not_cause_link_loss(board, start_monitor):
    monitor = start_monitor(links={"hall": {"source": f"serial:{board.path}"}})
    board.wait_until_opened()
    board.send_lines(make_static_lines(mac="02:00:00:00:00:99")[:1])
    monitor.events.wait_for("link_up")
    board.send_lines(make_static_lines(start_s=1)[:250], rate_hz=100)
    wait_until(lambda: monitor.snapshot()["links"][0]["id"] == wire.ROUTER_MAC)
    assert not monitor.events.select("link_lost")
