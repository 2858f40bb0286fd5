"""The `SegmentModel` protocol, and the ensemble that combines its implementations."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from wavesight.source.parameters import SourceParameters
from wavesight.source.segments import FeatureExtractor, Segment


class SegmentModel(Protocol):
    """Gives the probability of each source label for one segment.

    A model holds no per-link state, so any number of links can share it: `SourceClassifier` stores the
    state and passes it in. A model may wrap others, as `Ensemble` does.
    """

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels in output order. The first is ``human``."""

    @property
    def extractors(self) -> tuple[FeatureExtractor, ...]:
        """The representations that the model reads from `Segment.features`."""

    @property
    def parameters(self) -> SourceParameters:
        """The HMM's parameters for this model."""

    def get_packet_rate_hz(self, segment: Segment) -> float:
        """Return the mean packet rate in the window that the model reads."""

    def predict_segment(self, segment: Segment, state: Any) -> tuple[list[float], Any]:
        """Return the probabilities of `labels`, and the state to pass with the link's next segment.

        `state` is None at the start and after a reset. Empty probabilities mean that the model abstains.
        """


class Ensemble:
    """The normalized geometric mean of `SegmentModel` members with equal labels. It abstains if any does.

    The first member supplies the parameters and the packet rate.
    """

    def __init__(self, *members: SegmentModel) -> None:
        if len(labels := {member.labels for member in members}) != 1:
            raise ValueError(f"members must have equal labels, got {sorted(labels)}")
        self.members = members
        self.labels, self.parameters = members[0].labels, members[0].parameters
        self.extractors = tuple(extractor for member in members for extractor in member.extractors)

    def get_packet_rate_hz(self, segment: Segment) -> float:
        """Return the first member's packet rate."""
        return self.members[0].get_packet_rate_hz(segment)

    def predict_segment(self, segment: Segment, state: Sequence[Any] | None) -> tuple[list[float], Any]:
        """Return the combined probabilities, and the state of each member."""
        pairs = zip(self.members, state or [None] * len(self.members), strict=True)
        rows, states = zip(*(member.predict_segment(segment, item) for member, item in pairs), strict=True)
        means = [math.prod(column) ** (1 / len(rows)) for column in zip(*rows, strict=False)]
        total = sum(means)
        return [mean / total for mean in means if total], states
