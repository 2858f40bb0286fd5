"""The default model's confidence on real recordings: `python -m benchmarks.source_calibration`.

No CSI-Bench clip is in the training data. Its development subjects set the calibration constants, so
the table also refits those without each site, and scores that site.
"""

from collections import Counter
from itertools import compress

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import wavesight
from benchmarks.common import print_table
from tests.support.confidence_scores import (
    predict_longest_event,
    read_robot_arm_links,
    read_unseen_walks,
    score_calibration,
)
from tests.support.intrusion_data import read_looped_clips
from tests.support.source_data import read_csibench_clips
from wavesight.intrusion.model import load_default_model
from wavesight.source.calibration import CALIBRATION, CalibratedModel
from wavesight.source.classifier import SourceClassifier
from wavesight.source.confidence import compute_effective_count, compute_log_odds
from wavesight.source.features import FEATURES, LINK_FEATURES
from wavesight.training.clips import FIRST_TEST_INDEX, Clip, simulate_clip
from wavesight.training.segmented_clips import group_by_event, segment_clip

SIMULATED_CLIP_COUNT = 1000
SEGMENT_STEP = 12  # Decisions between disjoint segments.


def measure_log_odds(link):
    """Return the uncalibrated log odds of ``human`` for each segment of the longest event."""
    results = SourceClassifier(load_default_model().base).feed(wavesight.measure(link), link.carrier_hz)
    event = max(group_by_event(results), key=len, default=[])
    return np.array([compute_log_odds(item.probabilities[0]) for item in event if item.probabilities])


def fit_calibration(clips):
    """Fit the slope and the intercept by Platt's method, with its smoothed targets."""
    events = [(values, clip.label == "human") for clip in clips if len(values := measure_log_odds(clip.link))]
    counts = np.array(
        [compute_effective_count(len(item), load_default_model().parameters) for item, _ in events]
    )
    inputs = np.column_stack([counts * [values.mean() for values, _ in events], counts])
    is_human = np.array([flag for _, flag in events])
    targets = np.where(is_human, expit(np.log(is_human.sum() + 1)), 1 / ((~is_human).sum() + 2))
    regression = LogisticRegression(fit_intercept=False).fit(
        np.tile(inputs, (2, 1)), np.repeat([1, 0], len(inputs)), np.concatenate([targets, 1 - targets])
    )
    slope, intercept = regression.coef_[0].tolist()
    return CALIBRATION._replace(slope=slope, intercept=intercept)


def predict_links(labeled_links, model=None):
    """Return the predictions of the (label, link) pairs that have an event."""
    return [item for pair in labeled_links if (item := predict_longest_event(*pair, model))]


def report_calibration(clips):
    """Print the calibration error, before and after calibration, and with each site left out."""
    default, held_out = load_default_model(), []

    def predict_clips(mask, model=None):
        return predict_links([(clip.label, clip.link) for clip in compress(clips, mask)], model)

    for site in sorted({clip.site for clip in clips}):
        calibration = fit_calibration([clip for clip in clips if clip.site != site])
        print(f"Without {site}: slope {calibration.slope:.2f}, intercept {calibration.intercept:.2f}")
        model = CalibratedModel(default.base, default.distributions, calibration)
        held_out += predict_clips([clip.site == site for clip in clips], model)
    calibration = fit_calibration([clip for clip in clips if clip.part == "development"])
    print(f"Development subjects: slope {calibration.slope:.2f}, intercept {calibration.intercept:.2f}")
    cases = {
        "uncalibrated, with the HMM's confidence": predict_clips([True] * len(clips), default.base),
        "constants refitted without the scored site": held_out,
        "bundled, all clips": predict_clips([True] * len(clips)),
        "bundled, test subjects": predict_clips([clip.part == "test" for clip in clips]),
    }
    for device in ("HP", "ESP32"):
        cases[f"bundled, {device}"] = predict_clips([clip.device == device for clip in clips])
    rows = []
    for name, predictions in cases.items():
        pets = [item.is_confident_human for item in predictions if item.label == "pet"]
        errors = [f"{error:.3f}" for error in score_calibration(predictions)]
        rows.append([name, len(predictions), *errors, f"{sum(pets)} of {len(pets)}"])
    header = ["Model", "Clips", "Error of p_human", "Error of confidence", "Pets `human` at 90 %"]
    print_table("Real: calibration on CSI-Bench's detected clips", header, rows)


