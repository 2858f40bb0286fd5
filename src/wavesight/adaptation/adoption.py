"""The adoption test: a fitted correction is used only if it is better on held-out groups."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from wavesight.adaptation.parameters import PARAMETERS
from wavesight.adaptation.results import AdoptionOutcome, LinkAdaptation
from wavesight.adaptation.samples import FEATURE_COLUMNS, MotionSample
from wavesight.adaptation.validation import STRANGERS, BoolArray, CrossValidation
from wavesight.intrusion.alarm import DEFAULT_SENSITIVITY
from wavesight.intrusion.model import ModelSpec, load_segment_model
from wavesight.source.adapted import AdaptedModel
from wavesight.source.features import FEATURES

DEPTH_COLUMN = FEATURE_COLUMNS.start + FEATURES.index("depth_median_db")


def adapt_link(
    samples: Sequence[MotionSample],
    base: ModelSpec = None,
    *,
    current: AdaptedModel | None = None,
    sensitivity: float = DEFAULT_SENSITIVITY,
    seed: int = 0,
) -> LinkAdaptation:
    """Fit a model to one link's samples, and decide which model the link should use.

    A model is adopted only if, on held-out groups and through the alarm rule, it raises fewer false alarms
    than `base` and misses no more of the link's people and no more of the stored strangers.

    Parameters
    ----------
    samples : sequence of MotionSample
        From `make_sample`, on decisions of `base` or of a model adapted from it.
    base : path or SegmentModel, optional
        The model to adapt. The default is that of `analyze`.
    current : AdaptedModel, optional
        The model in use. It is retained if it misses no more people than `base` and, on the groups that it
        was not fitted to, is clearly better than the new model or, without one, no worse than `base`.
    sensitivity : float
        The alarm rule's sensitivity, from 0 to 1.
    seed : int
        Seed of the subsampling.

    Returns
    -------
    LinkAdaptation
        The model to use, and its held-out error counts.

    Examples
    --------
    >>> adapt_link([]).outcome
    'insufficient_data'
    """
    rng = np.random.default_rng(seed)
    usable_samples = [sample for sample in samples if len(sample.classified_rows)]
    others, people = (
        _subsample_groups([sample for sample in usable_samples if sample.is_human == is_human], rng)
        for is_human in (False, True)
    )
    validation = CrossValidation(others, people, sensitivity, rng)
    model, errors = None, validation.base_errors
    outcome: AdoptionOutcome = "rejected" if validation.has_enough_groups else "insufficient_data"
    if outcome == "rejected" and errors[: len(others)].sum() >= PARAMETERS.min_removed_alarm_count:
        if mislabeled := validation.find_mislabeled_people():
            filtered = CrossValidation(
                others, [item for item in people if item not in mislabeled], sensitivity, rng
            )
            if filtered.has_enough_groups:
                validation, errors = filtered, filtered.base_errors
        if candidate := _select_bias(validation):
            bias, errors = candidate
            outcome, model = (
                "adopted",
                AdaptedModel(load_segment_model(base), validation.fit_correction(bias)),
            )

    if current is not None and current.correction is not None:
        current_errors = validation.find_errors(current.correction)
        is_new = ~np.isin([sample.group for sample in validation.samples], current.correction.groups)
        is_new &= validation.populations != STRANGERS
        advantage = errors[is_new].sum() - current_errors[is_new].sum()
        required_advantage = PARAMETERS.min_removed_alarm_count if model else 0
        if validation.preserves_recall(current_errors) and advantage >= required_advantage:
            # On the groups that `current` was fitted to, its own errors would be too optimistic.
            outcome, model, errors = "retained", current, np.where(is_new, current_errors, errors)
    return LinkAdaptation(
        model,
        outcome,
        *validation.count_errors(errors),
        dict(Counter(sample.label for sample in (*others, *people))),
        len({sample.group for sample in others}),
        _compute_depth_db(people) - _compute_depth_db(others) if people and others else None,
        len(people) - len(validation.people),
    )


def _select_bias(validation: CrossValidation) -> tuple[float, BoolArray] | None:
    """Return the lowest bias that passes the adoption test, and its held-out errors; None if none does."""
    for bias in PARAMETERS.biases:
        errors = validation.find_held_out_errors(bias)
        if not validation.lowers_false_alarms(errors):
            break
        if validation.preserves_recall(errors):
            return bias, errors
    return None


def _subsample_groups(samples: Sequence[MotionSample], rng: np.random.Generator) -> list[MotionSample]:
    """Draw up to `max_sample_count` samples from the groups in turn, so that no group displaces another."""
    groups: dict[str, list[MotionSample]] = defaultdict(list)
    for index in rng.permutation(len(samples)):
        groups[samples[index].group].append(samples[index])
    return list(filter(None, chain(*zip_longest(*groups.values()))))[: PARAMETERS.max_sample_count]


def _compute_depth_db(samples: Sequence[MotionSample]) -> float:
    return float(
        np.ma.median(
            np.ma.masked_invalid(
                np.concatenate([sample.classified_rows[:, DEPTH_COLUMN] for sample in samples])
            )
        )
    )
