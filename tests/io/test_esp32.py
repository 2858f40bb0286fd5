"""ESP32 logs: each buffer layout in Espressif's tables, and the text variants that users produce."""

import base64
import csv
import io
import re

import numpy as np
import pytest

from tests.io.samples import (
    ESP_HEADER,
    HT20,
    HT40,
    LEGACY,
    SAMPLES,
    TIMES_US,
    encode_esp32_line,
    mirror_tones,
)
from wavesight.core.errors import InputError

CLEAN_SAMPLE = SAMPLES["esp32 esp-csi"]
CLEAN_TEXT = CLEAN_SAMPLE.content.decode()
HE20 = mirror_tones(2, 122)


def make_indexed_buffer(bins, *ranges):
    """Return a buffer with 1000 + position + 1j at the positions in `ranges`, and zeros elsewhere."""
    buffer = np.zeros(bins, complex)
    for first, last in ranges:
        buffer[first : last + 1] = 1000 + np.arange(first, last + 1) + 1j
    return buffer


@pytest.mark.parametrize(
    ("bins", "frame", "expected_ranges", "other_ranges", "tones"),
    [
        (64, {}, [(38, 63), (1, 26)], [], LEGACY),
        (64, {"first_word": 1}, [(38, 63), (2, 26)], [(0, 1)], [k for k in LEGACY if k != 1]),
        (64, {"ht": 1}, [(36, 63), (1, 28)], [], HT20),
        (64, {"ht": 1}, [(38, 63), (1, 26)], [(27, 27), (37, 37)], LEGACY),
        (128, {"ht": 1}, [(100, 127), (65, 92)], [(38, 63), (1, 26)], HT20),
        (192, {"ht": 1, "stbc": 1}, [(100, 127), (65, 92)], [(0, 63), (128, 191)], HT20),
        (64, {"secondary": 2}, [(6, 31), (33, 58)], [], LEGACY),
        (128, {"ht": 1, "secondary": 1}, [(66, 93), (95, 122)], [(6, 58)], HT20),
        (190, {"ht": 1, "stbc": 1, "secondary": 1}, [(66, 93), (95, 122)], [(6, 58), (128, 184)], HT20),
        (192, {"ht": 1, "wide": 1, "secondary": 1}, [(134, 190), (66, 122)], [(0, 191)], HT40),
        (306, {"ht": 1, "wide": 1, "stbc": 1, "secondary": 2}, [(127, 183), (66, 122)], [(187, 304)], HT40),
        (64, {"dialect": "c6"}, [(6, 31), (33, 58)], [], LEGACY),
        (64, {"dialect": "c6"}, [(4, 31), (33, 60)], [], HT20),
        (128, {"dialect": "c6"}, [(4, 31), (33, 60)], [(68, 95), (97, 124)], HT20),
        (128, {"dialect": "c6"}, [(6, 62), (66, 122)], [], HT40),
        (256, {"dialect": "c6"}, [(6, 62), (66, 122)], [(134, 190), (194, 250)], HT40),
        (256, {"dialect": "c6"}, [(6, 126), (130, 250)], [], HE20),
        (57, {"dialect": "c6"}, [(0, 27), (29, 56)], [], HT20),
        (114, {"dialect": "c6"}, [(0, 27), (29, 56)], [(57, 113)], HT20),
        (117, {"dialect": "c6"}, [(0, 56), (60, 116)], [], HT40),
        (234, {"dialect": "c6"}, [(0, 56), (60, 116)], [(117, 233)], HT40),
        (245, {"dialect": "c6"}, [(0, 120), (124, 244)], [], HE20),
        (52, {"dialect": "radar"}, [(0, 51)], [], LEGACY),
        (52, {"dialect": "radar"}, [(26, 51), (1, 25)], [], [k for k in LEGACY if k != 1]),
    ],
)
def test_buffer_type_selects_documented_positions(
    bins, frame, expected_ranges, other_ranges, tones, read_content
):
    line = encode_esp32_line(make_indexed_buffer(bins, *expected_ranges, *other_ranges), 1, **frame)
    (link,) = read_content(line)
    positions = [position for first, last in expected_ranges for position in range(first, last + 1)]
    assert (link.csi.ravel() - 1000 - 1j).tolist() == positions
    assert link.subcarriers.tolist() == tones
    assert read_content(line, raw=True)[0].csi.shape == (1, 1, 1, bins)


def test_c5_forced_legacy_field_is_decoded_as_12_bit(read_content):
    numbers = np.arange(-26, 26) * 70
    stored = np.append(numbers & 0xFFF, 0).astype("<u2").view("i1").tolist()
    for printed_values in (stored, numbers.tolist()):
        (link,) = read_content(encode_esp32_line(printed_values, 1, "c6"))
        np.testing.assert_array_equal(link.csi.ravel(), numbers[1::2] + 1j * numbers[::2])


