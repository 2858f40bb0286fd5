"""The files of ARIL and of the SenseFi benchmark, as their authors distribute them."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from wavesight.activity.data import (
    HEADS,
    VELOCITY_BIN_COUNT,
    ActivityData,
    check_data_size,
    flatten_velocity_profiles,
    parse_class_indices,
)
from wavesight.core.errors import InputError

type DatasetPart = Literal["train", "test"]

ARIL_ACTIVITIES = ["hand_up", "hand_down", "hand_left", "hand_right", "hand_circle", "hand_cross"]
UT_HAR_SHAPE = (250, 90)
NTU_FI_STRIDE = 4


def read_published_dataset(path: Path, part: DatasetPart) -> ActivityData | None:
    """Read one part of a published data set; return None if `path` has none of their layouts."""
    try:
        return _read_by_layout(path, part)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, EOFError, NotImplementedError, zlib.error) as error:
        raise InputError(f"{path} differs from the published files ({error}); download it again") from error


def _read_by_layout(path: Path, part: DatasetPart) -> ActivityData | None:
    if path.is_file():
        return _read_aril(path) if path.name.lower().endswith("_data_split_amp.mat") else None
    for directory in (path, path / "data"):
        if (aril_path := directory / f"{part}_data_split_amp.mat").is_file():
            return _read_aril(aril_path)
    if (path / "data" / f"X_{part}.csv").is_file():
        return _read_ut_har(path, ["train", "val"] if part == "train" else ["test"])
    if (path / "train_amp").is_dir() and (path / "test_amp").is_dir():
        # SenseFi trains its person identification on the larger directory, which is named test.
        is_swapped = "humanid" in path.resolve().name.lower()
        directory = path / ("train_amp" if (part == "train") != is_swapped else "test_amp")
        return _read_class_directories(directory, "*.mat", _read_ntu_fi_window, "amplitude")
    if (path / "train").is_dir() and any((path / "test").glob("*/*.csv")):
        return _read_class_directories(path / part, "*.csv", _read_widar_window, "bvp")
    return None


def _read_matlab(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    check_data_size(path.stat().st_size, path)
    try:
        return dict(loadmat(path))
    except (MatReadError, OSError, IndexError) as error:
        raise ValueError(f"{path.name}: {error}") from error


def _read_aril(path: Path) -> ActivityData:
    arrays = _read_matlab(path)
    part = "train" if "train_data" in arrays else "test"
    keys = {head: f"{part}_{head}_label" for head in HEADS}
    labels = {head: parse_class_indices(arrays[key], key) for head, key in keys.items() if key in arrays}
    return ActivityData(arrays[f"{part}_data"], labels, {"activity": ARIL_ACTIVITIES}, name=path.name)


def _read_ut_har(directory: Path, parts: list[str]) -> ActivityData:
    def load_parts(pattern: str) -> NDArray[Any]:
        # These are .npy files, despite their suffix.
        return np.concatenate(
            [np.load(directory / pattern.format(part), allow_pickle=False) for part in parts]
        )

    parts = [part for part in parts if (directory / "data" / f"X_{part}.csv").is_file()]
    check_data_size(sum((directory / "data" / f"X_{part}.csv").stat().st_size for part in parts), directory)
    windows = load_parts("data/X_{}.csv").reshape(-1, *UT_HAR_SHAPE).transpose(0, 2, 1)
    labels = {}
    if (directory / "label").is_dir():
        labels["activity"] = parse_class_indices(load_parts("label/y_{}.csv"), "UT-HAR's labels")
    return ActivityData(windows, labels, name=directory.resolve().name)


def _read_ntu_fi_window(path: Path) -> NDArray[Any]:
    return np.array(_read_matlab(path)["CSIamp"][:, ::NTU_FI_STRIDE], np.float32)


def _read_widar_window(path: Path) -> NDArray[Any]:
    frames = np.loadtxt(path, delimiter=",").reshape(1, -1, VELOCITY_BIN_COUNT, VELOCITY_BIN_COUNT)
    return np.array(flatten_velocity_profiles(frames)[0], np.float16)


def _read_class_directories(
    directory: Path, pattern: str, read_window: Callable[[Path], NDArray[Any]], kind: str
) -> ActivityData:
    paths = sorted(path for path in directory.glob(f"*/{pattern}") if not path.name.startswith("."))
    if not paths:
        raise InputError(f"{directory} has no {pattern} files in class directories; extract all files")
    first_window = read_window(paths[0])
    check_data_size(first_window.nbytes * len(paths), directory)
    windows = np.fromiter(map(read_window, paths), (first_window.dtype, first_window.shape), len(paths))
    names, indices = np.unique([path.parent.name for path in paths], return_inverse=True)
    name = directory.resolve().parent.name
    return ActivityData(windows, {"activity": indices}, {"activity": names.tolist()}, kind, name=name)
