import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.io.samples import SAMPLES
from tests.support import wire
from tests.support.service import SerialBoard, send_datagrams, wait_until
from wavesight.io.export import write
from wavesight.service.tools.doctor import LinkReport, doctor

LINK = wire.simulate_link(10)


def get_finding_codes(report):
    return [finding["code"] for part in (report, *report["links"][:1]) for finding in part["findings"]]


def diagnose_lines(tmp_path, lines):
    (tmp_path / "log.csv").write_bytes(b"".join(lines))
    return doctor(str(tmp_path / "log.csv"))


def test_healthy_link_has_no_findings(tmp_path):
    report = diagnose_lines(tmp_path, wire.encode_serial_lines(LINK))
    (link,) = report["links"]
    assert (report["ok"], get_finding_codes(report), link["id"], link["rssi_dbm"]) == (
        True,
        [],
        wire.ROUTER_MAC,
        -50,
    )
    assert link["rate_hz"] == pytest.approx(99, abs=1)
    assert all(link["can"].values())
    assert link.keys() == LinkReport.__required_keys__


@pytest.mark.parametrize(
    ("lines", "code", "unsupported"),
    [
        (wire.encode_serial_lines(LINK[::10]), "no_traffic", {"speed", "person_or_pet"}),
        (wire.encode_serial_lines(LINK[::4]), "low_rate", {"speed"}),
        (wire.encode_serial_lines(LINK[LINK.time_s % 3 < 2.4]), "gaps", set()),
        (wire.encode_serial_lines(LINK, rssi_dbm=-86), "weak_signal", set()),
        (wire.encode_serial_lines(LINK, rssi_dbm=-12), "strong_signal", set()),
        (wire.encode_serial_lines(LINK[:500], 50) + wire.encode_serial_lines(LINK[500:]), "reboots", set()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_link_problem_gives_its_finding_code(tmp_path, lines, code, unsupported):
    report = diagnose_lines(tmp_path, lines)
    assert get_finding_codes(report) == [code]
    assert {name for name, can in report["links"][0]["can"].items() if not can} == unsupported


def test_real_capture_with_mixed_frame_types_is_reported(data, cli):
    path = data / "formats/ruview/two-nodes-raw.csi.jsonl"
    assert "mixed_frames" in get_finding_codes(json.loads(cli("doctor", f"replay:{path}", "--json").stdout))


def test_frozen_real_capture_is_reported_with_advice(data, cli):
    path = data / "cases/constant-buffer.csv"
    report = doctor(str(path))
    assert not report["ok"]
    assert "invalid_csi" in get_finding_codes(report)
    output = cli("doctor", path).stdout
    assert "Fix: restart the receiver" in output
    assert "Nothing to change" not in output


def test_noise_only_link_is_reported_with_advice(tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, *LINK.csi.shape))
    report = diagnose_lines(tmp_path, wire.encode_serial_lines(replace(LINK, csi=noise[0] + 1j * noise[1])))
    (finding,) = report["links"][0]["findings"]
    assert (report["ok"], finding["code"]) == (False, "invalid_csi")
    assert "noise" in finding["problem"]
    assert finding["cure"]


def test_idle_port_gets_traffic_advice(udp, cli):
    text = cli("doctor", udp, "--duration-s", 0.3).stdout
    assert "nothing arrives" in text
    assert "ping" in text


def test_non_csi_datagrams_are_reported(udp, port):
    def diagnose_garbage():
        report = doctor(udp, duration_s=0.5, on_progress=lambda _: send_datagrams(port, [b"hello"]))
        return (
            get_finding_codes(report) != ["no_traffic"] and report
        )  # A busy machine may manage only one poll.

    report = wait_until(diagnose_garbage)
    assert (report["ok"], get_finding_codes(report)) == (False, ["not_csi"])


def test_missing_serial_port_is_reported(tmp_path):
    (finding,) = doctor(f"serial:{tmp_path / 'ttyUSB9'}", duration_s=0.3)["findings"]
    assert "plugged in" in finding["problem"]


def test_saturated_serial_line_is_reported(tmp_path, auto_close):
    board, lines = auto_close(SerialBoard(tmp_path / "tty")), wire.encode_serial_lines(LINK[::4])[:90]
    cap_hz = 11520 / (sum(map(len, lines)) / len(lines))
    with ThreadPoolExecutor() as pool:
        future = pool.submit(doctor, f"serial:{board.path}?baud=115200", duration_s=3)
        board.wait_until_opened()
        for line in lines:
            board.send_lines([line], rate_hz=10 * cap_hz)
    report = future.result()
    assert get_finding_codes(report)[0] == "serial_cap"
    assert report["serial"]["most_packets_per_s"] == pytest.approx(cap_hz, rel=0.03)


def test_file_with_long_gap_is_read_completely(tmp_path):
    write(replace(LINK, time_s=LINK.time_s + 1e7 * (LINK.time_s > 5)), tmp_path / "paused.npz")
    report = doctor(str(tmp_path / "paused.npz"))
    assert report["links"][0]["packets"] == len(LINK)
    assert report["listened_s"] == pytest.approx(1e7 + 10, abs=0.1)


def test_lost_bytes_in_serial_log_get_cable_advice(tmp_path):
    lines = SAMPLES["esp32 c6"].records
    path = tmp_path / "log"
    path.write_bytes(b"".join([*lines[:6], *(line.replace(b"[0,0,", b"[") for line in lines[6:])]))
    (finding,) = doctor(str(path))["findings"]
    assert "serial line" in finding["cure"]


def test_ruview_status_rows_are_not_a_finding(data):
    report = doctor(str(data / "formats/ruview/two-nodes-raw.csi.jsonl"))
    assert report["skipped"]
    assert not report["findings"]
