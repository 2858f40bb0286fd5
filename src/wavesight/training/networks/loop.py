"""The training loop of every network in the package.

A network maps one batch to logits with classes on the last axis: one tensor, or a tuple in the order of the
targets. Further outputs, such as an embedding or a recurrent state, are ignored.
"""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from wavesight.core.errors import InputError
from wavesight.training.examples import UNKNOWN, Examples, compute_accuracies
from wavesight.training.networks.checkpoint import History, TrainingState

type Augment = Callable[[Tensor], Tensor]
type OnProgress = Callable[[float], None]

# Part of checkpoint format 1, whose run ID hashes this spelling of a schedule.
_SCHEDULE_FORMAT = (
    "Schedule(epochs={!r}, batch_size={!r}, learning_rate={!r}, weight_decay={!r}, label_smoothing={!r}, "
    "patience={!r}, balanced={!r}, seed={!r}, checkpoint_every_s={!r}, least_epochs={!r})"
)


class OptimizationParameters(NamedTuple):
    """Conventional values common to all networks; ``python -m benchmarks.activity`` measures the result."""

    warmup_fraction: float = 0.1
    max_gradient_norm: float = 5.0
    distillation_temperature: float = 2.0
    teacher_weight: float = 0.7


OPTIMIZATION = OptimizationParameters()


@dataclass(frozen=True)
class Schedule:
    """AdamW with a warmup and a cosine decay over `epochs`.

    Parameters
    ----------
    early_stopping_epochs
        Stop after this many epochs without a lower validation loss; None means half of `epochs`.
    balanced
        Weight each class by its inverse frequency.
    checkpoint_interval_s
        Minimum time between checkpoints, which are written at the end of an epoch.
    min_epochs
        Never select an earlier epoch: with few validation samples, an undertrained network can score best.
    """

    epochs: int = 30
    batch_size: int = 32
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    early_stopping_epochs: int | None = None
    balanced: bool = False
    seed: int = 0
    checkpoint_interval_s: float = 3.0
    min_epochs: int = 1

    def __post_init__(self) -> None:
        if self.epochs < 1 or self.batch_size < 2:
            raise InputError(f"epochs must be >= 1 and batch_size >= 2, got {self.epochs}, {self.batch_size}")


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch's random generator for the block, and restore its state afterwards."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def scale_progress(on_progress: OnProgress | None, start: float, end: float) -> OnProgress | None:
    """Map one stage's progress, 0 to 1, to the range `start` to `end` of a longer job."""
    return on_progress and (lambda fraction: on_progress(start + fraction * (end - start)))


def fit_network(
    network: nn.Module,
    train: Examples,
    validation: Examples,
    schedule: Schedule,
    *,
    augment: Augment | None = None,
    teacher: nn.Module | None = None,
    checkpoint: Path | None = None,
    on_progress: OnProgress | None = None,
) -> History:
    """Train in place, on a GPU if available, and retain the epoch with the lowest validation loss.

    Parameters
    ----------
    network
        Left on the CPU in evaluation mode. Frozen parameters do not change.
    augment
        Transforms a training batch; it must use torch's generator, which is seeded per epoch.
    teacher
        A network whose logits on the same batches are a second target (distillation).
    checkpoint
        A file from which the same call resumes after an interrupt, with a bit-identical result.
    on_progress
        Called with the completed fraction, 0 to 1, after each batch.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    run_id = _compute_run_id(network, train, validation, schedule) if checkpoint else ""
    network.to(device)
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, weight_decay=schedule.weight_decay, fused=True)
    state = TrainingState(run_id, network, optimizer)
    if checkpoint:
        state.load_checkpoint(checkpoint)
    history = state.history
    criterion = _Criterion(train, schedule, teacher.to(device).eval() if teacher else None)
    early_stopping_epochs = schedule.early_stopping_epochs or math.ceil(schedule.epochs / 2)
    batch_count = max(1, round(len(train) / schedule.batch_size))
    last_checkpoint_s = time.monotonic()

    for epoch in range(len(history.train_loss), schedule.epochs):
        if epoch - history.best_epoch > early_stopping_epochs:
            break
        rng = np.random.default_rng([schedule.seed, epoch])
        network.train()
        total_loss = 0.0
        with use_seed(int(rng.integers(2**31))):
            for index, rows in enumerate(np.array_split(rng.permutation(len(train)), batch_count)):
                progress = (epoch + (index + 0.5) / batch_count) / schedule.epochs
                optimizer.param_groups[0]["lr"] = schedule.learning_rate * _compute_rate_factor(progress)
                batch = train[rows]
                inputs = torch.as_tensor(batch.inputs, dtype=torch.float32, device=device)
                loss = criterion.compute_batch_loss(network, augment(inputs) if augment else inputs, batch)
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, OPTIMIZATION.max_gradient_norm, foreach=True)
                optimizer.step()
                total_loss += loss.item()
                if on_progress:
                    on_progress(progress)
        _validate_epoch(state, validation, criterion, train_loss=total_loss / batch_count)
        if checkpoint and time.monotonic() - last_checkpoint_s >= schedule.checkpoint_interval_s:
            state.save_checkpoint(checkpoint)
            last_checkpoint_s = time.monotonic()

    network.load_state_dict(state.best_weights)
    network.cpu().eval()
    if teacher:
        teacher.cpu()
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    return history


def compute_outputs(network: nn.Module, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Call `network`, and return its outputs as a tuple even if it has only one."""
    outputs = network(*inputs)
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


