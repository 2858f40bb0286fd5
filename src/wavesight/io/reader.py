"""Reading a capture of any format, at once or in chunks."""

from collections.abc import Iterator
from typing import Unpack

from wavesight.core.errors import InputError
from wavesight.core.text import FilePath
from wavesight.io.capture import Capture, ReadOptions, ReadOptionValues
from wavesight.io.input_file import BLOCK_BYTES, InputFile
from wavesight.io.links import LinkCollector
from wavesight.io.packets import ReadContext
from wavesight.io.registry import detect_format


def read(path: FilePath, **options: Unpack[ReadOptionValues]) -> Capture:
    """Read a capture. The format is detected from the content.

    Parameters
    ----------
    path : path-like
        The capture file, optionally compressed with gzip, xz, bzip2 or zstd.
    raw : bool
        Keep every stored bin in stored order, numbered from 0: nulls, pilots, invalid bins and all training
        fields.
    rate_hz : float
        The packet rate, used only if the file has no usable timestamps.
    carrier_hz : float
        The center frequency, used only if the file does not store it.
    rssi_gain : bool
        Compensate for gain control, as `correct_gain` does.
    legacy_ltf : bool
        ESP32: select the legacy training field if the wider HT field is stored too.
    chip : {"4339", "43455c0", "4358", "4366c0"}
        Nexmon: override the chip that the packets name.
    swap_iq : bool
        Swap real and imaginary parts, for firmware that stores them in the opposite order.

    Returns
    -------
    Capture
        One `Recording` per link, in descending packet count, with `csi` shaped (packet, rx, tx, subcarrier).
        Empty if the file has no complete packet.

    Raises
    ------
    InputError
        The file is empty, in an unknown format, or too damaged to read.
    """
    (capture,) = _read_captures(path, ReadOptions(**options), 4 * BLOCK_BYTES, single_chunk=True)
    return capture


def read_chunks(
    path: FilePath, *, block_bytes: int = BLOCK_BYTES, **options: Unpack[ReadOptionValues]
) -> Iterator[Capture]:
    """Read a capture in chunks, in memory that does not depend on its size.

    Parameters
    ----------
    path : path-like
        The capture file, optionally compressed with gzip, xz, bzip2 or zstd.
    block_bytes : int
        The approximate number of decompressed bytes per chunk.
    **options
        The options of `read`.

    Returns
    -------
    Iterator[Capture]
        Chunks that, concatenated by `Recording.id`, equal the result of `read`. There is always a last
        chunk, possibly without links, whose counts are the file's totals.
    """
    if block_bytes < 1:
        raise InputError(f"block_bytes must be at least 1, got {block_bytes}")
    return _read_captures(path, ReadOptions(**options), block_bytes, single_chunk=False)


def _read_captures(
    path: FilePath, options: ReadOptions, block_bytes: int, *, single_chunk: bool
) -> Iterator[Capture]:
    context = ReadContext(options)
    try:
        with InputFile(path, block_bytes) as source:
            capture_format = detect_format(source)
            collector = LinkCollector(context, capture_format.name)
            for packets in capture_format.read(source, context):
                if single_chunk:
                    collector.add_packets(
                        packets, growth_factor=1.25 / source.progress if source.progress else 2.0
                    )
                    continue
                collector.add_packets(packets)
                if chunk := collector.take_capture(source.progress):
                    yield chunk
            context.count_skipped("cut or damaged compressed data", bool(source.decompression_error))
            collector.flush_deferred()
            yield collector.take_capture()
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
