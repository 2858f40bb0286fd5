"""A user's labeled captures: ``<activity>/<location>/<file>``, one file per repetition."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from wavesight.activity.data import HEADS, UNKNOWN, ActivityData, check_data_size
from wavesight.activity.windows import check_packet_count, compute_amplitudes, resample_window
from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.capture_files import find_capture_files
from wavesight.core.errors import InputError
from wavesight.core.labels import normalize_label
from wavesight.core.recording import Recording
from wavesight.io.capture import make_no_packets_error
from wavesight.io.reader import read

MAX_DEFAULT_STEP_COUNT = 256
MAX_DURATION_RATIO = 3.0


def read_link(path: Path, link_id: str | None = None) -> Recording:
    """Read the link `link_id` of a capture or, if it is absent, the link with the most packets."""
    capture = read(path)
    if not capture:
        raise make_no_packets_error(path, capture)
    recording = next((link for link in capture if link.id == link_id), capture[0])
    check_packet_count(recording, path)
    return recording


def read_captures(directory: Path, step_count: int | None = None) -> ActivityData:
    """Resample each capture to one window; `step_count` defaults to the median packet count, up to 256.

    Subdirectory names are case-insensitive labels. Either level may be missing.
    """
    paths = find_capture_files(directory)
    # Files next to label directories are notes or settings.
    paths = [path for path in paths if path.parent != directory] or paths
    if not paths:
        raise InputError(f"{directory} has no captures; the layout must be ACTIVITY/LOCATION/FILE")
    link_id, simulated, size_bytes = None, True, 0
    signals: list[tuple[Float32Array, Float64Array]] = []
    for path in paths:
        recording = read_link(path, link_id)
        link_id = link_id or recording.id
        simulated &= recording.simulated
        amplitudes = compute_amplitudes(recording)
        signals.append((amplitudes, recording.time_s))
        check_data_size(size_bytes := size_bytes + amplitudes.nbytes, directory)
        if amplitudes.shape[1] != (channel_count := signals[0][0].shape[1]):
            raise InputError(
                f"{path} has {amplitudes.shape[1]} channels (antennas x subcarriers) but {paths[0]} has "
                f"{channel_count}; record every capture on the same link"
            )
    durations_s = [time_s[-1] - time_s[0] for _, time_s in signals]
    window_s = float(np.median(durations_s))
    for path, duration_s in zip(paths, durations_s, strict=True):
        if not 1 / MAX_DURATION_RATIO <= duration_s / window_s <= MAX_DURATION_RATIO:
            raise InputError(
                f"{path} lasts {duration_s:.1f} s but the median capture {window_s:.1f} s; "
                "trim it to one repetition or remove it"
            )
    median_packet_count = int(np.median([len(time_s) for _, time_s in signals]))
    step_count = step_count or min(MAX_DEFAULT_STEP_COUNT, median_packet_count)
    trial_counters: defaultdict[Path, Iterator[int]] = defaultdict(count)
    return ActivityData(
        np.stack([resample_window(amplitudes, time_s, step_count) for amplitudes, time_s in signals]),
        *_parse_directory_labels([path.relative_to(directory).parts[:-1] for path in paths]),
        trial=np.array([next(trial_counters[path.parent]) for path in paths]),
        window_s=round(window_s, 3),
        link=link_id,
        simulated=simulated,
        name=directory.resolve().name,
        files=np.array([path.relative_to(directory).as_posix() for path in paths]),
    )


def _parse_directory_labels(
    paths: list[tuple[str, ...]],
) -> tuple[dict[str, Int64Array], dict[str, list[str]]]:
    labels, names = {}, {}
    for depth, head in enumerate(HEADS):
        path_names = [normalize_label(parts[depth]) if depth < len(parts) else None for parts in paths]
        if classes := sorted({name for name in path_names if name is not None}):
            names[head] = classes
            labels[head] = np.array([UNKNOWN if name is None else classes.index(name) for name in path_names])
    return labels, names
