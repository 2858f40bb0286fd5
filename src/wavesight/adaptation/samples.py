"""Labeled motion samples: what fitting and a replay of the alarm rule need from a link's decisions."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from wavesight.core.arrays import Float32Array
from wavesight.core.errors import InputError
from wavesight.core.labels import SOURCE_LABELS
from wavesight.core.model_directory import pack_arrays
from wavesight.core.npz import read_npz
from wavesight.intrusion.decider import IntrusionDecision
from wavesight.source.adapted import get_base_probabilities
from wavesight.source.features import FEATURES
from wavesight.source.parameters import HUMAN

OTHER = "other"  # A non-human mover of unspecified class.
SAMPLE_LABELS = (*SOURCE_LABELS, OTHER)
MAX_DECISION_COUNT = 120
MAX_SAMPLE_BYTES = 1 << 20

# The columns below define this version. The first six are fields of `AlarmObservation`.
SAMPLE_VERSION = 1
TIME, FIRST, LINK_AGE, RATE, MOTION, GAP, BASE_PROBABILITY = range(7)
FEATURE_COLUMNS = slice(BASE_PROBABILITY + 1, None)
COLUMN_COUNT = FEATURE_COLUMNS.start + len(FEATURES)


@dataclass(frozen=True, eq=False)
class MotionSample:
    """Up to a minute of one link's motion. It holds no CSI.

    Attributes
    ----------
    rows : ndarray, shape (decision, 49)
        The alarm rule's measurements, the base model's probability of ``human`` (NaN if it abstained),
        and `FEATURES`. Times count from the first decision.
    label : str
        ``human``, ``pet``, ``robot``, ``fan`` or ``other``.
    group : str
        The unit that is held out, and whose influence is bounded: a day or a recording.
    is_inferred : bool
        True if the label comes from the time of arming or disarming, and not from the owner.
    """

    rows: Float32Array
    label: str = OTHER
    group: str = ""
    is_inferred: bool = False

    def __post_init__(self) -> None:
        if self.label not in SAMPLE_LABELS:
            raise InputError(f"label must be one of {', '.join(SAMPLE_LABELS)}, got {self.label!r}")
        rows = self.rows
        if rows.shape[1:] != (COLUMN_COUNT,) or rows.dtype != np.float32 or not len(rows):
            raise InputError(
                f"rows must be float32 (decision, {COLUMN_COUNT}), got {rows.dtype} {rows.shape}"
            )

    @property
    def is_human(self) -> bool:
        """Whether the label is ``human``."""
        return self.label == HUMAN

    @property
    def classified_rows(self) -> Float32Array:
        """The rows on which the base model did not abstain."""
        return self.rows[~np.isnan(self.rows[:, BASE_PROBABILITY])]

    def to_bytes(self) -> bytes:
        """Serialize `rows` with the format version. The other attributes are not included."""
        return pack_arrays({"version": SAMPLE_VERSION, "rows": self.rows})

    @classmethod
    def from_bytes(cls, data: bytes, label: str = OTHER, group: str = "", is_inferred: bool = False) -> Self:
        """Parse the output of `to_bytes`. Raise `InputError` if it is damaged or of a later version."""
        arrays = read_npz(io.BytesIO(data), max_bytes=MAX_SAMPLE_BYTES)
        if not np.array_equal(version := arrays.get("version", -1), SAMPLE_VERSION):
            raise InputError(f"a sample's version must be {SAMPLE_VERSION}, got {version}; upgrade wavesight")
        return cls(arrays.get("rows", np.empty(0, np.float32)), label, group, is_inferred)


def make_sample(
    decisions: Sequence[IntrusionDecision], label: str = OTHER, group: str = ""
) -> MotionSample | None:
    """Reduce one link's consecutive decisions to a sample.

    Parameters
    ----------
    decisions : sequence of IntrusionDecision
        One or several events, from a base model or an `AdaptedModel`. The first `MAX_DECISION_COUNT`
        are used.
    label, group : str
        See `MotionSample`.

    Returns
    -------
    MotionSample or None
        None if no decision has both probabilities and a feature vector.
    """
    decisions = decisions[:MAX_DECISION_COUNT]
    rows = np.full((len(decisions), COLUMN_COUNT), math.nan, np.float32)
    for row, decision in zip(rows, decisions, strict=True):
        observation, result = decision.observation, decision.classification
        row[[TIME, FIRST, LINK_AGE]] = (
            observation.t - decisions[0].t,
            observation.first,
            observation.link_age_s,
        )
        row[[RATE, MOTION, GAP]] = observation.rate_hz, observation.motion_s, observation.gap_s
        if result.probabilities and result.features is not None:
            row[BASE_PROBABILITY] = get_base_probabilities(result.probabilities)[0]
            row[FEATURE_COLUMNS] = result.features
    return None if np.isnan(rows[:, BASE_PROBABILITY]).all() else MotionSample(rows, label, group)
