"""The observation model: how a person in each cell changes each link, from a physical prior and site data.

A body adds a reflection to a link, by the bistatic radar equation, and shadows its line of sight. The log of
that extra energy is linear in a few regressors. Their weights have a hierarchical prior: the site's are drawn
around the prior mean and each link's around the site's, so effects common to all links are learned first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.jit import compile_kernel
from wavesight.core.walls import compute_wall_crossings
from wavesight.positioning.baseline import Baseline, Deviation
from wavesight.positioning.frames import pad_last_axis
from wavesight.positioning.grid import Grid

QUANTIZATION_NOISE_DB2 = 0.1  # RSSI has a resolution of 1 dB.
_LINE_OF_SIGHT = 3  # Index of that regressor.


class ResponseParameters(NamedTuple):
    """Tuned on simulation, the first half of the Utah basement walk, and the Utah outdoor positions.

    ``python -m benchmarks.positioning`` measures the result, and ``wavesight train position`` fits a
    replacement for `indoor_weights`.
    """

    # Of log energy, by regressor: intercept, radar range, proximity, line of sight, extra walls, fade depth,
    # and fade depth near the line of sight.
    indoor_weights: tuple[float, ...] = (0.4, -1.9, 1.0, 1.3, -0.6, -0.45, 0.1)
    outdoor_weights: tuple[float, ...] = (-1.2, -0.7, 0.3, 3.5, -0.6, -0.2, 0.1)
    site_stds: tuple[float, ...] = (1.0, 0.2, 0.5, 0.7, 0.3, 0.1, 0.1)
    link_stds: tuple[float, ...] = (0.5, 0.1, 0.3, 0.6, 0.15, 0.0, 0.0)
    # Of the fraction of the change that is attenuation, by regressor: intercept and line of sight.
    indoor_loss_weights: tuple[float, ...] = (0.0, 0.3)
    outdoor_loss_weights: tuple[float, ...] = (0.0, 0.55)
    site_loss_stds: tuple[float, ...] = (0.02, 0.3)
    link_loss_stds: tuple[float, ...] = (0.05, 0.3)
    loss_residual_std: float = 0.45
    # Excess path lengths at which these regressors decay to 1/e.
    proximity_scale_m: float = 2.0
    line_of_sight_scale_m: float = 0.06
    radio_exclusion_m: float = 0.5
    # Residual common to all links of one radio, as from an unmapped wall or an antenna pattern.
    radio_error_std: float = 0.45
    link_correlation: float = 0.1
    # Variance of log energy, a + b / sample count, when noise dominates and when a body does.
    noise_variance_terms: tuple[float, float] = (0.02, 0.48)
    body_variance_terms: tuple[float, float] = (0.35, 1.0)
    # A baseline from another day deviates on every link, independently of the position.
    stale_energies_db2: tuple[float, ...] = (0.0, 1.0, 3.0)
    stale_variance: float = 1.5
    stale_tail_weight: float = 0.25
    prior_margin_nats: float = 1.5  # Per frame, by which another prior must exceed the default.
    prior_selection_frame_count: int = 12
    # Any time spent within this radius counts as at most one independent observation.
    observation_radius_m: float = 0.5
    observation_s: float = 3.0
    # Training positions are the tracker's own estimates, so a few of them would reinforce its errors.
    half_weight_observation_count: float = 60.0


RESPONSE = ResponseParameters()


class _Prior(NamedTuple):
    weights: Float64Array
    loss_weights: Float64Array
    stale_db2: float


class ResponseModel:
    """The likelihood of each cell given a frame, for the links in the baseline."""

    def __init__(self, grid: Grid, baseline: Baseline, weights: Float64Array | None = None) -> None:
        self.grid, self.baseline = grid, baseline
        weights = np.array(RESPONSE.indoor_weights) if weights is None else weights
        indoor = weights, np.array(RESPONSE.indoor_loss_weights)
        outdoor = np.array(RESPONSE.outdoor_weights), np.array(RESPONSE.outdoor_loss_weights)
        self._priors = [
            _Prior(energy_weights, loss_weights, stale_db2)
            for energy_weights, loss_weights in (indoor, outdoor)
            for stale_db2 in RESPONSE.stale_energies_db2
        ]
        self._prior = self._priors[0]
        self.site_weights = self._prior.weights
        self._weights: Float64Array = np.zeros(0)
        self._loss_weights: Float64Array = np.zeros(0)
        radios_m = grid.site.radios_m
        self._distances_m = np.linalg.norm(grid.cells_m - radios_m[:, None], axis=-1).astype(np.float32)
        self._wall_counts = np.array([_count_walls(grid, radio_m, grid.cells_m) for radio_m in radios_m])
        # A person is unlikely to be at a radio's position.
        self._exclusion_exponents = -((self._distances_m / RESPONSE.radio_exclusion_m) ** 2)
        self._cell_log_prior = np.log1p(-0.95 * np.exp(self._exclusion_exponents)).sum(axis=0)
        self._revision = -1
        # (3, cell, link): observed seconds, and time integrals of the log energy and the loss fraction.
        self._statistics = np.zeros((3, len(grid), 0))

    def extract_features(self, deviation: Deviation) -> Float64Array:
        """Return (3, link) features: 1 if the link has samples, its log energy, and its loss fraction."""
        noise_db2 = self.baseline.noise_db2
        return _extract_features(deviation.count, deviation.energy_db2, deviation.loss_db, noise_db2)

    def compute_log_likelihood(self, features: Float64Array) -> Float32Array:
        """Compute the log likelihood per cell, treating the frame as one independent observation."""
        if self._revision != self.baseline.revision:
            self.fit_weights()
        return self._score_cells(features, RESPONSE.stale_tail_weight * (self._prior.stale_db2 > 0))

    def score_shadow(self, deviation: Deviation) -> float:
        """Compute the maximum over cells of the z-score of the attenuation on the links through the cell."""
        if self._revision != self.baseline.revision:
            self.fit_weights()
        received = deviation.count > 0
        loss_db = deviation.loss_db[received]
        variance_db2 = self.baseline.noise_db2[received] + QUANTIZATION_NOISE_DB2
        if len(loss_db) >= 5:
            loss_db = loss_db - np.median(loss_db)
            variance_db2 = np.maximum(variance_db2, (1.48 * np.median(np.abs(loss_db))) ** 2)
        lines = self._regressors[received, _LINE_OF_SIGHT]
        return float((loss_db / np.sqrt(variance_db2) @ lines / np.sqrt((lines**2).sum(axis=0) + 0.5)).max())

    def add_observation(self, features: Float64Array, cells: Int64Array, elapsed_s: float) -> None:
        """Accumulate a frame in which the person was in one of `cells`, for the next `fit_weights`."""
        self._statistics = pad_last_axis(self._statistics, features.shape[1], 0)
        _accumulate_statistics(self._statistics, features, cells, elapsed_s / len(cells))

    def decay_observations(self, fraction: float = 1.0) -> None:
        """Remove `fraction` of the weight of the accumulated observations."""
        self._statistics *= 1 - fraction

    def compute_snr(self) -> Float32Array:
        """Compute the ratio of a person's expected energy to the noise, (link, cell)."""
        self.fit_weights()
        return np.asarray(np.exp(self._maps[0]) / self._noise_db2 - 1)

    def fit_weights(self) -> None:
        """Fit the site's and the links' weights to the accumulated observations."""
        if self._revision != self.baseline.revision:
            self._build_regressors()
        cells = np.flatnonzero(self._statistics[0].any(axis=1))
        if len(cells):
            durations_s, log_energy, loss = self._statistics[:, cells].transpose(0, 2, 1)
            log_energy, loss = log_energy / (durations_s + 1e-12), loss / (durations_s + 1e-12)
            radius_cells = RESPONSE.observation_radius_m / self.grid.cell_m
            dwell_s = self._statistics[0].mean(axis=1).reshape(self.grid.shape)
            dwell_s = gaussian_filter(dwell_s, radius_cells, mode="constant").ravel()[cells]
            counts = durations_s / (RESPONSE.observation_s + 2 * np.pi * radius_cells.prod() * dwell_s)
            total_count = counts.sum(axis=1).max()
            counts *= total_count / (total_count + RESPONSE.half_weight_observation_count)
            regressors = self._regressors[:, :, cells]
            for _ in range(2):
                mean, body_fraction, precision = self._predict_log_energy(regressors)
                self._weights, self.site_weights = _fit_hierarchical_step(
                    regressors * body_fraction[:, None], counts * precision, log_energy - mean,
                    self._weights, self._prior.weights, RESPONSE.site_stds, RESPONSE.link_stds,
                )  # fmt: skip
            self._loss_weights, _ = _fit_hierarchical_step(
                regressors[:, [0, _LINE_OF_SIGHT]], counts / RESPONSE.loss_residual_std**2, loss,
                0 * self._loss_weights, self._prior.loss_weights,
                RESPONSE.site_loss_stds, RESPONSE.link_loss_stds,
            )  # fmt: skip
        self._update_maps()

    def select_prior(self, frames: Sequence[Float64Array]) -> None:
        """Select the prior with the highest likelihood of a few frames' features, marginalized over cells.

        `fit_weights` cannot correct a wrong prior, because it would fit the wrong positions that follow.
        """
        frames = frames[:: -(-len(frames) // RESPONSE.prior_selection_frame_count)]
        self._build_regressors()
        previous_prior, scores = self._prior, []
        for prior in self._priors:
            self._reset_weights(prior)
            self._update_maps()
            # The likelihood is normalized, and thus comparable, only without heavy tails.
            scores.append(sum(np.logaddexp.reduce(self._score_cells(features, 0.0)) for features in frames))
        penalties = RESPONSE.prior_margin_nats * (len(frames) + 3) * (np.arange(len(scores)) > 0)
        self._reset_weights(self._priors[np.argmax(np.array(scores) - penalties)])
        self.decay_observations(self._prior.weights is not previous_prior.weights)
        self.fit_weights()

    @property
    def _noise_db2(self) -> Float32Array:
        return (self.baseline.noise_db2[:, None] + QUANTIZATION_NOISE_DB2).astype(np.float32)

    def _score_cells(self, features: Float64Array, tail_weight: float) -> Float32Array:
        arguments = self._maps, self._links, self._radio_terms, tail_weight
        log_likelihood = _compute_log_likelihood(features.astype(np.float32), *arguments)
        return np.asarray(log_likelihood * self._tempering + self._cell_log_prior)

    def _reset_weights(self, prior: _Prior) -> None:
        self._prior = prior
        self._weights = np.tile(prior.weights, (len(self._links), 1))
        self._loss_weights = np.tile(prior.loss_weights, (len(self._links), 1))

    def _update_maps(self) -> None:
        mean, body_fraction, precision = self._predict_log_energy(self._regressors)
        loss = self._loss_weights[:, :1] + self._loss_weights[:, 1:] * self._regressors[:, _LINE_OF_SIGHT]
        loss = loss / RESPONSE.loss_residual_std
        self._maps = np.array([mean, body_fraction, precision, loss, np.log(precision) - loss**2], np.float32)
        incidence = np.eye(len(self._distances_m), dtype=np.float32)[self._links].sum(axis=1).T
        radio_variance = RESPONSE.radio_error_std**2
        shrinkage = 1 + radio_variance * (incidence @ (body_fraction**2 * precision))
        log_determinant = np.log(shrinkage).sum(axis=0)
        self._radio_terms = np.vstack([radio_variance / shrinkage, -log_determinant]).astype(np.float32)
        mean_degree = incidence.sum() / incidence.any(axis=1).sum()
        self._tempering = np.float32(1 / (1 + RESPONSE.link_correlation * (mean_degree - 1)))

    def _predict_log_energy(
        self, regressors: Float32Array
    ) -> tuple[Float32Array, Float32Array, Float32Array]:
        """Return the expected log energy, the body's fraction of the energy, and the precision."""
        body_db2 = np.exp(np.clip((self._weights[:, None].astype(np.float32) @ regressors)[:, 0], -15, 6))
        total_db2 = body_db2 + self._noise_db2 + self._prior.stale_db2
        body_fraction, count = body_db2 / total_db2, self.baseline.count[:, None].astype(np.float32)
        noise_variance, body_variance = (
            constant + per_sample / count
            for constant, per_sample in (RESPONSE.noise_variance_terms, RESPONSE.body_variance_terms)
        )
        variance = noise_variance + body_fraction**2 * (body_variance - noise_variance)
        variance = variance + RESPONSE.stale_variance * (self._prior.stale_db2 / total_db2) ** 2
        return np.log(total_db2), body_fraction, 1 / variance

    def _build_regressors(self) -> None:
        baseline, radios_m, distances_m = self.baseline, self.grid.site.radios_m, self._distances_m
        self._revision = baseline.revision
        self._links = baseline.streams.links[: len(baseline.noise_db2)]
        tx, rx = self._links.T
        length_m = np.linalg.norm(radios_m[tx] - radios_m[rx], axis=1)[:, None].astype(np.float32)
        excess_m = distances_m[tx] + distances_m[rx] - length_m
        # Radios are on shelves and walls, so a person next to one rarely blocks its lines of sight.
        visibility = -np.expm1(self._exclusion_exponents)
        # A link that is weak for its length has little direct signal, so reflections change it more.
        fade = np.log(baseline.power[:, None] * (length_m + 0.1) ** 2)
        valid = np.isfinite(fade)
        fade = np.clip(np.where(valid, fade - fade[valid].sum() / max(valid.sum(), 1), 0), -4, 4)
        direct_wall_counts = _count_walls(self.grid, radios_m[tx], radios_m[rx])[:, None]
        regressors = (
            1,
            np.log((distances_m[tx] + 0.5) * (distances_m[rx] + 0.5) / (1.5 * (length_m + 1))),
            np.exp(-excess_m / RESPONSE.proximity_scale_m),
            np.exp(-np.minimum(excess_m / RESPONSE.line_of_sight_scale_m, 20))
            * visibility[tx]
            * visibility[rx],
            self._wall_counts[tx] + self._wall_counts[rx] - direct_wall_counts,
            fade,
            fade * np.exp(-np.minimum(excess_m / 0.5, 20)),
        )
        self._regressors = np.stack(np.broadcast_arrays(*regressors), axis=1, dtype=np.float32)
        self._reset_weights(self._prior)
        self._statistics = pad_last_axis(self._statistics, len(tx), 0)


def _count_walls(grid: Grid, starts_m: Float64Array, ends_m: Float64Array) -> Int64Array:
    return np.asarray(np.isfinite(compute_wall_crossings(starts_m, ends_m, grid.site.walls_m)).sum(axis=-1))


def _fit_hierarchical_step(
    jacobian: Float32Array, sample_weights: Float64Array, residuals: Float64Array, weights: Float64Array,
    prior_mean: Float64Array, site_stds: Sequence[float], link_stds: Sequence[float],
) -> tuple[Float64Array, Float64Array]:  # fmt: skip
    """Take one Gauss-Newton step of a two-level regression; return the links' weights and the site's."""
    weighted = jacobian * sample_weights[:, None].astype(np.float32)
    hessian = (weighted @ jacobian.transpose(0, 2, 1)).astype(np.float64)
    offsets = (weights - prior_mean)[..., None]
    gradient = weighted @ residuals[..., None].astype(np.float32) + hessian @ offsets
    link_variances = np.square(link_stds)
    shrinkage = np.linalg.inv(np.eye(len(prior_mean)) + hessian * link_variances)
    site_hessian = (shrinkage @ hessian).sum(axis=0) + np.diag(np.power(site_stds, -2.0))
    site_offset = np.linalg.solve(site_hessian, (shrinkage @ gradient).sum(axis=0))
    link_offsets = link_variances * (shrinkage @ (gradient - hessian @ site_offset))[..., 0]
    return prior_mean + site_offset[:, 0] + link_offsets, prior_mean + site_offset[:, 0]


@compile_kernel()
def _extract_features(
    count: Float64Array, energy_db2: Float64Array, loss_db: Float64Array, noise_db2: Float64Array
) -> Float64Array:
    features = np.zeros((3, len(count)))
    for link in np.flatnonzero(count):
        floor_db2 = noise_db2[link] + QUANTIZATION_NOISE_DB2
        # Corrects the negative bias of the log of a mean of few squares.
        log_energy = np.log(energy_db2[link] + QUANTIZATION_NOISE_DB2) + 0.6 / count[link]
        log_energy = max(log_energy, np.log(floor_db2) - 0.5)  # Energy below the noise is uninformative.
        loss_fraction = loss_db[link] / np.sqrt(energy_db2[link] + 2 * floor_db2)
        features[:, link] = 1.0, min(log_energy, 6.0), loss_fraction
    return features


@compile_kernel(fastmath=True)
def _accumulate_statistics(
    statistics: Float64Array, features: Float64Array, cells: Int64Array, duration_s: float
) -> None:
    for cell in cells:
        for row in range(3):
            for link in range(features.shape[1]):
                statistics[row, cell, link] += duration_s * features[row, link]


@compile_kernel(fastmath=True, error_model="numpy")
def _compute_log_likelihood(
    features: Float32Array,
    maps: Float32Array,
    links: Int64Array,
    radio_terms: Float32Array,
    tail_weight: float,
) -> Float32Array:
    """Evaluate a Gaussian in log energy, after one Gauss-Seidel sweep that estimates each radio's error."""
    received, cell_count = np.flatnonzero(features[0]), maps.shape[2]
    total = radio_terms[-1] * np.float32(len(received) / len(links))
    radio_errors = np.zeros((len(radio_terms) - 1, cell_count), dtype=np.float32)
    for radio in range(len(radio_errors)):
        gradient = np.zeros(cell_count, dtype=np.float32)
        for link in received:
            if radio == links[link, 0] or radio == links[link, 1]:
                mean, fraction, precision = maps[0, link], maps[1, link], maps[2, link]
                peer_error, energy = radio_errors[links[link, 0] + links[link, 1] - radio], features[1, link]
                for cell in range(cell_count):
                    gradient[cell] += (
                        (energy - mean[cell] - fraction[cell] * peer_error[cell])
                        * fraction[cell]
                        * precision[cell]
                    )
        radio_errors[radio] = gradient * radio_terms[radio]
        total -= radio_errors[radio] ** 2 / np.float32(RESPONSE.radio_error_std**2)
    for link in received:
        mean, fraction, precision = maps[0, link], maps[1, link], maps[2, link]
        expected_loss, constant = maps[3, link], maps[4, link]
        tx_error, rx_error = radio_errors[links[link, 0]], radio_errors[links[link, 1]]
        energy, loss = features[1, link], np.float32(2 * features[2, link] / RESPONSE.loss_residual_std)
        for cell in range(cell_count):
            residual = energy - mean[cell] - fraction[cell] * (tx_error[cell] + rx_error[cell])
            squared = residual**2 * precision[cell]
            # With heavy tails the cost of large residuals is linear, so one stale link cannot dominate.
            cost = squared / np.sqrt(np.float32(1) + squared * np.float32(tail_weight))
            total[cell] += constant[cell] + loss * expected_loss[cell] - cost
    return np.asarray(total * np.float32(0.5))
