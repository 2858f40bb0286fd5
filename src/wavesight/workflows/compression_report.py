"""The workflow of ``compress --report``: sweep sparsity and bits, and compare predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.manifold import TSNE

from wavesight.core.errors import ModelError
from wavesight.core.model_directory import load_model
from wavesight.core.outputs import guard_outputs
from wavesight.core.text import FilePath
from wavesight.report.compression_plots import OutputSummary, write_compression_page
from wavesight.training.activity_evaluation import compute_confusion_matrix
from wavesight.training.compression import rebuild_network
from wavesight.training.networks.compressible import Predictions
from wavesight.training.networks.magnitude import ARTICLE_BITS, ARTICLE_SPARSITY, run_sweep

MIN_EMBEDDED_SAMPLE_COUNT, MAX_EMBEDDED_SAMPLE_COUNT = 4, 800


def write_compression_report(
    model: FilePath,
    compressed: FilePath,
    data: Any,
    path: FilePath,
    *,
    norm: str = "l1",
    seed: int = 0,
    force: bool = False,
    on_progress: Callable[[float], None] | None = None,
) -> None:
    """Write a self-contained HTML page that compares a model with its compressed copy on validation data.

    The page has every candidate of `compress`, accuracy against sparsity and bits (nine retrainings), and
    confusion matrices and t-SNE plots for each output.

    Parameters
    ----------
    model, compressed : path
        The input and output directories of `compress`.
    data : path or ActivityData
        The data that `model` was trained on.
    path : path
        The HTML file to write.
    norm : {"l1", "l2"}
        Whether the sweep prunes single weights or whole kernels.
    seed : int
        Seed of the retraining and of t-SNE.
    force : bool
        Replace `path` even if it is not an unmodified report.
    on_progress : callable, optional
        Called with the completed fraction, 0 to 1.
    """
    original = load_model(model)
    models = {"Original": original, "Compressed": load_model(compressed, original.card.task)}
    training = dict(models["Compressed"].card.training)
    if (result := training.pop("compression", None)) is None or training != original.card.training:
        raise ModelError(f"{compressed} was not compressed from {model}; give the output of `compress`")
    with guard_outputs("compress", [path], force=force):
        job = rebuild_network(original, data, seed)
        sweep = run_sweep(job, norm=norm, on_progress=on_progress)
        outputs: dict[str, dict[str, OutputSummary]] = {}
        for title, directory in models.items():
            results = job.predict(directory.read(job.graph_name)) if job.predict else {}
            for name, predictions in results.items():
                outputs.setdefault(name, {})[title] = _summarize_predictions(predictions, seed)
        records = {setting: candidate.to_record() for setting, candidate in sweep.items()}
        reference = ARTICLE_SPARSITY, ARTICLE_BITS
        write_compression_page(path, original, result, records, reference, outputs, norm, len(job.validation))


def _summarize_predictions(predictions: Predictions, seed: int) -> OutputSummary:
    logits, targets, held_out = predictions.logits, predictions.targets, predictions.held_out
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(targets >= 0))[:MAX_EMBEDDED_SAMPLE_COUNT]
    points = np.full((len(rows), 2), np.nan)
    if len(rows) >= MIN_EMBEDDED_SAMPLE_COUNT:
        tsne = TSNE(perplexity=min(30.0, (len(rows) - 1) / 3), max_iter=400, random_state=seed)
        points = tsne.fit_transform(logits[rows])
    confusion = compute_confusion_matrix(logits[held_out], targets[held_out])
    return OutputSummary(confusion, points, targets[rows], held_out[rows])
