"""Training on A-ACF feature maps: ``train source --arch``, ``train intrusion`` and the `compress` hook."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
from torch import nn

from wavesight.core.arrays import Float32Array
from wavesight.core.errors import InputError
from wavesight.core.model_directory import (
    GRAPH_FILE_NAME,
    ModelCard,
    ModelDirectory,
    check_output_directory,
    save_model,
)
from wavesight.core.onnx_session import OnnxSession
from wavesight.core.text import FilePath
from wavesight.intrusion.aacf import (
    FEATURE_MAP_VERSION,
    ROW_COUNT,
    SEGMENT_DURATIONS_S,
    SEGMENT_S,
    compute_depth_db,
)
from wavesight.intrusion.network import (
    INTRUSION_TASK,
    MAP_INPUT,
    RECURRENT_OUTPUTS,
    SEGMENT_OUTPUT,
    STATE_INPUT,
)
from wavesight.io.capture import ReadOptionValues
from wavesight.source.segments import count_hops
from wavesight.source.svm import SOURCE_TASK
from wavesight.training.clips import CLIPS_PER_ROOM
from wavesight.training.examples import UNKNOWN, Examples, compute_accuracies
from wavesight.training.networks.aacf_networks import (
    LSTM_HIDDEN_SIZE,
    PARAMETERS,
    SequenceHead,
    StreamingNetwork,
    augment_feature_maps,
    build_network,
    get_architecture,
)
from wavesight.training.networks.checkpoint import (
    CHECKPOINT_FILE_NAME,
    WEIGHTS_FILE_NAME,
    History,
    load_weights,
    pack_weights,
)
from wavesight.training.networks.compressible import Compressible, Predictions
from wavesight.training.networks.export import OnnxExporter
from wavesight.training.networks.loop import (
    OnProgress,
    Schedule,
    fit_network,
    run_inference,
    scale_progress,
    use_seed,
)
from wavesight.training.sequences import (
    LabeledSequence,
    load_sequences,
    make_segment_examples,
    reindex_classes,
    split_sequences,
)
from wavesight.training.weights import compute_segment_weights

CALIBRATION_SAMPLE_COUNT = 128


@dataclass(frozen=True)
class TrainingConfig:
    """The options of one run. The `task` ``intrusion`` adds the LSTM after the network `arch`."""

    task: str
    arch: str
    pretrained: bool = False
    epochs: int | None = None
    seed: int = 0
    force: bool = False

    def __post_init__(self) -> None:
        get_architecture(self.arch, self.pretrained)


@dataclass(frozen=True)
class TrainingData:
    """The training and validation parts, as `sequences` and as examples of single segments."""

    labels: tuple[str, ...]
    sequences: tuple[list[LabeledSequence], list[LabeledSequence]]
    train: Examples
    validation: Examples
    held_out_unit: str
    seed: int

    @classmethod
    def from_sequences(cls, sequences: Sequence[LabeledSequence], seed: int) -> Self:
        """Split `sequences` by site or by capture."""
        labeled, labels = reindex_classes(sequences)
        train, validation, held_out_unit = split_sequences(labeled, seed)
        is_large = sum(len(sequence.classes) for sequence in train) > PARAMETERS.stride_threshold_count
        stride = PARAMETERS.segment_stride if is_large else 1
        examples = make_segment_examples(train, stride), make_segment_examples(validation, stride)
        return cls(labels, (train, validation), *examples, held_out_unit, seed)

    def make_schedule(self, arch: str, epochs: int | None = None) -> Schedule:
        """Return the segment network's schedule."""
        architecture, batch_size = get_architecture(arch), PARAMETERS.batch_size
        epochs = epochs or _count_epochs(architecture.epoch_count, self.train, batch_size)
        return Schedule(epochs, batch_size, architecture.learning_rate, label_smoothing=0.0, seed=self.seed)

    def fit_sequence_head(
        self, network: nn.Module, on_progress: OnProgress | None = None
    ) -> tuple[SequenceHead, History]:
        """Fit the LSTM to the embeddings of a trained segment network."""
        train, validation = (_make_sequence_examples(network, part, self.seed) for part in self.sequences)
        with use_seed(self.seed):
            head = SequenceHead(len(self.labels))
        batch_size, learning_rate = PARAMETERS.lstm_batch_size, PARAMETERS.lstm_learning_rate
        epochs = _count_epochs(PARAMETERS.lstm_epoch_count, train, batch_size)
        schedule = Schedule(epochs, batch_size, learning_rate, label_smoothing=0.0, seed=self.seed)
        return head, fit_network(head, train, validation, schedule, on_progress=on_progress)

    def make_exporter(self, has_lstm: bool) -> OnnxExporter:
        """Return an exporter for `StreamingNetwork`."""
        inputs = dict(zip((MAP_INPUT, STATE_INPUT), self.sample_inputs(4, has_lstm), strict=False))
        return OnnxExporter(inputs, RECURRENT_OUTPUTS if has_lstm else [SEGMENT_OUTPUT])

    def sample_inputs(self, count: int, with_state: bool) -> list[Float32Array]:
        """Return up to `count` training feature maps and, if `with_state`, random LSTM states."""
        rng = np.random.default_rng(self.seed)
        feature_maps = self.train.inputs[rng.permutation(len(self.train))[:count]].astype(np.float32)
        states = rng.uniform(-1, 1, (len(feature_maps), 2, LSTM_HIDDEN_SIZE)).astype(np.float32)
        return [feature_maps, states] if with_state else [feature_maps]


