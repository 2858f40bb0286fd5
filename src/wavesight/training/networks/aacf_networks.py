"""The networks that read A-ACF feature maps, and Wi-IntruNet's LSTM over them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from wavesight.core.errors import InputError, ModelError
from wavesight.intrusion.aacf import BAND, LEVEL, LEVEL_SCALE_DB, ROW_COUNT, STRENGTH_ROWS

EMBEDDING_SIZE = 64
LSTM_HIDDEN_SIZE = 48
VIT_PATCH_SIZE = (ROW_COUNT // 2, 10)
IMAGE_WEIGHTS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vit": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
CPU_SUPPORTS_BFLOAT16 = torch.cpu.get_capabilities().get("avx512_bf16", False)


class NetworkTrainingParameters(NamedTuple):
    """Constants of training on feature maps, chosen on simulated rooms: ``python -m benchmarks.networks``.

    Attributes
    ----------
    batch_size, min_update_count
        Small data sets get more epochs, to reach this many optimizer steps.
    segment_stride, stride_threshold_count
        Above this many segments, only every `segment_stride`-th is used; those still overlap by half.
    level_jitter_db, row_jitter
        Standard deviations of the augmentation: of the signal level, and of each row's offset.
    lstm_step_count, lstm_epoch_count, lstm_batch_size, lstm_learning_rate
        The sequence length and the schedule of Wi-IntruNet's LSTM.
    """

    batch_size: int = 64
    min_update_count: int = 150
    segment_stride: int = 3
    stride_threshold_count: int = 3000
    level_jitter_db: float = 2.0
    row_jitter: float = 0.1
    lstm_step_count: int = 48
    lstm_epoch_count: int = 8
    lstm_batch_size: int = 32
    lstm_learning_rate: float = 4e-3


PARAMETERS = NetworkTrainingParameters()


# Stored checkpoints are matched by the network's repr, so this class's name is fixed, as are its bodies'.
class Recogniser(nn.Module):
    """Maps feature maps (batch, row, hop) to logits (batch, class) and embeddings (batch, value)."""

    def __init__(self, body: nn.Module, width: int, class_count: int) -> None:
        super().__init__()
        self.body = body
        self.embed = nn.Sequential(nn.Linear(width, EMBEDDING_SIZE), nn.ReLU())
        self.head = nn.Linear(EMBEDDING_SIZE, class_count)

    def forward(self, feature_maps: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embed(self.body(feature_maps))
        return self.head(embedding), embedding


class SequenceHead(nn.Module):
    """Maps embeddings (batch, step, value) to logits per step and the state (batch, 2, hidden)."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.preprocess = nn.Sequential(nn.LayerNorm(EMBEDDING_SIZE), nn.Dropout(0.1))
        self.lstm = nn.LSTM(EMBEDDING_SIZE, LSTM_HIDDEN_SIZE, batch_first=True)
        self.head = nn.Linear(LSTM_HIDDEN_SIZE, class_count)

    def forward(self, embeddings: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        initial_state = (
            None if state is None else (state[None, :, 0].contiguous(), state[None, :, 1].contiguous())
        )
        steps, final_state = self.lstm(self.preprocess(embeddings), initial_state)
        return self.head(steps), torch.cat(final_state).transpose(0, 1)


class StreamingNetwork(nn.Module):
    """The exported graph: one feature map and, with a `sequence_head`, the previous LSTM state."""

    def __init__(self, network: nn.Module, sequence_head: SequenceHead | None = None) -> None:
        super().__init__()
        self.network, self.sequence_head = network, sequence_head

    def forward(self, feature_maps: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        logits, embedding = self.network(feature_maps)
        if self.sequence_head is None:
            return (logits,)
        sequence_logits, state = self.sequence_head(embedding[:, None], state)
        return logits, sequence_logits[:, 0], state


class _Recurrent(nn.Module):
    """Reads a feature map hop by hop."""

    def __init__(self, layer_type: Callable[..., nn.Module]) -> None:
        super().__init__()
        self.layers = layer_type(ROW_COUNT, EMBEDDING_SIZE, batch_first=True)

    def forward(self, feature_maps: Tensor) -> Tensor:
        steps: Tensor = self.layers(feature_maps.transpose(1, 2))[0]
        return steps.mean(1)


class _Image(nn.Module):
    """A timm network with one input channel. It trains in bfloat16 where the device supports that."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, feature_maps: Tensor) -> Tensor:
        has_bfloat16 = torch.cuda.is_bf16_supported(False) if feature_maps.is_cuda else CPU_SUPPORTS_BFLOAT16
        with torch.autocast(feature_maps.device.type, torch.bfloat16, enabled=self.training and has_bfloat16):
            features: Tensor = self.network(feature_maps[:, None])
        return features.float()


def _build_mlp(hop_count: int) -> tuple[nn.Module, int]:
    layers = (
        nn.Flatten(),
        nn.Linear(ROW_COUNT * hop_count, 256),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(256, 128),
        nn.ReLU(),
    )
    return nn.Sequential(*layers), 128


def _build_lenet(hop_count: int) -> tuple[nn.Module, int]:
    layers = (
        nn.Unflatten(1, (1, ROW_COUNT)),
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * (ROW_COUNT // 4) * (hop_count // 4), 120), nn.ReLU()),
    )
    return nn.Sequential(*layers), 120


def _build_compact(hop_count: int) -> tuple[nn.Module, int]:
    """Convolve along time only, with rows as channels, since each row has its own meaning."""
    layers: list[nn.Module] = []
    for in_channels, out_channels, size, stride in (
        (ROW_COUNT, 32, 3, 1),
        (32, 48, 5, 2),
        (48, 64, 5, 2),
        (64, 64, 5, 1),
    ):
        layers += [
            nn.Conv1d(in_channels, out_channels, size, stride, size // 2, bias=False),
            nn.BatchNorm1d(out_channels),
            nn.ReLU(),
        ]
    length = math.ceil(hop_count / 4)
    pool_size = length // 3
    return nn.Sequential(*layers, nn.AvgPool1d(pool_size), nn.Flatten()), 64 * (length // pool_size)


def _build_image_body(arch: str, hop_count: int, pretrained: bool) -> tuple[nn.Module, int]:
    import timm

    options: dict[str, Any] = (
        {"img_size": (ROW_COUNT, hop_count), "patch_size": VIT_PATCH_SIZE} if arch == "vit" else {}
    )
    try:
        network: Any = timm.create_model(
            IMAGE_WEIGHTS[arch], pretrained, in_chans=1, num_classes=0, **options
        )
    except (OSError, RuntimeError) as error:
        raise ModelError(
            f"cannot fetch the weights {IMAGE_WEIGHTS[arch]} from Hugging Face ({error}); "
            "connect, or train without --pretrained"
        ) from error
    return _Image(network), network.num_features


class Architecture(NamedTuple):
    """A default schedule. `build_body` maps a hop count to the layers and their width; None for timm."""

    learning_rate: float
    epoch_count: int
    build_body: Callable[[int], tuple[nn.Module, int]] | None = None


ARCHITECTURES = {
    "mlp": Architecture(1e-3, 12, _build_mlp),
    "lenet": Architecture(2e-3, 12, _build_lenet),
    "resnet18": Architecture(1e-3, 8),
    "resnet50": Architecture(1e-3, 8),
    "rnn": Architecture(4e-3, 12, lambda hop_count: (_Recurrent(nn.RNN), EMBEDDING_SIZE)),
    "gru": Architecture(6e-3, 12, lambda hop_count: (_Recurrent(nn.GRU), EMBEDDING_SIZE)),
    "lstm": Architecture(6e-3, 12, lambda hop_count: (_Recurrent(nn.LSTM), EMBEDDING_SIZE)),
    "vit": Architecture(2e-4, 8),
    "compact": Architecture(4e-3, 12, _build_compact),
}


def get_architecture(arch: str, pretrained: bool = False) -> Architecture:
    """Return the entry of `ARCHITECTURES`, or raise `InputError` for an invalid `arch` or `pretrained`."""
    if arch not in ARCHITECTURES:
        raise InputError(f"a network's arch must be one of {', '.join(ARCHITECTURES)}, got {arch!r}")
    if pretrained and arch not in IMAGE_WEIGHTS:
        raise InputError(f"only {', '.join(IMAGE_WEIGHTS)} have pretrained weights; {arch} has none")
    return ARCHITECTURES[arch]


def build_network(arch: str, hop_count: int, class_count: int, *, pretrained: bool = False) -> Recogniser:
    """Build the network `arch` for feature maps of `hop_count` hops."""
    build_body = get_architecture(arch, pretrained).build_body
    body, width = build_body(hop_count) if build_body else _build_image_body(arch, hop_count, pretrained)
    return Recogniser(body, width, class_count)


def augment_feature_maps(feature_maps: Tensor) -> Tensor:
    """Imitate another radio: add a random signal level, and a random offset to each row."""
    count, device = len(feature_maps), feature_maps.device
    offsets = PARAMETERS.row_jitter * torch.randn(count, ROW_COUNT, 1, device=device)
    offsets[:, STRENGTH_ROWS] += (
        PARAMETERS.level_jitter_db / LEVEL_SCALE_DB * torch.randn(count, 1, 1, device=device)
    )
    offsets[:, BAND] = 0
    return feature_maps + offsets * (feature_maps[:, [LEVEL]] != 0)
