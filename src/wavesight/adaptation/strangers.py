"""The stored strangers: bundled samples of people whom no adapted model may lose."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from wavesight.adaptation.samples import MotionSample
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, pack_arrays
from wavesight.core.npz import read_npz
from wavesight.source.parameters import HUMAN

STRANGERS_PATH = BUNDLED_MODELS_DIRECTORY / "strangers.npz"


@cache
def load_strangers() -> tuple[MotionSample, ...]:
    """Read the samples that ``python -m benchmarks.adaptation --write-strangers`` wrote; each is a group."""
    arrays = read_npz(STRANGERS_PATH)
    blocks = np.split(arrays["rows"].astype(np.float32), arrays["offsets"])
    return tuple(MotionSample(rows, HUMAN, f"\0stranger-{index}") for index, rows in enumerate(blocks))


def pack_strangers(samples: Sequence[MotionSample]) -> bytes:
    """Serialize samples for `load_strangers`, at half precision."""
    rows = np.concatenate([sample.rows for sample in samples]).astype(np.float16)
    return pack_arrays({"rows": rows, "offsets": np.cumsum([len(sample.rows) for sample in samples[:-1]])})
