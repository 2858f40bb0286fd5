"""The reference network of ARIL (F. Wang and others, IEEE Access 2019): a 1-D ResNet with a head per task."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

STAGE_WIDTHS = (128, 128, 256, 512)


def _build_conv_norm(input_width: int, width: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv1d(input_width, width, size, stride, size // 2, bias=False), nn.BatchNorm1d(width)]


class _Block(nn.Module):
    def __init__(self, input_width: int, width: int, stride: int) -> None:
        super().__init__()
        first, second = _build_conv_norm(input_width, width, 3, stride), _build_conv_norm(width, width, 3)
        self.path = nn.Sequential(*first, nn.ReLU(), *second)
        self.shortcut = nn.Sequential(
            *(_build_conv_norm(input_width, width, 1, stride) if stride > 1 else [])
        )

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = self.path(features) + self.shortcut(features)
        return total.relu()


class ResNet1d(nn.Module):
    """One block per stage; maps (batch, channel, time) to (batch, class) logits per head."""

    def __init__(self, channel_count: int, class_counts: Sequence[int]) -> None:
        super().__init__()
        first_width, *_, last_width = STAGE_WIDTHS
        self.trunk = nn.Sequential(
            *_build_conv_norm(channel_count, first_width, 7, 2),
            nn.ReLU(),
            nn.MaxPool1d(3, 2, 1),
            _Block(first_width, first_width, 1),
            *(_Block(input_width, width, 2) for input_width, width in pairwise(STAGE_WIDTHS)),
        )
        self.heads = nn.ModuleList(
            nn.Sequential(
                *_build_conv_norm(last_width, last_width, 3),
                nn.ReLU(),
                nn.AdaptiveAvgPool1d(1),
                nn.Flatten(),
                nn.Linear(last_width, class_count),
            )
            for class_count in class_counts
        )

    def forward(self, windows: Tensor) -> tuple[Tensor, ...]:
        features = self.trunk(windows)
        return tuple(head(features) for head in self.heads)
