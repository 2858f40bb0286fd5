"""Links split at walls into sub-segments, and the RSSI variance while a person crosses one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.core.errors import InputError
from wavesight.core.walls import compute_wall_crossings
from wavesight.positioning.baseline import DB_PER_NEPER, Baseline, compute_link_means
from wavesight.positioning.frames import Frame
from wavesight.positioning.library import OUTLIER_QUANTILES, SegmentDescriptors
from wavesight.positioning.response import QUANTIZATION_NOISE_DB2
from wavesight.positioning.site import Site

ACCESS_POINT, RECEIVER, WALL = range(3)
MIN_LENGTH_M = 0.25  # Nobody can pass between the two faces of a wall, or behind a wall-mounted radio.


@dataclass(frozen=True)
class Segments:
    """Per sub-segment: its link, its endpoints as x + iy, and its two endpoint types and wall count."""

    link: Int64Array
    start_m: PointArray
    end_m: PointArray
    kind: Int64Array

    @property
    def length_m(self) -> Float64Array:
        """The length of each sub-segment."""
        return np.abs(self.end_m - self.start_m)

    def project_points(self, points_m: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the fraction along, and signed meters from, each sub-segment; both (sub-segment, point)."""
        relative = (points_m @ [1, 1j] - self.start_m[:, None]) / (self.end_m - self.start_m)[:, None]
        return relative.real, relative.imag * self.length_m[:, None]


def split_links(site: Site, links: Int64Array) -> Segments:
    """Split each link at the walls. It starts at its radio of higher degree, taken as the access point."""
    degree = np.bincount(links.ravel())
    rows = []
    for link, radios in enumerate(links):
        start_m, end_m = site.radios_m[radios[np.argsort(-degree[radios], kind="stable")]]
        length_m = float(np.linalg.norm(end_m - start_m))
        if length_m < MIN_LENGTH_M:
            continue
        starts = [0.0]
        for fraction in np.sort(compute_wall_crossings(start_m, end_m, site.walls_m)):
            if min(fraction - starts[-1], 1 - fraction) * length_m >= MIN_LENGTH_M:
                starts.append(fraction)
        ends_m = complex(*start_m) + np.array([*starts, 1.0]) * complex(*(end_m - start_m))
        wall_count = len(starts) - 1
        types = [ACCESS_POINT, *[WALL] * wall_count, RECEIVER]
        rows += [(link, *ends_m[i : i + 2], (*types[i : i + 2], wall_count)) for i in range(len(starts))]
    if not rows:
        raise InputError(f"no link is longer than {MIN_LENGTH_M:g} m; check [nodes] in the site file")
    return Segments(*map(np.array, zip(*rows, strict=True)))


def compute_log_variances(frames: Iterable[Frame], link_indices: Int64Array) -> Float64Array:
    """Compute the log of the RSSI variance in dB² over each frame and its two neighbors; (frame, link)."""
    moments = np.array([(frame.count, frame.amplitude, frame.variance) for frame in frames], dtype=np.float32)
    count, amplitude, variance = np.nan_to_num(moments).transpose(1, 0, 2)
    sums = np.pad([count, count * amplitude, count * (variance + amplitude**2)], ((0, 0), (1, 1), (0, 0)))
    count, total, squares = sums[:, :-2] + sums[:, 1:-1] + sums[:, 2:]
    with np.errstate(divide="ignore", invalid="ignore"):
        relative_variance = np.maximum(squares * count / total**2 - 1, 0)
    variance_db2 = np.where(count > 1, DB_PER_NEPER**2 * relative_variance, np.nan)
    return np.log(compute_link_means(variance_db2.astype(np.float64), link_indices) + QUANTIZATION_NOISE_DB2)


def build_crossing_features(log_variance: Float64Array) -> Float64Array:
    """Stack the log variance before, in and after each frame; (frame, link, 3)."""
    padded = np.pad(log_variance, ((1, 1), (0, 0)), mode="edge")
    features = np.stack([padded[:-2], log_variance, padded[2:]], axis=-1)
    return np.where(np.isnan(features), log_variance[..., None], features)


def describe_segments(
    segments: Segments, baseline: Baseline, log_variance: Float64Array
) -> SegmentDescriptors:
    """Compute the descriptors by which sub-segments are matched with the library."""
    outliers = np.zeros((log_variance.shape[1], len(OUTLIER_QUANTILES)))
    for link, column in enumerate(log_variance.T):
        if len(values := column[np.isfinite(column)]):
            # Tukey's fence on the linear variance; values above it are crossings.
            lower, upper = np.exp(np.quantile(values, [0.25, 0.75]))
            fence = min(np.log(upper + 1.5 * (upper - lower)), np.quantile(values, 0.98))
            outliers[link] = np.quantile(values[values >= fence], OUTLIER_QUANTILES)
    empty_dbm = np.c_[10 * np.log10(baseline.power), np.sqrt(baseline.noise_db2)][segments.link]
    return SegmentDescriptors(segments.kind, segments.length_m, empty_dbm, outliers[segments.link])


def evaluate_gaussians(gaussians: Float64Array, fraction: Float64Array) -> Float64Array:
    """Compute the log variance of a crossing at `fraction` of the length; the peaks are at the endpoints."""
    start_height, start_width, end_height, end_width = np.exp(gaussians).T[..., None]
    start = start_height * np.exp(-0.5 * (fraction / start_width) ** 2)
    end = end_height * np.exp(-0.5 * ((1 - fraction) / end_width) ** 2)
    return np.asarray(np.log(start + end + QUANTIZATION_NOISE_DB2))
