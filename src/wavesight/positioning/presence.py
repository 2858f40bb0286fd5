"""Presence detection, and monitoring of radios that stop reporting."""

from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float64Array
from wavesight.core.jit import compile_kernel
from wavesight.positioning.baseline import Deviation
from wavesight.positioning.frames import Frame, pad_last_axis
from wavesight.positioning.response import ResponseModel

RADIO_TIMEOUT_S = 10.0


class PresenceParameters(NamedTuple):
    """Tuned on simulation and the first half of the Utah basement walk.

    ``python -m benchmarks.positioning`` measures the result.
    """

    detection_log_odds: float = 5.0
    max_link_log_odds: float = 3.0  # Below the threshold, so one link in one frame is no detection.
    max_energy_growth: float = 2.5  # Per frame; a faster rise is interference.
    min_shadow_z_score: float = 4.5
    hold_s: float = 8.0  # Maximum time for which a walker crosses no link.
    reacquisition_s: float = 30.0  # After a detection or motion, any deviation is the same person.
    static_timeout_s: float = 600.0  # A longer deviation without motion is moved furniture.


PRESENCE = PresenceParameters()


@compile_kernel()
def _compute_log_odds(energy_db2: Float64Array, noise_db2: Float64Array, count: Float64Array) -> float:
    """Compare the hypothesis that a few links have ten times their noise with that of none."""
    links = np.flatnonzero(np.isfinite(energy_db2))
    prior = 0.4 / np.sqrt(max(len(links), 1))
    total = 0.0
    for link in links:
        # The margin covers 1 dB quantization and the error of a noise estimate from a few seconds.
        ratio = energy_db2[link] / (1.5 * noise_db2[link] + 0.3)
        log_ratio = min(count[link], 4.0) / 2 * (0.9 * ratio - np.log(10))
        total += min(np.log(1 - prior + prior * np.exp(min(log_ratio, 20.0))), PRESENCE.max_link_log_odds)
    return total


class PresenceDetector:
    """Compares frames with the baseline, and updates the baseline while the site is empty."""

    def __init__(self, response: ResponseModel) -> None:
        self.response, self.baseline = response, response.baseline
        self.present = False
        self.last_detection_s = -np.inf
        self.notices: list[str] = []
        self._log_odds = np.zeros(2)
        self._static_since_s = self._last_motion_s = -np.inf
        self._previous_s: float | None = None
        self._mean_amplitude, self._previous_energy_db2 = np.zeros(0), np.zeros(0)
        self._last_received_s = np.full(len(response.grid.site.nodes_m), np.nan)
        self._timed_out = np.zeros(len(self._last_received_s), dtype=bool)

    def process_frame(self, frame: Frame) -> Deviation:
        """Update `present` and `last_detection_s`, and return the frame's deviation from the baseline."""
        now_s = frame.time_s
        elapsed_s = 0.0 if self._previous_s is None else now_s - self._previous_s
        self._previous_s = now_s
        self._check_radio_timeouts(frame, elapsed_s)
        deviation = self.baseline.compare_frame(frame)
        deviates, has_motion = self._accumulate_evidence(deviation)
        if has_motion:
            self._last_motion_s = now_s
        if has_motion or not self.present or elapsed_s > PRESENCE.hold_s:
            self._static_since_s, self._mean_amplitude = now_s, frame.amplitude.copy()
        is_recent = now_s - max(self.last_detection_s, self._last_motion_s) < PRESENCE.reacquisition_s
        # A stale baseline also deviates, but without motion and without shadows that intersect in one cell.
        if deviates and (is_recent or self.response.score_shadow(deviation) > PRESENCE.min_shadow_z_score):
            self.last_detection_s = now_s
        self.present = now_s - self.last_detection_s < PRESENCE.hold_s
        if not self.present:
            self.baseline.track_drift(frame, deviation, elapsed_s, update_noise=not is_recent)
            return deviation
        mean = pad_last_axis(self._mean_amplitude, len(frame.count), np.nan)
        mean = mean + 0.05 * np.nan_to_num(frame.amplitude - mean)
        self._mean_amplitude = np.where(np.isnan(mean), frame.amplitude, mean)
        if now_s - self._static_since_s > PRESENCE.static_timeout_s:
            self.baseline.replace_amplitude(self._mean_amplitude)
            self._static_since_s = now_s
            self.notices.append(
                f"no motion in the {PRESENCE.static_timeout_s:g} s to {now_s:.1f} s; "
                "the room now counts as empty"
            )
        return deviation

    def _accumulate_evidence(self, deviation: Deviation) -> tuple[bool, bool]:
        """Return whether the accumulated log odds indicate a deviation, and whether they indicate motion."""
        energy_db2, previous_db2 = (
            deviation.energy_db2,
            pad_last_axis(self._previous_energy_db2, len(deviation.count), np.nan),
        )
        max_db2 = np.nan_to_num(PRESENCE.max_energy_growth * previous_db2, nan=np.inf)
        limited_db2 = np.minimum(energy_db2, max_db2)
        self._previous_energy_db2 = np.where(deviation.count > 0, energy_db2, previous_db2)
        # Spikes are rejected only while there is no recent detection.
        if deviation.time_s - self.last_detection_s >= 2 * PRESENCE.hold_s:
            energy_db2 = limited_db2
        log_odds = [
            _compute_log_odds(values_db2, self.baseline.noise_db2, deviation.count)
            for values_db2 in (energy_db2, np.minimum(deviation.fluctuation_db2, 2 * limited_db2))
        ]
        threshold = PRESENCE.detection_log_odds
        self._log_odds = np.clip(self._log_odds + log_odds, 0, threshold)
        return self._log_odds[0] >= threshold, self._log_odds[1] >= threshold / 2

    def _check_radio_timeouts(self, frame: Frame, elapsed_s: float) -> None:
        streams, now_s = self.baseline.streams, frame.time_s
        if elapsed_s > RADIO_TIMEOUT_S:
            self.notices.append(f"no samples were received from {now_s - elapsed_s:.1f} s to {now_s:.1f} s")
            self._last_received_s += elapsed_s
        self._last_received_s[np.isnan(self._last_received_s)] = now_s
        self._last_received_s[streams.links[streams.link_indices[np.flatnonzero(frame.count)]]] = now_s
        timed_out = now_s - self._last_received_s > RADIO_TIMEOUT_S
        for radio in np.flatnonzero(timed_out != self._timed_out):
            name, since_s = list(streams.site.nodes_m)[radio], self._last_received_s[radio]
            self.notices.append(
                f"radio {name!r} is silent since {since_s:.1f} s; tracking continues without it"
                if timed_out[radio]
                else f"radio {name!r} is back at {now_s:.1f} s"
            )
        self._timed_out = timed_out