@torch.no_grad()
def run_inference(
    network: nn.Module, inputs: NDArray[Any], *, outputs: int = 1, batch_size: int = 64
) -> list[Tensor]:
    """Compute the first `outputs` outputs for every sample in evaluation mode; results are on the CPU."""
    network.eval()
    device = next(iter(network.state_dict().values()), torch.empty(0)).device
    batches = (inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size))
    results = [
        compute_outputs(network, torch.as_tensor(batch, dtype=torch.float32, device=device))[:outputs]
        for batch in batches
    ]
    return [torch.cat(output).cpu() for output in zip(*results, strict=True)]


class _Criterion:
    """Cross-entropy summed over the outputs, mixed with the distillation loss if there is a teacher."""

    def __init__(self, train: Examples, schedule: Schedule, teacher: nn.Module | None) -> None:
        self.schedule, self.teacher = schedule, teacher
        self.class_counts = [np.bincount(target[target != UNKNOWN]) for target in train.targets.values()]

    def compute_batch_loss(self, network: nn.Module, inputs: Tensor, batch: Examples) -> Tensor:
        outputs = list(compute_outputs(network, inputs)[: len(batch.targets)])
        loss = self.compute_cross_entropy(outputs, batch)
        if self.teacher is None:
            return loss
        with torch.no_grad():
            teacher_outputs = compute_outputs(self.teacher, inputs)
        divergence = sum(map(_compute_distillation_loss, outputs, teacher_outputs, strict=False))
        return (1 - OPTIMIZATION.teacher_weight) * loss + OPTIMIZATION.teacher_weight * divergence

    def compute_cross_entropy(self, outputs: list[Tensor], examples: Examples) -> Tensor:
        terms = []
        for logits, target, counts in zip(outputs, examples.targets.values(), self.class_counts, strict=True):
            classes = torch.as_tensor(target, dtype=torch.int64, device=logits.device).flatten()
            losses = functional.cross_entropy(
                logits.flatten(0, -2),
                classes,
                ignore_index=UNKNOWN,
                reduction="none",
                label_smoothing=self.schedule.label_smoothing,
            )
            weights = (classes != UNKNOWN).float()
            if examples.weights is not None:
                weights = weights * torch.as_tensor(examples.weights).to(logits).flatten()
            if self.schedule.balanced:
                frequency = np.pad(counts, (0, logits.shape[-1])).clip(1) / counts.sum()
                weights = weights / torch.as_tensor(frequency).to(logits)[classes]
            terms.append((losses * weights).sum() / weights.sum().clamp(min=1))
        return torch.stack(terms).sum()


def _compute_distillation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    temperature = OPTIMIZATION.distillation_temperature
    student, teacher = (
        (logits.flatten(0, -2) / temperature).log_softmax(-1) for logits in (student, teacher)
    )
    return temperature**2 * functional.kl_div(student, teacher, reduction="batchmean", log_target=True)


def _validate_epoch(
    state: TrainingState, validation: Examples, criterion: _Criterion, train_loss: float
) -> None:
    outputs = run_inference(state.network, validation.inputs, outputs=len(validation.targets))
    validation_loss = criterion.compute_cross_entropy(outputs, validation).item()
    if not math.isfinite(train_loss + validation_loss):
        raise InputError("training diverged; check the data for non-finite values and extreme outliers")
    history = state.history
    below_min_epochs = len(history.validation_loss) < max(1, criterion.schedule.min_epochs)
    if below_min_epochs or validation_loss <= history.validation_loss[history.best_epoch]:
        history.best_epoch = len(history.validation_loss)
        state.best_weights = {name: tensor.clone() for name, tensor in state.network.state_dict().items()}
    logits = {name: output.numpy() for name, output in zip(validation.targets, outputs, strict=True)}
    history.train_loss.append(train_loss)
    history.validation_loss.append(validation_loss)
    history.validation_accuracy.append(compute_accuracies(logits, validation.targets))


def _compute_rate_factor(progress: float) -> float:
    return min(1.0, progress / OPTIMIZATION.warmup_fraction) * (1 + math.cos(math.pi * progress)) / 2


def _compute_run_id(network: nn.Module, train: Examples, validation: Examples, schedule: Schedule) -> str:
    digest = hashlib.sha256(f"({_SCHEDULE_FORMAT.format(*astuple(schedule))}, {network!r})".encode())
    arrays = [tensor.cpu().numpy() for tensor in network.state_dict().values()]
    for examples in (train, validation):
        arrays += [examples.inputs, *examples.targets.values()]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
