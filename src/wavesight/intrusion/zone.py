"""The alarm rule of a zone, on the pooled observations of its links."""

import math
from collections.abc import Hashable

from wavesight.intrusion.alarm import DEFAULT_SENSITIVITY, AlarmObservation, IntrusionRule
from wavesight.source.parameters import MIN_SEGMENT_S
from wavesight.source.segments import DECISION_INTERVAL_S

CONCURRENCY_WINDOW_S = 1.0  # Two decision intervals: a link whose last observation is older sees no motion.


class ZoneRule:
    """One `IntrusionRule` for all links of a zone. With one link, it decides as that link does.

    Links that see motion at the same time vote with the mean of their odds of ``human``. A clear person on
    one link therefore outweighs a fan on another, while one link's doubt is outvoted. Each second of motion
    counts once, and the evidence follows a mover from link to link, and so from room to room.

    Parameters
    ----------
    sensitivity : float
        As for `Decider`.

    Examples
    --------
    >>> rule = ZoneRule()
    >>> walk = [AlarmObservation(10 + step / 2, step % 4 == 0, 60, 100, 0.5, 4.0, True) for step in range(8)]
    >>> sum(rule.update("hall" if item.t < 12 else "kitchen", item, item.t) for item in walk)
    1
    """

    def __init__(self, sensitivity: float = DEFAULT_SENSITIVITY) -> None:
        self._rule = IntrusionRule(sensitivity)
        self._latest: dict[Hashable, AlarmObservation] = {}
        self._previous_s = -math.inf

    @property
    def suspect_s(self) -> float:
        """The rule's sum; see `IntrusionRule`."""
        return self._rule.suspect_s

    def reset(self) -> None:
        """Discard all evidence, and rearm."""
        self._rule.reset()
        self._latest = {}

    def update(self, link: Hashable, observation: AlarmObservation, t: float) -> bool:
        """Consume one link's next observation.

        Parameters
        ----------
        link : hashable
            Identifies the link.
        observation : AlarmObservation
            `IntrusionDecision.observation`.
        t : float
            Its time in seconds, on a clock that all links share. Links may be slightly out of order.

        Returns
        -------
        bool
            True if it raises the zone's alarm: at most once per visit.
        """
        others = {
            key: item
            for key, item in self._latest.items()
            if key != link and t - item.t <= CONCURRENCY_WINDOW_S
        }
        self._latest = others | {link: observation._replace(t=t)}
        elapsed_s = max(t - self._previous_s, 0.0)
        self._previous_s = max(t, self._previous_s)
        pooled = observation._replace(t=self._previous_s, gap_s=min(observation.gap_s, elapsed_s))
        if others:
            votes = self._latest.values()
            odds = [
                math.exp(item.log_odds + item.prior_log_odds) for item in votes if item.log_odds is not None
            ]
            pooled = pooled._replace(
                first=False,
                motion_s=min(elapsed_s, DECISION_INTERVAL_S) * max(map(_compute_motion_fraction, votes)),
                log_odds=math.log(sum(odds) / len(odds)) if len(odds) == len(votes) else None,
                possible_person=any(item.possible_person for item in votes),
                prior_log_odds=0.0,
            )
        return self._rule.update(pooled)


def _compute_motion_fraction(observation: AlarmObservation) -> float:
    return observation.motion_s / (MIN_SEGMENT_S if observation.first else DECISION_INTERVAL_S)
