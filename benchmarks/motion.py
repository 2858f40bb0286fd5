"""Motion, distance, speed and presence on `data/motion`: `python -m benchmarks.motion`."""

from collections import defaultdict

import numpy as np

from benchmarks.common import print_table
from tests.support import motion_scores as scores


def print_motion_errors():
    links = list(scores.read_labeled_links())
    errors, plain_errors = (
        np.array(list(scores.compute_motion_errors(links, detect).values()))
        for detect in (scores.detect_motion, scores.detect_plain_motion)
    )
    table = np.column_stack([errors, errors.sum(axis=1), plain_errors.sum(axis=1)])
    names = (*scores.MOTION_SETS, "Mean of the first three", "Mean of all six")
    values = [*table, table[:3].mean(axis=0), table.mean(axis=0)]
    rows = [[name, *row.round(1)] for name, row in zip(names, values, strict=True)]
    print_table("Motion, real", ["Set", "Missed %", "False %", "Error", "Plain statistic"], rows)


def print_distance_errors():
    rows = []
    for stride in (1, 2):
        errors = scores.compute_distance_errors(scores.analyze_witraj_walks(stride))
        rows.append([400 // stride, np.median(np.abs(errors)), errors.mean(), np.abs(errors).max()])
    print_table("Distance on witraj, real", ["Packets/s", "Median error %", "Bias %", "Worst %"], rows)
    stride_times_s = defaultdict(list)
    for file, _, result in scores.analyze_witraj_walks():
        main_event = max(result.events, key=lambda event: event.end_s - event.start_s)
        stride_times_s[file.split("/")[1][6:-6]].append(main_event.stride_time_s)
    rows = [[name, *times_s] for name, times_s in stride_times_s.items()]
    print_table("Stride time in s, real", ["Walk", "Receiver 1", "2", "3"], rows)


def print_speed_errors():
    rows = []
    for speed_mps in (0.3, 0.6, 1.0, 1.5, 2.0):
        errors = np.array(
            [
                [scores.compute_speed_error(speed_mps, carrier_hz, seed) for seed in range(100, 105)]
                for carrier_hz in (2.437e9, 5.8e9)
            ]
        )
        rows.append([speed_mps, *errors.mean(axis=1).round(1), np.abs(errors).max().round(1)])
    print_table("Speed error in %, simulated", ["m/s", "2.4 GHz", "5.8 GHz", "Worst of 10 walks"], rows)


def main():
    print_motion_errors()
    print_distance_errors()
    print_speed_errors()
    print_table("Presence, real", ["File", "Present %", "Breaths a minute"], scores.measure_pulse_presence())


if __name__ == "__main__":
    main()
