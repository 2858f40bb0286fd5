"""Tables and JSON records as users' scripts write them: every encoding, clock and column order."""

import base64
import csv
import io
import json
import tracemalloc
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io import samples
from tests.io.samples import HT20, MAC_TEXT, PACKET_COUNT, TIMES_US, join_values
from wavesight.core.errors import InputError
from wavesight.io.reader import read_chunks
from wavesight.io.summary import info

CSI, BUFFERS = samples.make_driver_buffers()
UNIX_S = 1_780_000_000


def get_spectrum(buffer):
    return buffer[1::2] + 1j * buffer[::2]


def number_columns(name_template, values, first=0):
    return {name_template.format(index): value for index, value in enumerate(values.tolist(), first)}


BUFFER_ENCODINGS = {
    "list": lambda buffer: {"csi": buffer.tolist()},
    "list under a neutral name": lambda buffer: {"payload": buffer.tolist()},
    "commas": lambda buffer: {"CSI Data": join_values(buffer)},
    "spaces": lambda buffer: {"data": join_values(buffer, " ")},
    "semicolons": lambda buffer: {"data": join_values(buffer, ";")},
    "numpy text": lambda buffer: {"csi": str(buffer)},
    "numpy scalars": lambda buffer: {"csi": str(list(buffer))},
    "floats": lambda buffer: {"csi_raw": buffer.astype(float).tolist()},
    "unsigned": lambda buffer: {"csi": buffer.view("u1").tolist()},
    "pairs": lambda buffer: {"iq": buffer.reshape(-1, 2).tolist()},
    "complex list": lambda buffer: {"csi": str(get_spectrum(buffer).tolist())},
    "hex": lambda buffer: {"raw": bytes(buffer).hex()},
    "hex of int16": lambda buffer: {"raw": buffer.astype("<i2").tobytes().hex()},
    "spaced hex": lambda buffer: {"raw": bytes(buffer).hex(" ")},
    "base64": lambda buffer: {"csi_b64": base64.b64encode(buffer).decode()},
    "two lists": lambda buffer: {"csi_real": buffer[1::2].tolist(), "csi_imag": buffer[::2].tolist()},
    "derived lists too": lambda buffer: {
        "amplitude": np.abs(get_spectrum(buffer)).tolist(),
        "phase": np.angle(get_spectrum(buffer)).tolist(),
        "data": buffer.tolist(),
    },
    "numbered": lambda buffer: number_columns("csi_{}", buffer),
    "numbered from 1": lambda buffer: number_columns("V{}", buffer, 1),
    "bare numbers": lambda buffer: number_columns("{}", buffer),
    "numbered parts": lambda buffer: (
        number_columns("sc{}_real", buffer[1::2]) | number_columns("sc{}_imag", buffer[::2])
    ),
    "numbered complex": lambda buffer: number_columns("sub{}", get_spectrum(buffer).astype(str)),
}


def format_date(time_us, template):
    return datetime.fromtimestamp(UNIX_S + time_us / 1e6, UTC).strftime(template)


