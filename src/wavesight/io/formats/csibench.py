"""CSI-Bench clips: HDF5 files of amplitudes without timestamps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wavesight.core.errors import InputError
from wavesight.core.npz import MAX_DEFLATE_RATIO
from wavesight.io import matrices, tones
from wavesight.io.array_types import Array
from wavesight.io.input_file import InputFile
from wavesight.io.packets import Format, Packets, ReadContext

_DOCUMENTED_RATE_HZ = 100.0
_MAX_VALUE_COUNT = 1 << 26
_TONES_PER_ANTENNA = 58


def _read_amplitudes(source: InputFile) -> Array:
    import h5py

    try:
        with h5py.File(source.seekable, "r") as file:
            if not isinstance(file.get("CSI_amps", getlink=True), h5py.HardLink):
                raise InputError("this HDF5 file has no `CSI_amps`, so it is not a CSI-Bench clip")
            dataset = file["CSI_amps"]
            is_matrix = dataset.dtype.kind in "iuf" and dataset.ndim >= 2 and dataset.shape[2:] in ((), (1,))
            is_external = dataset.is_virtual or dataset.external
            if not is_matrix or is_external or not 0 < dataset.size <= _MAX_VALUE_COUNT:
                raise InputError(f"`CSI_amps` must hold up to 2^26 numbers, (F, T, 1); got {dataset.shape}")
            if dataset.size > MAX_DEFLATE_RATIO * min(dataset.id.get_storage_size(), file.id.get_filesize()):
                raise InputError("`CSI_amps` is shorter than its shape; copy the file again")
            # The shape has subcarriers first, but the values are stored packet by packet.
            return matrices.convert_to_rows(dataset[()].reshape(dataset.shape[1], -1))
    except InputError:
        raise
    except Exception as error:  # h5py maps the library's errors onto many built-in types.
        raise InputError(f"the HDF5 file is damaged ({error}); copy it again") from error


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    rows = _read_amplitudes(source)
    rate_hz, notes = matrices.get_fallback_rate(context, _DOCUMENTED_RATE_HZ)
    time_s, bin_count = np.arange(len(rows)) / rate_hz, rows.shape[1]
    if bin_count % _TONES_PER_ANTENNA:
        # Without frame types, only the legacy field is comparable across packets.
        legacy_context = replace(context, options=replace(context.options, legacy_ltf=True))
        packets = matrices.make_esp32_packets(FORMAT.name, legacy_context, rows, time_s, notes)
        packets.kind = [int(np.bincount(np.add(packets.kind[0], 1)).argmax()) - 1]
    else:
        notes += () if context.options.raw else (tones.UNKNOWN_TONES_NOTE,)
        antennas = bin_count // _TONES_PER_ANTENNA, 1
        layout = matrices.make_dense_layout(np.arange(_TONES_PER_ANTENNA), antennas, True, notes, False)
        packets = matrices.make_row_packets(FORMAT.name, rows, time_s, lambda: layout)
    source.progress = 1.0
    yield packets[matrices.find_finite_rows(context, rows, time_s)]


FORMAT = Format(
    "csibench", lambda source: source.head.startswith(b"\x89HDF\r\n\x1a\n"), _read_packets, has_magic=True
)
