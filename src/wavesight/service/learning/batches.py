"""A link's stored samples: one file for each absence, each window with people, and each mark."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from wavesight.adaptation.samples import MotionSample
from wavesight.core.errors import InputError
from wavesight.service.storage.state_directory import RESERVE_BYTES, create_private_directory, write_durably
from wavesight.source.parameters import HUMAN

logger = logging.getLogger(__name__)

BatchKind = Literal["absence", "people", "mark"]

SAMPLES_NAME = "samples"
MAX_BATCH_COUNTS: dict[BatchKind, int] = {"absence": 30, "people": 60, "mark": 200}
_MAX_DAYS_PER_GROUP = 7  # Bounds the effect of a wrong system clock on the weekly rate.


class StoredSample(BaseModel, frozen=True):
    """A sample's label, and the output of `MotionSample.to_bytes`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    label: str
    data: bytes


class SampleBatch(BaseModel, frozen=True):
    """Samples that share the reason for their labels.

    Attributes
    ----------
    id
        The event that ended the period, or that was marked. Ids rise whatever the system clock does.
    start_time, end_time
        The period in Unix seconds. The date of `start_time` is the samples' group.
    base_id
        Identifies the model whose probabilities the samples hold.
    observed_count
        The number of samples before subsampling.
    """

    version: Literal[1] = 1
    kind: BatchKind
    id: int
    start_time: float
    end_time: float
    base_id: str = ""
    observed_count: int = 1
    samples: list[StoredSample] = []


class TrainingSet(NamedTuple):
    """A link's samples, how many of other movers it observes in a week, and the weeks behind that rate."""

    samples: list[MotionSample]
    samples_per_week: float
    observed_weeks: float


def write_batch(directory: Path, batch: SampleBatch, samples: Sequence[MotionSample]) -> None:
    """Store `batch` with `samples`, and delete the oldest batches of its kind past their limit."""
    stored = [StoredSample(label=sample.label, data=sample.to_bytes()) for sample in samples]
    path = _get_batch_path(directory, batch.kind, batch.id)
    create_private_directory(path.parent)
    if shutil.disk_usage(directory).free < 4 * RESERVE_BYTES:  # The history needs that space more.
        logger.warning("the disk is nearly full, so %s is not stored", path)
        return
    write_durably(path, batch.model_copy(update={"samples": stored}).model_dump_json().encode())
    for old_path in sorted(path.parent.glob(f"{batch.kind}-*.json"))[: -MAX_BATCH_COUNTS[batch.kind]]:
        old_path.unlink()


def delete_mark(directory: Path, event_id: int) -> bool:
    """Delete the sample of a marked event, and return whether there was one."""
    path = _get_batch_path(directory, "mark", event_id)
    if is_stored := path.exists():
        path.unlink()
    return is_stored


def delete_overlapping_batches(directory: Path, kind: BatchKind, start_time: float, end_time: float) -> bool:
    """Delete the batches of `kind` that overlap a period, and return whether there were any."""
    paths = [
        path
        for path, batch in _read_batches(directory, kind)
        if batch.start_time <= end_time and start_time <= batch.end_time
    ]
    for path in paths:
        path.unlink()
    return bool(paths)


def read_training_set(directory: Path, base_id: str) -> TrainingSet:
    """Read the samples that were taken with the model `base_id`. Unreadable files are skipped."""
    samples: list[MotionSample] = []
    days: list[date] = []
    observed_count = 0
    for path, batch in _read_batches(directory, "*"):
        if batch.base_id != base_id:
            continue
        try:
            day, last_day = date.fromtimestamp(batch.start_time), date.fromtimestamp(batch.end_time)
            is_inferred = batch.kind != "mark"
            samples += [
                MotionSample.from_bytes(item.data, item.label, str(day), is_inferred)
                for item in batch.samples
            ]
        except InputError, ValueError, OverflowError:
            logger.exception("ignoring the unreadable samples in %s", path)
            continue
        if batch.kind == "absence" or any(item.label != HUMAN for item in batch.samples):
            days += [day, last_day]
            observed_count += batch.observed_count
    if not days:
        return TrainingSet(samples, 0.0, 0.0)
    span_days = (max(days) - min(days)).days + 1
    day_count = min(span_days, _MAX_DAYS_PER_GROUP * len(set(days)))
    return TrainingSet(samples, 7 * observed_count / day_count, day_count / 7)


def _get_batch_path(directory: Path, kind: BatchKind, batch_id: int) -> Path:
    return directory / SAMPLES_NAME / f"{kind}-{batch_id:020d}.json"


def _read_batches(directory: Path, kind_pattern: str) -> Iterator[tuple[Path, SampleBatch]]:
    for path in sorted((directory / SAMPLES_NAME).glob(f"{kind_pattern}-*.json")):
        try:
            yield path, SampleBatch.model_validate_json(path.read_bytes())
        except OSError, ValueError:
            logger.exception("ignoring the unreadable samples in %s", path)
