"""The streaming recognizer on real repetitions: events detected, classified, and rejected as unknown.

    python -m benchmarks.activity_stream

The data sets have no continuous recording, so each test repetition is padded on both sides by reflecting its
first and last tenth. Each activity in turn is excluded from training and serves as the unknown class.
"""

import tempfile
from collections import Counter

import numpy as np

from benchmarks.common import measure_cpu_s, print_table
from tests.support.activity_data import load_split
from wavesight.activity.model import ActivityModel
from wavesight.activity.recogniser import Recogniser
from wavesight.core.recording import Recording
from wavesight.training.activity import train_activity

WINDOW_S = 5.0  # Only its ratio to the stream's clock matters.
MAX_EXCLUDED_CLASS_COUNT = 7
OUTCOMES = ("Correct", "Incorrect", "None of these", "No event")


def build_stream(window):
    step_count = window.shape[1]
    prefix = np.pad(window[:, : step_count // 10], [(0, 0), (step_count, 0)], "reflect")[:, :step_count]
    suffix = np.pad(window[:, -step_count // 10 :], [(0, 0), (0, step_count)], "reflect")[:, -step_count:]
    packets = np.hstack([prefix, window, suffix]).T
    return Recording(packets, np.arange(len(packets)) * WINDOW_S / step_count)


def collect_events(model, link):
    recognizer = Recogniser(model)
    return recognizer.feed(link) + recognizer.finish()


def count_outcomes(name, directory):
    """Return counts by (trained or excluded class, outcome), and CPU seconds per second of stream."""
    train, tests = load_split(name, "trials")
    ((test, _),) = tests.values()
    class_names, counts = test.get_class_names("activity"), Counter()
    for excluded in range(min(len(class_names), MAX_EXCLUDED_CLASS_COUNT)):
        subset = train[train.labels["activity"] != excluded]
        model = ActivityModel(train_activity(subset, directory, window_s=WINDOW_S, seed=excluded))
        for window, target in zip(test.to_windows(), test.labels["activity"], strict=True):
            events = collect_events(model, link := build_stream(window))
            predicted = {event.activity for event in events} - {None}
            conditions = [predicted == {class_names[target]}, bool(predicted), bool(events), True]
            counts["excluded" if target == excluded else "trained", OUTCOMES[conditions.index(True)]] += 1
    return counts, measure_cpu_s(lambda: collect_events(model, link)) / link.duration_s


if __name__ == "__main__":
    rows = []
    for name in ("espfi_meeting", "wiar_distance"):
        with tempfile.TemporaryDirectory() as directory:
            counts, cost_s = count_outcomes(name, directory)
        for kind in ("trained", "excluded"):
            row = np.array([counts[kind, outcome] for outcome in OUTCOMES])
            rows.append([name, kind, row.sum(), *np.rint(100 * row / row.sum()).astype(int), 1000 * cost_s])
    header = ["Set", "Activity", "Streams", *(f"{outcome} %" for outcome in OUTCOMES), "CPU ms per second"]
    print_table("Real repetitions in synthetic streams", header, rows)
