"""Presence: a state that motion starts, and that breathing, small movements and a changed profile hold."""

import math
from typing import Any, NamedTuple

from wavesight.detection.base import Detector, DetectorContext, FrameBatch
from wavesight.detection.profile import HISTORY_S, ProfileTracker
from wavesight.detection.records import round_or_none
from wavesight.intrusion.decider import POSSIBLE_PERSON_LABELS


class PresenceParameters(NamedTuple):
    """Chosen on the development placements of `homes/rooms`; `python -m benchmarks.homes` scores them."""

    timeout_s: float = 10.0  # After the last evidence.
    unlearned_timeout_s: float = 32.0  # Without a profile only breathing is evidence, and it takes 30 s.
    profile_hold_s: float = 180.0  # A changed profile alone may be a moved chair.
    movement_hold_s: float = 3600.0  # Small movements alone may be a curtain.
    start_breathing_score: float = 0.68
    renewal_breathing_score: float = 0.58  # Noise gives a weaker rate too often for it to renew the hold.
    breathing_delay_s: float = 15.0  # Until then after motion, the line may be of a person who has left.
    max_gap_s: float = 10.0  # After a longer gap in the decisions, presence is unknown.
    established_s: int = 300  # With this much baseline, a weak line in an empty room is not breathing.
    initial_learning_s: int = 30  # A new link learns this much even while presence is unknown.


_PARAMETERS = PresenceParameters()


class PresenceDetector(Detector):
    """Sets `presence` and `presence_score` of windows, and learns the profile while the room is empty."""

    def __init__(self, context: DetectorContext) -> None:
        self._baseline = context.baseline
        self._tracker = ProfileTracker(1, context.baseline)
        self._is_present: bool | None = None
        self._last_window_s = self._motion_s = self._other_mover_s = -math.inf
        # The latest certain sign of a person, the latest sign of life, and the latest evidence of any kind.
        self._confirmed_s = self._renewed_s = self._evidence_s = -math.inf

    def feed(self, batch: FrameBatch) -> None:
        frames = batch.frames
        if frames.is_restart[0]:
            self._tracker = ProfileTracker(frames.amplitudes.shape[1], self._baseline)
        for row, window in batch.windows.items():
            if not window["motion_score"] >= 0:
                continue
            t = window["t"]
            if t - self._last_window_s > _PARAMETERS.max_gap_s:
                self._is_present, self._confirmed_s, self._renewed_s, self._evidence_s = None, t, t, t
            self._last_window_s = t
            has_measurement = self._tracker.add(batch.amplitudes[row])
            self._update_state(t, window, batch.person_nearby)
            is_new_link = self._is_present is None and self._baseline.quiet_s < _PARAMETERS.initial_learning_s
            if (
                has_measurement
                and (self._is_present is False or is_new_link)
                and t - self._motion_s > HISTORY_S
            ):
                self._tracker.learn()
            window["presence"] = self._is_present
            if self._is_present is False and self._baseline.quiet_s > _PARAMETERS.established_s:
                window["breaths_per_min"] = None
            deviation_db, change_db = self._tracker.deviation_db, self._tracker.change_db
            if deviation_db is not None and change_db is not None:
                window["presence_score"] = round_or_none(
                    1 / (1 + 10 ** (-max(deviation_db, change_db) / 10)), 2
                )

    def _update_state(self, t: float, window: dict[str, Any], person_nearby: bool) -> None:
        is_person = person_nearby or window.get("source") in POSSIBLE_PERSON_LABELS
        if window["motion"] or person_nearby:
            self._motion_s = t
            self._other_mover_s = self._other_mover_s if is_person else t
        is_breathing = (
            window["breaths_per_min"] is not None and t - self._motion_s > _PARAMETERS.breathing_delay_s
        )
        if is_person or (is_breathing and window["breathing_score"] >= _PARAMETERS.start_breathing_score):
            self._is_present, self._confirmed_s, self._renewed_s, self._evidence_s = True, t, t, t
        if self._is_present is False:
            return

        deviation_db, change_db = self._tracker.deviation_db, self._tracker.change_db
        has_small_movement = (
            (change_db or 0) > 0
            and t - self._other_mover_s > HISTORY_S
            and t - self._confirmed_s < _PARAMETERS.movement_hold_s
        )
        if has_small_movement or (
            is_breathing and window["breathing_score"] >= _PARAMETERS.renewal_breathing_score
        ):
            self._renewed_s = self._evidence_s = t
        elif (is_breathing or (deviation_db or 0) > 0) and t - self._renewed_s < _PARAMETERS.profile_hold_s:
            self._evidence_s = t
        is_measurable = self._is_present and deviation_db is not None
        min_hold_s = _PARAMETERS.timeout_s + HISTORY_S if is_measurable else _PARAMETERS.unlearned_timeout_s
        if t - self._evidence_s > _PARAMETERS.timeout_s and t - self._confirmed_s > min_hold_s:
            self._is_present = False