def train_source_network(
    data: FilePath | None,
    output: FilePath,
    *,
    arch: str,
    pretrained: bool = False,
    simulated: int = 0,
    epochs: int | None = None,
    segment_s: float = SEGMENT_S,
    seed: int = 0,
    force: bool = False,
    on_progress: OnProgress | None = None,
    **options: Unpack[ReadOptionValues],
) -> ModelDirectory:
    """Fit a network that classifies the source of one A-ACF segment. Repeat the call to resume.

    Parameters
    ----------
    data : path or None
        A directory of ``<site>/<label>/<file>``, or a table. None uses simulated clips only.
    output : path
        The model directory to write. An earlier source model in it is replaced.
    arch : str
        ``mlp``, ``lenet``, ``resnet18``, ``resnet50``, ``rnn``, ``gru``, ``lstm``, ``vit`` or ``compact``.
    pretrained : bool
        Initialize a ResNet or the ViT with ImageNet weights, which are downloaded.
    simulated : int
        Number of simulated clips to add, up to 100,000.
    epochs : int, optional
        By default 8 to 12, and more for small data sets.
    segment_s : float
        Duration of a segment in seconds: a multiple of 0.5 in [1, 30].
    seed : int
        Seed of the split, the initialization and the batches.
    force : bool
        Also replace files in `output` that are not a source model's.
    on_progress : callable, optional
        Receives the completed fraction, from 0 to 1.
    **options
        Passed to `read`, such as `rate_hz` and `carrier_hz`.

    Returns
    -------
    ModelDirectory
        The saved model, with its validation accuracy in the card.

    Examples
    --------
    >>> train_source_network("captures", "network", arch="compact").card.accuracy  # doctest: +SKIP
    """
    if segment_s not in SEGMENT_DURATIONS_S:
        raise InputError(f"segment_s must be a multiple of 0.5 in [1, 30], got {segment_s:g}")
    config = TrainingConfig(SOURCE_TASK, arch, pretrained, epochs, seed, force)
    load_options = {"clips": simulated, "segment_s": segment_s, **options}
    return _load_and_train(data, output, config, load_options, on_progress)


