"""What a link has learned about its empty room."""

from typing import Any, Self, TypedDict

import numpy as np

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.signal.thresholds import BIN_COUNT, NoiseFloor

BASELINE_VERSION = 1
PROFILE_LENGTH = 12
MAX_PROFILE_COUNT = 3
MIN_QUIET_S = 8

type Layout = tuple[int, int, int, float | None]


class StoredBaseline(TypedDict):
    """A `LinkBaseline` as JSON values."""

    version: int
    layout: list[float | None] | None
    noise_histogram: list[float]
    profiles: list[list[float]]
    quiet_levels_db: list[float]
    quiet_s: int


class LinkBaseline:
    """The quiet state of one link, which an `Analyzer` learns continuously and in place.

    Attributes
    ----------
    layout
        Receive antennas, transmit antennas, subcarriers and carrier frequency. Another layout resets it.
    noise_floor
        The distribution of the motion score without motion; `NoiseFloor.level` summarizes it.
    profiles : list of (12,)
        Cosine coefficients of the empty room's amplitudes across subcarriers, the current one first. Earlier
        ones are retained, because a door or a chair often returns to where it was.
    quiet_levels_db : (3,)
        The typical coarse and fine deviation from the profile, and the typical slow change.
    quiet_s
        Seconds of the empty room that the profiles were learned from.

    Examples
    --------
    >>> import wavesight
    >>> baseline = LinkBaseline()
    >>> noise = 1 + 0.05 * np.random.default_rng(0).standard_normal((3000, 52))
    >>> _ = wavesight.analyze(wavesight.Recording(noise, np.arange(3000) / 100), baseline=baseline)
    >>> LinkBaseline.from_dict(baseline.to_dict()).is_learned
    True
    """

    def __init__(self) -> None:
        self.layout: Layout | None = None
        self.noise_floor = NoiseFloor()
        self.profiles: list[Float64Array] = []
        self.quiet_levels_db = np.zeros(3)
        self.quiet_s = 0

    @property
    def has_profile(self) -> bool:
        """Whether presence can be judged against the empty room."""
        return self.quiet_s >= MIN_QUIET_S

    @property
    def is_learned(self) -> bool:
        """Whether both the noise floor and the profile are in use."""
        return self.has_profile and self.noise_floor.level is not None

    def reset(self) -> None:
        """Discard everything learned. A running `Analyzer` continues with the fixed thresholds."""
        self.noise_floor.histogram[:] = self.quiet_levels_db[:] = 0
        self.profiles, self.quiet_s = [], 0

    def add_profile(self, profile: Float64Array) -> None:
        """Make `profile` the current one, and drop the least recently used if there are too many."""
        self.profiles = [profile.copy(), *self.profiles[: MAX_PROFILE_COUNT - 1]]

    def to_dict(self) -> StoredBaseline:
        """Return the JSON values that `from_dict` reads."""
        return {
            "version": BASELINE_VERSION,
            "layout": None if self.layout is None else list(self.layout),
            "noise_histogram": self.noise_floor.histogram.tolist(),
            "profiles": [profile.tolist() for profile in self.profiles],
            "quiet_levels_db": self.quiet_levels_db.tolist(),
            "quiet_s": self.quiet_s,
        }

    @classmethod
    def from_dict(cls, stored: Any) -> Self:
        """Restore a baseline from the output of `to_dict`; anything else raises `WavesightError`."""
        baseline = cls()
        try:
            if stored["version"] != BASELINE_VERSION:
                raise ValueError(f"version must be {BASELINE_VERSION}, got {stored['version']!r}")
            if stored["layout"] is not None:
                rx, tx, tone_count, carrier_hz = stored["layout"]
                baseline.layout = int(rx), int(tx), int(tone_count), carrier_hz and float(carrier_hz)
            baseline.noise_floor.histogram = np.abs(_parse_vector(stored["noise_histogram"], BIN_COUNT))
            baseline.profiles = [
                _parse_vector(row, PROFILE_LENGTH) for row in stored["profiles"][:MAX_PROFILE_COUNT]
            ]
            baseline.quiet_levels_db = _parse_vector(stored["quiet_levels_db"], 3)
            baseline.quiet_s = max(int(stored["quiet_s"]), 0) if baseline.profiles else 0
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"not a valid link baseline: {type(error).__name__}: {error}") from error
        return baseline


def _parse_vector(values: Any, length: int) -> Float64Array:
    vector = np.array(values, np.float64)
    if vector.shape != (length,) or not np.isfinite(vector).all():
        raise ValueError(f"expected {length} finite numbers, got shape {vector.shape}")
    return vector
