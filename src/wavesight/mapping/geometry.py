"""Planar geometry on points that are stored as x + iy."""

import numpy as np

from wavesight.core.arrays import Float64Array, PointArray


def convert_to_xy(points: PointArray) -> Float64Array:
    """Return (point, 2) coordinates."""
    return np.column_stack([points.real, points.imag])


def convert_to_points(xy: Float64Array) -> PointArray:
    """Return x + iy from (point, 2) coordinates."""
    return np.asarray(xy @ np.array([1, 1j]))


def fit_rigid_transform(source: PointArray, target: PointArray) -> tuple[complex, complex]:
    """Return the unit `rotation` and the `translation` that best map `source` to `target` (least squares)."""
    source_center, target_center = source.mean(), target.mean()
    rotation = np.exp(1j * np.angle(np.vdot(source - source_center, target - target_center)))
    return complex(rotation), complex(target_center - rotation * source_center)


def apply_helmert_transform(points: PointArray, source: PointArray, target: PointArray) -> PointArray:
    """Apply to `points` the similarity transform that best maps `source` to `target`."""
    centered = source - source.mean()
    factor = np.vdot(centered, target) / np.vdot(centered, centered)
    return np.asarray(factor * (points - source.mean()) + target.mean())


def estimate_dominant_direction(paths: list[PointArray]) -> complex:
    """Return the mean direction of the paths' steps modulo 90 degrees, as a unit number."""
    steps = np.concatenate([np.diff(path) for path in paths])
    return complex(np.exp(0.25j * np.angle(np.exp(4j * np.angle(steps[np.abs(steps) < 1])).sum())))
