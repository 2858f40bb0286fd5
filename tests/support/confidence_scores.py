"""Whether the confidence of `analyze`'s events is true, on real recordings."""

from typing import NamedTuple

import numpy as np

import wavesight
from tests.support.data import DATA_DIRECTORY
from tests.support.homes import ALL_PLACEMENTS, read_room
from tests.support.source_data import read_walks

BIN_COUNT = 5  # With about 100 clips, more bins measure mostly sampling noise.


class Prediction(NamedTuple):
    """A recording's true label, and the source, confidence and probability of its longest event."""

    label: str
    source: str
    confidence: float
    human_probability: float

    @property
    def is_confident_human(self):
        """Whether the event is ``human`` with a confidence of 90 % or more."""
        return self.source == "human" and self.confidence >= 0.9


def predict_longest_event(label, link, model=None):
    """Return the `Prediction` for a recording; None if it has no event."""
    events = wavesight.analyze(link, model=model).events
    if not events:
        return None
    event = max(events, key=lambda event: event.end_s - event.start_s)
    return Prediction(label, event.source, event.confidence, event.evidence.get("p_human", 0.5))


def compute_calibration_error(probabilities, outcomes):
    """Return the expected calibration error, over `BIN_COUNT` bins of equal width."""
    bins = np.minimum((np.asarray(probabilities) * BIN_COUNT).astype(int), BIN_COUNT - 1)
    return np.abs(np.bincount(bins, np.subtract(probabilities, outcomes))).sum() / len(bins)


def score_calibration(predictions):
    """Return the calibration errors of ``p_human``, and of the confidence of the named sources."""
    named = [item for item in predictions if item.source != "unknown"]
    return (
        compute_calibration_error(
            [item.human_probability for item in predictions], [item.label == "human" for item in predictions]
        ),
        compute_calibration_error(
            [item.confidence for item in named], [item.source == item.label for item in named]
        ),
    )


def read_robot_arm_links():
    """Return the recordings of the moving robot arm, to which nothing is fitted or tuned."""
    return [wavesight.read(path)[0] for path in sorted(DATA_DIRECTORY.glob("homes/robot_arm/*/robot/*.npz"))]


def read_unseen_walks():
    """Return the real walks of the sets to which the bundled models were not fitted."""
    links = [link for data_set, link in read_walks() if data_set != "pulse"]
    return links + [read_room(placement, "walk") for placement in ALL_PLACEMENTS]
