"""The one ``.npz`` reader: it never unpickles, and validates each header before allocating memory."""

import math
import zipfile
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from wavesight.core.errors import InputError
from wavesight.core.text import FilePath

MAX_ARRAY_BYTES = 1 << 30
MAX_ROW_VALUE_COUNT = 1 << 20
MAX_DEFLATE_RATIO = 1032


class NpzArray:
    """One array of an open archive, with its `shape` and `dtype`. It can be read once."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.name = name
        with _translate_errors(f"`{name}` in the archive"):
            self._stream = archive.open(f"{name}.npy")
            major_version, _ = npy.read_magic(self._stream)
            read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
            self.shape, self._is_fortran_order, self.dtype = read_header(self._stream)
        if self.dtype.hasobject:
            raise InputError(
                f"`{name}` holds Python objects, which are never loaded; save it as plain numbers"
            )
        entry = archive.getinfo(f"{name}.npy")
        available_bytes = min(
            entry.file_size, MAX_DEFLATE_RATIO * min(entry.compress_size, archive.start_dir)
        )
        self.size_bytes = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or self.size_bytes > available_bytes:
            raise InputError(f"`{name}` is shorter than its shape {self.shape}; save the archive again")

    def read_all(self, max_bytes: int = MAX_ARRAY_BYTES) -> NDArray[Any]:
        """Read the whole array, which must not exceed `max_bytes`."""
        if self.size_bytes > max_bytes:
            raise InputError(
                f"`{self.name}` is over {max_bytes / 2**30:g} GiB and cannot be read in blocks; "
                "save it in C order"
            )
        with _translate_errors(f"`{self.name}` in the archive"):
            self._stream.seek(0)
            return npy.read_array(self._stream, allow_pickle=False)

    def read_row_blocks(self, block_bytes: int) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Yield blocks of about `block_bytes`, each after its slice of the first axis."""
        row_count, *row_shape = self.shape
        row_size = math.prod(row_shape)
        if not 0 < row_size <= MAX_ROW_VALUE_COUNT:
            raise InputError(f"`{self.name}` shaped {self.shape} must have 1 to 2^20 values per packet")
        step = max(block_bytes // (row_size * self.dtype.itemsize), 1)
        array = self.read_all() if self._is_fortran_order else None
        for start in range(0, row_count, step):
            rows = slice(start, min(start + step, row_count))
            if array is None:
                yield rows, self._read_values((rows.stop - start) * row_size).reshape(-1, *row_shape)
            else:
                yield rows, array[rows]

    def _read_values(self, count: int) -> NDArray[Any]:
        with _translate_errors(f"`{self.name}` in the archive"):
            return np.frombuffer(self._stream.read(count * self.dtype.itemsize), self.dtype, count)


def read_optional_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any] | None:
    """Read a whole array, or return None if the archive has none of that name."""
    return NpzArray(archive, name).read_all() if f"{name}.npy" in archive.namelist() else None


def read_optional_scalar(archive: zipfile.ZipFile, name: str, kinds: str = "iuf") -> Any:
    """Read a single value whose dtype kind is in `kinds`; None if it is absent or NaN."""
    array = read_optional_array(archive, name)
    if array is None:
        return None
    if array.size != 1 or array.dtype.kind not in kinds:
        raise InputError(f"`{name}` must be a single value, got {array.dtype} shaped {array.shape}")
    return None if array.item() != array.item() else array.item()


def list_npz_arrays(path: FilePath) -> list[str]:
    """Return the array names in a file; none if it is not a readable ZIP archive."""
    try:
        with _translate_errors("the archive"), zipfile.ZipFile(path) as archive:
            return _get_array_names(archive)
    except InputError:
        return []


def read_npz(
    source: FilePath | IO[bytes], *, names: Container[str] | None = None, max_bytes: int = MAX_ARRAY_BYTES
) -> dict[str, NDArray[Any]]:
    """Read all arrays, or those that are in `names`, up to a total of `max_bytes`.

    Every failure, including a missing file, is an `InputError` whose message omits the path.
    """
    with _translate_errors("the archive"):
        archive = zipfile.ZipFile(source)
    with archive:
        arrays = [NpzArray(archive, name) for name in _get_array_names(archive) if not names or name in names]
        if (size_bytes := sum(array.size_bytes for array in arrays)) > max_bytes:
            raise InputError(
                f"the arrays total {size_bytes / 2**30:.3g} GiB, over the limit of {max_bytes / 2**30:g} GiB"
            )
        return {array.name: array.read_all(max_bytes) for array in arrays}


def _get_array_names(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


@contextmanager
def _translate_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, its decompressors and NumPy's header parser share no base class.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{subject} is damaged ({cause}); copy it again") from error
