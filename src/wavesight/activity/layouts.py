"""The entry point that reads every layout of activity data."""

from pathlib import Path

from wavesight.activity.archive import is_archive, read_archive
from wavesight.activity.data import ActivityData
from wavesight.activity.published import DatasetPart, read_published_dataset
from wavesight.core.errors import InputError
from wavesight.core.text import FilePath

type ActivitySource = FilePath | ActivityData


def find_windows(
    source: ActivitySource, part: DatasetPart = "train", steps: int | None = None
) -> ActivityData | None:
    """Read as `load_activity` does, but return None for a file that may be a single capture."""
    if isinstance(source, ActivityData):
        return source
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist; give an .npz of windows or a directory of captures")
    if (dataset := read_published_dataset(path, part)) is not None:
        return dataset
    if path.is_file():
        return read_archive(path) if is_archive(path) else None
    archives = list(filter(is_archive, sorted(path.glob("*.npz"))))
    if len(archives) > 1:
        raise InputError(f"{path} contains {len(archives)} data sets; name one, such as {archives[0]}")
    if archives:
        return read_archive(archives[0])
    from wavesight.activity.captures import read_captures  # Deferred: the capture readers import slowly.

    return read_captures(path, steps)


def load_activity(
    source: ActivitySource, part: DatasetPart = "train", steps: int | None = None
) -> ActivityData:
    """Read activity windows and their labels.

    Parameters
    ----------
    source : path or ActivityData
        An ``.npz`` of windows, ARIL's or SenseFi's files, or captures laid out as ``ACTIVITY/LOCATION/FILE``.
    part : {"train", "test"}
        The part to read of a published data set that has both.
    steps : int, optional
        Time steps per window for captures; by default the median packet count, up to 256.

    Returns
    -------
    ActivityData
        Windows shaped (sample, channel, time).
    """
    data = find_windows(source, part, steps)
    if data is None:
        raise InputError(
            f"{source} is not activity data; give an .npz with an amplitude or bvp array, "
            "ARIL's or SenseFi's directory, or captures laid out as ACTIVITY/LOCATION/FILE"
        )
    return data
