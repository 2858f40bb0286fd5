"""The variants of RuView's datagrams and of ESPectre's recordings."""

import json
import struct

import numpy as np
import pytest

from tests.io import samples
from tests.io.samples import LEGACY, MAC, MAC_TEXT, PACKET_COUNT, TIMES_US
from wavesight.io.live import DatagramDecoder

CSI, BUFFERS = samples.make_driver_buffers()


def decode_datagram(payload):
    return DatagramDecoder().feed([payload], ["192.0.2.1"], [0.0])


def test_ruview_12_bit_words_are_sign_extended_in_datagrams_and_recordings(read_content):
    numbers = np.arange(-26, 26) * 70
    buffer = np.append(numbers & 0xFFF, 0).astype("<u2").tobytes()
    recording = read_content(json.dumps({"timestamp": 1.0, "iq_hex": buffer.hex()}))
    for (link,) in (decode_datagram(samples.encode_ruview_payload(buffer)), recording):
        np.testing.assert_array_equal(link.csi.ravel(), numbers[1::2] + 1j * numbers[::2])


@pytest.mark.parametrize("suffix", [b"", b"C5L8\1\x08\1\1\1\1\0\x14\1\0\x6a\0"])
def test_ruview_8_bit_legacy_field_with_small_positive_values_stays_8_bit(suffix):
    spectrum = np.full(53, 9 + 4j) * (np.arange(53) != 26)
    buffer = samples.interleave_parts(spectrum, "i1", imaginary_first=True)
    (link,) = decode_datagram(samples.encode_ruview_payload(buffer) + suffix)
    assert (link.subcarriers.tolist(), set(link.csi.ravel())) == (LEGACY, {9 + 4j})


@pytest.mark.parametrize(("magic", "extension"), [(0xC5110008, MAC), (0xC511000A, MAC + b"\7\0")])
def test_ruview_frame_with_address_is_identified_by_transmitter_and_node(magic, extension):
    payload = samples.encode_ruview_payload(BUFFERS[0])
    (link,) = decode_datagram(struct.pack("<I", magic) + payload[4:20] + extension + payload[20:])
    np.testing.assert_array_equal(link.csi, CSI[:1])
    assert link.id == f"{MAC_TEXT}@node-3/ht20-2437MHz"


@pytest.mark.parametrize("magic", [0xC5110002, 0xC5110006, 0xC511000A, 0xC511A110, 0xC5118100])
def test_ruview_status_message_is_not_counted_as_damage(magic):
    assert decode_datagram(struct.pack("<I", magic) + bytes(28)).skipped == {"status messages": 1}


@pytest.mark.parametrize("has_radio_clock", [True, False])
def test_espectre_3_recording_has_device_times_rssi_and_carrier(has_radio_clock, read_content):
    offsets_us = np.arange(PACKET_COUNT) ** 2 * 1000
    radio_us = (2**32 - 50_000 + offsets_us).astype(np.uint32) * has_radio_clock
    ticks_us = np.array(TIMES_US if has_radio_clock else 2**33 + offsets_us, np.uint64)
    rssi_dbm, channel = np.arange(-60, -48, dtype=np.int16), np.full(PACKET_COUNT, 6, np.uint8)
    arrays = {
        "wifi_rx_ts_us": radio_us,
        "device_ticks_us": ticks_us,
        "rssi_dbm": rssi_dbm,
        "channel": channel,
    }
    (link,) = read_content(samples.encode_npz(csi_data=BUFFERS, chip="s3", duration_ms=9.0, **arrays))
    np.testing.assert_allclose(link.time_s - link.time_s[0], offsets_us / 1e6, atol=1e-9)
    assert (link.rssi_dbm.tolist(), link.carrier_hz, link.notes) == (rssi_dbm.tolist(), 2437e6, ())
