"""Position error at labeled sites."""

from typing import TypedDict

import numpy as np

from wavesight.core.arrays import Float64Array
from wavesight.core.model_directory import load_model
from wavesight.core.text import FilePath
from wavesight.positioning.library import TASK
from wavesight.positioning.track import METHODS, locate
from wavesight.training.position import read_labeled_sites


class PositionScores(TypedDict):
    """Scores over the labeled frames; None without any. `placed` is the fraction that has an estimate."""

    placed: float | None
    mean_error_m: float | None
    median_error_m: float | None
    p90_error_m: float | None
    within_twice_uncertainty: float | None


class SiteScores(PositionScores):
    """One method at one site. `in_training` is true if the model was fitted to a site of that name."""

    site: str
    method: str
    simulated: bool
    in_training: bool


class PositionEvaluation(TypedDict):
    """The result of `evaluate` for a position model."""

    task: str
    simulated: bool
    splits: list[SiteScores]
    notices: list[str]


def score_positions(estimates_m: Float64Array, truth_m: Float64Array) -> PositionScores:
    """Score (frame, 3) rows of x, y and uncertainty against (frame, 2) true positions; both may have NaN."""
    labeled = np.isfinite(truth_m).all(axis=1)
    errors_m = np.linalg.norm(estimates_m[labeled, :2] - truth_m[labeled], axis=1)
    located = np.isfinite(errors_m)
    errors_m, uncertainty_m, has_errors = errors_m[located], estimates_m[labeled, 2][located], located.any()
    return PositionScores(
        placed=float(located.mean()) if labeled.any() else None,
        mean_error_m=float(errors_m.mean()) if has_errors else None,
        median_error_m=float(np.median(errors_m)) if has_errors else None,
        p90_error_m=float(np.quantile(errors_m, 0.9)) if has_errors else None,
        within_twice_uncertainty=float(np.mean(errors_m <= 2 * uncertainty_m)) if has_errors else None,
    )


def evaluate_position(model: FilePath, data: FilePath) -> PositionEvaluation:
    """Score both methods at each labeled site in `data`."""
    training_names = {site["name"] for site in load_model(model, TASK).card.training.get("sites", [])}
    sites, rows, notices = read_labeled_sites(data), list[SiteScores](), []
    for labeled in sites:
        name, simulated, in_training = labeled.name, labeled.simulated, labeled.name in training_names
        for method in METHODS:
            track = locate(labeled.site, labeled.rssi, labeled.empty, method=method, model=model)
            estimates_m = np.c_[track.x_m, track.y_m, track.uncertainty_m]
            scores = score_positions(estimates_m, labeled.interpolate_truth_m(track.time_s))
            rows.append(
                {"site": name, "method": method, "simulated": simulated, "in_training": in_training, **scores}
            )
        notices += [f"{name}: {notice}" for notice in track.notices]
    simulated = any(labeled.simulated for labeled in sites)
    return PositionEvaluation(task=TASK, simulated=simulated, splits=rows, notices=notices)
