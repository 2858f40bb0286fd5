"""The result of adapting a link, and its description for the owner."""

from dataclasses import asdict, dataclass
from typing import Literal, TypedDict

from wavesight.adaptation.parameters import PARAMETERS
from wavesight.source.adapted import AdaptedModel

type AdoptionOutcome = Literal["adopted", "retained", "rejected", "insufficient_data"]


@dataclass(frozen=True)
class ErrorCounts:
    """Among `count` samples, the errors of the base model and the held-out errors of the model to use."""

    before: int
    after: int
    count: int


class AdaptationSummary(TypedDict):
    """A `LinkAdaptation` as JSON values, without the model."""

    outcome: AdoptionOutcome
    description: str
    false_alarms: dict[str, int]
    people_missed: dict[str, int]
    strangers_missed: dict[str, int]
    sample_counts: dict[str, int]
    group_count: int


@dataclass(frozen=True)
class LinkAdaptation:
    """The result of `adapt_link`.

    Attributes
    ----------
    model : AdaptedModel or None
        The model to use from now on; None for the base model.
    outcome : {"adopted", "retained", "rejected", "insufficient_data"}
        With ``retained``, `model` is the current one. With the last two, it is None.
    false_alarms, people_missed, strangers_missed : ErrorCounts
        On the link's other movers, on its people, and on the stored strangers, through the alarm rule.
    sample_counts : dict of str to int
        The number of samples used, by label.
    group_count : int
        The number of groups with samples of other movers.
    depth_margin_db : float or None
        The median strength of the people's motion minus that of the other movers.
    mislabeled_count : int
        Inferred samples of people that were left out of the counts, since they seem to hold no person.
    """

    model: AdaptedModel | None
    outcome: AdoptionOutcome
    false_alarms: ErrorCounts
    people_missed: ErrorCounts
    strangers_missed: ErrorCounts
    sample_counts: dict[str, int]
    group_count: int
    depth_margin_db: float | None
    mislabeled_count: int = 0

    @property
    def description(self) -> str:
        """What was learned, in plain English for the owner."""
        alarms, people, strangers = self.false_alarms, self.people_missed, self.strangers_missed
        if self.outcome == "insufficient_data":
            return (
                f"Not enough data: {alarms.count} samples of other movers and {people.count} of people. "
                f"Learning needs each on {PARAMETERS.min_group_count} different days or recordings."
            )
        if self.outcome == "rejected":
            if alarms.before < PARAMETERS.min_removed_alarm_count:
                return f"Nothing to learn: {alarms.before} of {alarms.count} other movers raised an alarm."
            return (
                f"Nothing learned: {alarms.before} of {alarms.count} samples of other movers raise an alarm, "
                "and no model clearly lowered that without missing more people."
            )
        if self.outcome == "retained":
            return "The model learned earlier stays in use, since no new one was better."
        note = f" Samples of people left out, as they seem to show only a pet: {self.mislabeled_count}."
        return (
            f"Learned what else moves here. On samples that it was not fitted to, false alarms went from "
            f"{alarms.before} to {alarms.after} of {alarms.count}, missed people from {people.before} to "
            f"{people.after} of {people.count}, and missed stored strangers from {strangers.before} to "
            f"{strangers.after} of {strangers.count}.{note if self.mislabeled_count else ''}"
        )

    def to_dict(self) -> AdaptationSummary:
        """Return the outcome and the counts as JSON values."""
        return {
            "outcome": self.outcome,
            "description": self.description,
            "false_alarms": asdict(self.false_alarms),
            "people_missed": asdict(self.people_missed),
            "strangers_missed": asdict(self.strangers_missed),
            "sample_counts": self.sample_counts,
            "group_count": self.group_count,
        }
