"""The contract that every format satisfies. A new format needs one entry in `SAMPLES`."""

import gzip
import lzma
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.samples import PACKET_COUNT, SAMPLES
from wavesight.core.errors import InputError
from wavesight.io.input_file import InputFile
from wavesight.io.reader import read
from wavesight.io.registry import get_formats

for_each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
STREAM_SAMPLES = {name: sample for name, sample in SAMPLES.items() if sample.records}
for_each_stream = pytest.mark.parametrize("sample", STREAM_SAMPLES.values(), ids=STREAM_SAMPLES)


def test_every_format_has_a_sample():
    assert {sample.format for sample in SAMPLES.values()} | {"pcap"} == {
        capture_format.name for capture_format in get_formats()
    }


@for_each_sample
@pytest.mark.parametrize("compress", [bytes, gzip.compress, lambda content: lzma.compress(content, preset=0)])
def test_read_returns_encoded_values_tones_and_times(sample, compress, read_content):
    capture = read_content(compress(sample.content))
    (link,) = capture
    assert capture.format == sample.format
    assert set(capture.skipped) <= {"lines of other text"}
    assert link.csi.dtype == (np.complex64 if np.iscomplexobj(sample.csi) else np.float32)
    np.testing.assert_array_equal(link.csi, sample.csi)
    assert link.subcarriers.tolist() == sample.subcarriers
    np.testing.assert_allclose(link.time_s - link.time_s[0], np.arange(PACKET_COUNT) / 100, atol=1e-9)


@for_each_sample
def test_exactly_one_format_matches_sample(sample, write_capture):
    with InputFile(write_capture(sample.content)) as source:
        assert sum(capture_format.recognises(source) for capture_format in get_formats()) == 1


@for_each_sample
@settings(max_examples=4)
@given(block_bytes=st.integers(60, 9000))
def test_result_is_independent_of_block_size(sample, write_capture, assert_chunks_match, block_bytes):
    assert_chunks_match(write_capture(sample.content), block_bytes)


@for_each_stream
@settings(max_examples=6)
@given(fraction=st.floats(0.02, 0.45))
def test_truncated_record_is_skipped_and_other_records_are_read(sample, read_content, fraction):
    """At the end of the file, and in its middle, as when a recorder is restarted."""
    records = sample.records
    truncated = records[5][: int(fraction * len(records[5]) / sample.csi[0, ..., 0].size)]
    # Of the text formats, only serial logs resynchronize in the middle of a line.
    truncated += b"\n" if sample.format == "table" or records[5].startswith(b"{") else b""
    for remaining_records, expected_indices in (
        ((), range(5)),
        (records[6:], [*range(5), *range(6, PACKET_COUNT)]),
    ):
        capture = read_content(sample.header + b"".join([*records[:5], truncated, *remaining_records]))
        np.testing.assert_array_equal(capture[0].csi, sample.csi[list(expected_indices)])
        assert capture.skipped or not truncated


@for_each_stream
def test_garbage_between_and_after_records_is_counted_as_skipped(sample, read_content):
    garbage = np.random.default_rng(0).bytes(700) + b"\n"
    records = [*sample.records[:5], garbage, *sample.records[5:], bytes(5000)]
    capture = read_content(sample.header + b"".join(records))
    np.testing.assert_array_equal(capture[0].csi, sample.csi)
    assert sum(capture.skipped.values()) >= 1


@pytest.mark.parametrize(
    "name", ["intel", "atheros big", "feitcsi", "picoscenes 9300", "esp32 tool", "ruview"]
)
def test_file_starting_inside_a_record_is_read_from_next_record(name, read_content):
    np.testing.assert_array_equal(read_content(SAMPLES[name].content[60:])[0].csi, SAMPLES[name].csi[1:])


@for_each_stream
def test_clock_reset_is_repaired_to_monotonic_time(sample, read_content):
    capture = read_content(sample.content + b"".join(sample.records))
    assert len(capture[0]) == 2 * PACKET_COUNT
    assert capture[0].duration_s == pytest.approx(0.22, abs=1e-3)
    assert capture.repairs == {"clock resets": 1}


@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.77])
def test_truncated_gzip_file_loses_at_most_32_kib(fraction, read_content):
    compressed = gzip.compress(SAMPLES["intel"].content * 200, compresslevel=0)
    truncated = compressed[: int(fraction * len(compressed))]
    recoverable_bytes = len(zlib.decompressobj(wbits=31).decompress(truncated))
    capture = read_content(truncated)
    assert capture.packets >= (recoverable_bytes - 32 * 1024) // len(SAMPLES["intel"].records[0])
    assert capture.skipped["cut or damaged compressed data"] == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\r\n\r\n", "empty"),
        (bytes(5000), "empty"),
        (b"time,x\n1,2\n", "not a known CSI format"),
        (np.random.default_rng(1).bytes(300_000), "not a known CSI format"),
        (gzip.compress(b"hello" * 99)[:15], "compressed data is damaged"),
        (SAMPLES["npz"].content[:-40], "archive is damaged"),
        (SAMPLES["csibench"].content[:900], "HDF5 file is damaged"),
        (SAMPLES["nexmon"].header[:20] + b"\x7f\0\0\0", "beamforming"),
    ],
    ids=range(9),
)
def test_unreadable_file_raises_one_line_error_with_cause(content, cause, write_capture):
    path = write_capture(content)
    with pytest.raises(InputError, match=cause) as error:
        read(path)
    assert str(error.value).startswith(str(path))
    assert "\n" not in str(error.value)
