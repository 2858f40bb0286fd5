"""The serial and datagram decoders return the same results as `read`."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io import samples
from tests.io.samples import HT20, MAC_TEXT, SAMPLES
from wavesight.io.formats import pcap
from wavesight.io.live import DatagramDecoder, SerialDecoder

CSI, BUFFERS = samples.make_driver_buffers()


@given(st.integers(1, 3000))
def test_serial_decoding_is_independent_of_read_size(size):
    sample, decoder = SAMPLES["esp32 esp-csi"], SerialDecoder()
    content, size = sample.content, max(size, 40)
    links = [
        link
        for offset in range(0, len(content), size)
        for link in decoder.feed(content[offset : offset + size])
    ]
    np.testing.assert_array_equal(np.concatenate([link.csi for link in links]), sample.csi)
    assert {link.id for link in links} == {f"{MAC_TEXT}/legacy-2437MHz"}
    assert decoder.skipped == {"lines of other text": 1}


def test_reboot_gap_equals_host_arrival_gap():
    content, decoder = SAMPLES["esp32 tool"].content, SerialDecoder()
    (before,), (after,) = decoder.feed(content, 100.0), decoder.feed(b"rst:0x1\n" + content, 103.0)
    assert after.time_s[0] - before.time_s[-1] == pytest.approx(3)


def generate_mixed_traffic():
    """Yield four formats at once, including two Nexmon receivers with interleaved cores."""
    for i, buffer in enumerate(BUFFERS):
        spectrum = samples.map_to_spectrum(CSI[i, 0, 0], HT20, 64)
        payloads = [
            (samples.encode_nexmon_payload(spectrum, i, core), host) for core in (0, 1) for host in (1, 2)
        ]
        payloads += [(samples.encode_espectre_payload(buffer), 3), (samples.encode_ruview_payload(buffer), 4)]
        payloads += [(SAMPLES["feitcsi"].records[i], 5), (b"\2\0\x11\xc5 vitals", 4), (b"", 6)]
        yield from ((payload, f"192.0.2.{host}", 1.7e9 + i / 100) for payload, host in payloads)


@given(st.integers(4, 40))
def test_live_datagrams_equal_recorded_pcap(write_capture, read_content, size):
    traffic, decoder = list(generate_mixed_traffic()), DatagramDecoder()
    captures = [
        decoder.feed(*zip(*traffic[offset : offset + size], strict=True))
        for offset in range(0, len(traffic), size)
    ]
    links = [link for capture in [*captures, decoder.finish()] for link in capture]
    content = pcap.encode_file_header() + b"".join(pcap.encode_record(*datagram) for datagram in traffic)
    recorded = read_content(content)
    names = [f"{MAC_TEXT}@192.0.2.{host}" for host in (1, 2, 5)] + ["192.0.2.3", "node-3"]
    assert [link.id.partition("/")[0] for link in recorded] == names
    for recorded_link in recorded:
        np.testing.assert_array_equal(
            np.concatenate([link.csi for link in links if link.id == recorded_link.id]), recorded_link.csi
        )
        assert len(recorded_link) == len(CSI)
    assert (
        decoder.skipped
        == recorded.skipped
        == {"datagrams without CSI": len(CSI), "status messages": len(CSI)}
    )
    assert [datagram[:2] for datagram in pcap.read_datagrams(write_capture(content))] == [
        sent[:2] for sent in traffic
    ]


def test_spoofed_senders_and_unterminated_lines_use_bounded_memory():
    datagrams, serial, payload = (
        DatagramDecoder(max_links=50),
        SerialDecoder(),
        samples.encode_espectre_payload(BUFFERS[0]),
    )

    def feed_rounds(rounds):
        for index in rounds:
            senders = ["192.0.2.1", *(f"10.0.{index}.{i}" for i in range(40))]
            capture = datagrams.feed([payload] * 41, senders, [float(index)] * 41)
            assert "192.0.2.1/ht20" in {link.id for link in capture}
            serial.feed(b"x" * 100_000)

    feed_rounds(range(3))
    tracemalloc.start()
    feed_rounds(range(3, 30))
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 1e6
