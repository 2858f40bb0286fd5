"""Robust pose graph optimization: deform the traces within their odometry noise to satisfy constraints.

Each trace has a knot every few meters, with a position and a heading correction, plus one odometry scale and
one gyroscope bias. Constraints have a Cauchy loss, which limits the influence of false matches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.mapping.geometry import convert_to_xy
from wavesight.mapping.sampling import SPACING_M, SampledTraces


class OdometryNoise(NamedTuple):
    """Standard deviations. The first two are per square root of a meter traveled."""

    position_m: float
    heading_rad: float
    turn_fraction: float
    log_scale: float
    bias_rad_s: float


class PoseGraphParameters(NamedTuple):
    """The noise model and the solver's settings.

    Tuned manually: `wheel_noise` on simulated floors, and the rest also on the Indoor Location Competition
    2.0 and IPIN 2023 walks. ``python -m benchmarks.mapping simulated real`` scores them.
    """

    knot_spacing_m: float = 3.0
    wheel_noise: OdometryNoise = OdometryNoise(0.03, 0.006, 0.02, 0.02, 0.003)
    step_noise: OdometryNoise = OdometryNoise(0.1, 0.006, 0.02, 0.025, 0.001)
    compass_std_rad: float = 0.08
    anomaly_factor: float = 2.0  # Compass error at a knot, over the RMS field deviation along its trace.
    heading_damping: float = 20.0
    damping: float = 1e-4
    step_count: int = 3
    # These apply when there is an extra gradient.
    extra_damping: float = 0.003
    extra_step_count: int = 12
    extra_momentum: float = 0.7


POSE_GRAPH = PoseGraphParameters()


@dataclass(frozen=True, eq=False)
class Constraints:
    """Sample pairs that should coincide, with standard deviations along and across the first's heading."""

    first: Int64Array
    second: Int64Array
    weight: Float64Array
    along_std_m: Float64Array
    across_std_m: Float64Array

    @classmethod
    def from_pairs(
        cls,
        first: Int64Array,
        second: Int64Array,
        weight: Float64Array,
        along_std_m: float,
        across_std_m: float,
    ) -> Self:
        """Return constraints that all have the same standard deviations."""
        return cls(first, second, weight, np.full(len(first), along_std_m), np.full(len(first), across_std_m))

    def __add__(self, other: Constraints) -> Constraints:
        return Constraints(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, selection: Any) -> Constraints:
        return Constraints(*(values[selection] for values in vars(self).values()))


