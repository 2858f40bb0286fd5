"""Synthetic gestures, and the splits of the real activity data sets, for tests and benchmarks."""

import numpy as np

from tests.support.data import DATA_DIRECTORY
from wavesight.activity.layouts import load_activity
from wavesight.core.recording import Recording
from wavesight.training.activity_evaluation import evaluate_activity

RATE_HZ, SUBCARRIER_COUNT = 50, 16
SUBCARRIER_PHASES = np.linspace(0, np.pi, SUBCARRIER_COUNT)
LOCATION_PROFILES = {"kitchen": np.cos(SUBCARRIER_PHASES), "hall": np.cos(2 * SUBCARRIER_PHASES)}
GESTURE_FREQUENCIES_HZ = {"sweep": 1.5, "flick": 9.0}


def synthesize_link(movements, duration_s, location, seed):
    """A static channel with 1 s of oscillation per (center_s, frequency_hz); 0 Hz gives a noise burst."""
    rng = np.random.default_rng(seed)
    time_s = np.arange(duration_s * RATE_HZ) / RATE_HZ
    csi = 10 + LOCATION_PROFILES[location] + 0.05 * rng.normal(size=(len(time_s), SUBCARRIER_COUNT))
    for center_s, frequency_hz in movements:
        envelope = np.cos(np.pi * (time_s - center_s).clip(-0.5, 0.5))[:, None]
        wave = np.sin(2 * np.pi * frequency_hz * time_s[:, None] + 2 * SUBCARRIER_PHASES + rng.uniform(0, 7))
        csi += envelope * (wave if frequency_hz else 2 * rng.normal(size=csi.shape))
    return Recording(csi, time_s + 1000.0)


# (data set, split): (training row selector, {test part: (row selector, accuracy in % of the better baseline
# in the data's README)})
SPLITS = {
    ("wiar_distance", "trials"): (
        lambda columns: columns["trial"] <= 6,
        {"trials 1-6 to 7-8": (lambda columns: columns["trial"] > 6, {"activity": 96.7, "location": 100.0})},
    ),
    ("wiar_distance", "distances"): (
        lambda columns: np.isin(columns["location"], [0, 2]),
        {"1 m and 6 m to 3 m": (lambda columns: columns["location"] == 1, {"activity": 51.7})},
    ),
    ("uji_chairs", "trials"): (
        lambda columns: (columns["part"] == 1) & (columns["trial"] <= 6),
        {
            "trials 1-6 to 7-8": (
                lambda columns: (columns["part"] == 1) & (columns["trial"] > 6),
                {"activity": 88.7, "location": 95.9},
            )
        },
    ),
    ("uji_chairs", "sittings"): (
        lambda columns: columns["part"] == 1,
        {
            "10 minutes later": (lambda columns: columns["part"] == 2, {"activity": 57.7, "location": 74.0}),
            "90 minutes later": (lambda columns: columns["part"] == 4, {"activity": 52.0, "location": 46.9}),
        },
    ),
    ("widar3_bvp", "trials"): (
        lambda columns: columns["trial"] <= 4,
        {
            "repetitions 1-4 to 5": (
                lambda columns: columns["trial"] == 5,
                {"activity": 81.6, "location": 94.0},
            )
        },
    ),
    ("widar3_bvp", "rooms"): (
        lambda columns: columns["environment"] == 0,
        {
            "new rooms and people": (
                lambda columns: columns["environment"] > 0,
                {"activity": 80.4, "location": 91.6},
            )
        },
    ),
    ("espfi_meeting", "trials"): (
        lambda columns: columns["trial"] <= 8,
        {"trials 1-8 to 9-10": (lambda columns: columns["trial"] > 8, {"activity": 82.1})},
    ),
    ("espfi_meeting", "people"): (
        lambda columns: columns["person"] <= 4,
        {"people 1-4 to 5-6": (lambda columns: columns["person"] > 4, {"activity": 41.4})},
    ),
}


def load_split(name, split):
    """Return the training data, and {title: (test data, baseline accuracies)}."""
    path = DATA_DIRECTORY / "activity" / name / f"{name}.npz"
    data, (select_train, tests) = load_activity(path), SPLITS[name, split]
    with np.load(path) as columns:
        test_parts = {
            title: (data[select(columns)], baselines) for title, (select, baselines) in tests.items()
        }
        return data[select_train(columns)], test_parts


def compute_accuracy_percents(model, data):
    """Return each head's accuracy in %."""
    heads = evaluate_activity(model.path, data)["heads"]
    return {head: 100 * scores["accuracy"] for head, scores in heads.items()}
