import json
import random
import socket
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.service import UdpNode, send_datagrams, wait_until
from wavesight.core.errors import InputError
from wavesight.io.formats import pcap
from wavesight.io.transports.rate_limiter import DatagramRateLimiter

BUFFER = bytes(range(1, 65)) * 2


def read_feitcsi_records(data):
    content = (data / "formats/feitcsi/ht20.csi").read_bytes()
    size = 272 + struct.unpack_from("<I", content)[0]
    return [content[start : start + size] for start in range(0, len(content) - size + 1, size)]


def test_real_packets_of_four_formats_on_one_port_form_four_links(start_monitor, udp, port, data):
    nexmon = [payload for payload, _, _ in pcap.read_datagrams(data / "formats/nexmon/bcm43455c0-rssi.pcap")]
    nexmon = [payload for payload in nexmon if payload[4:10] == nexmon[0][4:10]][:30]
    espectre = [
        wire.encode_espectre_datagram(row)
        for row in np.load(data / "formats/espectre/s3-baseline.npz")["csi_data"][:30]
    ]
    rows = map(json.loads, (data / "formats/ruview/two-nodes-raw.csi.jsonl").read_text().splitlines())
    buffers = [bytes.fromhex(row["iq_hex"]) for row in rows if row.get("type") == "raw_csi"]
    ruview = [wire.encode_ruview_datagram(7, buffer) for buffer in buffers if len(buffer) == 128][:30]
    feitcsi = read_feitcsi_records(data)[:30]
    monitor = start_monitor(udp)
    for host, payloads in enumerate((nexmon, espectre, ruview, feitcsi), 2):
        send_datagrams(port, payloads, f"127.0.0.{host}", rate_hz=500)
    wait_until(
        lambda: monitor.snapshot()["packets"] >= 119
    )  # Nexmon's last frame may wait for more of its cores.
    monitor.events.wait_for("link_up", 4)
    assert {event["link"] for event in monitor.events.select("link_up")} == {
        nexmon[0][4:10].hex(":") + "@127.0.0.2",
        "127.0.0.3",
        "node-7",
        feitcsi[0][68:74].hex(":") + "@127.0.0.5",
    }


def test_motion_is_reported_within_2_s_and_link_loss_after_5_s(start_monitor, udp, port):
    """Latency is measured in packet arrival times; `benchmarks.monitor` adds the processing delay."""
    monitor, link = start_monitor(udp), wire.simulate_link(5, walk_s=(2.5, 5))
    sent_s = send_datagrams(
        port, [wire.encode_espectre_datagram(row) for row in wire.encode_driver_buffers(link)], rate_hz=100
    )
    onset_s = sent_s[np.searchsorted(link.time_s, 2.5)] - sent_s[0]
    assert -0.1 < monitor.events.wait_for("motion_start")["decided_t"] - onset_s < 2
    lost = monitor.events.wait_for("link_lost")
    assert lost["time"] - sent_s[-1] > 4.9 and lost["reason"] == "no packets for 5 s"
    assert monitor.events.select("motion_end")
    assert not monitor.events.select("tamper")


def test_garbage_datagrams_emit_no_events(start_monitor, udp, port, auto_close):
    monitor, rng = start_monitor(udp), random.Random(0)
    auto_close(UdpNode(port))
    prefixes = [
        b"",
        b"\x11\x11",
        b"SC",
        b"\x01\x00\x11\xc5",
        b"\x02\x00\x11\xc5",
        wire.encode_ruview_datagram(9, BUFFER)[:20],
    ]
    sizes = [0, 1, 3, 17, 100, 1400, 9000]
    garbage = [rng.choice(prefixes) + rng.randbytes(rng.choice(sizes)) for _ in range(1000)]
    send_datagrams(port, [*garbage, bytes(65507)], "127.0.0.9", rate_hz=500)
    wait_until(lambda: monitor.snapshot()["zones"][0]["motion"] is False)
    assert [(event["type"], event["link"]) for event in monitor.events] == [
        ("started", None),
        ("link_up", "node-1"),
    ]


def test_only_allowed_senders_are_accepted(start_monitor, udp, port):
    monitor = start_monitor(udp, senders=["127.0.0.2", "127.0.1.0/24"])
    for node, sender in enumerate(["127.0.0.3", "127.0.0.2", "127.0.1.9"]):
        send_datagrams(port, [wire.encode_ruview_datagram(node, BUFFER)] * 10, sender)
    wait_until(lambda: monitor.snapshot()["packets"] == 20)
    assert {monitor.events.wait_for("link_up", count)["link"] for count in (1, 2)} == {"node-1", "node-2"}


def test_flood_above_rate_limit_is_dropped_and_reported(start_monitor, udp, port, auto_close):
    monitor = start_monitor(udp, max_packets_per_s=1000)
    node = auto_close(UdpNode(port))
    wait_until(lambda: monitor.snapshot()["zones"][0]["motion"] is False)
    sent_s = send_datagrams(port, [b"noise"] * 12000, "127.0.0.9", rate_hz=4000)
    assert "limit of 1000 packets a second" in monitor.events.wait_for("overload")["reason"]
    # The limiter passes a burst of 1000, then the 900 per second that the node does not use.
    expected_drop_count = 12000 - 1000 - 900 * (sent_s[-1] - sent_s[0])
    assert monitor.events.wait_for("overload_end")["dropped"] == pytest.approx(expected_drop_count, abs=1500)
    node.close()
    wait_until(
        lambda: monitor.snapshot()["packets"] > node.sent_count - 45,
        "all but 15 % of the node's packets during the flood",
    )
    assert not monitor.events.select("motion_start")


@given(st.lists(st.integers(1, 400), min_size=1, max_size=30))
def test_rate_limiter_preserves_order_limit_and_known_sender(flood_sizes):
    rate_limiter = DatagramRateLimiter(200)
    rate_limiter.filter_datagrams([(b"", "known", 1.0)], 1.0)
    senders = ["known"] * 20 + [str(i) for i, size in enumerate(flood_sizes) for _ in range(size)]
    random.Random(0).shuffle(senders)
    accepted = rate_limiter.filter_datagrams(
        [(b"", sender, 2 + i / 1e5) for i, sender in enumerate(senders)], 3.0
    )
    assert len(accepted) == min(len(senders), 200)
    assert [sender for _, sender, _ in accepted].count("known") == 20
    assert accepted == sorted(accepted, key=lambda datagram: datagram[2])


def test_feitcsi_receives_measure_and_stop_commands(start_monitor, data):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as feitcsi:
        feitcsi.bind(("127.0.0.1", 0))
        feitcsi.settimeout(60)
        monitor = start_monitor(f"feitcsi://127.0.0.1:{feitcsi.getsockname()[1]}?frequency=5180&format=HT")
        assert feitcsi.recv(1024) == b"stop"
        command, client_address = feitcsi.recvfrom(1024)
        assert command == b"feitcsi --mode measure --frequency 5180 --format HT"
        for record in read_feitcsi_records(data):
            feitcsi.sendto(record, client_address)
        monitor.events.wait_for("link_up")
        monitor.stop()
        assert feitcsi.recv(1024) == b"stop"


def test_port_in_use_raises_input_error(start_monitor, udp, tmp_path):
    start_monitor(udp)
    with pytest.raises(InputError, match="already in use"):
        start_monitor(udp, state_dir=tmp_path / "other")
