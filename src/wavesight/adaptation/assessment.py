"""The assessment of a link or a zone: expected false alarms, people found, and what to change."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, TypedDict

from wavesight.adaptation.parameters import PARAMETERS
from wavesight.adaptation.results import LinkAdaptation
from wavesight.core.proportion import Z_95, Proportion, compute_proportion

type AssessmentStatus = Literal["reliable", "uncertain", "insufficient_data", "inseparable"]

STATUS_ORDER: tuple[AssessmentStatus, ...] = ("reliable", "uncertain", "insufficient_data", "inseparable")
MIN_SAMPLE_COUNT = 5
MIN_OBSERVED_WEEKS = 1.0
MAX_NAMED_LINK_COUNT = 8
MIN_DEPTH_MARGIN_DB = 6.0

RAISE_RADIOS_ADVICE = (
    "Pets or machines disturb this link about as much as people do. Mount both radios at chest height or "
    "higher, and away from the pet's bed, its bowls and the furniture that it climbs."
)
CROSS_PATH_ADVICE = (
    "Move the radios so that the line between them crosses a doorway or a hall at chest height, away from "
    "where pets and machines move."
)
WEAK_PEOPLE_ADVICE = "People often pass unnoticed. Move the radios closer to where an intruder must walk."


class Assessment(TypedDict):
    """What to expect of a link or a zone, from held-out samples.

    Attributes
    ----------
    status
        ``reliable`` if both intervals meet their targets, ``inseparable`` if the whole interval of the
        false alarms misses its target, ``uncertain`` otherwise, or ``insufficient_data``.
    false_alarms_per_week, people_found
        Estimates with 95 % intervals; None without enough data.
    advice
        Plain English for the owner.
    """

    status: AssessmentStatus
    false_alarms_per_week: Proportion | None
    people_found: Proportion | None
    advice: str


def assess_link(
    adaptation: LinkAdaptation, samples_per_week: float, observed_weeks: float = 0.0
) -> Assessment:
    """Assess the model that a link uses after `adapt_link`.

    Parameters
    ----------
    adaptation : LinkAdaptation
        The link's latest result.
    samples_per_week : float
        The number of samples of other movers that the link yields in a week of the home's typical arming.
    observed_weeks : float
        The period over which the samples were collected. It allows an estimate where almost nothing moves.

    Returns
    -------
    Assessment

    Examples
    --------
    >>> from wavesight.adaptation.adoption import adapt_link
    >>> assess_link(adapt_link([]), 0)["status"]
    'insufficient_data'
    """
    alarms, people = adaptation.false_alarms, adaptation.people_missed
    rate = recall = None
    if alarms.count >= MIN_SAMPLE_COUNT and adaptation.group_count >= PARAMETERS.min_group_count:
        rate = compute_proportion(alarms.after, alarms.count)
    if rate:
        for key in ("value", "low", "high"):
            rate[key] *= samples_per_week
    elif alarms.count < MIN_SAMPLE_COUNT and observed_weeks >= MIN_OBSERVED_WEEKS:
        # The score interval of a Poisson count.
        center, radius = alarms.after + Z_95**2 / 2, Z_95 * (alarms.after + Z_95**2 / 4) ** 0.5
        value, low, high = (
            count / observed_weeks for count in (alarms.after, max(center - radius, 0), center + radius)
        )
        rate = {"value": value, "low": min(low, value), "high": high, "count": alarms.count}
    if people.count >= MIN_SAMPLE_COUNT:
        recall = compute_proportion(people.count - people.after, people.count)

    status: AssessmentStatus = "uncertain"
    advice = "There are too few samples to be sure, so the intervals are wide."
    if not rate or not recall:
        status = "insufficient_data"
        advice = (
            f"It takes {MIN_SAMPLE_COUNT} samples of people, and {MIN_SAMPLE_COUNT} of other movers over "
            f"{PARAMETERS.min_group_count} days. They are collected as you arm and disarm."
        )
    elif rate["low"] > PARAMETERS.max_false_alarms_per_week:
        is_similar = (adaptation.depth_margin_db or 0) < MIN_DEPTH_MARGIN_DB
        status = "inseparable"
        advice = "This link cannot always tell what else moves here from people, so it keeps alarming. " + (
            RAISE_RADIOS_ADVICE if is_similar else CROSS_PATH_ADVICE
        )
    elif recall["high"] < PARAMETERS.min_people_found:
        advice = WEAK_PEOPLE_ADVICE
    elif (
        rate["high"] <= PARAMETERS.max_false_alarms_per_week and recall["low"] >= PARAMETERS.min_people_found
    ):
        status, advice = "reliable", "So far, people are told apart from what else moves here."
    return {"status": status, "false_alarms_per_week": rate, "people_found": recall, "advice": advice}


def assess_zone(links: Mapping[str, Assessment]) -> Assessment:
    """Combine the assessments of a zone's links.

    Any link can raise the alarm, so false alarms add up, and the zone finds at least as many people as its
    best link. Links without enough data are named in the advice and left out of the estimates.

    Parameters
    ----------
    links : mapping of str to Assessment
        The result of `assess_link`, by link name.

    Returns
    -------
    Assessment
        With the status of the worst link.
    """
    indices = [STATUS_ORDER.index(link["status"]) for link in links.values()]
    status = STATUS_ORDER[max(indices)] if links else "insufficient_data"
    rates = [rate for link in links.values() if (rate := link["false_alarms_per_week"])]
    recalls = [recall for link in links.values() if (recall := link["people_found"])]
    total: Proportion | None = None
    if rates:
        value, low, high = (sum(rate[key] for rate in rates) for key in ("value", "low", "high"))
        total = {"value": value, "low": low, "high": high, "count": sum(rate["count"] for rate in rates)}
        if status == "reliable" and high > PARAMETERS.max_false_alarms_per_week:
            status = "uncertain"
    return {
        "status": status,
        "false_alarms_per_week": total,
        "people_found": max(recalls, key=lambda recall: recall["low"], default=None),
        "advice": _join_advice(links),
    }


def _join_advice(links: Mapping[str, Assessment]) -> str:
    """Give each advice once, with the names of its links unless it applies to all of them."""
    if len(texts := {link["advice"] for link in links.values()}) <= 1:
        return "".join(texts)
    names_by_advice = defaultdict(list)
    for name, link in links.items():
        if link["status"] != "reliable":
            names_by_advice[link["advice"]].append(name)
    sentences = []
    for advice, names in names_by_advice.items():
        suffix = " and others" if len(names) > MAX_NAMED_LINK_COUNT else ""
        sentences.append(f"For {', '.join(names[:MAX_NAMED_LINK_COUNT])}{suffix}: {advice}")
    return " ".join(sentences)