def test_carrier_is_center_of_selected_field(read_content):
    line = encode_esp32_line(make_indexed_buffer(192, (0, 191)), 1, ht=1, wide=1, secondary=2)
    assert read_content(line)[0].carrier_hz == 2427e6
    assert read_content(line, legacy_ltf=True)[0].carrier_hz == 2437e6
    assert read_content(line, carrier_hz=5e9)[0].carrier_hz == 2427e6


def test_csi_tool_short_and_amplitude_records_are_decoded(read_content):
    short = encode_esp32_line(
        make_indexed_buffer(64, (6, 58)), 1, "tool", ht=1, wide=1, secondary=1, length=384
    )
    assert read_content(short)[0].subcarriers.tolist() == LEGACY
    assert read_content(short.replace("1 1010 ", "")).skipped == {"records with missing or extra values": 1}
    amplitudes = read_content(encode_esp32_line([12.0416] * 64, 1, "tool", secondary=1, length=128))[0].csi
    assert amplitudes.dtype == np.float32
    np.testing.assert_allclose(amplitudes, np.full((1, 1, 1, 52), 12.0416))
    assert read_content(encode_esp32_line([-1.57] * 64, 1, "tool", length=128)).skipped == {
        "records of phases alone": 1
    }


def test_radar_console_base64_is_decoded(read_content):
    numbers = np.arange(-52, 52, dtype="i1")
    decimal_line = encode_esp32_line(numbers.tolist(), 1, "radar")
    line = decimal_line.partition('"')[0] + base64.b64encode(numbers).decode() + "\r\n"
    np.testing.assert_array_equal(read_content(line)[0].csi.ravel(), numbers[1::2] + 1j * numbers[::2])


def rewrite_csv(transform=lambda row: row, **dialect):
    output = io.StringIO()
    csv.writer(output, **dialect).writerows(transform(row) for row in csv.reader(io.StringIO(CLEAN_TEXT)))
    return output.getvalue()


