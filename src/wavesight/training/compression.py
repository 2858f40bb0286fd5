"""`compress`: a smaller, faster model directory from any network in the package."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from wavesight.core.errors import InputError, ModelError
from wavesight.core.model_directory import ModelDirectory, check_output_directory, load_model, save_model
from wavesight.core.text import FilePath
from wavesight.training.networks.checkpoint import WEIGHTS_FILE_NAME
from wavesight.training.networks.compressible import Compressible
from wavesight.training.networks.magnitude import prune_and_quantize
from wavesight.training.networks.search import evaluate_candidate, search_compression, time_candidates

# By task: a function (directory, data, seed) -> Compressible, which is imported on demand.
COMPRESSIBLE_FACTORIES = {
    "source": "wavesight.training.networks.source_training:build_compressible",
    "intrusion": "wavesight.training.networks.source_training:build_compressible",
    "activity": "wavesight.training.networks.activity_task:build_compressible",
}


def compress(
    model: FilePath,
    data: Any,
    output: FilePath,
    *,
    budget_points: float = 1.0,
    sparsity: float | None = None,
    bits: int | None = None,
    norm: str = "l1",
    seed: int = 0,
    force: bool = False,
    on_progress: Callable[[float], None] | None = None,
) -> ModelDirectory:
    """Write a compressed copy of a network, retrained on its training data.

    By default, search for the fastest graph within `budget_points` of the validation accuracy. With
    `sparsity` or `bits`, prune and quantize to those values regardless of the loss in accuracy.

    Parameters
    ----------
    model : path
        An uncompressed network's model directory, as written by training.
    data : path or ActivityData
        The data that `model` was trained on.
    output : path
        The model directory to write; it must not be `model`.
    budget_points : float
        Maximum loss of each validation accuracy in the search, in percentage points.
    sparsity : float, optional
        Fraction of each layer's weights to set to zero, 0 to 0.99.
    bits : int, optional
        Bits per weight, 2 to 8.
    norm : {"l1", "l2"}
        With `sparsity`: rank single weights, or whole kernels.
    seed : int
        Seed of the retraining.
    force : bool
        Also replace files in `output` that are not part of a model of the same task.
    on_progress : callable, optional
        Called with the completed fraction, 0 to 1.

    Returns
    -------
    ModelDirectory
        The saved model. ``card.training["compression"]`` has the measurements of the ``original`` graph,
        the ``chosen`` one, and all that were ``tried``.
    """
    if not 0 <= budget_points <= 100:
        raise InputError(f"budget_points must be in [0, 100], got {budget_points:g}")
    if sparsity is not None and not 0 <= sparsity <= 0.99:
        raise InputError(f"sparsity must be a fraction in [0, 0.99], such as 0.8; got {sparsity:g}")
    if bits is not None and not 2 <= bits <= 8:
        raise InputError(f"bits must be in [2, 8], got {bits}")
    if norm not in ("l1", "l2"):
        raise InputError(f"norm must be l1 or l2, got {norm!r}")
    original = load_model(model)
    if Path(output).resolve() == original.path.resolve():
        raise ModelError(f"output {output} is the input model, which would be lost; choose another directory")
    check_output_directory(output, original.card.task, force=force)
    job = rebuild_network(original, data, seed)

    summary: dict[str, Any]
    if sparsity is None and bits is None:
        summary = {"method": "channels", "budget_points": budget_points}
        selected, candidates = search_compression(job, budget_points=budget_points, on_progress=on_progress)
    else:
        summary = {"sparsity": sparsity or 0.0, "bits": bits or 8, "norm": norm}
        selected = prune_and_quantize(job, **summary, on_progress=on_progress)
        candidates = [evaluate_candidate(job, job.network, job.export(job.network), 1.0, "float"), selected]
        time_candidates(job, candidates)
        summary["method"] = "magnitude"
    records = [candidate.to_record() for candidate in candidates]
    summary |= {"original": records[0], "chosen": selected.to_record(), "tried": records}
    # The original's test scores do not apply to the compressed graph.
    card = replace(
        original.card,
        training=original.card.training | {"compression": summary},
        accuracy={"validation": selected.accuracy},
    )
    files = {name: original.read(name) for name in original.files if name != WEIGHTS_FILE_NAME}
    return save_model(output, card, files | {job.graph_name: selected.graph}, force=force)


def rebuild_network(directory: ModelDirectory, data: Any, seed: int = 0) -> Compressible:
    """Load a model's torch network, ready to be retrained on `data`."""
    if "compression" in directory.card.training:
        raise ModelError(f"{directory.path} is already compressed; start from the model that `train` wrote")
    if directory.card.task not in COMPRESSIBLE_FACTORIES or WEIGHTS_FILE_NAME not in directory.files:
        raise ModelError(f"{directory.path} contains no network to compress; give one that `train` wrote")
    job: Compressible = resolve_name(COMPRESSIBLE_FACTORIES[directory.card.task])(directory, data, seed)
    return job
