"""An overview figure of one link of a capture of any size."""

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

import numpy as np
from matplotlib.figure import Figure

from wavesight.core.files import write_atomically
from wavesight.core.outputs import FIGURE_FORMATS, get_output_format, guard_outputs
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath
from wavesight.io.array_types import Array
from wavesight.io.capture import ReadOptionValues
from wavesight.io.summary import LinkSummary, info, read_link_chunks

_MAX_COLUMN_COUNT = 1000
_MAX_CURVE_COUNT = 9


def plot(
    path: FilePath,
    output: FilePath,
    *,
    link: str | int = 0,
    force: bool = False,
    **options: Unpack[ReadOptionValues],
) -> LinkSummary:
    """Plot one link: amplitude over time, mean spectrum, RSSI and packet rate.

    Parameters
    ----------
    path : path-like
        A capture in any supported format.
    output : path-like
        A .png, .svg or .pdf file.
    link : str or int
        A link id, a transmitter, or an index into the links of `info`. The default has the most packets.
    force : bool
        Replace `output` even if it is not an unmodified output of this command.
    **options
        The options of `read`.

    Returns
    -------
    LinkSummary
        The link that was plotted.
    """
    figure_format = get_output_format(output, FIGURE_FORMATS)
    with guard_outputs("plot", [output], inputs=[path], force=force):
        summary = info(path, **options).find_link(link)
        columns = _ColumnSums(summary, read_link_chunks(path, summary, **options))
        with write_atomically(Path(output)) as temporary_path:
            _draw_figure(columns, summary, Path(path).name).savefig(temporary_path, format=figure_format)
    return summary


