"""The real RSSI recordings and their scores, for the positioning tests and benchmarks."""

import numpy as np

from tests.support.data import DATA_DIRECTORY
from wavesight.positioning.samples import Samples
from wavesight.positioning.site import Site
from wavesight.positioning.track import locate
from wavesight.training.position import LabeledSite
from wavesight.training.position_evaluation import score_positions

# In the basement walk: the empty-room prefix, the last time before the walker enters, and the end of the half
# on which parameters were tuned.
CALIBRATION_S, EMPTY_UNTIL_S, MIDPOINT_S = 20.0, 40.0, 216.0


def convert_sweeps(time_s, rssi_dbm):
    """Convert a (sweep, channel, tx, rx) array, with NaN for missing values, to samples."""
    sweep, channel, tx, rx = np.nonzero(np.isfinite(rssi_dbm) & ~np.eye(rssi_dbm.shape[-1], dtype=bool))
    return Samples(time_s[sweep], tx, rx, rssi_dbm[sweep, channel, tx, rx], channel)


def make_numbered_site(nodes_m):
    return Site({str(index): tuple(position_m) for index, position_m in enumerate(nodes_m.tolist())})


def load_basement():
    """Return the site, samples, and true time, x and y (NaN off the route) of Patwari's basement walk."""
    directory = DATA_DIRECTORY / "rssi" / "utah_basement"
    rows = np.loadtxt(directory / "basement_listenx_out_1.txt")
    rssi_dbm = np.full((len(rows), 8, 10, 10), np.nan)
    rssi_dbm[:, :, ~np.eye(10, dtype=bool)] = np.where(rows == 127, np.nan, rows)[:, :-1].reshape(-1, 8, 90)
    truth = np.genfromtxt(directory / "truth_1.csv", delimiter=",", skip_header=1) / [1000, 1, 1]
    site = make_numbered_site(np.loadtxt(directory / "sensor_coords_basement_m.txt"))
    return site, convert_sweeps(rows[:, -1] / 1000, rssi_dbm), truth


def stack_estimates(track):
    return np.c_[track.x_m, track.y_m, track.uncertainty_m]


def score_basement(site, samples, truth, *, calibrate=True, **options):
    """Return the scores on the route, the mean error per half, and the positions in the empty basement."""
    empty = samples[samples.time_s < CALIBRATION_S] if calibrate else None
    track = locate(site, samples[samples.time_s >= CALIBRATION_S * calibrate], empty, **options)
    truth_m = LabeledSite("basement", site, samples, empty, truth).interpolate_truth_m(track.time_s)
    estimates_m, first_half = stack_estimates(track), track.time_s < MIDPOINT_S
    halves = [score_positions(estimates_m[mask], truth_m[mask]) for mask in (first_half, ~first_half)]
    return score_positions(estimates_m, truth_m) | {
        "half_errors_m": [scores["mean_error_m"] for scores in halves],
        "false_positive_count": int(np.isfinite(track.x_m[track.time_s <= EMPTY_UNTIL_S]).sum()),
    }


def score_outdoor(**options):
    """Return (position, 2) rows of mean error and located fraction; each position is a separate recording."""
    rows = []
    with np.load(DATA_DIRECTORY / "rssi" / "utah_outdoor" / "standing.npz") as data:
        site, time_s = make_numbered_site(data["nodes_m"]), 0.39 * np.arange(data["rss"].shape[1])
        empty = convert_sweeps(time_s[:1], data["empty"][None, None].astype(float))
        for rssi_dbm, truth_m in zip(data["rss"], data["position_m"], strict=True):
            track = locate(site, convert_sweeps(time_s, rssi_dbm[:, None].astype(float)), empty, **options)
            scores = score_positions(stack_estimates(track), np.tile(truth_m, (len(track.time_s), 1)))
            rows.append((scores["mean_error_m"], scores["placed"]))
    return np.array(rows, dtype=float)
