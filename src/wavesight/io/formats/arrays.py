"""Plain .npz archives, written by `convert`, by the simulator or by users."""

from collections.abc import Iterator

import numpy as np

from wavesight.core import npz
from wavesight.core.errors import InputError
from wavesight.core.recording import normalize_csi_shape, validate_carrier_hz
from wavesight.io import matrices
from wavesight.io.array_types import Array
from wavesight.io.input_file import InputFile
from wavesight.io.packets import Format, Packets, ReadContext

FORMAT_VERSION = 1


def _read_vector(source: InputFile, name: str, length: int, item_name: str) -> Array | None:
    vector = npz.read_optional_array(source.archive, name)
    if vector is None:
        return None
    if vector.dtype.kind not in "iuf" or vector.size != length or max(vector.shape, default=1) < length:
        raise InputError(
            f"`{name}` must hold one number per {item_name} ({length}), got {vector.dtype} {vector.shape}"
        )
    with np.errstate(all="ignore"):
        return vector.ravel().astype(np.float64)


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    archive = source.archive
    if (version := npz.read_optional_scalar(archive, "wavesight_version") or FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"wavesight_version is {version}: this archive is from a later wavesight; upgrade")
    csi = npz.NpzArray(archive, "csi")
    packet_count, rx, tx, bin_count = normalize_csi_shape(csi.dtype, csi.shape)
    if rx * tx * bin_count > npz.MAX_ROW_VALUE_COUNT:
        raise InputError(
            f"`csi` shaped {csi.shape} has over 2^20 values per packet; put packets on the first axis"
        )
    stored_notes = npz.read_optional_array(archive, "notes")
    notes = () if stored_notes is None else tuple(map(str, stored_notes.ravel()[:16]))
    time_s, rssi_dbm = (_read_vector(source, name, packet_count, "packet") for name in ("time_s", "rssi_dbm"))
    if time_s is None:
        rate_hz, rate_notes = matrices.get_fallback_rate(context)
        time_s, notes = np.arange(packet_count) / rate_hz, notes + rate_notes
    subcarriers = _read_vector(source, "subcarriers", bin_count, "subcarrier")
    if subcarriers is not None and not (np.abs(subcarriers) < 2**31).all():
        raise InputError("`subcarriers` must be signed tone numbers, not frequencies")
    subcarriers = np.arange(bin_count) if subcarriers is None else subcarriers.astype(np.int64)
    is_amplitude = csi.dtype.kind != "c"
    simulated = bool(npz.read_optional_scalar(archive, "simulated", "biu"))
    layout = matrices.make_dense_layout(subcarriers, (rx, tx), is_amplitude, notes, simulated)
    carrier_hz = round(validate_carrier_hz(npz.read_optional_scalar(archive, "carrier_hz") or None) or 0)
    link = npz.read_optional_scalar(archive, "link", "USiu")
    for row_slice, block in csi.read_row_blocks(source.block_bytes):
        rows = matrices.convert_to_rows(block)
        packets = matrices.make_row_packets(FORMAT.name, rows, time_s[row_slice], lambda: layout)
        packets.carrier_hz, packets.rssi_dbm = carrier_hz, None if rssi_dbm is None else rssi_dbm[row_slice]
        packets.transmitter, packets.format_transmitter = 0, lambda _: "link" if link is None else str(link)
        source.progress = row_slice.stop / packet_count
        yield packets[matrices.find_finite_rows(context, rows, packets.time_s)]


FORMAT = Format("npz", lambda source: "csi.npy" in source.members, _read_packets, has_magic=True)
