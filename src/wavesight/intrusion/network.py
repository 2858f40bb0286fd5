"""A network on A-ACF feature maps as a `SegmentModel`."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wavesight.core.arrays import Float32Array
from wavesight.core.errors import ModelError
from wavesight.core.labels import SOURCE_LABELS
from wavesight.core.model_directory import GRAPH_FILE_NAME, ModelDirectory
from wavesight.intrusion import aacf
from wavesight.source.parameters import HUMAN, SourceParameters
from wavesight.source.segments import Segment, count_hops
from wavesight.source.svm import SOURCE_TASK

if TYPE_CHECKING:
    from wavesight.core.onnx_session import OnnxSession

INTRUSION_TASK = "intrusion"
# The graph's stored input and output names.
MAP_INPUT, STATE_INPUT = "picture", "state"
SEGMENT_OUTPUT, SEQUENCE_OUTPUT, STATE_OUTPUT = RECURRENT_OUTPUTS = ("segment", "sequence", "next_state")


class NetworkModel:
    """An ONNX graph that classifies a feature map. Wi-IntruNet's graph also has an LSTM state."""

    def __init__(self, directory: ModelDirectory) -> None:
        card, self._directory = directory.card, directory
        labels, segment_s = tuple(card.labels.get(SOURCE_TASK, ())), card.input.get("segment_s", 0)
        if (version := card.input.get("picture_version")) != aacf.FEATURE_MAP_VERSION:
            raise self._make_error(f"picture_version must be {aacf.FEATURE_MAP_VERSION}, got {version}")
        if len(labels) < 2 or labels != (HUMAN, *(label for label in SOURCE_LABELS[1:] if label in labels)):
            raise self._make_error(
                f"labels must be human, then any of {', '.join(SOURCE_LABELS[1:])}, got {labels}"
            )
        if segment_s not in aacf.SEGMENT_DURATIONS_S:
            raise self._make_error(f"segment_s must be a multiple of 0.5 in [1, 30], got {segment_s!r}")
        self.labels, self.parameters = labels, SourceParameters()
        self.extractors = (aacf.make_map_extractor(segment_s),)
        self._input_shape = [aacf.ROW_COUNT, count_hops(segment_s)]

    @cached_property
    def session(self) -> OnnxSession:
        """The session, opened on first use so that a capture without motion never loads ONNX Runtime."""
        from wavesight.core.onnx_session import OnnxSession

        session = OnnxSession(self._directory.read(GRAPH_FILE_NAME))
        shapes = [shape[1:] for shape in session.inputs.values()]
        outputs = list(RECURRENT_OUTPUTS) if len(shapes) == 2 else [SEGMENT_OUTPUT]
        if shapes[0] != self._input_shape or session.outputs != outputs:
            raise self._make_error(
                f"the graph must map {self._input_shape} to {outputs}, got {shapes[0]} to {session.outputs}"
            )
        return session

    def validate_graph(self) -> None:
        """Run the graph once, and raise `ModelError` if it does not match the card."""
        logits, _ = self.compute_logits(np.zeros(self._input_shape, np.float32), None)
        if logits.shape != (len(self.labels),) or not np.isfinite(logits).all():
            raise self._make_error(f"the graph must give a finite logit for each label, got {logits}")

    def get_packet_rate_hz(self, segment: Segment) -> float:
        """Return the packet rate of the segment's feature map."""
        return aacf.compute_packet_rate_hz(segment.features[aacf.FEATURE_MAP])

    def predict_segment(
        self, segment: Segment, state: Float32Array | None
    ) -> tuple[list[float], Float32Array | None]:
        """Return the probabilities and the next LSTM state. Non-finite logits abstain and reset the state."""
        logits, state = self.compute_logits(segment.features[aacf.FEATURE_MAP], state)
        values = logits.tolist()  # For four values, Python is faster than NumPy.
        maximum = max(values)
        odds = [math.exp(value - maximum) for value in values]
        total = sum(odds)
        return ([value / total for value in odds], state) if math.isfinite(total) else ([], None)

    def compute_logits(
        self, feature_map: Float32Array, state: Float32Array | None
    ) -> tuple[Float32Array, Float32Array | None]:
        """Return the logits (label,) and the next LSTM state. A `state` of None is the zero state."""
        session = self.session
        if len(session.inputs) == 1:
            return session.run(feature_map[np.newaxis])[SEGMENT_OUTPUT][0], None
        if state is None:
            state = np.zeros((1, *map(int, session.inputs[STATE_INPUT][1:])), np.float32)
        outputs = session.run(feature_map[np.newaxis], state)
        return outputs[SEQUENCE_OUTPUT][0], outputs[STATE_OUTPUT]

    def _make_error(self, cause: str) -> ModelError:
        return ModelError(f"{self._directory.path}: {cause}; upgrade or train it again")
