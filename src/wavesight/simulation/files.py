"""Named scenes, and simulated captures as files that the other commands read."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.outputs import guard_outputs, is_command_output
from wavesight.core.ranges import check_range
from wavesight.core.tables import write_table
from wavesight.core.text import FilePath
from wavesight.io.export import write
from wavesight.simulation.render import Simulation, render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Room, Scene
from wavesight.simulation.scenes import (
    CHIPS,
    NON_HUMAN_LABELS,
    Placement,
    make_home_scene,
    random_scene,
    sample_kind,
)

TRUTH_VERSION = 1
TRUTH_DECIMATION = 10  # A track is stored every 0.1 s.
IDLE_FRACTION = 0.15  # Of a named scene, before its movers start and after they stop.
MAX_CAPTURE_COUNT = 100_000


def make_chip_radio(chip: str, *, rate_hz: float | None = None, carrier_hz: float | None = None) -> Radio:
    """Return the radio of a named chip; `rate_hz` and `carrier_hz` override its defaults."""
    if (radio := CHIPS.get(chip.lower())) is None:
        raise InputError(f"chip must be one of {', '.join(CHIPS)}, got {chip!r}")
    return replace(
        radio,
        rate_hz=radio.rate_hz if rate_hz is None else rate_hz,
        carrier_hz=radio.carrier_hz if carrier_hz is None else carrier_hz,
    )


def make_named_scene(
    name: str,
    *,
    radio: Radio | None = None,
    duration_s: float = 20.0,
    speed_mps: float | None = None,
    seed: int = 0,
) -> Scene:
    """Return the scene ``home``, ``empty``, or that of one or more `Kind` values joined by ``+``."""
    if name == "home":
        return make_home_scene(radio or CHIPS["router"], seed)
    kinds = [] if name == "empty" else name.lower().split("+")
    if not set(kinds) <= set(Kind):
        raise InputError(f"scene must be home, empty or any of {', '.join(Kind)}, got {name!r}")
    empty = Scene((), duration_s, Room(critical_m=1.0, seed=seed), radio or Radio(), seed)
    idle_s = IDLE_FRACTION * duration_s
    movers = [
        Mover(Kind.STILL, subject=seed)
        if kind == Kind.STILL
        else Mover(Kind(kind), idle_s, duration_s - idle_s, seed, speed_mps)
        for kind in kinds
    ]
    return replace(empty, movers=tuple(movers))


def simulate(
    scene: Scene | str = "home", output: FilePath | None = None, *, force: bool = False
) -> Simulation:
    """Simulate the CSI of one link in a room with movers.

    Parameters
    ----------
    scene : Scene or str
        A scene, or ``"home"``, ``"empty"``, or values of `Kind` joined by ``+``, as in ``"walk+dog"``.
    output : path-like, optional
        The capture to write (.npz, .mat or .csv). The ground truth goes to ``NAME.truth.json`` beside it.
    force : bool
        Also replace existing files that are not unmodified outputs of the simulator.

    Returns
    -------
    Simulation
        Its `recording`, the true `tracks` of the movers, and the `scene`.

    Examples
    --------
    >>> simulate("walk").recording.simulated
    True
    """
    with guard_outputs("simulate", [] if output is None else [output, get_truth_path(output)], force=force):
        simulation = render_scene(make_named_scene(scene) if isinstance(scene, str) else scene)
        if output is not None:
            write(simulation.recording, output)
            _write_truth(simulation, get_truth_path(output))
    return simulation


def get_truth_path(capture: FilePath) -> Path:
    """Return the path of a simulated capture's ground truth."""
    return Path(capture).parent / f"{Path(capture).stem}.truth.json"


def _write_truth(simulation: Simulation, path: Path) -> None:
    movers = [
        asdict(track.mover)
        | {
            "label": track.mover.label,
            "distance_m": round(track.distance_m, 3),
            "track": {
                key: getattr(track, key)[::TRUTH_DECIMATION].round(3).tolist()
                for key in ("time_s", "position_m", "speed_mps")
            },
        }
        for track in simulation.tracks
    ]
    truth = {"format_version": TRUTH_VERSION, "simulated": True, **asdict(simulation.scene), "movers": movers}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(truth) + "\n", encoding="utf-8")


