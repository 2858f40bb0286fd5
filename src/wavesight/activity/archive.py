"""Activity windows in one ``.npz`` file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.activity.data import (
    HEADS,
    MAX_DATA_BYTES,
    ActivityData,
    compute_row_ids,
    flatten_velocity_profiles,
    parse_class_indices,
)
from wavesight.core.errors import InputError
from wavesight.core.npz import list_npz_arrays, read_npz

SIGNAL_KEYS = ("amplitude", "bvp")
SESSION_KEYS = ("person", "environment", "part")
SUPPORTED_KEYS = {*SIGNAL_KEYS, *SESSION_KEYS, *HEADS, *(f"{head}_names" for head in HEADS)}
SUPPORTED_KEYS |= {"scale", "trial", "source", "window_s", "simulated"}


def is_archive(path: Path) -> bool:
    """Return whether a file contains activity windows, as opposed to a capture."""
    return not set(SIGNAL_KEYS).isdisjoint(list_npz_arrays(path))


def read_archive(path: Path) -> ActivityData:
    """Read the arrays that docs/activity.md lists. Only the signal is required; labels may be text."""
    try:
        return _parse_arrays(read_npz(path, names=SUPPORTED_KEYS, max_bytes=MAX_DATA_BYTES), path.name)
    except (ValueError, TypeError, MemoryError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _parse_arrays(arrays: dict[str, NDArray[Any]], name: str) -> ActivityData:
    kind = next(key for key in SIGNAL_KEYS if key in arrays)
    stored = flatten_velocity_profiles(arrays[kind]) if kind == "bvp" else arrays[kind]
    labels, names = {}, {}
    for head in HEADS:
        if head in arrays and arrays[head].dtype.kind in "US":
            unique_names, labels[head] = np.unique(arrays[head].ravel().astype(str), return_inverse=True)
            names[head] = unique_names.tolist()
        elif head in arrays:
            labels[head] = parse_class_indices(arrays[head], head)
            if arrays.get(f"{head}_names", np.empty(0)).size:
                names[head] = arrays[f"{head}_names"].ravel().astype(str).tolist()
    sessions = [arrays[key].ravel() for key in SESSION_KEYS if key in arrays]
    # Windows from one source file may overlap, so the file is the fallback for an unknown trial.
    trials = [arrays[key].ravel() for key in ("trial", "source") if key in arrays]
    scale = arrays.get("scale")
    return ActivityData(
        np.abs(stored) if stored.dtype.kind == "c" else stored,
        labels,
        names,
        kind,
        scale=None if scale is None else np.broadcast_to(scale.astype(np.float32).ravel(), len(stored)),
        session=compute_row_ids(*sessions) if sessions else None,
        trial=next((trial for trial in trials if len(np.unique(trial)) > 1), None),
        window_s=float(arrays["window_s"].item()) if "window_s" in arrays else None,
        simulated=bool(np.any(arrays.get("simulated", False))),
        name=name,
    )
