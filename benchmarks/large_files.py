"""`wavesight analyze` on captures of 2 GB and of a tenth of that, made by repeating real ones.

Needs 2 GB of free space in the temporary directory. Name formats as arguments to run only those.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.common import measure_command, print_table
from benchmarks.read_speed import write_repeated_capture
from tests.support.data import DATA_DIRECTORY

# Each sample, and the length of its file header in bytes.
CASES = {
    "intel5300": ("motion/witraj/los4m_circle_counterclockwise_t1-1.dat", 0),
    "intel5300-50Hz": ("motion/crowd5300/roomA_1p.dat", 0),
    "nexmon": ("formats/nexmon/bcm43455c0-80.pcap", 24),
    "esp32": ("formats/esp-csi/console-2021-ht40.csv", 0),
}


def measure_analyze(path, output):
    """Return the CPU seconds and peak megabytes of the process, and the capture's duration in hours."""
    cost = measure_command("analyze", "--json", path, output=output)
    with output.open() as file:
        last_s = json.loads(file.readline(), object_hook=lambda row: row.get("t", row))["windows"][-1]
    return cost.cpu_s, cost.peak_mb, last_s / 3600


def main():
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path, output = Path(directory) / "capture", Path(directory) / "result"
        for name in sys.argv[1:] or CASES:
            sample, header_bytes = CASES[name]
            measure_analyze(DATA_DIRECTORY / sample, output)
            results = []
            for size_bytes in (200_000_000, 2_000_000_000):
                write_repeated_capture(DATA_DIRECTORY / sample, header_bytes, path, size_bytes)
                results.append(measure_analyze(path, output))
            (small_s, small_mb, _), (large_s, large_mb, hours) = results
            rows.append((name, hours, small_s, large_s, large_s / small_s, round(small_mb), round(large_mb)))
    header = (
        "Real capture, repeated",
        "Hours",
        "CPU s, 0.2 GB",
        "CPU s, 2 GB",
        "Ratio",
        "MB, 0.2 GB",
        "MB, 2 GB",
    )
    print_table("`analyze` as a whole process", header, rows)


if __name__ == "__main__":
    main()
