"""A set of activity windows, independent of the file layout that it was read from."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.activity.windows import MIN_STEP_COUNT
from wavesight.core.arrays import Float32Array, Int64Array
from wavesight.core.errors import InputError

HEADS = ("activity", "location")
BACKGROUND_LABEL = "none"
UNKNOWN = -1
VELOCITY_BIN_COUNT = 20
VELOCITY_STEP_COUNT = 40
MAX_DATA_BYTES = 4 * 2**30
MAX_CLASS_COUNT = 1000
MAX_AXIS_LENGTH = 8192
BATCH_VALUE_COUNT = 2**21


@dataclass(frozen=True)
class ActivityData:
    """Fixed-size windows with optional labels. Indexing with a slice or array selects samples.

    Parameters
    ----------
    stored : ndarray, shape (sample, channel, time)
        Any real dtype; a window is this times its `scale`.
    labels : dict of ndarray, shape (sample,)
        For ``activity`` and ``location``: indices into `names`, -1 where unknown.
    names : dict of list of str
        Class names per head. By default a class's name is its index.
    kind : {"amplitude", "bvp"}
        CSI amplitudes, or velocity profiles flattened to (sample, 400, 40).
    scale : ndarray, shape (sample,), optional
        A factor for each window.
    session : ndarray, shape (sample,), optional
        Equal for samples of one subject, room and recording session.
    trial : ndarray, shape (sample,), optional
        Equal for samples of one repetition. Validation holds out whole trials of a session.
    window_s : float, optional
        Duration of one window in seconds.
    link : str, optional
        ID of the link that the captures were recorded on.
    simulated : bool
        Whether the windows are simulated.
    name : str
        Identifies the data in messages and model cards.
    files : ndarray, shape (sample,), optional
        Relative path of each window's capture.

    Examples
    --------
    >>> data = ActivityData(np.ones((4, 52, 100)), {"activity": np.array([0, 1, 1, 0])})
    >>> data[:3].to_windows().shape, data.get_class_names("activity")
    ((3, 52, 100), ['0', '1'])
    """

    stored: NDArray[Any]
    labels: dict[str, Int64Array] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)
    kind: str = "amplitude"
    scale: NDArray[Any] | None = None
    session: NDArray[Any] | None = None
    trial: NDArray[Any] | None = None
    window_s: float | None = None
    link: str | None = None
    simulated: bool = False
    name: str = "the data"
    files: NDArray[Any] | None = None

    def __post_init__(self) -> None:
        shape = self.stored.shape
        if self.stored.dtype.kind not in "iuf" or len(shape) != 3 or 0 in shape:
            raise InputError(
                f"{self.name} must contain real numbers shaped (sample, channel, time), "
                f"got {self.stored.dtype} shaped {shape}"
            )
        if shape[2] < MIN_STEP_COUNT or max(shape[1:]) > MAX_AXIS_LENGTH:
            raise InputError(
                f"{self.name} must have {MIN_STEP_COUNT} to {MAX_AXIS_LENGTH} time steps and at most "
                f"{MAX_AXIS_LENGTH} channels, got shape {shape}; the axes are (sample, channel, time)"
            )
        for key, column in (self.labels | self._get_columns()).items():
            if column.shape != (len(self),):
                raise InputError(f"{key} in {self.name} needs {len(self)} values, got shape {column.shape}")
        for head, indices in self.labels.items():
            class_count = min(len(self.names.get(head, range(MAX_CLASS_COUNT))), MAX_CLASS_COUNT)
            if indices.min() < UNKNOWN or indices.max() >= class_count:
                raise InputError(
                    f"{head} in {self.name} must be indices from 0 to {class_count - 1}, or -1 where "
                    f"unknown; got {indices.min()} to {indices.max()}"
                )

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: slice | NDArray[Any]) -> ActivityData:
        columns: dict[str, Any] = {key: column[rows] for key, column in self._get_columns().items()}
        labels = {head: indices[rows] for head, indices in self.labels.items()}
        return replace(self, stored=self.stored[rows], labels=labels, **columns)

    def to_windows(self) -> Float32Array:
        """Return the scaled float32 windows, (sample, channel, time), which are the network's input."""
        windows = self.stored.astype(np.float32, order="C")
        if self.scale is not None:
            windows *= self.scale[:, None, None]
        if not np.isfinite(windows).all():
            raise InputError(f"{self.name} contains values that are not finite; remove or fill them")
        return windows

    def iterate_batches(self) -> Iterator[Float32Array]:
        """Yield the result of `to_windows` in batches of about 8 MB."""
        size = max(1, BATCH_VALUE_COUNT // self.stored[0].size)
        return (self[start : start + size].to_windows() for start in range(0, len(self), size))

    def compute_fingerprint(self) -> list[float]:
        """Compute two moments that identify training data in a card; unlike a hash they tolerate rounding."""
        batches = self.iterate_batches()
        power = np.concatenate([np.square(batch).mean((1, 2), dtype=float) for batch in batches])
        return [float(power.mean()), float(power @ np.arange(1, len(self) + 1))]

    def matches_fingerprint(self, fingerprint: list[float]) -> bool:
        """Return whether these are the windows with that fingerprint, in the same order."""
        return bool(np.allclose(self.compute_fingerprint(), fingerprint, rtol=1e-7, atol=0))

    def get_class_names(self, head: str) -> list[str]:
        """Return the class names of ``activity`` or ``location``, in index order."""
        return self.names.get(head) or [str(index) for index in range(self.labels[head].max() + 1)]

    def _get_columns(self) -> dict[str, NDArray[Any]]:
        columns = {"scale": self.scale, "session": self.session, "trial": self.trial, "files": self.files}
        return {key: column for key, column in columns.items() if column is not None}


def compute_row_ids(*columns: NDArray[Any]) -> Int64Array:
    """Assign one integer to each distinct combination of the columns' values."""
    codes = np.stack([np.unique(column, return_inverse=True)[1] for column in columns], axis=1)
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def parse_class_indices(values: NDArray[Any], name: str) -> Int64Array:
    """Convert labels to a 1-D integer array, also from a column vector or integral floats."""
    if values.dtype.kind not in "iufb" or (values.dtype.kind == "f" and not (values % 1 == 0).all()):
        raise InputError(f"{name} must be integers, with -1 where unknown; got {values.dtype}")
    return values.astype(np.int64).ravel()


def flatten_velocity_profiles(profiles: NDArray[Any]) -> NDArray[Any]:
    """Reshape (sample, time, 20, 20) to (sample, 400, 40), zero-padded in time."""
    if profiles.shape[2:] != (VELOCITY_BIN_COUNT,) * 2 or profiles.shape[1] > VELOCITY_STEP_COUNT:
        raise InputError(f"bvp must be shaped (sample, at most 40, 20, 20), got {profiles.shape}")
    windows = profiles.reshape(*profiles.shape[:2], VELOCITY_BIN_COUNT**2).transpose(0, 2, 1)
    padding = VELOCITY_STEP_COUNT - profiles.shape[1]
    return np.pad(windows, [(0, 0), (0, 0), (0, padding)]) if padding else windows


def check_data_size(size_bytes: int, name: object) -> None:
    """Raise `InputError` if a data set exceeds `MAX_DATA_BYTES`."""
    if size_bytes > MAX_DATA_BYTES:
        raise InputError(f"{name} exceeds the limit of {MAX_DATA_BYTES >> 30} GiB of windows; give a subset")