def train_intrusion(
    data: FilePath | None,
    output: FilePath,
    *,
    arch: str = "resnet18",
    pretrained: bool = False,
    simulated: int = 0,
    epochs: int | None = None,
    seed: int = 0,
    force: bool = False,
    on_progress: OnProgress | None = None,
    **options: Unpack[ReadOptionValues],
) -> ModelDirectory:
    """Fit Wi-IntruNet: a network on each segment, then an LSTM. Repeat the call to resume.

    Parameters
    ----------
    data : path or None
        A directory of ``<site>/<label>/<file>``, or a table. Each site's captures are concatenated into
        sequences. None uses simulated rooms only.
    output : path
        The model directory to write. An earlier intrusion model in it is replaced.
    simulated : int
        Number of simulated rooms to add, each with seven clips of one source and a sequence of several.
    arch, pretrained, epochs, seed, force, on_progress, **options
        As for `train_source_network`.

    Returns
    -------
    ModelDirectory
        The saved model, with its validation accuracy in the card.

    Examples
    --------
    >>> train_intrusion("captures", "alarm", arch="compact").card.accuracy  # doctest: +SKIP
    """
    config = TrainingConfig(INTRUSION_TASK, arch, pretrained, epochs, seed, force)
    counts = {"clips": simulated * CLIPS_PER_ROOM, "edges": 2 * simulated, "sequences": simulated}
    return _load_and_train(data, output, config, {**counts, **options}, on_progress)


def _load_and_train(
    data: FilePath | None,
    output: FilePath,
    config: TrainingConfig,
    load_options: dict[str, Any],
    on_progress: OnProgress | None,
) -> ModelDirectory:
    check_output_directory(output, config.task, force=config.force)
    sequences = load_sequences(data, on_progress=scale_progress(on_progress, 0, 0.3), **load_options)
    return train_on_sequences(sequences, output, config, load_options, scale_progress(on_progress, 0.3, 1))


