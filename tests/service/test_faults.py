"""`kill -9` and a full disk, against the real command and a real file system."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.service import (
    PIN,
    MonitorProcess,
    MqttBroker,
    MqttSubscriber,
    UdpNode,
    WebhookServer,
    find_program,
    wait_until,
)
from wavesight.core.errors import InputError
from wavesight.io.reader import read
from wavesight.service.storage.history import read_history
from wavesight.service.tools.recorder import record


@pytest.fixture
def small_disk(tmp_path, stack):
    """A file system of 24 MB, and a function that fills it."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run([find_program("mount"), "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small file system needs root")
    stack.callback(subprocess.run, ["umount", "--lazy", disk])

    def fill_disk(spare_bytes=0):
        with (disk / "filler").open("ab", buffering=0) as file:
            with suppress(OSError):
                while file.write(bytes(1 << 16)):
                    pass
            os.truncate(file.fileno(), file.tell() - spare_bytes)

    return disk, fill_disk


def send_command(process, action, pin=None):
    url = process.events.wait_for("started")["dashboard"]
    response = httpx.post(f"{url}api/alarm", json={"action": action, "pin": pin}, trust_env=False, timeout=60)
    return response.json().get("state")


def test_sigkill_while_armed_preserves_state_events_and_alerts(tmp_path, auto_close, udp, pin_hash):
    broker = auto_close(MqttBroker(tmp_path))
    (tmp_path / "home.toml").write_text(f"""
        sources = ["{udp}"]
        alarm = {{ exit_delay_s = 0, tamper_triggers = true, pin_hash = "{pin_hash}" }}
        mqtt = {{ host = "127.0.0.1", port = {broker.port}, username = "me", password = "hunter2" }}
    """)
    broker.close()
    arguments = ("--config", tmp_path / "home.toml", "--port", 0)
    first = auto_close(MonitorProcess(*arguments))
    send_command(first, "arm_away")
    first.events.wait_for("alarm", state="triggered")
    _, output = first.terminate(signal.SIGKILL)
    assert list(read_history())[: len(first.events)] == first.events

    broker.start()
    subscriber, second = auto_close(MqttSubscriber(broker)), auto_close(MonitorProcess(*arguments))
    assert second.events.wait_for("alarm", restored=True)["state"] == "triggered"
    wait_until(lambda: len(subscriber.get_payloads("wavesight/home/alert")) >= 3)
    delivered = [json.loads(text)["id"] for text in subscriber.get_payloads("wavesight/home/alert")]
    assert delivered[:3] == [event["id"] for event in first.events if event["type"] in ("alarm", "tamper")]
    assert (send_command(second, "disarm", "135790"), send_command(second, "disarm", PIN)) == (
        None,
        "disarmed",
    )
    output += second.terminate(signal.SIGKILL)[1]
    subscriber.wait_for("wavesight/home/status", "offline")
    stored = json.dumps(list(read_history()))
    for secret in ("hunter2", f'"{PIN}"', '"135790"', pin_hash):
        assert secret not in output + stored


def test_full_disk_and_sigkill_lose_no_state_or_event(small_disk, auto_close, udp):
    disk, fill_disk = small_disk
    arguments = (udp, "--state", disk / "state", "--port", 0)
    first = auto_close(MonitorProcess(*arguments))
    first.events.wait_for("started")
    fill_disk()
    assert send_command(first, "arm_away") == "arming"
    assert "full" in first.events.wait_for("storage_failing")["reason"]
    first.terminate(signal.SIGKILL)
    fill_disk()

    second = auto_close(MonitorProcess(*arguments))
    assert second.events.wait_for("alarm", restored=True)["mode"] == "armed_away"
    second.events.wait_for("storage_failing")
    assert (send_command(second, "disarm"), send_command(second, "arm_home")) == ("disarmed", "arming")
    (disk / "filler").unlink()
    second.events.wait_for("storage_ok")
    assert second.terminate(signal.SIGTERM)[0] == 0
    assert list(read_history(disk / "state")) == first.events + second.events


def test_alerts_are_delivered_on_full_disk_without_reserve(small_disk, start_monitor, auto_close, udp):
    disk, fill_disk = small_disk
    webhook = auto_close(WebhookServer())
    monitor = start_monitor(
        udp, state_dir=disk / "state", webhook={"url": webhook.url}, alarm={"exit_delay_s": 0}
    )
    (disk / "state/reserve").unlink()
    for action in ("arm_away", "disarm") * 10:
        fill_disk()
        monitor.command(action)
    wait_until(lambda: len(webhook.accepted_events) == 21, lambda: webhook.accepted_events)
    assert "storage_failing" in [event["type"] for event in webhook.accepted_events]
    (disk / "filler").unlink()
    monitor.events.wait_for("storage_ok")
    assert len(list(read_history(disk / "state", types=["alarm"]))) == 20


def test_recording_stays_readable_after_disk_fills(small_disk, auto_close, udp, port):
    disk, fill_disk = small_disk
    fill_disk(spare_bytes=16384)
    auto_close(UdpNode(port))
    with pytest.raises(InputError, match=r"No space left on device; .* is readable"):
        record(udp, disk / "walk.pcap", duration_s=60)
    assert len(read(disk / "walk.pcap")[0]) > 50
