"""`train position`: a library of source models from sites with a labeled walk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.errors import InputError
from wavesight.core.model_directory import (
    ARRAYS_FILE_NAME,
    ModelCard,
    ModelDirectory,
    check_output_directory,
    pack_arrays,
    save_model,
)
from wavesight.core.tables import read_table
from wavesight.core.text import FilePath
from wavesight.positioning.library import EXAMPLE_COUNT, LIBRARY_VERSION, TASK, Library
from wavesight.positioning.samples import Samples, load_sorted_samples
from wavesight.positioning.segments import build_crossing_features, evaluate_gaussians
from wavesight.positioning.site import Site, load_site
from wavesight.positioning.smoother import Smoother
from wavesight.positioning.tracker import Tracker
from wavesight.positioning.transfer import TRANSFER
from wavesight.simulation.site import SimulatedSite

ARCHITECTURE = "two-gaussian"
MAX_INTERPOLATION_GAP_S = 10.0


@dataclass(frozen=True, eq=False)
class LabeledSite:
    """A site, a recorded walk, and `truth` as rows of time_s, x_m and y_m (NaN where unknown)."""

    name: str
    site: Site
    rssi: Samples
    empty: Samples | None
    truth: Float64Array = field(repr=False)

    @classmethod
    def from_simulation(cls, name: str, simulated: SimulatedSite) -> LabeledSite:
        """Convert the result of `simulate_site`."""
        rssi, empty = (Samples(**columns, simulated=True) for columns in (simulated.rssi, simulated.empty))
        site = Site(simulated.nodes_m, simulated.plan.walls_m, simulated=True)
        return cls(name, site, rssi, empty, np.column_stack(list(simulated.truth.values())))

    @property
    def simulated(self) -> bool:
        """Whether the site or the walk is simulated."""
        return self.site.simulated or self.rssi.simulated

    def build_smoother(self) -> Smoother:
        """Run the walk through frame assembly and presence detection."""
        return Smoother(Tracker(self.site, self.empty), self.rssi)

    def interpolate_truth_m(self, time_s: Float64Array) -> Float64Array:
        """Interpolate (time, 2) positions linearly; NaN outside the labels and in gaps over 10 s."""
        labels_s, *axes = self.truth.T
        positions_m = np.column_stack([np.interp(time_s, labels_s, axis, np.nan, np.nan) for axis in axes])
        indices = np.searchsorted(labels_s, time_s)
        gaps_s = np.diff(labels_s, prepend=labels_s[0], append=labels_s[-1])[indices]
        return np.where((gaps_s > MAX_INTERPOLATION_GAP_S)[:, None], np.nan, positions_m)


def read_labeled_sites(data: FilePath) -> list[LabeledSite]:
    """Read a directory with site.toml, rssi.csv, truth.csv and optionally empty.csv, or its parent."""
    paths = sorted([*Path(data).glob("site.toml"), *Path(data).glob("*/site.toml")])
    if not paths:
        raise InputError(f"{data} has no site.toml; give directories with site.toml, rssi.csv and truth.csv")
    return list(map(_read_labeled_site, paths))


def _read_labeled_site(site_path: Path) -> LabeledSite:
    directory = site_path.parent
    rssi, truth, empty = (
        min(directory.glob(f"{name}.csv*"), default=None) for name in ("rssi", "truth", "empty")
    )
    if rssi is None or truth is None:
        raise InputError(f"{directory} needs rssi.csv, and truth.csv with the columns time_s, x_m and y_m")
    table = read_table(truth, required=["time_s", "x_m", "y_m"])
    time_s = table.parse_times_s("time_s")
    rows = np.column_stack([time_s, *(table.parse_numbers(name, blank_ok=True) for name in ("x_m", "y_m"))])
    rows = rows[np.argsort(time_s, kind="stable")]
    empty_samples = None if empty is None else load_sorted_samples(empty)
    return LabeledSite(
        directory.resolve().name, load_site(site_path), load_sorted_samples(rssi), empty_samples, rows
    )


def fit_gaussians(fraction: Float64Array, log_variance: Float64Array) -> Float64Array:
    """Fit the two Gaussians. Weak regularization toward a flat profile constrains ends without crossings."""
    prior = np.tile([log_variance.mean(), np.log(TRANSFER.prior_width)], 2)

    def compute_residuals(gaussians: Float64Array) -> Float64Array:
        penalties = (gaussians - prior) * TRANSFER.regularization_weights
        return np.concatenate([evaluate_gaussians(gaussians, fraction) - log_variance, penalties])

    return np.asarray(least_squares(compute_residuals, prior).x)


def fit_source_models(labeled: LabeledSite, smoother: Smoother) -> tuple[Library, Int64Array]:
    """Fit the sub-segments with enough crossings; also return their indices in ``smoother.segments``."""
    positions_m, segments = labeled.interpolate_truth_m(smoother.time_s), smoother.segments
    if not np.isfinite(positions_m).any():
        raise InputError(f"{labeled.name}: no true position is within the recording; put both on one clock")
    features, rng = build_crossing_features(smoother.log_variance), np.random.default_rng(0)
    models, rows = [], []
    projections = zip(segments.link, *segments.project_points(positions_m), strict=True)
    for row, (link, fraction, offset_m) in enumerate(projections):
        received = np.isfinite(features[:, link, 1])
        sign_changes = np.flatnonzero(offset_m[:-1] * offset_m[1:] < 0)
        is_next_closer = np.abs(offset_m[sign_changes + 1]) < np.abs(offset_m[sign_changes])
        crossings = np.unique(sign_changes + is_next_closer)
        crossings = crossings[received[crossings] & (np.abs(fraction[crossings] - 0.5) <= 0.5)]
        idle = np.flatnonzero(received & (np.abs(offset_m) > TRANSFER.min_idle_distance_m))
        if len(crossings) >= TRANSFER.min_crossing_count and len(idle):
            examples = (np.resize(rng.permutation(frames), EXAMPLE_COUNT) for frames in (crossings, idle))
            gaussians = fit_gaussians(fraction[crossings], features[crossings, link, 1])
            models.append((gaussians, *(features[frames, link] for frames in examples)))
            rows.append(row)
    if not rows:
        raise InputError(f"{labeled.name}: no link has {TRANSFER.min_crossing_count} crossings; walk longer")
    descriptors = (column[rows] for column in vars(smoother.descriptors).values())
    return Library(*descriptors, *map(np.array, zip(*models, strict=True))), np.array(rows)


def _fit_site_weights(labeled: LabeledSite, smoother: Smoother) -> Float64Array:
    positions_m = labeled.interpolate_truth_m(smoother.time_s)
    frames = np.flatnonzero(np.isfinite(positions_m).all(axis=1))
    for _ in range(2):
        smoother.fit_response(frames, positions_m[frames, None])
    return smoother.tracker.response.site_weights


def train_position(
    data: FilePath | Sequence[LabeledSite],
    output: FilePath,
    *,
    force: bool = False,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> ModelDirectory:
    """Fit the transfer method's source models and the adaptive method's prior to labeled sites.

    Parameters
    ----------
    data : path or sequence of LabeledSite
        A directory with site.toml, rssi.csv, truth.csv and optionally empty.csv, or a directory of those.
    output : path
        The model directory. A position model in it is replaced.
    force : bool
        Also replace files in `output` that are not part of a position model.
    on_progress : callable
        Called with the completed fraction, 0 to 1.

    Returns
    -------
    ModelDirectory
        The saved model, for the `model` argument of `locate` and `Tracker`.
    """
    check_output_directory(output, TASK, force=force)
    sites = read_labeled_sites(data) if isinstance(data, str | PathLike) else data
    libraries, site_weights, notices = [], [], list[str]()
    for labeled in sites:
        smoother = labeled.build_smoother()
        libraries.append(fit_source_models(labeled, smoother)[0])
        site_weights.append(_fit_site_weights(labeled, smoother))
        on_progress(len(libraries) / len(sites))
        notices += [f"{labeled.name}: {notice}" for notice in smoother.tracker.pop_notices()]
    library = Library.concatenate_rows(libraries)
    arrays = {
        name: array.astype(np.float32) if array.dtype.kind == "f" else array
        for name, array in (vars(library) | {"response": np.mean(site_weights, axis=0)}).items()
    }
    card = ModelCard(
        TASK,
        arch=ARCHITECTURE,
        input={"table": "time_s, tx, rx, rssi_dbm, channel"},
        training={
            "sites": [{"name": labeled.name, "simulated": labeled.simulated} for labeled in sites],
            "sub_segments": len(library),
            "notices": notices,
        },
        simulated=all(labeled.simulated for labeled in sites),
        settings={"library_version": LIBRARY_VERSION},
    )
    return save_model(output, card, {ARRAYS_FILE_NAME: pack_arrays(arrays)}, force=force)
