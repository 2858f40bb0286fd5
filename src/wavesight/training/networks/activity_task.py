"""Preparation of one activity data set for the training loop, for both `train` and `compress`."""

from dataclasses import replace

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from wavesight.activity.data import ActivityData, compute_row_ids
from wavesight.activity.layouts import ActivitySource, load_activity
from wavesight.activity.model import ActivityModel, run_graph
from wavesight.core.arrays import Float32Array, Int64Array
from wavesight.core.errors import InputError
from wavesight.core.model_directory import ModelDirectory
from wavesight.core.onnx_session import OnnxSession
from wavesight.training.activity_evaluation import encode_targets
from wavesight.training.examples import UNKNOWN, Examples, compute_accuracies, select_validation_mask
from wavesight.training.networks.activity_networks import Experts, InferenceNetwork, build_network_spec
from wavesight.training.networks.activity_parameters import COMPACT
from wavesight.training.networks.checkpoint import load_weights
from wavesight.training.networks.compressible import Compressible, Predictions
from wavesight.training.networks.export import OnnxExporter
from wavesight.training.networks.loop import Schedule, use_seed
from wavesight.training.networks.prototypes import Prototypes, fit_logit_weights

INPUT_NAME = "window"
CALIBRATION_SAMPLE_COUNT = 128


