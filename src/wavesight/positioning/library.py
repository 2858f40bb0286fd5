"""The library of source models: one per link sub-segment of the labeled sites. Field names are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.errors import ModelError
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, load_model
from wavesight.core.text import FilePath
from wavesight.positioning.response import RESPONSE

TASK = "position"
LIBRARY_VERSION = 1
# Most outlying variances are multipath and noise; only the largest indicate crossings.
OUTLIER_QUANTILES = (0.75, 0.85, 0.9, 0.95, 0.99)
EXAMPLE_COUNT = 40


@dataclass(frozen=True)
class SegmentDescriptors:
    """The properties of each sub-segment that need no labels; one row per sub-segment.

    `kind` is the two endpoint types and the link's wall count, `empty_dbm` the mean and standard deviation of
    the empty-room RSSI, and `outliers` the `OUTLIER_QUANTILES` of the outlying log variances.
    """

    kind: Int64Array
    length_m: Float64Array
    empty_dbm: Float64Array
    outliers: Float64Array

    def __len__(self) -> int:
        return len(self.length_m)

    @classmethod
    def concatenate_rows(cls, parts: Sequence[Self]) -> Self:
        """Join several instances into one."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Library(SegmentDescriptors):
    """Descriptors with the fitted variance profile and the crossing detector's training examples.

    `gaussians` is the log height (dB²) and log width (fraction of the length) at the start, then at the end.
    `passing` and `idle` are (sub-segment, `EXAMPLE_COUNT`, 3): log variance before, in and after a frame.
    """

    gaussians: Float64Array
    passing: Float64Array
    idle: Float64Array


def load_library(model: FilePath | None = None) -> tuple[Library, Float64Array]:
    """Load the library and the response weights of a model directory, by default the bundled one."""
    directory = load_model(BUNDLED_MODELS_DIRECTORY / TASK if model is None else model, TASK)
    if (version := directory.card.settings.get("library_version")) != LIBRARY_VERSION:
        raise ModelError(
            f"{directory.path}: library_version must be {LIBRARY_VERSION}, got {version!r}; upgrade wavesight"
        )
    arrays = directory.read_arrays()
    row_count = len(np.atleast_1d(arrays.get("length_m", ())))
    shapes = {
        "kind": (row_count, 3),
        "length_m": (row_count,),
        "empty_dbm": (row_count, 2),
        "outliers": (row_count, len(OUTLIER_QUANTILES)),
        "gaussians": (row_count, 4),
        "passing": (row_count, EXAMPLE_COUNT, 3),
        "idle": (row_count, EXAMPLE_COUNT, 3),
        "response": (len(RESPONSE.indoor_weights),),
    }
    for name, shape in shapes.items():
        array = arrays.get(name, np.zeros(0))
        if (
            not row_count
            or array.shape != shape
            or array.dtype.kind not in "if"
            or not np.isfinite(array).all()
        ):
            raise ModelError(f"{directory.path}: {name} must be finite and shaped {shape}; train it again")
    return Library(*(arrays[field.name] for field in fields(Library))), arrays["response"]
