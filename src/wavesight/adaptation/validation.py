"""Nested cross-validation of a correction over groups, through the alarm rule."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, combinations, compress

import numpy as np
from numpy.typing import NDArray

from wavesight.adaptation.fitting import TrainingSet, combine_members, fit_member, make_training_set
from wavesight.adaptation.parameters import PARAMETERS
from wavesight.adaptation.replay import find_errors
from wavesight.adaptation.results import ErrorCounts
from wavesight.adaptation.samples import BASE_PROBABILITY, FEATURE_COLUMNS, MotionSample
from wavesight.adaptation.strangers import load_strangers
from wavesight.source.adapted import Correction, compute_log_odds
from wavesight.source.parameters import HUMAN

type BoolArray = NDArray[np.bool_]

OTHERS, PEOPLE, STRANGERS = range(3)
SCORE_DECISION_COUNT = 8  # 4 s, in which a clear person raises the alarm.


class CrossValidation:
    """One link's other movers and people, and the stored strangers. Models are fitted on first use."""

    def __init__(
        self,
        others: list[MotionSample],
        people: list[MotionSample],
        sensitivity: float,
        rng: np.random.Generator,
    ) -> None:
        self.others, self.people, self._sensitivity, self._rng = others, people, sensitivity, rng
        self._parts = others, people, load_strangers()
        self.samples = list(chain(*self._parts))
        self.populations = np.repeat([OTHERS, PEOPLE, STRANGERS], [len(part) for part in self._parts])
        self.base_errors = self.find_errors(None)
        self._folds = _assign_folds([*others, *people])
        self._groups, self._fold_count = sorted(self._folds), len(set(self._folds.values())) or 1
        self._folds |= {
            sample.group: index % self._fold_count for index, sample in enumerate(load_strangers())
        }

    @property
    def has_enough_groups(self) -> bool:
        """Whether other movers and people each have `min_group_count` groups."""
        counts = (len({sample.group for sample in part}) for part in (self.others, self.people))
        return min(counts) >= PARAMETERS.min_group_count

    @cached_property
    def _training_set(self) -> TrainingSet:
        return make_training_set(self._parts, self._folds, self._rng)

    @cached_property
    def _members_by_excluded_pair(self) -> dict[tuple[int, int], Correction]:
        pairs = combinations(range(self._fold_count), 2)
        return {pair: fit_member(self._training_set, pair, self._rng) for pair in pairs}

    def fit_correction(self, bias: float) -> Correction:
        """Fit the correction to use: one member without each fold."""
        members = [fit_member(self._training_set, [fold], self._rng) for fold in range(self._fold_count)]
        return combine_members(members, bias, self._groups)

    def find_errors(self, correction: Correction | None) -> BoolArray:
        """Return which `samples` one correction gets wrong; None is the base model."""
        return find_errors(self.samples, [correction] * len(self.samples), self._sensitivity)

    def find_held_out_errors(self, bias: float) -> BoolArray:
        """Return which `samples` the procedure of `fit_correction` gets wrong without their folds."""
        return find_errors(self.samples, self._get_held_out_corrections(bias), self._sensitivity)

    def count_errors(self, errors: BoolArray) -> tuple[ErrorCounts, ErrorCounts, ErrorCounts]:
        """Return the counts of each population."""
        others, people, strangers = (
            ErrorCounts(int(self.base_errors[rows].sum()), int(errors[rows].sum()), int(rows.sum()))
            for rows in (self.populations == index for index in (OTHERS, PEOPLE, STRANGERS))
        )
        return others, people, strangers

    def preserves_recall(self, errors: BoolArray) -> bool:
        """Return whether `errors` has no more missed people, and no more missed strangers, than the base."""
        return all(counts.after <= counts.before for counts in self.count_errors(errors)[PEOPLE:])

    def lowers_false_alarms(self, errors: BoolArray) -> bool:
        """Return whether `errors` has clearly fewer false alarms than the base.

        The fraction omits the group with the most remaining alarms, which may be an unreported intruder's.
        """
        groups = np.array([sample.group for sample in self.others])
        before, after = self.base_errors[: len(groups)], errors[: len(groups)]
        mask = ~np.isin(groups, [group for group, _ in Counter(groups[after].tolist()).most_common(1)])
        return bool(
            before.sum() - after.sum() >= PARAMETERS.min_removed_alarm_count
            and after[mask].sum() <= PARAMETERS.max_remaining_fraction * before[mask].sum()
        )

    def find_mislabeled_people(self) -> list[MotionSample]:
        """Return the inferred samples of people that seem to hold only another mover.

        After a disarm the pet may pass a link that the owner does not. Such samples must be few and lie
        clearly apart from the other people; a continuum means that the link cannot separate the two.
        """
        if not any(sample.is_inferred for sample in self.people):
            return []
        pairs = zip([*self.others, *self.people], self._get_held_out_corrections(0), strict=False)
        other_scores, scores = np.split([_compute_peak_log_odds(*pair) for pair in pairs], [len(self.others)])
        threshold = min(np.quantile(other_scores, PARAMETERS.mislabel_quantile), PARAMETERS.clear_log_odds)
        is_mislabeled = (scores < threshold) & [sample.is_inferred for sample in self.people]
        if (
            is_mislabeled.mean() > PARAMETERS.max_mislabeled_fraction
            or np.mean(scores[~is_mislabeled] >= PARAMETERS.clear_log_odds) < PARAMETERS.min_clear_fraction
        ):
            return []
        return list(compress(self.people, is_mislabeled))

    def _get_held_out_corrections(self, bias: float) -> list[Correction]:
        # Without one fold, the members are those that also omit each other fold.
        corrections = [
            combine_members(
                [member for pair, member in self._members_by_excluded_pair.items() if fold in pair], bias
            )
            for fold in range(self._fold_count)
        ]
        return [corrections[self._folds[sample.group]] for sample in self.samples]


def _compute_peak_log_odds(sample: MotionSample, correction: Correction) -> float:
    """Return the highest mean log odds of ``human`` over `SCORE_DECISION_COUNT` consecutive decisions."""
    rows = sample.classified_rows
    log_odds, _ = correction.predict_log_odds(
        rows[:, FEATURE_COLUMNS], compute_log_odds(rows[:, BASE_PROBABILITY])
    )
    count = min(SCORE_DECISION_COUNT, len(rows))
    return float(np.convolve(log_odds, np.ones(count) / count, "valid").max())


def _assign_folds(samples: Sequence[MotionSample]) -> dict[str, int]:
    """Return each group's fold. Either class, and then each label, is spread evenly over the folds."""
    labels_by_group: dict[str, set[str]] = defaultdict(set)
    for sample in samples:
        labels_by_group[sample.group].add(sample.label)
    classes = {group: {label == HUMAN for label in labels} for group, labels in labels_by_group.items()}
    loads: list[Counter[bool | str]] = [
        Counter() for _ in range(min(len(classes), PARAMETERS.max_fold_count))
    ]
    folds = {}
    for group in sorted(
        classes, key=lambda group: (-len(classes[group]), sorted(labels_by_group[group]), group)
    ):
        key_sets = classes[group], labels_by_group[group]
        costs = [(*(sum(load[key] for key in keys) for keys in key_sets), load.total()) for load in loads]
        folds[group] = costs.index(min(costs))
        loads[folds[group]].update(chain(*key_sets))
    return folds
