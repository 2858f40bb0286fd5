"""Floor plans and odometry: python -m benchmarks.mapping [simulated] [real] [odometry] [speed]"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import measure_command, measure_cpu_s, print_table
from tests.support import mapping_data
from wavesight.mapping.evaluation import PlanScores, evaluate_plan, read_truth
from wavesight.mapping.plan import METHODS, build_plan
from wavesight.mapping.reader import read_traces
from wavesight.mapping.rim import estimate_odometry
from wavesight.simulation.array import simulate_array
from wavesight.simulation.building import simulate_building

SEEDS = range(10, 15)
SCORE_KEYS = list(PlanScores.__annotations__)
REAL_SCORE_KEYS = SCORE_KEYS[:5]  # The real sets have no true rooms or segment classes.
ANTENNA_SPACING_M = 0.028


def collect_scores(results, key):
    return [scores[key] for scores in results if scores[key] is not None]


def benchmark_simulated_floors(directory):
    rows = []
    for layout, trace_count in [("office", 61), ("office", 24), ("home", 49), ("court", 54)]:
        results_by_method = {method: [] for method in (METHODS if trace_count == 61 else METHODS[:2])}
        for seed in SEEDS:
            traces, _ = read_traces(
                simulate_building(directory, layout=layout, traces=trace_count, seed=seed)
            )
            truth = read_truth(directory / "truth")
            for method, results in results_by_method.items():
                results.append(evaluate_plan(build_plan(traces, method=method), truth))
        for method, results in results_by_method.items():
            medians = [float(np.median(collect_scores(results, key))) for key in SCORE_KEYS]
            rows.append([layout, trace_count, method, *medians])
    print_table(f"Simulated, median of {len(SEEDS)} seeds", ["floor", "traces", "method", *SCORE_KEYS], rows)


def make_score_row(name, method, traces, truth):
    scores = evaluate_plan(build_plan(traces, method=method), truth)
    return [
        name,
        method,
        len(traces),
        *("" if scores[key] is None else scores[key] for key in REAL_SCORE_KEYS),
    ]


def format_spread(values):
    return " / ".join(f"{value:.2f}" for value in np.percentile(values, [0, 50, 100])) if values else ""


def benchmark_real_walks(directory):
    rows, subset_rows = [], []
    for index, (name, floor) in enumerate([("museum", None), *mapping_data.MALLS.items()]):
        (trace_directory := directory / str(index)).mkdir()
        if floor is None:
            truth = mapping_data.prepare_museum(trace_directory)
        else:
            truth = mapping_data.prepare_mall(floor, trace_directory)
        traces, _ = read_traces([trace_directory])
        rows += [make_score_row(name, method, traces, truth) for method in METHODS[:2]]
        results = []
        for seed in range(30, 40):
            subset = np.sort(np.random.default_rng(seed).permutation(len(traces))[: round(0.9 * len(traces))])
            results.append(evaluate_plan(build_plan([traces[index] for index in subset]), truth))
        subset_rows.append([name, *(format_spread(collect_scores(results, key)) for key in REAL_SCORE_KEYS)])
    header = ["set", "method", "traces", *REAL_SCORE_KEYS]
    print_table("Real, and used for tuning", header, rows)
    print_table("Ten random 90 % subsets: minimum / median / maximum", ["set", *REAL_SCORE_KEYS], subset_rows)
    rows = [make_score_row("putmc", "graph", *mapping_data.load_corridors())]
    for name, trace_count in [("eight", 2), ("square", 3), ("library", 1), ("library", 4)]:
        rows.append(make_score_row(name, "graph", *mapping_data.load_magnetic_loops(name, trace_count)))
    print_table("Real field or WiFi with simulated odometry", header, rows)


def compute_error_cm(recording):
    return 100 * abs(estimate_odometry(recording, antenna_spacing_m=ANTENNA_SPACING_M).distance_m - 10)


def benchmark_odometry(_directory):
    cases = {
        "200 Hz, 10 % loss, two stops": {},
        "line of antennas 2 degrees off": {"skew_deg": 2},
        "40 % loss": {"loss": 0.4},
        "100 Hz": {"rate_hz": 100},
    }
    errors_cm = {}
    for name, options in cases.items():
        for seed in range(50):
            recording = simulate_array(seed=seed, **options).recording
            errors_cm.setdefault(name, []).append(compute_error_cm(recording))
            if not options:
                amplitudes = replace(recording, csi=np.abs(recording.csi))
                errors_cm.setdefault("amplitudes only", []).append(compute_error_cm(amplitudes))
    rows = [[name, float(np.median(errors)), max(errors)] for name, errors in errors_cm.items()]
    print_table("Odometry, 50 simulated runs of 10 m", ["case", "median error, cm", "worst, cm"], rows)


def benchmark_speed(directory):
    rows, keys = [], ("share_in_group_0", "median_error_m", "f")
    for blocks in (1, 10):
        traces, _ = read_traces(simulate_building(directory, traces=61 * blocks, blocks=blocks, seed=20))
        scores = evaluate_plan(build_plan(traces), read_truth(directory / "truth"))
        library_s = measure_cpu_s(partial(build_plan, traces), repeats=1)
        command_s = measure_command("map", directory / "traces", "-o", directory / "plan").cpu_s
        rows.append([len(traces), library_s, command_s, *(scores[key] for key in keys)])
    print_table("CPU time on simulated offices", ["traces", "build_plan, s", "command, s", *keys], rows)
    rows, path = [], directory / "cart.npz"
    for distance_m in (10, 100):
        recording = simulate_array(path, distance_m=distance_m).recording
        library_s = measure_cpu_s(partial(estimate_odometry, recording, antenna_spacing_m=ANTENNA_SPACING_M))
        command_s = measure_command("odometry", path, "--antenna-spacing-m", ANTENNA_SPACING_M).cpu_s
        rows.append([distance_m, recording.duration_s, library_s, command_s])
    print_table("CPU time of odometry", ["meters", "capture, s", "library, s", "command, s"], rows)


BENCHMARKS = {
    "simulated": benchmark_simulated_floors,
    "real": benchmark_real_walks,
    "odometry": benchmark_odometry,
    "speed": benchmark_speed,
}

if __name__ == "__main__":
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            BENCHMARKS[benchmark_name](Path(temporary_directory))