CLOCKS = {
    "named unit": lambda time_us: {"Time (ms)": time_us / 1000},
    "camel case": lambda time_us: {"rxTimeUs": time_us},
    "seconds": lambda time_us: {"t": time_us / 1e6},
    "milliseconds": lambda time_us: {"timestamp": time_us // 1000},
    "microseconds": lambda time_us: {"ts": time_us},
    "microseconds in the Unix range": lambda time_us: {"timestamp": UNIX_S + time_us},
    "unix seconds": lambda time_us: {"received": UNIX_S + time_us / 1e6},
    "unix milliseconds": lambda time_us: {"time": UNIX_S * 1000 + time_us // 1000},
    "unix nanoseconds": lambda time_us: {"time": UNIX_S * 10**9 + time_us * 1000},
    "timeval": lambda time_us: {"tv_sec": UNIX_S + time_us // 10**6, "tv_usec": time_us % 10**6},
    "iso": lambda time_us: {"datetime": format_date(time_us, "%Y-%m-%dT%H:%M:%S.%f+02:00")},
    "local date": lambda time_us: {"date": format_date(time_us, "%d/%m/%Y %I:%M:%S.%f %p")},
    "compact date": lambda time_us: {"time": format_date(time_us, "%Y%m%d_%H%M%S_%f")},
    "time of day": lambda time_us: {"time": format_date(time_us, "%H:%M:%S.%f")},
    "coarse and fine": lambda time_us: {"timestamp": format_date(time_us, "%F %T"), "micros": time_us},
}


def encode_csv(records, header=True, **dialect):
    output = io.StringIO()
    rows = [record.values() for record in records]
    csv.writer(output, **dialect).writerows([records[0], *rows] if header else rows)
    return output.getvalue()


def encode_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


CONTAINERS = {
    "csv": encode_csv,
    "semicolons": lambda records: encode_csv(records, delimiter=";"),
    "tabs in utf-16": lambda records: encode_csv(records, delimiter="\t").encode("utf-16"),
    "quoted with a title": lambda records: (
        "\ufeffRoom 1, day 2\n\n" + encode_csv(records, quoting=csv.QUOTE_ALL)
    ),
    "json lines": encode_json_lines,
    "json lines with a nul tail": lambda records: encode_json_lines(records) + "\0" * 5000,
    "indented json": lambda records: json.dumps(records, indent=2),
    "json document": lambda records: json.dumps({"room": "a", "frames": records}),
    "python dictionaries": lambda records: "".join(f"INFO {record}\n" for record in records),
}


def make_records(encode_buffer=BUFFER_ENCODINGS["list"], encode_time=CLOCKS["named unit"]):
    return [
        {
            "seq": index,
            **encode_time(time_us),
            "src_mac": MAC_TEXT,
            "RSSI": -50,
            **encode_buffer(buffer),
            "label": "a b",
        }
        for index, (time_us, buffer) in enumerate(zip(TIMES_US, BUFFERS, strict=True))
    ]


def assert_equals_source(capture):
    (link,) = capture
    np.testing.assert_array_equal(link.csi, CSI)
    np.testing.assert_allclose(link.time_s - link.time_s[0], np.arange(PACKET_COUNT) / 100, atol=1e-6)
    assert (link.subcarriers.tolist(), link.id, link.rssi_dbm[0]) == (HT20, f"{MAC_TEXT}/ht20", -50)


@pytest.mark.parametrize("container", ["csv", "json lines"])
@pytest.mark.parametrize("encoding", BUFFER_ENCODINGS)
def test_buffer_encoding_is_detected(encoding, container, read_content):
    assert_equals_source(read_content(CONTAINERS[container](make_records(BUFFER_ENCODINGS[encoding]))))


@pytest.mark.parametrize("clock", CLOCKS)
def test_clock_and_unit_are_detected(clock, read_content):
    assert_equals_source(read_content(encode_csv(make_records(encode_time=CLOCKS[clock]))))


@pytest.mark.parametrize("encoding", ["list", "spaces", "base64", "numbered"])
@pytest.mark.parametrize("clock", ["microseconds", "unix seconds", "iso"])
def test_table_without_header_is_read(encoding, clock, read_content):
    assert_equals_source(
        read_content(encode_csv(make_records(BUFFER_ENCODINGS[encoding], CLOCKS[clock]), False))
    )


@settings(max_examples=25)
@given(
    encoding=st.sampled_from(list(BUFFER_ENCODINGS)),
    clock=st.sampled_from(list(CLOCKS)),
    container=st.sampled_from(list(CONTAINERS)),
    rotation=st.integers(0, 4),
    block_bytes=st.integers(2000, 9000),
)
def test_result_is_independent_of_container_column_order_and_block_size(
    read_content, write_capture, assert_chunks_match, encoding, clock, container, rotation, block_bytes
):
    records = [list(record.items()) for record in make_records(BUFFER_ENCODINGS[encoding], CLOCKS[clock])]
    content = CONTAINERS[container]([dict(items[rotation:] + items[:rotation]) for items in records])
    assert_equals_source(read_content(content))
    assert_chunks_match(write_capture(content), block_bytes)


@pytest.mark.parametrize("name", ["amp", "subcarrier_{}", "{}"])
def test_amplitudes_are_detected_under_any_name(name, read_content):
    def encode_buffer(buffer):
        amplitudes = np.abs(get_spectrum(buffer)).round()
        return number_columns(name, amplitudes) if "{" in name else {name: amplitudes.tolist()}

    (link,) = read_content(encode_csv(make_records(encode_buffer)))
    np.testing.assert_array_equal(link.csi, np.abs(CSI).round())


def test_buffers_of_several_lengths_under_one_header_name_form_separate_links(read_content):
    lines = [
        f"{time_us},{join_values(np.tile(buffer, 1 + index % 2))},sit\n"
        for index, (time_us, buffer) in enumerate(zip(TIMES_US, BUFFERS, strict=True))
    ]
    capture = read_content("time_us,csi,label\n" + "".join(lines), raw=True)
    assert sorted(link.csi.shape for link in capture) == [(6, 1, 1, 64), (6, 1, 1, 128)]


def test_line_saved_as_one_quoted_cell_is_split(read_content):
    lines = [{"line": line} for line in encode_csv(make_records()).splitlines()]
    assert_equals_source(read_content(encode_csv(lines, header=False)))


def test_numbered_columns_of_several_antennas_form_the_rx_axis(read_content):
    amplitudes = np.abs(samples.make_csi(3, 1, 30)).round()
    records = [
        {"time_s": index / 100}
        | {f"ant{rx}_amp{tone}": packet[rx, 0, tone] for tone in range(30) for rx in range(3)}
        for index, packet in enumerate(amplitudes)
    ]
    np.testing.assert_array_equal(read_content(encode_csv(records))[0].csi, amplitudes)


def test_row_that_lost_values_is_skipped(read_content):
    records = make_records()
    del records[4]["csi"][20:22]
    capture = read_content(encode_csv(records))
    assert (capture.packets, capture.skipped) == (11, {"records with missing or extra values": 1})


@pytest.mark.parametrize(("key", "prefix"), [("node_id", "node"), ("mac", "tx")])
def test_nodes_with_separate_clocks_are_aligned(key, prefix, read_content):
    records = [
        {"ts_us": time_us + offset_us, key: node, "csi": buffer.tolist()}
        for time_us, buffer in zip(TIMES_US, BUFFERS, strict=True)
        for node, offset_us in ((1, 900_000_000), (2, 0))
    ]
    capture = read_content(encode_json_lines(records))
    assert ([link.id for link in capture], capture.repairs) == ([f"{prefix}-1/ht20", f"{prefix}-2/ht20"], {})
    for link in capture:
        np.testing.assert_allclose(link.time_s, 900 + np.divide(TIMES_US, 1e6))


@pytest.mark.parametrize(
    "format_time", [lambda time_s: time_s, lambda time_s: format_date(time_s * 1e6, "%F %T")]
)
def test_whole_second_timestamps_are_spread(format_time, read_content, write_capture, assert_chunks_match):
    time_s = np.arange(13, 71) / 20
    content = encode_csv([{"time": format_time(int(value)), "csi": BUFFERS[0].tolist()} for value in time_s])
    (link,) = read_content(content)
    np.testing.assert_allclose(link.time_s % 10, time_s, atol=1e-6)
    assert "spread" in link.notes[-1]
    assert_chunks_match(write_capture(content), 3000)


def test_ambiguous_time_unit_is_rejected_until_rate_is_given(read_content):
    content = encode_csv(make_records(encode_time=lambda time_us: {"timestamp": time_us // 10}))
    with pytest.raises(InputError, match=r"unit of `timestamp` is ambiguous.*--rate-hz"):
        read_content(content)
    assert read_content(content, rate_hz=1).duration_s == pytest.approx(11)
    assert read_content(content, rate_hz=800).duration_s == pytest.approx(0.011)


def test_clock_with_thousands_separators_is_rejected_with_cause(read_content):
    with pytest.raises(InputError, match="time_us '5,110,000' is not a time"):
        read_content(encode_csv(make_records(encode_time=lambda time_us: {"time_us": f"{time_us:,}"})))


def test_line_break_in_label_loses_no_packet(read_content):
    records = [{"label": "sit", "time_us": time_us, "data": join_values(BUFFERS[0])} for time_us in TIMES_US]
    records[3]["label"] = "sit\ndown"
    assert read_content(encode_csv(records)).packets == PACKET_COUNT


def test_phases_are_rejected_with_cause(read_content):
    with pytest.raises(InputError, match="phases or decibels"):
        read_content(
            encode_csv(make_records(lambda buffer: {"csi": np.angle(get_spectrum(buffer)).tolist()}))
        )


RNG = np.random.default_rng(0)
OTHER_DATA = {
    "embeddings": lambda: {"embedding": RNG.normal(size=128).tolist()},
    "pixels": lambda: number_columns("pixel{}", RNG.integers(0, 17, 64) * RNG.integers(0, 2, 64)),
    "features": lambda: number_columns("{}", RNG.random(64)),
    "samples": lambda: {"data": RNG.integers(-99, 99, 128).tolist()},
    "digests": lambda: {"sha512": RNG.bytes(64).hex(), "key": base64.b64encode(RNG.bytes(128)).decode()},
    "signal levels": lambda: number_columns("rssi_{}", RNG.integers(-90, -30, 52)),
}


@pytest.mark.parametrize(
    "encode", [encode_csv, lambda records: encode_csv(records, False), encode_json_lines]
)
@pytest.mark.parametrize("name", OTHER_DATA)
def test_table_of_other_data_is_rejected(name, encode, read_content):
    with pytest.raises(InputError, match="not a known CSI format"):
        read_content(encode([{"time": index / 100, **OTHER_DATA[name]()} for index in range(30)]))


def test_ruview_server_updates_give_each_frame_once(read_content):
    amplitudes = np.abs([get_spectrum(buffer) for buffer in BUFFERS])[:, :56].round().tolist()
    updates = [
        {
            "type": "sensing_update",
            "timestamp": UNIX_S + index / 20,
            "source": "simulated",
            "nodes": [
                {"node_id": 1, "amplitude": amplitudes[index]},
                {"node_id": 2, "amplitude": amplitudes[index // 3]},
                {"node_id": 3, "amplitude": []},
            ],
            "persons": [{"keypoints": [{"x": 1}]}],
        }
        for index in range(PACKET_COUNT)
    ]
    capture = read_content(encode_json_lines(updates))
    assert [(link.id[:6], len(link), link.simulated) for link in capture] == [
        ("node-1", 12, True),
        ("node-2", 4, True),
    ]


def test_memory_does_not_grow_with_file_size(write_capture):
    def measure_peak_bytes(repeat_count):
        path = write_capture(encode_json_lines(make_records()) * repeat_count)
        tracemalloc.start(1)
        assert list(map(len, read_chunks(path, block_bytes=1 << 16)))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(1000) < 1.5 * measure_peak_bytes(100)


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (samples.SAMPLES["esp32 c6"].records[0][:200] + b"\n", "baud rate"),
        (samples.SAMPLES["esp32 c6"].records[0].replace(b"[0,0,", b"["), "serial line"),
        (
            samples.SAMPLES["picoscenes 9300"].content.replace(b"CSI\0\4", b"CSI\0\x63"),
            "cannot read that version",
        ),
    ],
    ids=["truncated", "lost values", "unknown version"],
)
def test_info_without_readable_packet_names_cause(content, remedy, write_capture):
    with pytest.raises(InputError, match=f"no whole CSI packet.*{remedy}"):
        info(write_capture(content))
