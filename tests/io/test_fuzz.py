"""Fuzzing: a damaged file gives only packets or an `InputError`, in memory bounded by its size.

For a long run that also checks every compiled array access:

    WAVESIGHT_FUZZ=5000 NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=/tmp/checked pytest tests/io/test_fuzz.py
"""

import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io import samples
from tests.io.samples import SAMPLES
from wavesight.core.errors import InputError
from wavesight.io.live import DatagramDecoder, SerialDecoder
from wavesight.io.reader import read, read_chunks

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
fuzz_settings = settings(max_examples=int(os.environ.get("WAVESIGHT_FUZZ", "30")))
EXTREME_VALUES = [
    b"\0",
    b"\1",
    b"\xff",
    b"\0" * 4,
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\xff" * 8,
    b"9" * 30,
    b"e999",
]
SYNTAX_TOKENS = [b",", b"\n", b'"', b"[", b"]", b"-", b".", b"nan", b"CSI_DATA,"]


@st.composite
def mutate_bytes(draw, content, header_offsets=(0,)):
    """Overwrites, insertions and deletions, half of them in the headers that start at `header_offsets`."""
    content = bytearray(content)
    near_header = st.builds(int.__add__, st.sampled_from(header_offsets), st.integers(0, 160))
    for _ in range(draw(st.integers(1, 8))):
        offset = draw(near_header | st.integers(0, len(content)))
        replacement = draw(st.sampled_from(EXTREME_VALUES + SYNTAX_TOKENS) | st.binary(max_size=4))
        content[
            offset : offset
            + draw(st.just(len(replacement)) | st.sampled_from([len(replacement), 0, 1, 40, 10**6]))
        ] = replacement
    return bytes(content)


def assert_links_are_finite(capture):
    for link in capture:
        assert len(link)
        assert np.isfinite(link.csi).all()


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_mutated_file_gives_packets_or_input_error_in_bounded_memory(sample, write_capture):
    content = sample.header + b"".join(sample.records[:4])
    header_offsets = [
        0,
        *np.cumsum([len(sample.header), *map(len, sample.records[:3])]).tolist(),
        len(content) - 160,
    ]
    read(write_capture(content))

    @fuzz_settings
    @given(mutate_bytes(content, header_offsets), st.booleans(), st.sampled_from([0, 500, 5000]))
    def read_damaged_file(damaged, raw, block_bytes):
        path = write_capture(damaged)
        tracemalloc.start(1)
        try:
            for capture in (
                read_chunks(path, raw=raw, block_bytes=block_bytes) if block_bytes else [read(path)]
            ):
                assert_links_are_finite(capture)
        except InputError as error:
            assert "\n" not in str(error)
        finally:
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak_bytes < 60e6

    read_damaged_file()


BUFFER = samples.make_driver_buffers()[1][0]
SPECTRUM = samples.map_to_spectrum(samples.make_csi(1, 1, 242, high=60)[0, 0, 0], samples.VHT80, 256)
PAYLOADS = [
    samples.encode_espectre_payload(BUFFER),
    samples.encode_ruview_payload(BUFFER),
    SAMPLES["feitcsi"].records[0],
    *(samples.encode_nexmon_payload(SPECTRUM, chip=chip, core=chip & 1) for chip in (0x65, 0x6A, 0xDEAD)),
]


@fuzz_settings
@given(
    st.lists(
        st.lists(st.sampled_from(PAYLOADS).flatmap(mutate_bytes) | st.sampled_from(PAYLOADS), max_size=5),
        max_size=3,
    )
)
def test_mutated_datagrams_are_decoded_or_counted(batches):
    decoder = DatagramDecoder()
    for index, batch in enumerate(batches):
        assert_links_are_finite(
            decoder.feed(batch, [f"192.0.2.{i % 2}" for i in range(len(batch))], [float(index)] * len(batch))
        )
    assert_links_are_finite(decoder.finish())
    assert decoder.packets + sum(decoder.skipped.values()) >= sum(map(len, batches))


@fuzz_settings
@given(
    mutate_bytes(b"".join(SAMPLES[f"esp32 {name}"].records[0] for name in ("tool", "c6", "radar"))),
    st.integers(1, 900),
)
def test_serial_decoder_recovers_after_mutated_lines(content, size):
    decoder = SerialDecoder()
    for start in range(0, len(content), size):
        assert_links_are_finite(decoder.feed(content[start : start + size]))
    assert len(decoder.feed(b"\n" + b"".join(SAMPLES["esp32 tool"].records))[0]) >= samples.PACKET_COUNT - 1
