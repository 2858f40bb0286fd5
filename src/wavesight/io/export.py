"""Atomic export of one link as .npz, MATLAB or CSV."""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, Unpack

import numpy as np
from numpy.lib import format as npy

from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.outputs import get_output_format, guard_outputs
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath
from wavesight.io.array_types import Array
from wavesight.io.capture import ReadOptionValues
from wavesight.io.formats.arrays import FORMAT_VERSION
from wavesight.io.summary import LinkSummary, info, read_link_chunks

MAX_MATLAB_BYTES = 2**31 - 1

# Arguments: the file, the link's chunks (at least one), and its packet count.
type Writer = Callable[[IO[bytes], Iterator[Recording], int], None]


def write(recording: Recording, path: FilePath) -> None:
    """Save a recording. An existing file is replaced only once the new one is complete.

    Parameters
    ----------
    recording : Recording
        The link to save.
    path : path-like
        The output file. Its extension selects the format: .npz, .mat or .csv.

    Examples
    --------
    >>> import tempfile, wavesight
    >>> link = wavesight.Recording(csi=np.ones((200, 52)), time_s=np.arange(200) / 100)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write(link, f"{directory}/link.npz")
    ...     wavesight.read(f"{directory}/link.npz")[0].csi.shape
    (200, 1, 1, 52)
    """
    writer = _get_writer(path)
    with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
        writer(file, iter([recording]), len(recording))


def convert(
    path: FilePath,
    output: FilePath,
    *,
    link: str | int = 0,
    force: bool = False,
    **options: Unpack[ReadOptionValues],
) -> tuple[LinkSummary, list[LinkSummary]]:
    """Save one link of a capture, in bounded memory except for MATLAB output.

    Parameters
    ----------
    path : path-like
        A capture in any supported format.
    output : path-like
        The output file, as for `write`.
    link : str or int
        A link id, a transmitter, or an index into the links of `info`. The default has the most packets.
    force : bool
        Replace `output` even if it is not an unmodified output of this command.
    **options
        The options of `read`.

    Returns
    -------
    saved : LinkSummary
        The link that was saved.
    others : list of LinkSummary
        The links that were not.
    """
    _get_writer(output)  # Rejects an unknown extension before the file is read.
    with guard_outputs("convert", [output], inputs=[path], force=force):
        summary = info(path, **options)
        selected_link = summary.find_link(link)
        export_link(path, selected_link, output, **options)
    return selected_link, [other for other in summary.links if other is not selected_link]


def export_link(
    path: FilePath, link: LinkSummary, output: FilePath, **options: Unpack[ReadOptionValues]
) -> None:
    """Stream `link`, from `info` with the same `options`, to `output`. It applies no overwrite rule."""
    with write_atomically(Path(output)) as temporary_path, temporary_path.open("wb") as file:
        _get_writer(output)(file, read_link_chunks(path, link, **options), link.packets)


def _get_writer(path: FilePath) -> Writer:
    writers = {"npz": _write_npz, "mat": _write_matlab, "csv": _write_csv}
    return writers[get_output_format(path, list(writers))]


def _write_csi_chunks(chunks: Iterable[Recording], write_csi: Callable[[Array], object]) -> dict[str, Any]:
    """Pass each chunk's CSI to `write_csi`, and return all other variables."""
    time_s, rssi_dbm = [], []
    for chunk in chunks:
        write_csi(chunk.csi)
        time_s.append(chunk.time_s)
        rssi_dbm.append(np.full(len(chunk), np.nan, np.float32) if chunk.rssi_dbm is None else chunk.rssi_dbm)
    variables = {
        "time_s": np.concatenate(time_s),
        "subcarriers": chunk.subcarriers,
        "link": chunk.id,
        "simulated": chunk.simulated,
        "wavesight_version": FORMAT_VERSION,
    }
    if not np.isnan(joined_rssi_dbm := np.concatenate(rssi_dbm)).all():
        variables["rssi_dbm"] = joined_rssi_dbm
    if chunk.carrier_hz is not None:
        variables["carrier_hz"] = chunk.carrier_hz
    if chunk.notes:
        variables["notes"] = np.array(chunk.notes)
    return variables


def _write_npz(file: IO[bytes], chunks: Iterator[Recording], packet_count: int) -> None:
    first_chunk = next(chunks)
    header = {
        "descr": first_chunk.csi.dtype.str,
        "fortran_order": False,
        "shape": (packet_count, *first_chunk.csi.shape[1:]),
    }
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("csi.npy", "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, header)
            variables = _write_csi_chunks(
                chain([first_chunk], chunks), lambda csi: member.write(csi.ravel().view(np.uint8).data)
            )
        for name, value in variables.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(value), allow_pickle=False)


def _write_matlab(file: IO[bytes], chunks: Iterator[Recording], packet_count: int) -> None:
    from scipy.io import savemat

    first_chunk = next(chunks)
    if packet_count * first_chunk.csi[:1].nbytes > MAX_MATLAB_BYTES:
        raise InputError("csi exceeds the 2 GB limit of a MATLAB variable; save this link as .npz")
    parts: list[Array] = []
    variables = _write_csi_chunks(chain([first_chunk], chunks), parts.append)
    savemat(file, {"csi": np.concatenate(parts), **variables}, oned_as="column")


def _write_csv(file: IO[bytes], chunks: Iterator[Recording], packet_count: int) -> None:
    first_chunk = next(chunks)
    parts = ("re", "im") if first_chunk.csi.dtype.kind == "c" else ("amp",)
    names = [
        f"{part}_rx{rx}_tx{tx}_k{tone}"
        for rx, tx in np.ndindex(first_chunk.csi.shape[1:3])
        for tone in first_chunk.subcarriers
        for part in parts
    ]
    file.write(",".join(["time_s", "rssi_dbm", "carrier_hz", "simulated", *names]).encode() + b"\n")
    constants = f"{first_chunk.carrier_hz:.0f}" if first_chunk.carrier_hz else "nan"
    row_format = f"%.9f,%.9g,{constants},{first_chunk.simulated:d}" + ",%.9g" * len(names)
    for chunk in chain([first_chunk], chunks):
        rssi_dbm = np.full(len(chunk), np.nan) if chunk.rssi_dbm is None else chunk.rssi_dbm
        numbers = chunk.csi.ravel().view(np.float32).reshape(len(chunk), len(names))
        for time_s, packet_rssi_dbm, row in zip(
            chunk.time_s.tolist(), rssi_dbm.tolist(), numbers, strict=True
        ):
            file.write(
                (row_format % (time_s, packet_rssi_dbm, *row.tolist()) + "\n").replace("nan", "").encode()
            )
