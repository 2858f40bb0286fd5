"""Speed of `analyze` against SciPy, and of two workers against one: `python -m benchmarks.pipeline`."""

import shutil
import tempfile
from pathlib import Path

import wavesight
from benchmarks.common import measure_command, measure_cpu_s, print_table
from tests.support.data import DATA_DIRECTORY
from tests.support.reference_acf import compute_combined_acf
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Room, Scene


def compare_with_scipy(duration_s):
    radio = Radio(carrier_hz=5.8e9, rate_hz=1500, rx=2, tx=2, tones=56, bandwidth_hz=40e6)
    link = render_scene(
        Scene((Mover(Kind.WALK, 0, duration_s),), duration_s, Room(seed=200), radio)
    ).recording
    analyze_s, baseline_s = (
        measure_cpu_s(lambda: wavesight.analyze(link)),
        measure_cpu_s(lambda: compute_combined_acf(link.csi, 1500)),
    )
    return [duration_s, 1000 * analyze_s / duration_s, 1000 * baseline_s / duration_s, baseline_s / analyze_s]


def measure_archive_s(directory, jobs):
    """Return the wall time of the whole command, and its tables."""
    output = directory / "results"
    shutil.rmtree(output, ignore_errors=True)
    cost = measure_command("analyze", directory / "captures", "-o", output, "-j", jobs)
    return cost.wall_s, [path.read_bytes() for path in sorted(output.glob("*.csv"))]


def compare_worker_counts(pattern):
    """Time one and two workers on 200 copies of the real captures that match `pattern`."""
    originals = sorted((DATA_DIRECTORY / "motion").glob(pattern))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "captures").mkdir()
        for index in range(200):
            shutil.copy(originals[index % len(originals)], directory / "captures" / f"{index:03}")
        (one_s, one_tables), (two_s, two_tables) = (
            min(measure_archive_s(directory, jobs) for _ in range(2)) for jobs in (1, 2)
        )
    return [pattern, one_s, two_s, one_s / two_s, one_tables == two_tables]


def main():
    header = ["Seconds", "analyze, ms/s", "SciPy ACF, ms/s", "Ratio"]
    print_table("CPU time at 1500 Hz x 224 streams, simulated", header, map(compare_with_scipy, (10, 100)))
    header = ["200 captures, from", "One worker, s", "Two, s", "Ratio", "Same tables"]
    print_table(
        "Archives, real", header, map(compare_worker_counts, ("crowd5300/*", "pulse/*", "espectre/*"))
    )


if __name__ == "__main__":
    main()