def train_on_sequences(
    sequences: Sequence[LabeledSequence],
    output: FilePath,
    config: TrainingConfig,
    load_options: dict[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> ModelDirectory:
    """Train and save a network. The card stores `load_options`, so that `compress` can reload the data."""
    data = TrainingData.from_sequences(sequences, config.seed)
    hop_count, schedule = data.train.inputs.shape[-1], data.make_schedule(config.arch, config.epochs)
    with use_seed(config.seed):
        network = build_network(config.arch, hop_count, len(data.labels), pretrained=config.pretrained)
    history = fit_network(
        network, data.train, data.validation, schedule, augment=augment_feature_maps,
        checkpoint=Path(output, CHECKPOINT_FILE_NAME), on_progress=scale_progress(on_progress, 0, 0.85),
    )  # fmt: skip
    head, accuracy = None, {"source": history.validation_accuracy[history.best_epoch]["source"]}
    if config.task == INTRUSION_TASK:
        head, head_history = data.fit_sequence_head(network, scale_progress(on_progress, 0.85, 1))
        accuracy["source, with the LSTM"] = head_history.validation_accuracy[head_history.best_epoch][
            "source"
        ]
    card = ModelCard(
        config.task,
        config.arch,
        {"source": list(data.labels)},
        input={
            "picture_version": FEATURE_MAP_VERSION,
            "rows": ROW_COUNT,
            "segment_s": hop_count / count_hops(1),
        },
        training={
            "stories": len(sequences),
            "segments": len(data.train),
            "held_out": data.held_out_unit,
            "seed": config.seed,
            "validation_segments": len(data.validation),
            "pretrained": config.pretrained,
            "epochs": schedule.epochs,
            "history": asdict(history),
            "loading": load_options or {},
            "sites": sorted({sequence.site for sequence in sequences if sequence.checksum}),
            "checksums": _list_checksums(sequences),
        },
        simulated=all(sequence.simulated for sequence in sequences),
        accuracy={"validation": accuracy},
    )
    graph = data.make_exporter(head is not None).export(StreamingNetwork(network, head))
    files = {GRAPH_FILE_NAME: graph, WEIGHTS_FILE_NAME: pack_weights(network)}
    return save_model(output, card, files, force=config.force)


def build_compressible(directory: ModelDirectory, data_path: FilePath, seed: int) -> Compressible:
    """Rebuild the segment network for `compress`. Wi-IntruNet's LSTM is refitted to each candidate.

    For a model trained on simulated clips only, they are regenerated and `data_path` is not read.
    """
    card, training = directory.card, directory.card.training
    sequences = load_sequences(data_path if training["checksums"] else None, **training["loading"])
    if _list_checksums(sequences) != training["checksums"]:
        raise InputError(
            f"{data_path} is not the data that the model was trained on ({len(training['checksums'])} "
            "captures); give that data, so that its validation part can score the result"
        )
    data, has_lstm = TrainingData.from_sequences(sequences, training["seed"]), card.task == INTRUSION_TASK
    network = build_network(card.arch, count_hops(card.input["segment_s"]), len(data.labels))
    load_weights(network, directory)
    exporter = data.make_exporter(has_lstm)

    def export_candidate(candidate: nn.Module) -> bytes:
        head = data.fit_sequence_head(candidate)[0] if has_lstm else None
        return exporter.export(StreamingNetwork(candidate, head))

    def compute_logits(graph: bytes) -> Float32Array:
        states = [np.zeros((len(data.validation), 2, LSTM_HIDDEN_SIZE), np.float32)] if has_lstm else []
        return OnnxSession(graph).run_batched(data.validation.inputs, *states)[SEGMENT_OUTPUT]

    classes = data.validation.targets["source"]
    return Compressible(
        network,
        data.train,
        data.validation,
        replace(data.make_schedule(card.arch, training["epochs"]), seed=seed),
        export_candidate,
        lambda graph: compute_accuracies({"source": compute_logits(graph)}, data.validation.targets),
        data.sample_inputs(CALIBRATION_SAMPLE_COUNT, has_lstm),
        augment_feature_maps,
        predict=lambda graph: {
            "source": Predictions(compute_logits(graph), classes, np.ones(len(classes), bool))
        },
    )


def _list_checksums(sequences: Sequence[LabeledSequence]) -> list[int]:
    return sorted(sequence.checksum for sequence in sequences if sequence.checksum)


def _count_epochs(min_epoch_count: int, train: Examples, batch_size: int) -> int:
    return max(min_epoch_count, math.ceil(PARAMETERS.min_update_count / max(len(train) / batch_size, 1)))


def _make_sequence_examples(network: nn.Module, sequences: Sequence[LabeledSequence], seed: int) -> Examples:
    """Cut the embeddings into chunks, and extend each with random chunks of the same site."""
    rng, step_count = np.random.default_rng(seed), PARAMETERS.lstm_step_count
    chunks_by_site: dict[str, list[range]] = {}
    indices = range(0)
    for sequence in sequences:
        indices = range(indices.stop, indices.stop + len(sequence.classes))
        length = step_count if np.ptp(sequence.classes) else step_count // 2
        chunks = chunks_by_site.setdefault(sequence.site, [])
        chunks += (indices[start : start + length] for start in range(0, len(indices), length))
    rows = []
    for chunks in chunks_by_site.values():
        for chunk in chunks:
            row = list(chunk)
            while len(row) < step_count:
                row += chunks[rng.integers(len(chunks))]
            rows.append(row[:step_count])

    embeddings = np.concatenate(
        [run_inference(network, sequence.feature_maps, outputs=2)[1].half() for sequence in sequences]
    )
    classes = np.concatenate([sequence.classes for sequence in sequences])[rows]
    depths_db = np.concatenate([compute_depth_db(sequence.feature_maps) for sequence in sequences])[rows]
    mask, weights = classes != UNKNOWN, np.zeros(classes.shape)
    weights[mask] = compute_segment_weights(classes[mask], mask.nonzero()[0], depths_db[mask])
    return Examples(embeddings[rows], {"source": classes}, np.arange(len(rows)), weights)
