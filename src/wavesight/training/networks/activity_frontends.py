"""The fixed feature extractors of the activity networks.

They have no trainable parameters, so training runs them once; in the exported graph they take raw windows.
They use only operators that are fast in ONNX Runtime. Buffer names are keys of ``weights.npz``.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavesight.activity.data import VELOCITY_BIN_COUNT
from wavesight.training.networks.activity_parameters import COMPACT


class Frontend(nn.Module):
    """Maps raw (batch, channel, time) windows to standardized feature maps, each (batch, row, 1, step).

    This base class only standardizes each channel.
    """

    def __init__(self, *row_counts: int) -> None:
        super().__init__()
        self.row_counts = list(row_counts)
        self.norms = nn.ModuleList(nn.BatchNorm2d(count, eps=1e-30) for count in row_counts)
        self.requires_grad_(False).eval()

    def fit_input_range(self, windows: Tensor) -> None:
        """Set the constants that depend on the range of the raw values, from training windows."""

    def extract_features(self, windows: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """Return the unstandardized feature maps, and the (batch, 1, channel) mean profile if it is used."""
        return [windows.unsqueeze(2)], None

    def fit_standardization(self, feature_maps: list[Tensor]) -> None:
        """Set each row's mean and variance from the training features."""
        for norm, features in zip(self.norms, feature_maps, strict=True):
            norm.running_mean, norm.running_var = features.mean((0, 2, 3)), self._compute_variance(features)

    def standardize_features(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Apply the fitted means and variances."""
        return [norm(features) for norm, features in zip(self.norms, feature_maps, strict=True)]

    def _compute_variance(self, features: Tensor) -> Tensor:
        variance = features.var((0, 2, 3))
        return variance + 1e-4 * variance.mean() + 1e-24


class AmplitudeFrontend(Frontend):
    """Separates motion energy, which generalizes across subjects and days, from the channel's shape.

    Each packet is decomposed into its gain and a few cosine components across the channels. The first
    feature map is the log energy of their difference at each lag; the second is their pooled time course.
    """

    shapes: Tensor
    sums: Tensor
    pool: Tensor
    offset: Tensor
    floor: Tensor

    def __init__(self, channel_count: int, step_count: int) -> None:
        self.lags = [lag for lag in COMPACT.lags if lag <= step_count // 6]
        orders = torch.arange(COMPACT.cosine_count + 1)
        super().__init__(2 * len(self.lags), len(orders))
        self.length = step_count - self.lags[-1]
        self.step_count = min(COMPACT.pooled_step_count, self.length)
        phases = math.pi * orders[:, None] * (torch.arange(channel_count) + 0.5) / channel_count
        self.register_buffer("shapes", phases.cos() / channel_count)
        self.register_buffer("sums", torch.stack([orders == 0, orders > 0]).float())
        self.register_buffer("pool", functional.adaptive_avg_pool1d(torch.eye(self.length), self.step_count))
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("floor", torch.ones(()))

    def fit_input_range(self, windows: Tensor) -> None:
        # Data sets in decibels have negative values.
        self.offset = -windows.min().clamp(max=0)
        self.floor = COMPACT.relative_gain_floor * (windows.mean() + self.offset) + 1e-20

    def extract_features(self, windows: Tensor) -> tuple[list[Tensor], Tensor]:
        windows = windows + self.offset
        gain, components = (self.shapes @ windows).split([1, COMPACT.cosine_count], 1)
        gain = gain.maximum(self.floor)
        inverse_gain = gain.reciprocal()
        signals = torch.cat([gain.log(), components * inverse_gain], 1).unsqueeze(1)
        unlagged = signals[..., : self.length]
        differences = torch.cat([signals[..., lag : lag + self.length] for lag in self.lags], 1) - unlagged
        energy = (self.sums @ (differences * differences) @ self.pool + COMPACT.energy_floor).log()
        course = unlagged @ self.pool
        course = course - course.mean(3, keepdim=True)
        feature_maps = [
            features.reshape(-1, row_count, 1, self.step_count)
            for features, row_count in zip((energy, course), self.row_counts, strict=True)
        ]
        return feature_maps, inverse_gain @ windows.transpose(1, 2)


class VelocityFrontend(Frontend):
    """Halves the frame rate of sparse velocity profiles, blurs them, and takes the square root."""

    blur: Tensor
    pool: Tensor

    def __init__(self, step_count: int) -> None:
        super().__init__(VELOCITY_BIN_COUNT**2)
        bins = torch.arange(VELOCITY_BIN_COUNT)
        self.step_count = step_count // 2
        z_scores = (bins - bins[:, None]) / COMPACT.blur_sigma_bins
        self.register_buffer("blur", torch.exp(-(z_scores**2) / 2))
        self.register_buffer("pool", torch.eye(self.step_count).repeat_interleave(2, 0))
        self.blur[self.blur < 1e-3] = 0  # Avoids slow subnormal products.

    def extract_features(self, windows: Tensor) -> tuple[list[Tensor], None]:
        bin_count = VELOCITY_BIN_COUNT
        blurred = self.blur @ (windows @ self.pool).reshape(-1, bin_count, self.step_count)
        blurred = self.blur @ blurred.reshape(-1, bin_count, bin_count * self.step_count)
        return [blurred.reshape(-1, bin_count**2, 1, self.step_count).relu().sqrt()], None

    def _compute_variance(self, features: Tensor) -> Tensor:
        # One scale for all bins, so that nearly empty bins are not amplified.
        return (features.var() + 1e-24).repeat(features.shape[1])