class PoseGraph:
    """The poses of all traces. `state` has x, y and heading per knot, then log scale and bias per trace.

    Parameters
    ----------
    samples : SampledTraces
    rotation, translation : ndarray, shape (trace,)
        The initial rigid transform of each trace.
    is_oriented : bool
        Whether the input headings have a common reference, and so serve as a prior.
    pass_count : ndarray, shape (sample,)
        The number of passes through each sample's position.
    """

    def __init__(
        self,
        samples: SampledTraces,
        rotation: PointArray,
        translation: PointArray,
        *,
        is_oriented: bool,
        pass_count: Float64Array,
    ) -> None:
        self.samples, self.is_oriented = samples, is_oriented
        self._knots = samples.select_indices(POSE_GRAPH.knot_spacing_m)
        self._nearest_knot = samples.find_nearest_index(self._knots)
        self._knot_traces = samples.trace_index[self._knots]
        self._edge_starts = np.flatnonzero(np.diff(self._knot_traces) == 0)  # Knots that have a successor.
        self._pose_size = 3 * len(self._knots)
        self._headings = slice(2, self._pose_size, 3)
        self._scale_indices = self._pose_size + 2 * np.arange(len(rotation))
        self.state = np.zeros(self._pose_size + 2 * len(rotation))
        self._poses = self.state[: self._pose_size].reshape(-1, 3)  # A view.
        self._poses[:, :2] = convert_to_xy(samples.odometry_m[self._knots])
        self.transform_traces(rotation, translation)
        self._noise = np.array(
            [POSE_GRAPH.step_noise if trace.on_foot else POSE_GRAPH.wheel_noise for trace in samples.traces]
        )
        self._priors = self._build_prior_matrix(pass_count)
        # A gauge constraint fixes the mean scale, since attraction between traces would shrink the plan.
        self._gauge = np.zeros_like(self.state)
        spread_m2 = np.bincount(samples.trace_index, np.abs(samples.odometry_m) ** 2)
        self._gauge[self._scale_indices] = spread_m2**0.7

    def transform_traces(self, rotation: PointArray, translation: PointArray) -> None:
        """Apply one rigid transform to each trace."""
        x_m, y_m, heading_rad = self._poses.T
        position_m = rotation[self._knot_traces] * (x_m + 1j * y_m) + translation[self._knot_traces]
        self._poses[:] = np.c_[convert_to_xy(position_m), heading_rad + np.angle(rotation)[self._knot_traces]]

    def compute_positions_m(self) -> PointArray:
        """Return each sample's position, interpolated between the predictions of the two adjacent knots."""
        indices = np.arange(len(self.samples))
        knot_index = np.interp(indices, self._knots, np.arange(len(self._knots)))
        before, after = (
            self._predict_positions(indices, rounding(knot_index).astype(np.int64))[0]
            for rounding in (np.floor, np.ceil)
        )
        return before + knot_index % 1 * (after - before)

    def optimize_poses(
        self,
        constraints: Constraints,
        *,
        iteration_count: int = 1,
        initial_loss_scale: float = 1.0,
        extra_gradient: Callable[[PointArray], PointArray] | None = None,
    ) -> None:
        """Run reweighted Gauss-Newton iterations, annealing the loss from `initial_loss_scale` to 1.

        `extra_gradient` maps the samples' positions to the gradient of an additional cost.
        """
        size, has_extra = len(self.state), extra_gradient is not None
        momentum = POSE_GRAPH.extra_momentum if has_extra else 0.0
        damping = np.full(size, POSE_GRAPH.extra_damping if has_extra else POSE_GRAPH.damping)
        # A group's heading is unconstrained, and a large linearized rotation would inflate the group.
        damping[self._headings] = POSE_GRAPH.heading_damping
        for loss_scale in np.maximum(1, np.geomspace(initial_loss_scale, 0.7, iteration_count)):
            blocks = self._compute_residuals(constraints, loss_scale)
            jacobians = [block.build_jacobian(size) for block in blocks]
            jacobian = sparse.vstack([self._priors, *jacobians]).tocsr()
            normal = (jacobian.T @ jacobian + sparse.diags_array(damping)).tocsc()
            solve = splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve
            gauge_direction, step = solve(self._gauge), np.zeros(size)
            # A factorization costs far more than a gradient, so it is reused for several steps.
            for index in range(POSE_GRAPH.extra_step_count if has_extra else POSE_GRAPH.step_count):
                gradient = self._priors.T @ (self._priors @ self.state)
                for block in self._compute_residuals(constraints, loss_scale) if index else blocks:
                    gradient += block.compute_gradient(size)
                if extra_gradient is not None:
                    gradient += self._compute_extra_gradient(extra_gradient)
                step = momentum * step - solve(gradient)
                violation = self._gauge @ (self.state + step)
                step -= gauge_direction * violation / (self._gauge @ gauge_direction + 1e-300)
                self.state += step / max(1.0, 2 * np.abs(step[self._headings]).max())

    def _predict_positions(self, indices: Int64Array, knots: Int64Array) -> tuple[PointArray, PointArray]:
        """Return the positions of samples that are rigidly attached to `knots`, and their lever arms."""
        x_m, y_m, heading_rad = self._poses.T
        odometry_m = self.samples.odometry_m
        similarity = np.exp(self.state[self._scale_indices][self._knot_traces] + 1j * heading_rad)
        arm_m = similarity[knots] * (odometry_m[indices] - odometry_m[self._knots[knots]])
        return (x_m + 1j * y_m)[knots] + arm_m, arm_m

    def _compute_extra_gradient(self, extra_gradient: Callable[[PointArray], PointArray]) -> Float64Array:
        position_m, _ = self._predict_positions(np.arange(len(self.samples)), self._nearest_knot)
        per_sample = extra_gradient(position_m)
        gradient = np.zeros_like(self.state)
        for axis, component in enumerate((per_sample.real, per_sample.imag)):
            gradient[axis : self._pose_size : 3] = np.bincount(
                self._nearest_knot, component, len(self._knots)
            )
        return gradient

    def _build_prior_matrix(self, pass_count: Float64Array) -> Any:
        """Return the linear residuals: heading smoothness, priors on scale and bias, and the compass."""
        samples, knots, traces = self.samples, self._edge_starts, self._knot_traces
        start, end, noise = self._knots[knots], self._knots[knots + 1], self._noise[traces[knots]]
        turn_rad = samples.heading_rad[end] - samples.heading_rad[start]
        std_rad = np.hypot(noise[:, 1] * np.sqrt((end - start + 1) * SPACING_M), noise[:, 2] * turn_rad)
        ones = np.ones(len(knots))
        derivatives = np.column_stack([ones, -ones, samples.time_s[end] - samples.time_s[start]])
        columns = np.column_stack([3 * knots + 2, 3 * knots + 5, self._scale_indices[traces[knots]] + 1])
        inverse_std = np.zeros_like(self.state)
        inverse_std[self._pose_size :] = 1 / self._noise[:, 3:].ravel()
        if self.is_oriented:
            # Anomalies average out over a trace, but a calibration error does not. All passes through one
            # position have the same anomaly, so together they count as one observation.
            anomaly_rad = POSE_GRAPH.anomaly_factor * self._estimate_anomaly_rad()
            variance = np.bincount(traces)[traces] * POSE_GRAPH.compass_std_rad**2
            inverse_std[self._headings] = (variance + pass_count[self._knots] * anomaly_rad**2) ** -0.5
        smoothness = _build_sparse_rows(derivatives / std_rad[:, None], columns, len(self.state))
        return sparse.vstack([smoothness, sparse.diags_array(inverse_std)]).tocsr()

    def _estimate_anomaly_rad(self) -> Float64Array | float:
        """Return for each knot the RMS deviation of the field from north along its trace."""
        if not self.samples.has_compass:
            return 0.2
        deviation_rad = np.arctan2(self.samples.field_ut[:, 0], self.samples.field_ut[:, 1])
        trace_index = self.samples.trace_index
        variance = np.bincount(trace_index, deviation_rad**2) / np.bincount(trace_index) + 0.05**2
        return np.sqrt(np.nan_to_num(variance, nan=1e6))[self._knot_traces]

    def _compute_residuals(self, constraints: Constraints, loss_scale: float) -> list[_ResidualBlock]:
        knots, traces = self._edge_starts, self._knot_traces[self._edge_starts]
        predicted_m, arm_m = self._predict_positions(self._knots[knots + 1], knots)
        std_m = self._noise[traces, 0] * np.sqrt((np.diff(self._knots)[knots] + 1) * SPACING_M)
        ones = np.ones_like(arm_m)
        odometry = _ResidualBlock(
            (predicted_m - self._poses[knots + 1, 0] - 1j * self._poses[knots + 1, 1]) / std_m,
            np.column_stack([ones, 1j * ones, 1j * arm_m, -ones, -1j * ones, arm_m]) / std_m[:, None],
            np.column_stack([3 * knots[:, None] + np.arange(5), self._scale_indices[traces]]),
        )
        first, second = self._nearest_knot[constraints.first], self._nearest_knot[constraints.second]
        first_m, first_arm_m = self._predict_positions(constraints.first, first)
        second_m, second_arm_m = self._predict_positions(constraints.second, second)
        ones = np.ones_like(first_m)
        # Column 0 is the residual, and the others are its derivatives.
        rows = np.column_stack(
            [first_m - second_m, ones, 1j * ones, 1j * first_arm_m, -ones, -1j * ones, -1j * second_arm_m]
        )
        rows *= np.exp(-1j * (self.samples.heading_rad[constraints.first] + self._poses[first, 2]))[:, None]
        rows.real /= constraints.along_std_m[:, None]
        rows.imag /= constraints.across_std_m[:, None]
        rows *= np.sqrt(constraints.weight / (1 + np.abs(rows[:, 0]) ** 2 / (2 * loss_scale) ** 2))[:, None]
        columns = np.hstack([3 * first[:, None] + np.arange(3), 3 * second[:, None] + np.arange(3)])
        return [odometry, _ResidualBlock(rows[:, 0], rows[:, 1:], columns)]


class _ResidualBlock(NamedTuple):
    """Weighted planar residuals, and their derivatives with respect to the state indices in `columns`."""

    residual: PointArray
    derivatives: PointArray
    columns: Int64Array

    def build_jacobian(self, state_size: int) -> Any:
        values = np.vstack([self.derivatives.real, self.derivatives.imag])
        return _build_sparse_rows(values, np.tile(self.columns, (2, 1)), state_size)

    def compute_gradient(self, state_size: int) -> Float64Array:
        terms = (self.derivatives * self.residual.conj()[:, None]).real
        return np.bincount(self.columns.ravel(), terms.ravel(), state_size).astype(np.float64)


def _build_sparse_rows(values: Float64Array, columns: Int64Array, column_count: int) -> Any:
    indptr = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), indptr), shape=(len(values), column_count))
