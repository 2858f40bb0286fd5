"""Position error and speed on the real RSSI recordings: python -m benchmarks.positioning"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import measure_command, measure_cpu_s, print_table
from tests.support.positioning_data import (
    CALIBRATION_S,
    MIDPOINT_S,
    load_basement,
    score_basement,
    score_outdoor,
)
from wavesight.core.tables import write_table
from wavesight.positioning.samples import COLUMN_NAMES
from wavesight.positioning.track import locate
from wavesight.simulation.site import simulate_site
from wavesight.training.position import LabeledSite


def report_accuracy():
    site, samples, truth = load_basement()
    sweep = np.unique(samples.time_s, return_inverse=True)[1]
    cases = {
        "file": (samples, {}),
        "live": (samples, {"smooth": False}),
        "file, no empty recording": (samples, {"calibrate": False}),
        "live, no empty recording": (samples, {"calibrate": False, "smooth": False}),
        "file, no empty recording, never empty": (
            samples[abs(samples.time_s - MIDPOINT_S) < 160],
            {"calibrate": False},
        ),
        "file, one channel": (samples[samples.channel == 1], {}),
        "file, every third sweep": (samples[sweep % 3 == 0], {}),
        "file, radio 3 drops out at 100 s": (
            samples[(samples.tx != 3) & (samples.rx != 3) | (samples.time_s < 100)],
            {},
        ),
        "file, transfer method, bundled library": (samples, {"method": "transfer"}),
    }
    rows = []
    for name, (subset, options) in cases.items():
        scores = score_basement(site, subset, truth, **options)
        errors_m = [scores["mean_error_m"], *scores["half_errors_m"], scores["p90_error_m"]]
        fractions = [scores["placed"], scores["within_twice_uncertainty"]]
        rows.append(
            [
                name,
                *(f"{value:.2f}" for value in errors_m),
                *(f"{value:.0%}" for value in fractions),
                scores["false_positive_count"],
            ]
        )
    header = [
        "Run",
        "Mean, m",
        "First half",
        "Second half",
        "90th percentile",
        "Placed",
        "Within 2 x uncertainty",
    ]
    print_table("Real: utah_basement", [*header, "Positions before 40 s"], rows)

    rows = []
    for name, smooth in (("file", True), ("live", False)):
        errors_m, located = score_outdoor(smooth=smooth).T

        statistics_m = errors_m.mean(), np.median(errors_m), errors_m.max()
        rows.append([name, *(f"{value:.2f}" for value in statistics_m), f"{located.mean():.0%}"])
    print_table("Real: utah_outdoor", ["Run", "Mean of 25, m", "Median", "Worst", "Placed"], rows)


def measure_command_cpu_s(site, rssi, empty):
    with tempfile.TemporaryDirectory() as directory:
        lines = [f'"{name}" = {list(position_m)}' for name, position_m in site.nodes_m.items()]
        Path(directory, "site.toml").write_text("\n".join(["[nodes]", *lines]), encoding="utf-8")
        for name, samples in (("rssi.csv", rssi), ("empty.csv", empty)):
            write_table(Path(directory, name), {key: getattr(samples, key) for key in COLUMN_NAMES})
        arguments = ["locate", "site.toml", "rssi.csv", "--empty", "empty.csv", "-o", "track.csv"]
        return measure_command(*arguments, cwd=directory).cpu_s


def report_speed():
    site, samples, _ = load_basement()
    inputs = {
        "real basement, 45 links x 8 channels": (site, samples, samples[samples.time_s < CALIBRATION_S])
    }
    for name, options in {
        "simulated, 10 links at 10 Hz": {"size_m": (11.7, 16.3), "duration_s": 1200},
        "simulated, 190 links at 2.5 Hz": {"duration_s": 600, "mesh": True, "receivers": 19, "rate_hz": 2.5},
    }.items():
        labeled = LabeledSite.from_simulation(name, simulate_site(seed=7, **options))
        inputs[name] = (labeled.site, labeled.rssi, labeled.empty)
    rows = []
    for name, arguments in inputs.items():
        span_s = np.ptp(arguments[1].time_s)
        times_s = [
            measure_cpu_s(lambda smooth=smooth, arguments=arguments: locate(*arguments, smooth=smooth), 1)
            for smooth in (False, True)
        ]
        rows.append(
            [
                name,
                round(span_s),
                *(round(span_s / value) for value in [*times_s, measure_command_cpu_s(*arguments)]),
            ]
        )
    print_table("Times real time, by CPU time", ["Input", "Seconds", "Live", "File", "Command"], rows)


if __name__ == "__main__":
    report_accuracy()
    report_speed()
