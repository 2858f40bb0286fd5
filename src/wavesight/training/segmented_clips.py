"""Clips reduced to their segments, which is all that fitting and scoring an SVM need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.intrusion.decider import IntrusionDecision
from wavesight.source.classifier import MIN_CLASSIFICATION_RATE_HZ, ClassificationResult, SourceClassifier
from wavesight.source.features import FEATURE_VECTOR, FEATURES, RATE_FEATURE, make_vector_extractor
from wavesight.source.parameters import MAX_SEGMENT_S
from wavesight.source.protocol import SegmentModel
from wavesight.source.segments import Segment, Segmenter
from wavesight.training.clips import Clip


@dataclass(frozen=True)
class SegmentedClip:
    """A clip without its frames, and the segments of its motion."""

    clip: Clip
    segments: list[Segment]

    @property
    def features(self) -> Float64Array:
        """The array (segment, feature), without segments below `MIN_CLASSIFICATION_RATE_HZ`."""
        vectors = [segment.features[FEATURE_VECTOR] for segment in self.segments]
        features = np.array(vectors).reshape(-1, len(FEATURES))
        return features[features[:, RATE_FEATURE] >= MIN_CLASSIFICATION_RATE_HZ]

    def classify_events(self, model: SegmentModel) -> list[list[ClassificationResult]]:
        """Classify the segments as `SourceClassifier.feed` would, and group the results by event."""
        return group_by_event(map(SourceClassifier(model).classify_segment, self.segments))


def segment_clip(clip: Clip, max_segment_s: float = MAX_SEGMENT_S) -> SegmentedClip:
    """Compute the feature vectors of a clip, and release its frames."""
    segments = Segmenter([make_vector_extractor(max_segment_s)]).feed(clip.frames, clip.carrier_hz)
    return SegmentedClip(replace(clip, frames=clip.frames[np.empty(0, np.intp)]), segments)


def group_by_event[Result: (ClassificationResult, IntrusionDecision)](
    results: Iterable[Result],
) -> list[list[Result]]:
    """Split one link's results at the first segment of each event."""
    events: list[list[Result]] = []
    for result in results:
        if result.first or not events:
            events.append([])
        events[-1].append(result)
    return events


def stack_features(
    clips: Sequence[SegmentedClip], labels: Sequence[str]
) -> tuple[Float64Array, Int64Array, Int64Array]:
    """Return the features, index in `labels` and index in `clips` of every segment with one of `labels`."""
    blocks = {index: item.features for index, item in enumerate(clips) if item.clip.label in labels}
    clip_indices = np.repeat(np.array(list(blocks), np.intp), [len(block) for block in blocks.values()])
    classes = np.array([labels.index(clips[index].clip.label) for index in clip_indices.tolist()], np.intp)
    return np.concatenate([np.empty((0, len(FEATURES))), *blocks.values()]), classes, clip_indices


def assign_folds(groups: Sequence[str], clips: Sequence[SegmentedClip], max_fold_count: int) -> Int64Array:
    """Return each clip's fold. A group is never split, and each label's groups are assigned round-robin."""
    first_label = {group: item.clip.label for group, item in reversed([*zip(groups, clips, strict=True)])}
    order = sorted(first_label, key=lambda group: (first_label[group], group))
    fold_by_group = {group: index % max_fold_count for index, group in enumerate(order)}
    return np.array([fold_by_group[group] for group in groups])


def split_folds(
    groups: Sequence[str], clips: Sequence[SegmentedClip], max_fold_count: int = 5
) -> list[tuple[list[SegmentedClip], list[SegmentedClip]]]:
    """Return the training clips and the test clips of each fold of `assign_folds`."""
    folds = assign_folds(groups, clips, max_fold_count)
    masks = (folds == fold for fold in np.unique(folds))
    return [([*compress(clips, ~mask)], [*compress(clips, mask)]) for mask in masks]
