"""Weights and training checkpoints as ``.npz`` arrays, because torch's own files are pickles."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wavesight.core.errors import ModelError
from wavesight.core.files import write_atomically
from wavesight.core.model_directory import ModelDirectory, pack_arrays
from wavesight.core.npz import read_npz

logger = logging.getLogger(__name__)

CHECKPOINT_FILE_NAME = "unfinished-training.npz"
CHECKPOINT_VERSION = 1
WEIGHTS_FILE_NAME = "weights.npz"


@dataclass
class History:
    """Metrics per epoch, and the index of the epoch whose weights were retained."""

    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_accuracy: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    resumed_from_epoch: int = 0


def pack_weights(network: nn.Module) -> bytes:
    """Serialize the state dict as a model's ``weights.npz``, from which `compress` retrains it."""
    return pack_arrays({name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()})


def load_weights(network: nn.Module, directory: ModelDirectory) -> None:
    """Load a model's ``weights.npz`` into `network`, and switch it to evaluation mode."""
    arrays = directory.read_arrays(WEIGHTS_FILE_NAME)
    try:
        network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except RuntimeError as error:
        raise ModelError(f"the weights in {directory.path} do not match its card; train it again") from error
    network.eval()


@dataclass
class TrainingState:
    """Everything that the next epoch depends on. `run_id` hashes the data, schedule and initial weights."""

    run_id: str
    network: nn.Module
    optimizer: torch.optim.Optimizer
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    history: History = field(default_factory=History)

    def save_checkpoint(self, path: Path) -> None:
        """Write the state atomically."""
        groups: dict[str, Mapping[str, Tensor]] = {"network": self.network.state_dict()}
        groups["best"] = self.best_weights
        groups |= {str(index): state for index, state in self.optimizer.state_dict()["state"].items()}
        arrays: dict[str, Any] = {
            f"{group}/{name}": tensor.cpu().numpy()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        history = json.dumps(asdict(self.history))
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
            np.savez(stream, format_version=CHECKPOINT_VERSION, run=self.run_id, history=history, **arrays)

    def load_checkpoint(self, path: Path) -> None:
        """Restore the state if `path` is a valid checkpoint with the same `run_id`; otherwise do nothing."""
        if not path.exists():
            return
        try:
            arrays = read_npz(path)
            if arrays["format_version"] != CHECKPOINT_VERSION or arrays["run"] != self.run_id:
                logger.info("%s is from other data or options; training starts at epoch 0", path)
                return
            history = History(**json.loads(arrays["history"].item()))
        except (ValueError, KeyError) as error:
            logger.warning("cannot read the checkpoint %s (%s); training starts at epoch 0", path, error)
            return
        groups: dict[str, dict[str, Tensor]] = {}
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            if name:
                groups.setdefault(group, {})[name] = torch.from_numpy(array)
        history.resumed_from_epoch = len(history.train_loss)
        self.history, self.best_weights = history, groups.pop("best")
        self.network.load_state_dict(groups.pop("network"))
        moments = {int(index): state for index, state in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
