import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from wavesight.activity.layouts import load_activity
from wavesight.activity.windows import compute_amplitudes, resample_window
from wavesight.core.errors import InputError
from wavesight.core.recording import Recording
from wavesight.io.export import write

WINDOWS = np.arange(4 * 3 * 10, dtype=np.uint8).reshape(4, 3, 10)


def write_archive(directory, **arrays):
    np.savez(directory / "set.npz", **arrays)
    return directory / "set.npz"


def test_unlabeled_archive_is_scaled(tmp_path):
    data = load_activity(write_archive(tmp_path, amplitude=WINDOWS, scale=[1, 1, 1, 0.5]))
    assert data.to_windows()[3, 2, 9] == 59.5
    assert data.labels == {}


def test_text_float_and_column_labels_are_parsed(tmp_path):
    file = write_archive(tmp_path, amplitude=WINDOWS, activity=list("baab"), location=[[0.0], [1], [-1], [1]])
    data = load_activity(file.parent)
    assert data.labels["activity"].tolist() == [1, 0, 0, 1] and data.get_class_names("activity") == ["a", "b"]
    assert data.labels["location"].tolist() == [0, 1, -1, 1]


def test_velocity_profiles_are_flattened_with_time_last(tmp_path):
    bvp = np.zeros((1, 22, 20, 20))
    bvp[0, 5, 2, 3] = 1
    windows = load_activity(write_archive(tmp_path, bvp=bvp)).to_windows()
    assert windows.shape == (1, 400, 40) and np.argwhere(windows).tolist() == [[0, 43, 5]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"other": WINDOWS}, "not activity data"),
        ({"amplitude": WINDOWS[0]}, r"shaped \(sample, channel, time\)"),
        ({"amplitude": WINDOWS[:0]}, "shaped"),
        ({"amplitude": WINDOWS[..., :3]}, "time steps"),
        ({"amplitude": WINDOWS * np.nan}, "not finite"),
        ({"amplitude": WINDOWS, "activity": [0, 1]}, "needs 4 values"),
        ({"amplitude": WINDOWS, "activity": [0, 1, 2, 0.5]}, "must be integers"),
        ({"amplitude": WINDOWS, "activity": [0, 1, 2, 0], "activity_names": ["a", "b"]}, "from 0 to 1"),
        ({"amplitude": WINDOWS, "activity": np.array([{}] * 4)}, "Python objects"),
    ],
)
def test_invalid_archive_raises_with_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load_activity(write_archive(tmp_path, **arrays)).to_windows()


def test_aril_parts_load_and_truncated_file_raises(tmp_path):
    (tmp_path / "data").mkdir()
    for part, count in (("train", 3), ("test", 2)):
        column = np.arange(count)[:, None]
        arrays = {"data": np.ones((count, 52, 192)), "activity_label": column, "location_label": column + 13}
        savemat(
            tmp_path / f"data/{part}_data_split_amp.mat", {f"{part}_{key}": arrays[key] for key in arrays}
        )
    assert load_activity(tmp_path).labels["location"].tolist() == [13, 14, 15]
    assert load_activity(tmp_path, "test").stored.shape == (2, 52, 192)
    (tmp_path / "data/train_data_split_amp.mat").write_bytes(b"cut")
    with pytest.raises(InputError, match="download it again"):
        load_activity(tmp_path)


def test_ut_har_train_part_excludes_test_part(tmp_path):
    for part, count in (("train", 3), ("val", 2), ("test", 1)):
        steps = np.broadcast_to(np.arange(250.0)[:, None], (count, 250, 90))
        for name, array in ((f"data/X_{part}.csv", steps), (f"label/y_{part}.csv", np.arange(count))):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            with (tmp_path / name).open("wb") as file:
                np.save(file, array)
    assert load_activity(tmp_path).labels["activity"].tolist() == [0, 1, 2, 0, 1]
    assert load_activity(tmp_path, "test").to_windows()[0, 89].tolist() == list(range(250))


@pytest.mark.parametrize(("name", "expected_level"), [("NTU-Fi_HAR", 1), ("NTU-Fi-HumanID", 2)])
def test_ntu_fi_loads_the_training_directory_of_sensefi(tmp_path, name, expected_level):
    for part, level in (("train_amp", 1), ("test_amp", 2)):
        for label in ("walk", "box"):
            (tmp_path / name / part / label).mkdir(parents=True)
            savemat(
                tmp_path / name / part / label / "0.mat", {"CSIamp": np.full((342, 2000), level, np.int8)}
            )
    data = load_activity(tmp_path / name)
    assert data.stored.shape == (2, 342, 500) and data.stored[0, 0, 0] == expected_level
    assert data.get_class_names("activity") == ["box", "walk"]


def test_widar_csv_loads_as_velocity_profiles(tmp_path):
    for directory in ("train/1-Push", "train/2-Sweep", "test/1-Push"):
        (tmp_path / directory).mkdir(parents=True)
        np.savetxt(tmp_path / directory / "a.csv", np.eye(22, 400, 7), delimiter=",")
    data = load_activity(tmp_path)
    assert (data.kind, data.stored.shape, data.to_windows()[1, 28, 21]) == ("bvp", (2, 400, 40), 1)


def test_directory_labels_are_case_insensitive(captures, tmp_path):
    directory = shutil.copytree(captures, tmp_path / "copy")
    (directory / "flick/hall").rename(directory / "flick/Hall")
    (directory / "notes.txt").write_text("Tuesday")
    (directory / "flick/.DS_Store").write_text("junk")
    data = load_activity(directory)
    assert data.names == {"activity": ["flick", "none", "sweep"], "location": ["hall", "kitchen"]}
    assert np.bincount(data.labels["location"] + 1).tolist() == [14, 14, 14]
    assert (data.stored.shape, data.window_s) == ((42, 16, 100), 1.98)


@pytest.mark.parametrize(("shape", "message"), [((100, 20), "same link"), ((900, 16), "one repetition")])
def test_mismatched_capture_raises_with_its_path(captures, tmp_path, shape, message):
    directory = shutil.copytree(captures, tmp_path / "copy")
    write(Recording(np.ones(shape), np.arange(shape[0]) / 50), directory / "sweep/hall/mismatched.npz")
    with pytest.raises(InputError, match=f"mismatched.npz.*{message}"):
        load_activity(directory)


def test_channel_axis_is_antenna_major():
    csi = 1j * np.arange(12).reshape(1, 2, 2, 3)
    assert compute_amplitudes(Recording(csi, [0.0])).tolist() == [[0, 1, 2, 6, 7, 8]]


@given(st.lists(st.sampled_from([0.0, 0.001, 0.01, 0.3]), min_size=2, max_size=60), st.integers(1, 90))
def test_resampling_preserves_ramp_for_any_packet_timing(intervals_s, steps):
    time_s = np.cumsum([5.0, 0.01, *intervals_s])
    midpoints_s = time_s[0] + (np.arange(steps) + 0.5) / steps * np.ptp(time_s)
    np.testing.assert_allclose(resample_window(time_s[:, None], time_s, steps)[0], midpoints_s, rtol=1e-5)
