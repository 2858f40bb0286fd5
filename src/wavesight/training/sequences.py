"""Training data for the networks: a link's feature maps in time order, each with its class."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.errors import InputError
from wavesight.core.labels import SOURCE_LABELS
from wavesight.core.text import FilePath
from wavesight.intrusion.aacf import SEGMENT_S, aacf_segments, compute_depth_db
from wavesight.io.capture import ReadOptionValues
from wavesight.signal.frames import Frames, measure
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Scene
from wavesight.simulation.scenes import random_sequence
from wavesight.source.parameters import HUMAN
from wavesight.training.clips import (
    CLIPS_PER_ROOM,
    MAX_SIMULATED_CLIP_COUNT,
    Clip,
    ProgressCallback,
    read_clips,
    simulate_clip,
    simulate_edge_cases,
)
from wavesight.training.examples import UNKNOWN, Examples, select_validation_mask
from wavesight.training.labeled_captures import find_captures
from wavesight.training.weights import compute_segment_weights

SEQUENCE_S = 30.0
ONSET_DELAY_S = 0.7  # For this long after its start, a mover barely affects a segment.
MIN_SITE_COUNT = 3
MAX_VALUE_COUNT = 4 * 10**9


@dataclass(frozen=True)
class LabeledSequence:
    """`feature_maps` is (segment, row, hop). `classes` index the labels, and are -1 at transitions."""

    feature_maps: NDArray[np.float16]
    classes: Int64Array
    site: str
    name: str
    simulated: bool
    checksum: int = 0


def make_clip_sequence(clip: Clip, segment_s: float = SEGMENT_S) -> LabeledSequence:
    """Return a clip's feature maps, all with its label's class."""
    feature_maps = _compute_feature_maps(clip.frames, clip.carrier_hz, segment_s)[1]
    class_index = SOURCE_LABELS.index(clip.label) if clip.label in SOURCE_LABELS else UNKNOWN
    classes = np.full(len(feature_maps), class_index)
    return LabeledSequence(feature_maps, classes, clip.site, clip.name, clip.simulated, clip.checksum)


def render_sequence(scene: Scene) -> LabeledSequence:
    """Render a scene. A segment with a person is ``human``; otherwise the latest mover to start labels it."""
    frames = measure(render_scene(scene).recording)
    time_s, feature_maps = _compute_feature_maps(frames, scene.radio.carrier_hz, SEGMENT_S)
    classes = np.full(len(time_s), UNKNOWN)
    for mover in sorted(scene.movers, key=lambda mover: (mover.label == HUMAN, mover.start_s)):
        classes[(time_s > mover.start_s) & (time_s < mover.end_s + SEGMENT_S)] = UNKNOWN
        is_visible = (time_s > mover.start_s + ONSET_DELAY_S) & (time_s < mover.end_s + ONSET_DELAY_S)
        classes[is_visible] = SOURCE_LABELS.index(mover.label)
    return LabeledSequence(feature_maps, classes, f"room-{scene.room.seed}", f"sequence-{scene.seed}", True)


def make_training_scene(room: int) -> Scene:
    """Return a scene in which pets, robots and fans start and stop; even rooms also have a person."""
    subject = room * CLIPS_PER_ROOM
    return random_sequence(
        room=room, subject=subject, seed=room, person=room % 2 == 0, duration_s=SEQUENCE_S, overlap=0.6
    )


def load_sequences(
    data: FilePath | None,
    *,
    clips: int = 0,
    edges: int = 0,
    sequences: int = 0,
    segment_s: float = SEGMENT_S,
    on_progress: ProgressCallback | None = None,
    **options: Unpack[ReadOptionValues],
) -> list[LabeledSequence]:
    """Load labeled captures, and simulate the given numbers of `clips`, `edges` (edge cases) and `sequences`.

    Model cards store these keyword arguments under ``loading``, so their names are fixed.
    """
    if not 0 <= clips <= MAX_SIMULATED_CLIP_COUNT or (data is None and not clips):
        raise InputError(
            f"give labeled captures, or 1 to {MAX_SIMULATED_CLIP_COUNT} simulated clips; got {clips}"
        )
    captures = [] if data is None else find_captures(data)
    all_clips = chain(
        read_clips(captures, **options), map(simulate_clip, range(clips)), simulate_edge_cases(edges)
    )
    scenes = map(make_training_scene, range(sequences))
    result: list[LabeledSequence] = []
    value_count = 0
    for sequence in chain(
        (make_clip_sequence(clip, segment_s) for clip in all_clips), map(render_sequence, scenes)
    ):
        result.append(sequence)
        value_count += sequence.feature_maps.size
        if value_count > MAX_VALUE_COUNT:
            raise InputError("the data exceeds 11 days of motion, or 8 GB of feature maps; use less")
        if on_progress:
            on_progress(len(result) / (len(captures) + clips + edges + sequences))
    return result


def reindex_classes(sequences: Sequence[LabeledSequence]) -> tuple[list[LabeledSequence], tuple[str, ...]]:
    """Return the sequences with labeled motion and the labels in them, with classes that index those."""
    labeled = [sequence for sequence in sequences if (sequence.classes != UNKNOWN).any()]
    present_classes = sorted(
        {index for sequence in labeled for index in sequence.classes.tolist()} - {UNKNOWN}
    )
    labels = tuple(SOURCE_LABELS[index] for index in present_classes)
    if len(labels) < 2 or labels[0] != HUMAN:
        raise InputError(
            "training needs detected motion of people and of a pet, robot or fan; "
            f"found {' and '.join(labels) or 'none'}"
        )
    mapping = np.append(np.searchsorted(present_classes, range(len(SOURCE_LABELS))), UNKNOWN)
    return [replace(sequence, classes=mapping[sequence.classes]) for sequence in labeled], labels


def split_sequences(
    sequences: Sequence[LabeledSequence], seed: int
) -> tuple[list[LabeledSequence], list[LabeledSequence], str]:
    """Return the training and validation sequences, and the held-out unit: ``sites`` or ``captures``."""
    classes = np.array([sequence.classes[sequence.classes != UNKNOWN][0] for sequence in sequences])
    sites, names = np.array([item.site for item in sequences]), np.array([item.name for item in sequences])
    # A label that occurs at one site only cannot be validated by site.
    by_site = len(set(sites)) >= MIN_SITE_COUNT and all(
        len(set(sites[classes == class_index])) > 1 for class_index in set(classes)
    )
    mask = select_validation_mask(Examples(classes, {"": classes}, sites if by_site else names), seed=seed)
    return [*compress(sequences, ~mask)], [*compress(sequences, mask)], "sites" if by_site else "captures"


def make_segment_examples(sequences: Sequence[LabeledSequence], stride: int = 1) -> Examples:
    """Return every `stride`-th labeled feature map as an independent example."""
    indices = [np.flatnonzero(sequence.classes != UNKNOWN) for sequence in sequences]
    indices = [rows[phase % min(stride, len(rows)) :: stride] for phase, rows in enumerate(indices)]
    pairs = list(zip(sequences, indices, strict=True))
    feature_maps = np.concatenate([sequence.feature_maps[rows] for sequence, rows in pairs])
    classes = np.concatenate([sequence.classes[rows] for sequence, rows in pairs])
    groups = np.repeat(np.arange(len(indices)), [len(rows) for rows in indices])
    weights = compute_segment_weights(classes, groups, compute_depth_db(feature_maps))
    return Examples(feature_maps, {"source": classes}, groups, weights)


def _compute_feature_maps(
    frames: Frames, carrier_hz: float | None, segment_s: float
) -> tuple[Float64Array, NDArray[np.float16]]:
    # Many files state no carrier, so it is hidden in half of the sequences, selected by a checksum.
    use_carrier = zlib.crc32(frames.packets.tobytes() + frames.moving.tobytes()) % 2
    time_s, feature_maps = aacf_segments(frames, carrier_hz if use_carrier else None, segment_s=segment_s)
    return time_s, feature_maps.astype(np.float16)
