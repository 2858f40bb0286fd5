import io
import zipfile

import numpy as np
import pytest

from wavesight.core.errors import InputError
from wavesight.core.npz import list_npz_arrays, read_npz


def test_selected_arrays_are_read_and_writable(tmp_path):
    matrix = np.asfortranarray(np.arange(6).reshape(2, 3))
    np.savez_compressed(path := tmp_path / "arrays.npz", matrix=matrix, pickled=np.array([{}]))
    arrays = read_npz(path, names={"matrix"})
    assert arrays["matrix"].tolist() == [[0, 1, 2], [3, 4, 5]] and arrays["matrix"].flags.writeable
    assert list_npz_arrays(path) == ["matrix", "pickled"]
    with pytest.raises(InputError, match="Python objects"):
        read_npz(path)
    with pytest.raises(InputError, match="over the limit"):
        read_npz(path, names={"matrix"}, max_bytes=47)


def test_shape_larger_than_content_is_rejected_before_allocation():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("csi.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
        )
    with pytest.raises(InputError, match="shorter than its shape"):
        read_npz(buffer)


def test_truncated_archive_raises_input_error(tmp_path):
    np.savez(path := tmp_path / "arrays.npz", values=np.arange(100))
    path.write_bytes(path.read_bytes()[:500])
    assert list_npz_arrays(path) == []
    with pytest.raises(InputError, match="damaged"):
        read_npz(path)
