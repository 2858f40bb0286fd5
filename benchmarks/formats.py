"""Every real capture of data/formats against the counts, durations and sums of an independent decoder."""

import json
from collections import Counter

import numpy as np

from benchmarks.common import print_table
from tests.support.data import DATA_DIRECTORY
from wavesight.io.reader import read


def main():
    totals = {}
    reference = json.loads((DATA_DIRECTORY / "formats" / "REFERENCE.json").read_text())
    for name, entry in reference["files"].items():
        capture, expected = read(DATA_DIRECTORY / "formats" / name, raw=True), entry["facts"]
        total = sum(np.abs(link.csi).sum(dtype=float) for link in capture)
        counts = {
            "Files": 1,
            "Packet count equal": capture.packets == expected["packets"],
            "Duration within 2 µs": abs(capture.duration_s - expected.get("duration_s", 0)) < 2e-6,
            "Sum within 1e-5": np.isclose(total, expected.get("sum_abs_all", 0), rtol=1e-5, atol=0),
        }
        for row in (capture.format, "~all"):
            totals.setdefault(row, Counter()).update({key: int(value) for key, value in counts.items()})
    rows = [(name.lstrip("~"), *counts.values()) for name, counts in sorted(totals.items())]
    print_table("Real captures, read with no options but raw=True", ("Format", *counts), rows)


if __name__ == "__main__":
    main()
