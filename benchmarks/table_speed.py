"""`read` against pandas with `json.loads` on tables and JSON lines of 50 MB, made by repeating real files.

The peer is told the buffer's column and encoding, and only builds the complex array; `read` gets no options.
Memory is the peak of traced allocations, for `read_chunks` on the whole file and on a tenth of it.
"""

import base64
import json
import tempfile
import tracemalloc
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import measure_cpu_s, print_table
from benchmarks.read_speed import SIZE_BYTES, write_repeated_capture
from tests.support.data import DATA_DIRECTORY
from wavesight.io.reader import read, read_chunks


def stack_buffers(buffers):
    """Return one complex array for each buffer length."""
    lengths = {len(buffer) for buffer in buffers}
    groups = ([buffer for buffer in buffers if len(buffer) == length] for length in lengths)
    return [np.array(group, np.float32).view(np.complex64) for group in groups]


def load_json_lines(path):
    with path.open() as file:
        return pd.DataFrame(map(json.loads, file))


def read_list_column(path):
    return stack_buffers([json.loads(f"[{cell}]") for cell in pd.read_csv(path)["data"]])


def read_base64_fields(path):
    frame = load_json_lines(path)
    fields = zip(frame["lltf"], frame["ht_ltf"], strict=True)
    buffers = (base64.b64decode(legacy["csi"]) + base64.b64decode(ht["csi"]) for legacy, ht in fields)
    return stack_buffers([np.frombuffer(buffer, np.int8) for buffer in buffers])


def read_hex_buffers(path):
    return stack_buffers(
        [np.frombuffer(bytes.fromhex(cell), np.int8) for cell in load_json_lines(path)["iq_hex"]]
    )


# The sample in `cases`, whether it has a header, and the peer.
CASES = {
    "CSV, a list in one column": ("label-column.csv", True, read_list_column),
    "CSV, a column for each value": (
        "iq-columns.csv",
        True,
        lambda path: pd.read_csv(path).to_numpy(np.float32),
    ),
    "CSV, amplitudes": ("numbered-amplitudes.csv", True, lambda path: pd.read_csv(path).to_numpy(np.float32)),
    "JSON lines, a list": (
        "csi-array.jsonl",
        False,
        lambda path: stack_buffers(list(load_json_lines(path)["csi"])),
    ),
    "JSON lines, base64": ("base64-fields.json", False, read_base64_fields),
    "RuView, hexadecimal": ("ruview-iso-timestamps.jsonl", False, read_hex_buffers),
    "RuView, server updates": (
        "ruview-sensing-update.jsonl",
        False,
        lambda path: np.array(
            [nodes[0]["amplitude"] for nodes in load_json_lines(path)["nodes"]], np.float32
        ),
    ),
}


def measure_streaming_mb(path):
    tracemalloc.start(1)
    deque(read_chunks(path), maxlen=0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round(peak_bytes / 1e6)


def measure_case(path, name, has_header, read_with_peer):
    sample = DATA_DIRECTORY / "cases" / name
    header_bytes = sample.read_bytes().index(b"\n") + 1 if has_header else 0
    write_repeated_capture(sample, header_bytes, path, SIZE_BYTES // 10)
    read(path)
    small_mb = measure_streaming_mb(path)
    write_repeated_capture(sample, header_bytes, path, SIZE_BYTES)
    peer_s, read_s = (
        measure_cpu_s(lambda: read_with_peer(path), repeats=3),
        measure_cpu_s(lambda: read(path), repeats=3),
    )
    return (
        round(1000 * peer_s),
        round(1000 * read_s),
        f"{peer_s / read_s:.1f}x",
        small_mb,
        measure_streaming_mb(path),
    )


def main():
    with tempfile.TemporaryDirectory() as directory:
        rows = [(case, *measure_case(Path(directory) / "capture", *CASES[case])) for case in CASES]
    header = (
        "Real file, repeated",
        "pandas ms",
        "`read` ms",
        "Faster",
        "Streaming MB, 5 MB",
        "Streaming MB, 50 MB",
    )
    print_table("CPU time and peak memory, 50 MB files", header, rows)


if __name__ == "__main__":
    main()
