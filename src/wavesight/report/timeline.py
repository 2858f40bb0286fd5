"""The figure of a result: amplitude, ACF, motion score, speed, mover and events on one time axis."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator, ScalarFormatter

from wavesight.analysis.overview import MOVER_LABELS
from wavesight.analysis.results import Result
from wavesight.core.arrays import Float64Array
from wavesight.signal.acf import LAGS_S
from wavesight.signal.motion import MotionSettings

SOURCE_COLORS = {
    "human": "#d1495b",
    "pet": "#edae49",
    "robot": "#00798c",
    "fan": "#8fb8de",
    "unknown": "#8d8d92",
}
LINE_COLOR = "#22333b"
MAX_HOLD_S = 0.5  # Longer gaps are left blank.


def plot_timeline(result: Result) -> Figure:
    """Return a figure with six panels on a shared time axis."""
    figure = Figure(figsize=(11, 9), layout="constrained")
    amplitude, acf, score, speed, mover, events = figure.subplots(
        6, sharex=True, height_ratios=[6, 6, 4, 4, 3, 2]
    )
    _plot_amplitude(amplitude, result)
    _plot_acf(acf, result)
    _plot_motion_score(score, result)
    _plot_speed(speed, result)
    _plot_source_probabilities(mover, result)
    _plot_events(events, result)
    events.set(xlim=(0, max(result.health.duration_s, 0.1)), xlabel="seconds from the first packet")
    figure.align_ylabels()
    if result.simulated:
        amplitude.set_title("Simulated", loc="right", color=SOURCE_COLORS["human"], fontweight="bold")
    return figure


def _get_window_column(result: Result, name: str) -> Float64Array:
    return np.array([getattr(window, name) for window in result.windows], dtype=float)


def _plot_amplitude(axes: Axes, result: Result) -> None:
    series = result.overview.amplitude
    image = np.ma.masked_invalid(series.build_image(MAX_HOLD_S))
    # Normalized per packet and per subcarrier; otherwise gain control and static multipath dominate.
    level_db = 20 * np.ma.log10(image / image.mean(axis=1, keepdims=True))
    change_db = level_db - level_db.mean(axis=0)
    limit_db = max(float(np.percentile(np.abs(change_db.filled(0)), 99)), 2.0)
    extent = (0, len(image) * series.cell_s, 0, image.shape[1])
    mappable = axes.imshow(
        change_db.T,
        extent=extent,
        aspect="auto",
        origin="lower",
        cmap="PuOr_r",
        vmin=-limit_db,
        vmax=limit_db,
    )
    axes.set_ylabel("amplitude,\nby subcarrier")
    axes.figure.colorbar(mappable, pad=0.01, label="dB from its mean")


def _plot_acf(axes: Axes, result: Result) -> None:
    series = result.overview.acf
    image = series.build_image(0.0)
    if image.shape[1] == len(LAGS_S):
        time_s = (np.arange(len(image)) + 0.5) * series.cell_s
        mappable = axes.pcolormesh(time_s, LAGS_S[1:] * 1000, image[:, 1:].T, cmap="RdBu_r", vmin=-1, vmax=1)
        axes.figure.colorbar(mappable, pad=0.01, label="correlation")
    axes.set(yscale="log", ylabel="ACF,\nby lag (ms)", yticks=[3, 10, 30, 100, 300], ylim=(2, 400))
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_minor_locator(NullLocator())


def _plot_motion_score(axes: Axes, result: Result) -> None:
    time_s, score = _get_window_column(result, "t"), _get_window_column(result, "motion_score")
    axes.plot(time_s, score, color=LINE_COLOR, linewidth=1.2)
    axes.fill_between(
        time_s,
        np.where(_get_window_column(result, "motion") == 1, score, np.nan),
        color=LINE_COLOR,
        alpha=0.12,
    )
    settings = MotionSettings()
    for name, level, style in (("on", settings.on, "--"), ("off", settings.off, ":")):
        axes.axhline(level, color=SOURCE_COLORS["human"], linestyle=style, linewidth=1, label=name)
    axes.set(ylim=(0, 1), ylabel="motion\nscore")
    _add_legend(axes, title="threshold")


def _plot_speed(axes: Axes, result: Result) -> None:
    has_carrier = result.health.carrier_hz is not None
    speed = _get_window_column(result, "speed_mps" if has_carrier else "speed_wavelengths_per_s")
    axes.plot(_get_window_column(result, "t"), speed, ".-", color=LINE_COLOR, linewidth=1, markersize=3)
    axes.set(ylabel="speed\n(m/s)" if has_carrier else "speed\n(wavelengths/s)", ylim=(0, None))
    if not np.isfinite(speed).any():
        reason = (result.health.speed_note or "no speed to measure").partition(":")[0]
        axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center", color="grey")
        axes.set_yticks([])


def _plot_source_probabilities(axes: Axes, result: Result) -> None:
    series = result.overview.probabilities
    probabilities = series.build_image(MAX_HOLD_S)
    axes.set(ylim=(0, 1), ylabel="mover\n(probability)")
    if probabilities.shape[1] == len(MOVER_LABELS):
        time_s, colors = (
            np.arange(len(probabilities)) * series.cell_s,
            [SOURCE_COLORS[mover] for mover in MOVER_LABELS],
        )
        axes.stackplot(
            time_s,
            np.nan_to_num(probabilities.T),
            colors=colors,
            labels=MOVER_LABELS,
            step="post",
            linewidth=0,
        )
        _add_legend(axes)


def _plot_events(axes: Axes, result: Result) -> None:
    handles = []
    for source, color in SOURCE_COLORS.items():
        spans = [
            (event.start_s, event.end_s - event.start_s) for event in result.events if event.source == source
        ]
        if spans:
            axes.broken_barh(spans, (0.15, 0.55), color=color)
            handles += [] if source in MOVER_LABELS else [Patch(color=color, label=source)]
    alarms_s = [intrusion.t for intrusion in result.intrusions]
    markers = (
        axes.plot(alarms_s, [0.85] * len(alarms_s), "v", color=LINE_COLOR, label="alarm") if alarms_s else []
    )
    axes.set(ylim=(0, 1), yticks=[], ylabel="events")
    if handles or markers:
        _add_legend(axes, handles=[*handles, *markers])


def _add_legend(axes: Axes, **options: object) -> None:
    legend = axes.legend(
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize=9,
        handlelength=1,
        borderpad=0,
        **options,
    )
    legend.set_in_layout(False)