def report_sources(clips, walk_links):
    """Print the sources given to walkers, pets and the robot arm."""
    groups = {
        "walks of sets not in training": walk_links,
        "CSI-Bench's people": [clip.link for clip in clips if clip.label == "human"],
        "CSI-Bench's pets": [clip.link for clip in clips if clip.label == "pet"],
        "robot arm": read_robot_arm_links(),
    }
    rows = []
    for name, links in groups.items():
        predictions = predict_links((name, link) for link in links)
        counts = Counter(item.source for item in predictions)
        other_count = len(predictions) - counts["human"] - counts["unknown"]
        confident_count = sum(item.is_confident_human for item in predictions)
        rows.append(
            [name, len(predictions), counts["human"], confident_count, counts["unknown"], other_count]
        )
    header = ["Recordings", "With an event", "`human`", "at 90 % or more", "`unknown`", "Other"]
    print_table("Real: the longest event", header, rows)


def report_slopes():
    """Print the fitted constants by packet rate, on the development subjects' looped clips."""
    clips, rows = [clip for clip in read_looped_clips() if clip.part == "development"], []
    for stride in (1, 2, 3, 4):
        calibration = fit_calibration([clip._replace(link=clip.link[::stride]) for clip in clips])
        rows.append([100 // stride, f"{calibration.slope:.2f}", f"{calibration.intercept:.2f}"])
    print_table("Real: fitted constants", ["Packets a second", "Slope", "Intercept"], rows)


def report_correlation(walk_links):
    """Print the intraclass correlation of the log odds of disjoint segments."""
    groups = [values for link in walk_links if len(values := measure_log_odds(link)[8::SEGMENT_STEP]) > 1]
    within = np.mean([values.var(ddof=1) for values in groups])
    between = np.var([values.mean() for values in groups]) - np.mean([within / len(item) for item in groups])
    print(f"\nCorrelation of disjoint segments of one walk: {between / (between + within):.2f}")


def report_simulated_pets(clips):
    """Print each feature for real and simulated pets, from the largest difference to the smallest."""

    def average_features(items):
        return np.array([np.ma.masked_invalid(item.features).mean(axis=0).filled(np.nan) for item in items])

    real_clips = [Clip(wavesight.measure(clip.link), "pet", "") for clip in clips if clip.label == "pet"]
    simulated_clips = map(simulate_clip, range(FIRST_TEST_INDEX, FIRST_TEST_INDEX + SIMULATED_CLIP_COUNT))
    # Simulated clips are cut to the 5 s of the real ones, since several features grow with the duration.
    simulated_clips = [Clip(clip.frames[-100:], "pet", "") for clip in simulated_clips if clip.label == "pet"]
    real, simulated = (
        average_features(item for item in map(segment_clip, group) if len(item.features))
        for group in (real_clips, simulated_clips)
    )
    rows = []
    for index, name in enumerate(FEATURES[: -len(LINK_FEATURES)]):
        columns = [column[np.isfinite(column)] for column in (real[:, index], simulated[:, index])]
        auc = roc_auc_score(np.repeat([1, 0], list(map(len, columns))), np.concatenate(columns))
        rows.append([name, *(f"{np.median(column):.2f}" for column in columns), round(auc, 2)])
    rows.sort(key=lambda row: -abs(row[-1] - 0.5))
    title = f"Medians of {len(real)} real and {len(simulated)} simulated pet clips; an AUC of 0.5 is a match"
    print_table(title, ["Feature", "Real", "Simulated", "AUC"], rows)


def main():
    clips, walk_links = list(read_csibench_clips()), read_unseen_walks()
    report_calibration(clips)
    report_sources(clips, walk_links)
    report_slopes()
    report_correlation(walk_links)
    report_simulated_pets(clips)


if __name__ == "__main__":
    main()