class ActivityTask:
    """The validation split, features and network of one labeled data set.

    Parameters
    ----------
    labels
        The model's class names per head.
    pretrained
        A model whose weights are the initial ones.
    """

    def __init__(
        self,
        data: ActivityData,
        labels: dict[str, list[str]],
        arch: str,
        seed: int,
        pretrained: ModelDirectory | None = None,
    ) -> None:
        self.data, self.labels, self.targets = data, labels, encode_targets(data, labels)
        self._class_counts = [len(names) for names in labels.values()]
        self._sessions = np.zeros(len(data), np.int64) if data.session is None else data.session
        self._groups = groups = self._assign_groups()
        self._held_out = held_out = select_validation_mask(Examples(groups, self.targets, groups), seed=seed)
        self.validation_targets = {head: target[held_out] for head, target in self.targets.items()}
        _, channel_count, step_count = data.stored.shape
        with use_seed(seed):
            self.spec = build_network_spec(arch, data.kind, channel_count, step_count, self._class_counts)
        frontend, body = self.spec.frontend, self.spec.body
        self.stored_modules = nn.ModuleDict({"front": frontend, "body": body})  # The content of weights.npz.
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(~held_out))
        self.calibration_windows = data[rows[:CALIBRATION_SAMPLE_COUNT]].to_windows()
        self._exporter = OnnxExporter({INPUT_NAME: self.calibration_windows[:4]}, list(labels))
        if pretrained:
            load_weights(self.stored_modules, pretrained)
        else:
            frontend.fit_input_range(torch.from_numpy(self.calibration_windows))

        results = [frontend.extract_features(torch.from_numpy(batch)) for batch in data.iterate_batches()]
        feature_maps = [torch.cat(batches) for batches in zip(*(maps for maps, _ in results), strict=True)]
        profiles = [profile for _, profile in results if profile is not None]
        del results
        if not pretrained:
            frontend.fit_standardization([features[torch.from_numpy(~held_out)] for features in feature_maps])
        targets = self.targets
        if isinstance(body, Experts):
            targets = {head: np.tile(target[:, None], len(body.experts)) for head, target in targets.items()}
        inputs = torch.cat(frontend.standardize_features(feature_maps), 1).squeeze(2).numpy()
        examples = Examples(inputs, targets, groups)
        self.train, self.validation = examples[~held_out], examples[held_out]

        self._prototypes = self._validation_prototypes = None
        if profiles:
            self._prototypes, self._validation_prototypes = self._fit_prototypes(torch.cat(profiles))
        sample_count = self.spec.update_count * self.spec.batch_size
        epochs = np.clip(sample_count // len(self.train), *COMPACT.epoch_range)
        self.schedule = Schedule(int(epochs), self.spec.batch_size, self.spec.learning_rate, seed=seed)

    def export_graph(self, body: nn.Module) -> bytes:
        """Export the front end, `body` and the prototypes as one ONNX graph."""
        return self._exporter.export(InferenceNetwork(self.spec.frontend, body, self._prototypes))

    def compute_validation_logits(self, graph: bytes, *, prototypes: bool = True) -> dict[str, Float32Array]:
        """Run `graph` on the held-out samples, with or without its prototypes."""
        return run_graph(self._open_validation_session(graph, prototypes), self.data[self._held_out])

    def predict_samples(self, graph: bytes) -> dict[str, Predictions]:
        """Run `graph` on every sample."""
        logits = run_graph(self._open_validation_session(graph), self.data)
        return {head: Predictions(logits[head], self.targets[head], self._held_out) for head in self.targets}

    def score_graph(self, graph: bytes) -> dict[str, float]:
        """Compute each head's validation accuracy, and that of the trained layers without the prototypes.

        On held-out trials, the prototypes can mask a loss that would appear on another day or subject.
        """
        targets = self.validation_targets
        scores = compute_accuracies(self.compute_validation_logits(graph), targets)
        if self._prototypes is not None:
            logits = self.compute_validation_logits(graph, prototypes=False)
            # These logits have many near ties; a soft count is stable under weight rounding.
            for head in list(scores):
                probabilities = torch.from_numpy(logits[head] / COMPACT.tie_temperature).softmax(1).numpy()
                is_labeled = targets[head] != UNKNOWN
                true_class_probabilities = probabilities[is_labeled, targets[head][is_labeled]]
                scores[f"{head} from motion"] = float(true_class_probabilities.mean())
        return scores

    def _open_validation_session(self, graph: bytes, prototypes: bool = True) -> OnnxSession:
        """Replace the graph's prototypes by those fitted without the held-out samples, or disable them."""
        if self._validation_prototypes is not None:
            model = onnx.load_from_string(graph)
            initializers = {initializer.name: initializer for initializer in model.graph.initializer}
            for name, tensor in self._validation_prototypes.state_dict(prefix="prototypes.").items():
                is_enabled = prototypes or not name.endswith("members")
                initializers[name].CopyFrom(onnx.numpy_helper.from_array(tensor.numpy() * is_enabled, name))
            del model.graph.value_info[:]
            graph = model.SerializeToString()
        return OnnxSession(graph)

    def _fit_prototypes(self, profiles: Tensor) -> tuple[Prototypes, Prototypes]:
        """Fit to all samples for export, since no early stopping is needed, and to the training part."""
        keys = compute_row_ids(*self.targets.values())
        if (session_keys := compute_row_ids(keys, self._sessions)).max() < COMPACT.max_prototype_count:
            keys = session_keys
        one_hot = [
            target[:, None] == np.arange(count)
            for target, count in zip(self.targets.values(), self._class_counts, strict=True)
        ]
        full = profiles, torch.from_numpy(keys), torch.from_numpy(np.hstack(one_hot))
        rows = torch.from_numpy(~self._held_out)
        train = full[0][rows], full[1][rows], full[2][rows]
        # Folds by trial and, if there are several sessions, folds by session have equal weight.
        partitions = [
            torch.from_numpy(compute_row_ids(ids[~self._held_out]) % COMPACT.fold_count)
            for ids in (self._groups, self._sessions)
        ]
        folds = [indices == fold for indices in partitions if indices.any() for fold in indices.unique()]
        logit_weights = fit_logit_weights(*train, self._class_counts, folds)
        return Prototypes(*full, logit_weights), Prototypes(*train, logit_weights)

    def _assign_groups(self) -> Int64Array:
        if self.data.trial is not None:
            return compute_row_ids(self._sessions, self.data.trial)
        # Without trials, adjacent samples are the most likely to overlap, so groups are contiguous blocks.
        class_ids = compute_row_ids(self._sessions, *self.targets.values())
        blocks = np.zeros(len(self.data), np.int64)
        for class_id in range(class_ids.max() + 1):
            rows = np.flatnonzero(class_ids == class_id)
            blocks[rows] = np.arange(len(rows)) * COMPACT.validation_block_count // len(rows)
        return blocks


def build_compressible(directory: ModelDirectory, source: ActivitySource, seed: int) -> Compressible:
    """Rebuild a trained model for `compress`, with the validation split of its training."""
    model, training = ActivityModel(directory), directory.card.training
    data = load_activity(source, "train", model.step_count)
    model.check_input(data.kind, data.stored.shape[1], data.stored.shape[2], data.name)
    if not data.matches_fingerprint(training["fingerprint"]):
        raise InputError(
            f"{data.name} is not the data that the model was trained on ({training['data']}, "
            f"{training['samples']} samples); its held-out trials are required for validation"
        )
    task = ActivityTask(data, model.labels, directory.card.arch, training["seed"], pretrained=directory)
    return Compressible(
        task.spec.body,
        task.train,
        task.validation,
        replace(task.schedule, epochs=training["epochs"], seed=seed),
        task.export_graph,
        task.score_graph,
        [task.calibration_windows],
        task.spec.augment,
        predict=task.predict_samples,
    )
