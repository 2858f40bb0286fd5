import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.io import loadmat

from tests.support import wire
from tests.support.service import SerialBoard, UdpNode, wait_until
from wavesight.core.errors import InputError
from wavesight.core.outputs import is_command_output
from wavesight.io.reader import read
from wavesight.service.tools.recorder import record, record_labelled


def test_recording_is_readable_after_sigkill(tmp_path, udp, port, auto_close):
    path = tmp_path / "walk.pcap"
    auto_close(UdpNode(port, 1))
    auto_close(UdpNode(port, 2, "127.0.0.2"))
    with subprocess.Popen([sys.executable, "-m", "wavesight", "record", udp, "-o", path]) as process:
        try:
            wait_until(lambda: path.exists() and path.stat().st_size > 60_000)
        finally:
            process.send_signal(signal.SIGKILL)
    path.write_bytes(path.read_bytes()[:-7] + bytes(4096))  # As after a power failure.
    capture = read(path)
    assert sorted(link.id.partition("/")[0] for link in capture) == ["node-1", "node-2"]
    assert capture.packets > 280
    assert capture[0].rate_hz == pytest.approx(100, rel=0.2)


@pytest.mark.parametrize("name", ["walk.csv", "walk.npz"])
def test_serial_recording_contains_csi_and_no_boot_messages(tmp_path, auto_close, name):
    board, stop, link = auto_close(SerialBoard(tmp_path / "tty")), threading.Event(), wire.simulate_link(2)
    packet_counts = [0]
    with ThreadPoolExecutor() as pool:
        options = {"stop": stop, "on_progress": lambda _, packets: packet_counts.append(packets)}
        future = pool.submit(record, f"serial:{board.path}", tmp_path / "new" / name, **options)
        try:
            board.wait_until_opened()
            boot_message, lines = b"\xff\x00 wifi password: hunter2\r\n", wire.encode_serial_lines(link)
            board.send_lines([boot_message, *lines[:100], boot_message, *lines[100:]])
            wait_until(lambda: packet_counts[-1] == len(link))
        finally:
            stop.set()
    assert future.result().files == [str(path) for path in (tmp_path / "new").iterdir()]
    result = read(tmp_path / "new" / name)[0]
    np.testing.assert_array_equal(
        result.csi[:, 0, 0, 0].real, wire.encode_driver_buffers(link)[:, 2 * 38 + 1]
    )
    assert b"hunter2" not in (tmp_path / "new" / name).read_bytes()
    assert not is_command_output("convert", tmp_path / "new" / name)


def test_existing_output_and_idle_source_raise_errors(tmp_path, udp):
    (tmp_path / "old.pcap").write_text("user data")
    with pytest.raises(InputError, match="never replaces"):
        record(udp, tmp_path / "old.pcap", duration_s=0.1)
    with pytest.raises(InputError, match=r"no CSI was received \(nothing arrives\)"):
        record(udp, tmp_path / "new.pcap", duration_s=0.1)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.pcap", "user data")]


def test_prompted_trials_are_saved_in_label_directories(tmp_path, walk_path, cli):
    options = ["--activity", "wave", "--location", "desk", "--repeats", 2, "--json"]
    options += ["--duration-s", 2, "--rest-s", 0.5]
    process_result = cli("record", f"replay:{walk_path}", "-o", "trials", *options, cwd=tmp_path)
    names = ["wave/desk/001", "none/001", "wave/desk/002", "none/002"]
    assert json.loads(process_result.stdout)["files"] == [f"trials/{name}.npz" for name in names]
    assert process_result.stderr.splitlines()[:2] == ["[1/4] Get ready at desk: wave", "Go"]
    trials = [read(tmp_path / f"trials/{name}.npz")[0] for name in names]
    assert [trial.duration_s for trial in trials] == pytest.approx([2] * 4, abs=0.1)
    assert np.diff([trial.time_s[0] for trial in trials]) == pytest.approx([2.5] * 3, abs=0.1)

    second_result = record_labelled(
        f"replay:{walk_path}", tmp_path / "trials", ["wave"], ["desk"], repeats=1, rest_s=0
    )
    assert second_result.files[0].endswith("wave/desk/003.npz")
    with pytest.raises(InputError, match="directory names"):
        record_labelled(f"replay:{walk_path}", tmp_path / "trials", ["../wave"])


def test_missing_serial_port_raises_error_and_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="is the board plugged in"):
        record(f"serial:{tmp_path / 'tty'}", tmp_path / "night.log")
    assert not (tmp_path / "night.log").exists()


@pytest.mark.parametrize("name", ["esp32-csi-tool/passive-100hz.csv", "esp-csi/c6-ht40-spliced-lines.txt"])
def test_real_serial_log_is_recorded_completely(tmp_path, auto_close, data, name):
    path, board, stop = data / "formats" / name, auto_close(SerialBoard(tmp_path / "tty")), threading.Event()
    expected, packet_counts = read(path), [0]
    with ThreadPoolExecutor() as pool:
        options = {"stop": stop, "on_progress": lambda _, packets: packet_counts.append(packets)}
        pool.submit(record, f"serial:{board.path}", tmp_path / "new.log", **options)
        try:
            board.wait_until_opened()
            board.send_lines([*path.read_bytes().splitlines(keepends=True), b"\n"])
            wait_until(lambda: packet_counts[-1] == expected.packets)
        finally:
            stop.set()
    result = read(tmp_path / "new.log")
    assert result.packets == expected.packets
    np.testing.assert_array_equal(result[0].csi, expected[0].csi)


def test_matlab_recording_retains_readable_raw_file(tmp_path, udp, port, auto_close):
    auto_close(UdpNode(port))
    stop = threading.Event()
    result = record(udp, tmp_path / "walk.mat", stop=stop, on_progress=lambda _, count: count and stop.set())
    matlab_path, raw_path = result.files
    np.testing.assert_array_equal(read(raw_path)[0].csi, loadmat(matlab_path)["csi"])
