"""The activity networks: a fixed front end, a trained body and, for amplitudes, prototypes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from wavesight.training.networks.activity_frontends import AmplitudeFrontend, Frontend, VelocityFrontend
from wavesight.training.networks.activity_parameters import COMPACT
from wavesight.training.networks.prototypes import Prototypes
from wavesight.training.networks.resnet1d import ResNet1d


class _Expert(nn.Module):
    """Convolutions over time, each (width, kernel size, stride), pooled into the logits of all heads."""

    def __init__(
        self, width: int, layers: Sequence[tuple[int, int, int]], class_count: int, *, max_pool: bool = False
    ) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for output_width, size, stride in layers:
            # ONNX Runtime's 2-D kernel is faster than its 1-D kernel.
            convolution = nn.Conv2d(width, output_width, (1, size), (1, stride), (0, size // 2), bias=False)
            self.convolutions.extend([convolution, nn.BatchNorm2d(output_width), nn.ReLU()])
            width = output_width
        self.head = nn.Sequential(nn.Dropout(COMPACT.dropout), nn.Linear(width, class_count))
        self.max_pool = max_pool

    def forward(self, features: Tensor) -> Tensor:
        maps = self.convolutions(features)
        pooled = maps.amax((2, 3)) if self.max_pool else nn.functional.adaptive_avg_pool2d(maps, 1).flatten(1)
        logits: Tensor = self.head(pooled)
        return logits


class Experts(nn.Module):
    """An ensemble with one small network per feature map; at inference their logits are summed.

    `forward` returns (batch, expert, class) logits per head, divided by the experts' weights. Each expert
    thus has its own loss, and cannot rely on a shortcut that another has learned.
    """

    def __init__(
        self, experts: Sequence[_Expert], row_counts: Sequence[int], class_counts: Sequence[int]
    ) -> None:
        super().__init__()
        self.experts = nn.ModuleList(experts)
        self.row_counts, self.class_counts = list(row_counts), list(class_counts)

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        feature_maps = features.unsqueeze(2).split(self.row_counts, 1)
        logits = [
            expert(feature_maps[index]) / COMPACT.expert_weights[index]
            for index, expert in enumerate(self.experts)
        ]
        return tuple(torch.stack(logits, 1).split(self.class_counts, 2))


class InferenceNetwork(nn.Module):
    """The exported module: raw windows to (batch, class) logits per head."""

    def __init__(self, frontend: Frontend, body: nn.Module, prototypes: Prototypes | None) -> None:
        super().__init__()
        self.front, self.body, self.prototypes = frontend, body, prototypes

    def forward(self, windows: Tensor) -> tuple[Tensor, ...]:
        feature_maps, profiles = self.front.extract_features(windows)
        feature_maps = self.front.standardize_features(feature_maps)
        if not isinstance(self.body, Experts):
            return tuple(self.body(feature_maps[0].squeeze(2)))
        logits = [expert(features) for expert, features in zip(self.body.experts, feature_maps, strict=True)]
        if self.prototypes is not None:
            logits.append(self.prototypes(profiles))
        return tuple(sum(logits[1:], logits[0]).split(self.body.class_counts, 1))


@dataclass(frozen=True)
class Jitter:
    """Augments standardized (batch, row, step) features with a random time warp, gain, noise and offset.

    `shift` and `anchor`, the fixed point of the stretch, are fractions of the window.
    """

    stretch: float = 0.15
    shift: float = 0.075
    anchor: float = 0.5
    offset_std: float = 0.0
    noise_std: float = 0.0
    row_gain_std: float = 0.0

    def __call__(self, features: Tensor) -> Tensor:
        batch_size, row_count, step_count = features.shape
        device = features.device
        stretch, shift = 2 * torch.rand(2, batch_size, 1, device=device) - 1
        steps, anchor_step = torch.arange(step_count, device=device), self.anchor * (step_count - 1)
        warped_steps = (steps - anchor_step) * (1 + self.stretch * stretch)
        warped_steps = (warped_steps + anchor_step + self.shift * step_count * shift).clamp(0, step_count - 1)
        features = features @ (1 - (steps[:, None] - warped_steps[:, None]).abs()).relu()
        if self.row_gain_std:
            row_noise = torch.randn(batch_size, row_count, 1, device=device)
            features = features * (1 + self.row_gain_std * row_noise)
        if self.noise_std:
            features = features + self.noise_std * torch.randn_like(features)
        return features + self.offset_std * torch.randn(batch_size, 1, 1, device=device)


@dataclass(frozen=True)
class NetworkSpec:
    """An untrained network and its hyperparameters. `update_count` is the number of optimizer steps."""

    frontend: Frontend
    body: nn.Module
    update_count: int
    learning_rate: float
    batch_size: int = 32
    augment: Jitter = field(default_factory=Jitter)


def build_network_spec(
    arch: str, kind: str, channel_count: int, step_count: int, class_counts: Sequence[int]
) -> NetworkSpec:
    """Build the network `arch` for windows of one kind and shape; `class_counts` has one entry per head."""
    if arch == "resnet1d":
        return NetworkSpec(Frontend(channel_count), ResNet1d(channel_count, class_counts), 500, 2e-3)
    logit_count = sum(class_counts)
    if kind == "bvp":
        layers = [(48, 1, 1), (48, 3, 1), (48, 3, 2), (64, 3, 1)]
        expert = _Expert(channel_count, layers, logit_count, max_pool=True)
        # Velocity profiles start with the gesture and end in padding.
        jitter = Jitter(stretch=0.2, shift=0.02, anchor=0.0, row_gain_std=0.4)
        body = Experts([expert], [channel_count], class_counts)
        return NetworkSpec(VelocityFrontend(step_count), body, 2000, 8e-3, 64, jitter)
    frontend = AmplitudeFrontend(channel_count, step_count)
    energy_expert = _Expert(frontend.row_counts[0], [(32, 5, 1), (48, 5, 2)], logit_count)
    course_expert = _Expert(frontend.row_counts[1], [(32, 5, 2), (32, 5, 2)], logit_count)
    body = Experts([energy_expert, course_expert], frontend.row_counts, class_counts)
    return NetworkSpec(frontend, body, 500, 5e-3, augment=Jitter(offset_std=0.2, noise_std=0.1))
