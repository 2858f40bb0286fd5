"""Grouping packets into comparable links: clocks, antenna order, frame bandwidth and gain."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io import samples
from tests.io.samples import (
    HT20,
    HT40,
    LEGACY,
    SAMPLES,
    VHT80,
    encode_intel_record,
    encode_nexmon_payload,
    make_csi,
)
from wavesight.core.errors import InputError
from wavesight.io.gain import correct_gain
from wavesight.io.links import group_rows

CSI = make_csi(3, 1, 30)[0]
WRAP_US = 2**32


def encode_intel_log(times_us):
    record = encode_intel_record(CSI, 0)
    return b"".join(record[:3] + struct.pack("<I", time_us) + record[7:] for time_us in times_us)


@pytest.mark.parametrize(
    ("stored_us", "expected_us", "repair"),
    [
        ([WRAP_US - 20, WRAP_US - 10, 0, 10], [0, 10, 20, 30], "wraps"),
        ([9_000_000, 9_000_010, 500, 510], [0, 10, 10, 20], "resets"),
        ([9_000_000, 9_000_010, 900_002, 9_000_030], [0, 10, 10, 30], "glitches"),
        ([9_000_000, 9_000_010, 90, 100, 9_000_040], [0, 10, 10, 20, 40], "glitches"),
        ([9_000_000, 9_000_010, 909_000_020, 9_000_030], [0, 10, 10, 30], "glitches"),
        ([10, 30, 20, 40], [0, 20, 20, 30], "glitches"),
        ([0, 10, 60_000_000, 60_000_010, 99_000_000], [0, 10, 60_000_000, 60_000_010, 99_000_000], None),
    ],
)
def test_clock_fault_is_repaired_and_counted(stored_us, expected_us, repair, read_content):
    capture = read_content(encode_intel_log(stored_us))
    np.testing.assert_allclose((capture[0].time_s - capture[0].time_s[0]) * 1e6, expected_us, atol=1e-3)
    assert capture.repairs == ({f"clock {repair}": 1} if repair else {})


@given(
    st.lists(st.sampled_from([10_000] * 4 + [0, -5000, -9_000_000, 9_000_000, WRAP_US - 7]), max_size=60),
    st.integers(99, 900),
)
def test_clock_repair_is_independent_of_block_size(write_capture, assert_chunks_match, steps_us, block_bytes):
    stored_us = np.cumsum([WRAP_US - 500_000, *[10_000] * 30, *steps_us]) % WRAP_US
    assert_chunks_match(write_capture(encode_intel_log(stored_us.tolist())), block_bytes)


def test_constant_clock_falls_back_to_rate_option(read_content):
    constant_clock_log = encode_intel_log([4] * 11)
    assert "--rate-hz" in read_content(constant_clock_log)[0].notes[0]
    (link,) = read_content(constant_clock_log, rate_hz=50)
    assert (link.duration_s, "50 packets a second" in link.notes[0]) == (pytest.approx(0.2), True)
    assert read_content(SAMPLES["intel"].content, rate_hz=50)[0].rate_hz == pytest.approx(100)
    with pytest.raises(InputError, match="positive"):
        read_content(constant_clock_log, rate_hz=0)


def test_antenna_subsets_are_sorted_into_separate_links(read_content):
    antenna_orders = [(2, 0), (0, 2), (2, 0), (0, 1)]
    link_ac, link_ab = read_content(
        b"".join(encode_intel_record(CSI, i, antenna_order) for i, antenna_order in enumerate(antenna_orders))
    )
    np.testing.assert_array_equal(link_ac.csi, [CSI[[0, 2]]] * 3)
    np.testing.assert_array_equal(link_ab.csi, [CSI[:2]])
    assert link_ac.rssi_dbm[0] == pytest.approx(30 - 44 - 36)


def encode_nexmon_file(payloads):
    header, records = samples.encode_pcap(
        (i, samples.encode_ip_packet(payload)) for i, payload in enumerate(payloads)
    )
    return header + b"".join(records)


def shift_tones(tones, *centers):
    return [k + center for center in centers for k in tones]


@pytest.mark.parametrize(
    ("bins", "tones"),
    [
        (64, LEGACY),
        (64, HT20),
        (128, shift_tones(HT20, 32)),
        (128, shift_tones(LEGACY, -32, 32)),
        (128, HT40),
        (256, shift_tones(LEGACY, -96)),
        (256, shift_tones(HT20, 32)),
        (256, shift_tones(LEGACY, 32, 96)),
        (256, shift_tones(HT40, -64)),
        (256, shift_tones(LEGACY, -96, -32, 32, 96)),
        (256, VHT80),
    ],
)
def test_nexmon_selects_tones_occupied_by_frame(bins, tones, read_content):
    csi = 10 * make_csi(1, 1, len(tones))[0, 0, 0]
    spectrum = make_csi(1, 1, bins, low=0, high=60)[0, 0, 0]
    spectrum[[0, bins // 2 - 1, bins // 2, bins // 2 + 1]] = 30000
    spectrum[tones] = csi
    spectrum[slice(28, 31) if bins == 64 else slice(3)] = 20000
    (link,) = read_content(encode_nexmon_file([encode_nexmon_payload(spectrum, rssi=-60)]))
    is_expected = np.not_equal(tones, 28 if bins == 64 else 2)
    assert link.subcarriers.tolist() == np.array(tones)[is_expected].tolist()
    np.testing.assert_array_equal(link.csi.ravel(), csi[is_expected])
    assert (link.carrier_hz, link.rssi_dbm[0]) == ({64: 2437e6, 128: 5190e6, 256: 5210e6}[bins], -60)


SPECTRUM = samples.map_to_spectrum(make_csi(1, 1, 56, high=60)[0, 0, 0], HT20, 64)


def test_incomplete_nexmon_frame_is_skipped_unless_raw(read_content):
    slots = [*np.ndindex(2, 2), (0, 0), (0, 1), (1, 1), *np.ndindex(2, 2)]
    content = encode_nexmon_file(
        encode_nexmon_payload(SPECTRUM, 0, core, stream, 0x6A) for core, stream in slots
    )
    capture = read_content(content)
    assert (capture.packets, capture[0].csi.shape[:3]) == (11, (2, 2, 2))
    assert capture.skipped == {"incomplete frames": 1}
    assert sum(np.count_nonzero(link.csi.any(axis=-1)) for link in read_content(content, raw=True)) == 11


def test_chip_and_swap_iq_options_override_nexmon_decoding(read_content):
    payload, tones = encode_nexmon_payload(SPECTRUM, chip=0x6A), samples.mirror_tones(1, 28, (7, 21))
    content = encode_nexmon_file([payload[:16] + b"\x65\0" + payload[18:]])
    np.testing.assert_array_equal(read_content(content, chip="4366c0")[0].csi.ravel(), SPECTRUM[tones])
    swapped = read_content(content, chip="4366c0", swap_iq=True)[0].csi.ravel()
    np.testing.assert_array_equal(swapped, SPECTRUM[tones].imag + 1j * SPECTRUM[tones].real)
    with pytest.raises(InputError, match="43455c0"):
        read_content(content, chip="bcm")


def test_non_csi_traffic_in_pcap_is_counted_by_reason(read_content):
    valid_packet = samples.encode_ip_packet(encode_nexmon_payload(SPECTRUM))
    packets = [
        samples.encode_ip_packet(b"hello"),
        samples.encode_ip_packet(b"x", protocol=6),
        valid_packet[:100],
        valid_packet,
    ]
    header, records = samples.encode_pcap(enumerate(packets))
    capture = read_content(header + b"".join(records))
    assert capture.packets == 1
    assert capture.skipped == {
        "datagrams without CSI": 1,
        "other traffic": 1,
        "packets cut by the capture length": 1,
    }


def test_links_beyond_limit_are_counted_as_skipped(read_content):
    payload = encode_nexmon_payload(SPECTRUM)
    capture = read_content(
        encode_nexmon_file(payload[:4] + i.to_bytes(6, "big") + payload[10:] for i in range(4100))
    )
    assert (len(capture), sum(capture.skipped.values())) == (4096, 4)


def test_gain_correction_scales_power_to_rssi(read_content):
    (link,) = read_content(SAMPLES["esp32 tool"].content, rssi_gain=True)
    np.testing.assert_allclose(10 * np.log10((np.abs(link.csi) ** 2).sum(axis=(1, 2, 3))), -52, atol=1e-3)
    np.testing.assert_allclose(np.angle(link.csi), np.angle(SAMPLES["esp32 tool"].csi), atol=1e-5)
    content_without_rssi = SAMPLES["espectre"].content
    assert read_content(content_without_rssi, rssi_gain=True).skipped == {
        "packets with no RSSI to correct their gain": 12
    }
    with pytest.raises(InputError, match="no RSSI"):
        correct_gain(read_content(content_without_rssi)[0])


@given(st.integers(0, 99), st.sampled_from([2, 2000]))
def test_group_rows_is_exact_and_stable(seed, distinct_count):
    first, second = np.random.default_rng(seed).integers(0, distinct_count, (2, 1500))
    expected = {}
    for row, key in enumerate(zip(first.tolist(), [7] * 1500, second.tolist(), strict=True)):
        expected.setdefault(key, []).append(row)
    assert {tuple(key): rows.tolist() for key, rows in group_rows([first, 7, second], 1500)} == expected