class _ColumnSums:
    """Sums over equal intervals of time, or of packet indices if the clock does not advance."""

    def __init__(self, link: LinkSummary, chunks: Iterable[Recording]) -> None:
        self.has_clock = link.duration_s > 0
        self.span = link.duration_s if self.has_clock else link.packets
        column_count = min(max(link.packets // 2, 1) if self.has_clock else link.packets, _MAX_COLUMN_COUNT)
        self.packet_counts, self.rssi_counts = np.zeros((2, column_count))
        self.rssi_sums_dbm, self.relative_amplitude = (
            np.zeros(column_count),
            np.zeros((column_count, link.shape[-1])),
        )
        self.spectra = np.zeros(link.shape)
        packet_count = 0
        for chunk in chunks:
            positions = (
                chunk.time_s - link.start_s if self.has_clock else packet_count + np.arange(len(chunk))
            )
            self._add_chunk(
                chunk, np.minimum(positions * column_count / self.span, column_count - 1).astype(int)
            )
            packet_count += len(chunk)
        self.spectra /= packet_count

    def _add_chunk(self, chunk: Recording, columns: Array) -> None:
        self.subcarriers = chunk.subcarriers
        amplitude = np.abs(chunk.csi)
        self.spectra += amplitude.sum(axis=0, dtype=np.float64)
        occupied, starts, counts = np.unique(columns, return_index=True, return_counts=True)
        self.packet_counts[occupied] += counts
        # Each packet is scaled to its own mean, so that gain control does not show as stripes.
        first_antenna = amplitude[:, 0, 0]
        first_antenna = first_antenna / np.maximum(first_antenna.mean(axis=1, keepdims=True), 1e-30)
        self.relative_amplitude[occupied] += np.add.reduceat(first_antenna, starts)
        if chunk.rssi_dbm is not None:
            has_rssi = np.isfinite(chunk.rssi_dbm)
            self.rssi_sums_dbm[occupied] += np.add.reduceat(np.where(has_rssi, chunk.rssi_dbm, 0), starts)
            self.rssi_counts[occupied] += np.add.reduceat(has_rssi.astype(int), starts)


def _compute_mean(total: Array, count: Array) -> Array:
    result: Array = total / np.where(count > 0, count, np.nan)
    return result


def _insert_gap_markers(subcarriers: Array, values: Array) -> tuple[Array, Array]:
    """Sort `values`, shaped (..., subcarrier), by tone, and insert NaN into each wide gap between tones."""
    order = np.argsort(subcarriers)
    tones, values = subcarriers[order].astype(float), values[..., order]
    steps = np.diff(tones)
    step = np.median(steps) if len(steps) else 1.0
    gaps = np.flatnonzero(steps > 2 * step)
    marker_tones = np.column_stack([tones[gaps] + step, tones[gaps + 1] - step]).ravel()
    positions = np.repeat(gaps + 1, 2)
    return np.insert(tones, positions, marker_tones), np.insert(values, positions, np.nan, axis=-1)


def _draw_figure(columns: _ColumnSums, link: LinkSummary, name: str) -> Figure:
    figure = Figure(figsize=(11, 6.5), dpi=110, layout="constrained")
    axes = figure.subplot_mosaic(
        [["map", "spectrum"], ["rssi", "."], ["rate", "."]], width_ratios=[4, 1], height_ratios=[4, 1, 1]
    )
    label = "SIMULATED   " if link.simulated else ""
    figure.suptitle(f"{label}{name}   {link.id}   {link.packets} packets", parse_math=False, fontsize=11)
    count = len(columns.packet_counts)
    centers = (np.arange(count) + 0.5) * columns.span / count

    tones, relative_amplitude = _insert_gap_markers(
        columns.subcarriers, _compute_mean(columns.relative_amplitude, columns.packet_counts[:, None])
    )
    level_db = 20 * np.log10(np.maximum(relative_amplitude.T, 1e-3))
    low_db, high_db = np.nanpercentile(level_db, [1, 99.5])
    padded = np.concatenate([[tones[0] - 1], tones, [tones[-1] + 1]])
    edges = np.linspace(0, columns.span, count + 1), (padded[1:] + padded[:-1]) / 2
    mesh = axes["map"].pcolormesh(*edges, level_db, vmin=low_db, vmax=high_db, rasterized=True)
    axes["map"].set(ylabel="subcarrier", xlim=(0, columns.span))
    colorbar_label = "amplitude of rx 0, tx 0 (dB from each packet's mean); white is no data"
    figure.colorbar(mesh, location="top", aspect=60, pad=0.01, label=colorbar_label)

    spectrum = axes["spectrum"]
    spectra = _insert_gap_markers(columns.subcarriers, columns.spectra)[1]
    for rx, tx in list(np.ndindex(spectra.shape[:2]))[:_MAX_CURVE_COUNT]:
        spectrum.plot(spectra[rx, tx], tones, linewidth=1, label=f"rx {rx}, tx {tx}")
    spectrum.sharey(axes["map"])
    spectrum.set(xlabel="mean amplitude", xlim=(0, None))
    if len(spectrum.lines) > 1:
        figure.legend(loc="lower right", fontsize=8, frameon=False, ncols=2)

    rssi, rate = axes["rssi"], axes["rate"]
    rssi.plot(
        centers,
        _compute_mean(columns.rssi_sums_dbm, columns.rssi_counts),
        ".-",
        linewidth=0.8,
        markersize=1.5,
    )
    rssi.set(ylabel="RSSI (dBm)")
    rate.set(ylabel="packets/s", xlabel="time (s)" if columns.has_clock else "packet")
    if columns.has_clock:
        # Wider bins than the map's columns, or the rate would show only quantization noise.
        starts = np.arange(0, count, max(count // 100, min(8, count)))
        bounds = edges[0][[*starts, count]]
        rate.stairs(np.add.reduceat(columns.packet_counts, starts) / np.diff(bounds), bounds, baseline=None)
        rate.set_ylim(0, 1.1 * rate.get_ylim()[1])
    for axis, has_data, text in (
        (rssi, columns.rssi_counts.any(), "not recorded"),
        (rate, columns.has_clock, "no clock"),
    ):
        axis.sharex(axes["map"])
        if not has_data:
            axis.text(0.5, 0.5, text, transform=axis.transAxes, ha="center", va="center", color="gray")
            axis.set_yticks([])
    return figure
