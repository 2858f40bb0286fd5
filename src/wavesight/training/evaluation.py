"""`evaluate`: one entry point for the models of every task."""

import inspect
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NotRequired, TypedDict

from wavesight.core.errors import InputError, ModelError
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, load_model
from wavesight.core.text import FilePath

# Keyed by "task/arch", or else by task. Import paths, so that only the evaluator in use is imported.
EVALUATORS = {
    "source/svm": "wavesight.training.source_evaluation:evaluate_svm",
    "source": "wavesight.training.source_evaluation:evaluate_network",
    "intrusion": "wavesight.training.source_evaluation:evaluate_network",
    "activity": "wavesight.training.activity_evaluation:evaluate_activity",
    "position": "wavesight.training.position_evaluation:evaluate_position",
}


class EvaluationResult(TypedDict):
    """The result of `evaluate`, as JSON values.

    Attributes
    ----------
    task, simulated
        The model's task, and whether any of the data is simulated.
    splits
        Source and intrusion models: `SourceScores`. Position models: one row per site and method.
    notices
        Position models: warnings about the data.
    data, samples, trained_on_this_data, heads, validation
        Activity models: the data set, the scores of each output, and the card's validation accuracy.
    """

    task: str
    simulated: bool
    splits: NotRequired[list[Any]]
    notices: NotRequired[list[str]]
    data: NotRequired[str]
    samples: NotRequired[int]
    trained_on_this_data: NotRequired[bool]
    heads: NotRequired[dict[str, Any]]
    validation: NotRequired[dict[str, float]]


def evaluate(model: FilePath, data: FilePath, **options: Any) -> EvaluationResult:
    """Score a model of any task on labeled data.

    Parameters
    ----------
    model : path
        A model directory, or ``default`` for the source model that `analyze` uses.
    data : path
        Labeled data, in the layout that the task's training function takes.
    **options
        For source and intrusion models: `hold_out` (``site``, ``subject`` or ``none``), `rate_hz` and
        `carrier_hz`. Options that are None are ignored.

    Returns
    -------
    EvaluationResult
        A dict, whose ``task`` determines the other keys.

    Examples
    --------
    >>> evaluate("default", "captures")["splits"][0]["balanced_accuracy"]  # doctest: +SKIP
    """
    is_default = str(model) == "default" and not Path(model).exists()
    directory = load_model(BUNDLED_MODELS_DIRECTORY / "intrusion" if is_default else model)
    card = directory.card
    import_path = EVALUATORS.get(f"{card.task}/{card.arch}") or EVALUATORS.get(card.task)
    if import_path is None:
        raise ModelError(f"{directory.path}: this release cannot evaluate the task {card.task!r}; upgrade")
    evaluator = resolve_name(import_path)
    options = {name: value for name, value in options.items() if value is not None}
    try:
        inspect.signature(evaluator).bind(directory.path, data, **options)
    except TypeError as error:
        raise InputError(f"{', '.join(options)} does not apply to this {card.task} model; omit it") from error
    result: EvaluationResult = evaluator(None if is_default else directory.path, data, **options)
    return result
