"""Labeled clips of frames, from captures or from the simulator."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath
from wavesight.io.capture import ReadOptionValues
from wavesight.io.reader import read
from wavesight.signal.frames import Frames, measure
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Radio, Scene
from wavesight.simulation.scenes import (
    NON_HUMAN_LABELS,
    Placement,
    make_corridor_scene,
    make_crossing_scene,
    random_scene,
    sample_kind,
)
from wavesight.training.labeled_captures import LabeledCapture

type ProgressCallback = Callable[[float], None]

CHECKSUM_PACKET_COUNT = 64
MAX_SIMULATED_CLIP_COUNT = 100_000
# These constants define the simulated series. Cards refer to its clips by count.
CLIP_S = 10.0
LABEL_CYCLE = ("human", "pet", "human", "pet", "human", "robot", "human", "fan", "human", "pet")
CLIPS_PER_ROOM = 5
HARD_PLACEMENT_PROBABILITY = 0.25  # A person behind a wall, or another source beside the link.
SECOND_MOVER_PROBABILITY = 0.1
FIRST_EDGE_CASE_SEED = 500_000
FIRST_TEST_INDEX = 1_000_000  # Rooms, subjects and seeds from this index on are never used in training.
CROSSING_KINDS = (Kind.WALK, Kind.DOG, Kind.RUN, Kind.LARGE_DOG, Kind.WALK, Kind.CAT, Kind.SNEAK, Kind.DOG)
CORRIDOR_KINDS = (Kind.WALK, Kind.SNEAK, Kind.WALK, Kind.IN_PLACE, Kind.WALK, Kind.SNEAK, Kind.RUN)


@dataclass(frozen=True)
class Clip:
    """The frames of one link while one labeled source moves.

    Simulated scenes set `kind` and `placement`. `checksum` identifies a capture independently of its path.
    """

    frames: Frames
    label: str
    site: str
    subject: str = ""
    carrier_hz: float | None = None
    simulated: bool = False
    name: str = ""
    kind: str = ""
    placement: str = ""
    checksum: int = 0


def ignore_progress(fraction: float) -> None:
    """The default `ProgressCallback`."""


def read_busiest_link(path: FilePath, **options: Unpack[ReadOptionValues]) -> Recording:
    """Read a capture's link with the most packets."""
    links = read(path, **options)
    if not links:
        raise InputError(f"{path} contains no complete packet; remove it from the data set")
    return links[0]


def compute_checksum(link: Recording) -> int:
    """Return the value of `Clip.checksum`."""
    return zlib.crc32(np.abs(link.csi[-CHECKSUM_PACKET_COUNT:]).tobytes())


def read_clips(
    captures: Sequence[LabeledCapture],
    *,
    on_progress: ProgressCallback = ignore_progress,
    **options: Unpack[ReadOptionValues],
) -> Iterator[Clip]:
    """Yield one clip per capture, from the link with the most packets. `options` go to `read`."""
    for index, capture in enumerate(captures):
        link = read_busiest_link(capture.path, **options)
        yield Clip(
            measure(link),
            capture.label,
            capture.site,
            capture.subject,
            link.carrier_hz,
            link.simulated,
            str(capture.path),
            checksum=compute_checksum(link),
        )
        on_progress((index + 1) / len(captures))


def simulate_clip(index: int) -> Clip:
    """Render clip `index` of an unbounded deterministic series, in which every clip has its own subject."""
    return render_clip(*make_clip_scene(index))


def make_clip_scene(index: int, *, radio: Radio | None = None) -> tuple[Scene, Placement]:
    """Return the scene of `simulate_clip`, and the placement of its first mover."""
    rng = np.random.default_rng([index, *b"clip"])
    label = LABEL_CYCLE[index % len(LABEL_CYCLE)]
    kinds = [sample_kind(label, rng)]
    if label == "human" and rng.random() < SECOND_MOVER_PROBABILITY:
        kinds.append(sample_kind(str(rng.choice(NON_HUMAN_LABELS)), rng))
    placement = Placement.ROOM
    if rng.random() < HARD_PLACEMENT_PROBABILITY and len(kinds) == 1:
        placement = Placement.BEHIND_WALL if label == "human" else Placement.BESIDE_LINK
    scene = random_scene(
        kinds,
        room=index // CLIPS_PER_ROOM,
        subject=index,
        seed=index,
        duration_s=CLIP_S,
        start_s=max(0.0, rng.uniform(-2, 2)),
        place=placement,
        radio=radio,
    )
    return scene, placement


def simulate_edge_cases(count: int) -> Iterator[Clip]:
    """Yield cases that are rare in random rooms but not in real data: link crossings and distant people."""
    for index in range(count):
        make_scene, kinds = (
            (make_corridor_scene, CORRIDOR_KINDS) if index % 3 == 2 else (make_crossing_scene, CROSSING_KINDS)
        )
        seed = FIRST_EDGE_CASE_SEED + index
        yield render_clip(make_scene(kinds[index % len(kinds)], room=seed, subject=seed, seed=seed))


def render_clip(scene: Scene, placement: Placement = Placement.ROOM, link: Recording | None = None) -> Clip:
    """Return the clip of a scene, labeled by its first mover. `link` replaces the rendered recording."""
    mover, frames = scene.movers[0], measure(render_scene(scene).recording if link is None else link)
    site, subject, name = f"room-{scene.room.seed}", f"{mover.label}-{mover.subject}", f"scene-{scene.seed}"
    return Clip(frames, mover.label, site, subject, scene.radio.carrier_hz, True, name, mover.kind, placement)