TEXT_VARIANTS = {
    "crlf": CLEAN_TEXT.replace("\n", "\r\n"),
    "cr": CLEAN_TEXT.replace("\n", "\r"),
    "no last line end": CLEAN_TEXT.rstrip(),
    "no line ends": CLEAN_TEXT.removeprefix(ESP_HEADER).replace("\n", ""),
    "no header": CLEAN_TEXT.removeprefix(ESP_HEADER),
    "lower case": CLEAN_TEXT.lower(),
    "upper case": CLEAN_TEXT.upper(),
    "title": "Küche, 3 March\n\n" + CLEAN_TEXT,
    "blank rows": CLEAN_TEXT.replace("\n", "\n,,,\n\n"),
    "spaces": CLEAN_TEXT.replace(",", " , "),
    "host time before": CLEAN_TEXT.replace("CSI_DATA", "143.248;CSI_DATA"),
    "terminal prefix": CLEAN_TEXT.replace("CSI_DATA", "\x1b[0m12:00:01.123 -> CSI_DATA"),
    "host time after": CLEAN_TEXT.replace('"\n', '",1612345678.9\n'),
    "long boot": b"\xff\0\x81rst:0x1 (POWERON)\n"
    + b"\x1b[0;32mI (123) wifi: up\x1b[0m\n" * 9000
    + CLEAN_SAMPLE.content,
    "semicolons": rewrite_csv(delimiter=";"),
    "semicolons everywhere": CLEAN_TEXT.replace(",", ";"),
    "tabs": rewrite_csv(delimiter="\t"),
    "all quoted": rewrite_csv(quoting=csv.QUOTE_ALL),
    "one cell a line": "".join('"' + line.replace('"', '""') + '"\n' for line in CLEAN_TEXT.splitlines()),
    "index column": rewrite_csv(lambda row: ["0", *row, "", ""]),
    "extra column": rewrite_csv(lambda row: [*row[:4], "label" if row[0] == "type" else "7", *row[4:]]),
    "columns dropped": rewrite_csv(lambda row: [row[i] for i in (0, 2, 3, 16, 18, 24)]),
    "floats": rewrite_csv(lambda row: [f"{cell}.0" if cell.lstrip("-").isdigit() else cell for cell in row]),
    "reversed columns": rewrite_csv(lambda row: row[::-1]),
    "no brackets": CLEAN_TEXT.replace("[", "").replace("]", ""),
    "no brackets or header": re.sub(r"[][]", "", CLEAN_TEXT.removeprefix(ESP_HEADER)),
    "no brackets or quotes": re.sub(r'[]["]', "", CLEAN_TEXT),
    "no brackets, quotes or header": re.sub(r'[]["]', "", CLEAN_TEXT.removeprefix(ESP_HEADER)),
    "exponents": rewrite_csv(lambda row: [f"{int(cell):.6E}" if cell.isdigit() else cell for cell in row]),
    "unicode minus": CLEAN_TEXT.replace("-", "\N{MINUS SIGN}"),
    "unicode minus in utf-16": CLEAN_TEXT.replace("-", "\N{MINUS SIGN}").encode("utf-16"),
    "nul tail": CLEAN_SAMPLE.content + bytes(9000),
    **{f"wrapped at {width}": re.sub(f"(.{{{width}}})(?=.)", "\\1\r\n", CLEAN_TEXT) for width in (80, 121)},
    **{name: CLEAN_TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
}


@pytest.mark.parametrize("content", TEXT_VARIANTS.values(), ids=TEXT_VARIANTS)
def test_text_variant_equals_clean_log(content, read_content, write_capture, assert_chunks_match):
    (link,) = read_content(content)
    np.testing.assert_array_equal(link.csi, CLEAN_SAMPLE.csi)
    assert link.time_s.tolist() == [time_us / 1e6 for time_us in TIMES_US]
    assert (link.carrier_hz, link.rssi_dbm[0]) == (2437e6, -52)
    assert_chunks_match(write_capture(content), 4001)


def test_ambiguous_log_is_rejected_with_cause(read_content):
    with pytest.raises(InputError, match="backward in time"):
        read_content(b"".join(CLEAN_SAMPLE.records[::-1]))
    with pytest.raises(InputError, match=r"rounded to 5\.01E\+06.*--rate-hz"):
        read_content(
            rewrite_csv(lambda row: [*row[:18], "5.01E+06" if row[1] == "9" else row[18], *row[19:]])
        )
    # Thousands separators split the clock into three columns, none of which may be taken for it.
    grouped = re.sub(r",5(\d{3})000,", r",5,\1,000,", CLEAN_TEXT.removeprefix(ESP_HEADER))
    assert "--rate-hz" in read_content(grouped)[0].notes[-1]


def test_log_with_unknown_columns_and_no_header_is_read_by_structure(read_content):
    (link,) = read_content(CLEAN_TEXT.removeprefix(ESP_HEADER).replace(",-95,0,6,", ",6,"))
    np.testing.assert_array_equal(link.csi, CLEAN_SAMPLE.csi)
    assert link.time_s.tolist() == [time_us / 1e6 for time_us in TIMES_US]
    assert "column 17" in link.notes[-1]


def test_wrapped_log_with_trimmed_spaces_equals_clean_log(read_content):
    sample = SAMPLES["esp32 tool"]
    wrapped = re.sub(rb"(.{80})(?=.)", b"\\1\n", sample.content).replace(b" \n", b"\n")
    np.testing.assert_array_equal(read_content(wrapped)[0].csi, sample.csi)


def test_csi_tool_integer_amplitudes_are_distinguished_from_positive_pairs(read_content):
    frame = {"dialect": "tool", "ht": 1, "length": 256}
    amplitudes = make_indexed_buffer(128, (1, 26), (38, 63), (65, 92), (100, 127)).real.astype(int)
    (link,) = read_content(encode_esp32_line(amplitudes.tolist(), 1, **frame))
    assert link.csi.ravel().tolist() == [*range(1100, 1128), *range(1065, 1093)]
    (link,) = read_content(encode_esp32_line(make_indexed_buffer(64, (1, 26), (38, 63)), 1, **frame))
    assert link.csi[0, 0, 0, 0] == 1038 + 1j
    phases = np.sign(amplitudes) * np.resize([-3, 1, 2], 128)
    assert read_content(encode_esp32_line(phases.tolist(), 1, **frame)).skipped == {
        "records of phases alone": 1
    }


def test_signed_clock_is_continuous_across_zero_and_overflow(read_content):
    buffer = make_indexed_buffer(64, (1, 26), (38, 63))
    for timestamps_us in ([2**31 - 5000, -(2**31) + 5000], [-5000, 5000]):
        assert read_content(
            "".join(encode_esp32_line(buffer, timestamp_us) for timestamp_us in timestamps_us)
        ).duration_s == pytest.approx(0.01)


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "Room 1\n\n" + text.upper().replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: (
            "\ufeff" + "".join('"' + line.replace(",", '","') + '"\n,,\n' for line in text.splitlines())
        ),
    ],
)
def test_amplitude_table_variant_equals_clean_table(transform, read_content):
    (link,) = read_content(transform(SAMPLES["table"].content.decode()))
    np.testing.assert_array_equal(link.csi, SAMPLES["table"].csi)
    assert link.duration_s == pytest.approx(0.11)


def test_rounded_or_missing_clock_requires_rate(read_content):
    text = SAMPLES["table"].content.decode()
    rounded = re.sub(r"a1,\d+", "a1,1.78E+15", text)
    with pytest.raises(InputError, match=r"rounded.*--rate-hz"):
        read_content(rounded)
    assert "--rate-hz" in read_content(text.replace("timestamp_us", "other"))[0].notes[-1]
    for content in (rounded, text.replace("timestamp_us", "other")):
        assert read_content(content, rate_hz=10).duration_s == pytest.approx(1.1)
