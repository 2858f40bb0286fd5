"""``train source`` for the SVM: from labeled captures or the simulator to a model directory."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Unpack

from wavesight.core.errors import InputError
from wavesight.core.labels import EMPTY_LABEL
from wavesight.core.model_directory import (
    ARRAYS_FILE_NAME,
    ModelDirectory,
    check_output_directory,
    pack_arrays,
    save_model,
)
from wavesight.core.text import FilePath
from wavesight.io.capture import ReadOptionValues
from wavesight.source.parameters import SourceParameters
from wavesight.source.svm import SOURCE_TASK, SourceModel
from wavesight.training.clips import (
    FIRST_TEST_INDEX,
    MAX_SIMULATED_CLIP_COUNT,
    ProgressCallback,
    ignore_progress,
    read_clips,
    simulate_clip,
    simulate_edge_cases,
)
from wavesight.training.labeled_captures import find_captures
from wavesight.training.segmented_clips import SegmentedClip, segment_clip, split_folds
from wavesight.training.source_scores import Outcome, classify_clips, score_outcomes
from wavesight.training.source_svm import fit_svm

logger = logging.getLogger(__name__)

SIMULATED_TEST_FRACTION = 0.1
MAX_CAUTION = 10.0


def train_source(
    data: FilePath | None,
    output: FilePath,
    *,
    simulated: int = 0,
    caution: float | None = None,
    seed: int = 0,
    force: bool = False,
    on_progress: ProgressCallback = ignore_progress,
    **options: Unpack[ReadOptionValues],
) -> ModelDirectory:
    """Fit the SVM that classifies motion as a person, pet, robot or fan.

    Parameters
    ----------
    data : path or None
        A directory of ``<site>/<label>/<file>``, or a table. None uses simulated clips only.
    output : path
        The model directory to write. An earlier source model in it is replaced.
    simulated : int
        Number of simulated clips to add, up to 100,000.
    caution : float, optional
        Log odds added to ``human``, in [-10, 10]; 0.6 by default. Higher values miss fewer people.
    seed : int
        Seed of the subsampling and of k-means.
    force : bool
        Also replace files in `output` that are not a source model's.
    on_progress : callable, optional
        Receives the completed fraction, from 0 to 1.
    **options
        Passed to `read`, such as `rate_hz` and `carrier_hz`.

    Returns
    -------
    ModelDirectory
        The saved model. Its card's accuracy is cross-validated by site or, without `data`, measured on
        unseen simulated rooms.

    Examples
    --------
    >>> train_source("captures", "model").card.accuracy["each site held out"]  # doctest: +SKIP
    """
    if not 0 <= simulated <= MAX_SIMULATED_CLIP_COUNT or (data is None and not simulated):
        raise InputError(
            f"give labeled captures, or 1 to {MAX_SIMULATED_CLIP_COUNT} simulated clips; got {simulated}"
        )
    parameters = SourceParameters() if caution is None else SourceParameters(human_bias=caution)
    if not abs(parameters.human_bias) <= MAX_CAUTION:
        raise InputError(f"caution must be in [-{MAX_CAUTION:g}, {MAX_CAUTION:g}], got {caution:g}")
    check_output_directory(output, SOURCE_TASK, force=force)
    clips = []
    if data is not None:
        clips = read_segmented_clips(data, lambda fraction: on_progress(0.3 * fraction), **options)
    simulated_clips = simulate_training_clips(simulated, lambda fraction: on_progress(0.3 + 0.5 * fraction))

    def fit_clips(items: Sequence[SegmentedClip]) -> SourceModel:
        return fit_svm([*items, *simulated_clips], parameters=parameters, seed=seed)

    model, accuracy = fit_clips(clips), {}
    on_progress(0.85)
    if outcomes := cross_validate(clips, [item.clip.site for item in clips], fit_clips):
        accuracy["each site held out"] = score_outcomes(outcomes)
    if not clips:
        test_indices = range(FIRST_TEST_INDEX, FIRST_TEST_INDEX + round(SIMULATED_TEST_FRACTION * simulated))
        test_clips = (segment_clip(simulate_clip(index)) for index in test_indices)
        accuracy["unseen simulated rooms"] = score_outcomes(classify_clips(model, test_clips))
    card = model.build_card(
        training=describe_clips(clips) | {"simulated_clips": simulated, "seed": seed},
        simulated=all(item.clip.simulated for item in clips),
        accuracy=accuracy,
    )
    return save_model(output, card, {ARRAYS_FILE_NAME: pack_arrays(model.export_arrays())}, force=force)


def read_segmented_clips(
    data: FilePath, on_progress: ProgressCallback = ignore_progress, **options: Unpack[ReadOptionValues]
) -> list[SegmentedClip]:
    """Segment every capture in a directory or table."""
    return list(map(segment_clip, read_clips(find_captures(data), on_progress=on_progress, **options)))


def simulate_training_clips(
    count: int, on_progress: ProgressCallback = ignore_progress
) -> list[SegmentedClip]:
    """Simulate `count` clips: two thirds in random rooms, and one third from `simulate_edge_cases`."""
    clips = []
    for clip in chain(map(simulate_clip, range(count - count // 3)), simulate_edge_cases(count // 3)):
        clips.append(segment_clip(clip))
        on_progress(len(clips) / count)
    return clips


def cross_validate(
    clips: Sequence[SegmentedClip],
    groups: Sequence[str],
    fit_model: Callable[[Sequence[SegmentedClip]], SourceModel],
) -> list[Outcome]:
    """Classify each clip with a model fitted without its group. Empty if any fold cannot be fitted."""
    if len(set(groups)) < 2:
        return []
    try:
        folds = split_folds(groups, clips)
        return [outcome for train, test in folds for outcome in classify_clips(fit_model(train), test)]
    except InputError as error:
        logger.info("Cross-validation skipped, since a fold cannot be fitted: %s", error)
        return []


def describe_clips(clips: Sequence[SegmentedClip]) -> dict[str, Any]:
    """Return the card's ``training`` entries by which `evaluate` recognizes these captures."""
    return {
        "captures": dict(Counter(item.clip.label for item in clips)),
        "without_usable_motion": sum(
            not len(item.features) for item in clips if item.clip.label != EMPTY_LABEL
        ),
        "sites": sorted({item.clip.site for item in clips}),
        "checksums": sorted(item.clip.checksum for item in clips),
    }