@contextmanager
def guard_dataset(directory: Path, pattern: str, outputs: Sequence[Path], force: bool) -> Iterator[None]:
    """Apply the overwrite rule to a directory that other commands read as one data set.

    Without `force`, the directory may contain only outputs of the simulator, so that simulated data is not
    mixed into real data. On success, earlier outputs that match the glob `pattern` and are not among
    `outputs` are deleted.
    """
    for path in () if force else directory.rglob("[!.]*"):
        if path.is_file() and not is_command_output("simulate", path):
            raise InputError(
                f"{directory} contains {path}, which is not an unmodified output of `wavesight simulate`; "
                "choose an empty directory, or write into it with --force (force=True)"
            )
    with guard_outputs("simulate", outputs, force=force):
        yield
    for path in set(directory.glob(pattern)) - set(outputs):
        if is_command_output("simulate", path):
            path.unlink()


def write_scenes(scenes: dict[Path, Scene], on_progress: Callable[[float], None]) -> None:
    """Render each scene and write its recording to its path."""
    for count, (path, scene) in enumerate(scenes.items(), start=1):
        write(render_scene(scene).recording, path)
        on_progress(count / len(scenes))


def simulate_dataset(
    output: FilePath,
    *,
    sites: int = 4,
    captures: int = 2,
    labels: Sequence[str] = ("human", *NON_HUMAN_LABELS),
    duration_s: float = 10.0,
    radio: Radio | None = None,
    seed: int = 0,
    force: bool = False,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> list[Path]:
    """Write labeled captures in random rooms, for `train_source`, `evaluate` and `teach`.

    Parameters
    ----------
    output : path-like
        The directory for ``SITE/LABEL/FILE`` and the index ``captures.csv``. An earlier simulated data set
        in it is replaced.
    sites : int
        Number of rooms. Each has different subjects.
    captures : int
        Number of captures per site and label. The limit is 100,000 in total.
    labels : sequence of {"human", "pet", "robot", "fan"}
    duration_s : float
        Length of each capture.
    radio : Radio, optional
        By default each capture has a random radio.
    seed : int
    force : bool
        Write into a directory that contains other files, and replace those with the same names.
    on_progress : callable
        Receives the completed fraction, from 0 to 1.

    Returns
    -------
    list of Path
        The captures.
    """
    check_range("sites * labels * captures", sites * len(labels) * captures, 1, MAX_CAPTURE_COUNT)
    directory, rng = Path(output), np.random.default_rng([seed, *b"dataset"])
    room_seeds = rng.integers(2**31, size=sites).tolist()
    scenes, rows = {}, []
    for site_index, label, index in product(range(sites), labels, range(captures)):
        kind, room, site = sample_kind(label, rng), room_seeds[site_index], f"simulated-{site_index + 1}"
        # Far from the link, most non-human movers are below the noise floor.
        placement = Placement.ROOM if label == "human" else Placement.BESIDE_LINK
        scene = random_scene(
            [kind],
            room=room,
            subject=room + index,
            seed=int(rng.integers(2**31)),
            place=placement,
            radio=radio,
        )
        file = f"{site}/{label}/{kind}-{index + 1}.npz"
        scenes[directory / file] = replace(scene, duration_s=duration_s)
        rows.append((file, label, site, f"{site}-{label}-{index + 1}", str(kind)))
    with guard_dataset(directory, "simulated-*/*/*.npz", [*scenes, directory / "captures.csv"], force):
        write_scenes(scenes, on_progress)
        header = ("file", "label", "site", "subject", "kind")
        write_table(directory / "captures.csv", dict(zip(header, np.array(rows, object).T, strict=True)))
    return list(scenes)
