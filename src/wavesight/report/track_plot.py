"""Figures of a site: a track on the floor plan, its animation, and the links' coverage."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon
from PIL import Image

from wavesight.core.files import write_atomically
from wavesight.core.outputs import FIGURE_FORMATS, get_output_format
from wavesight.core.text import FilePath
from wavesight.positioning.coverage import Coverage
from wavesight.positioning.presence import PRESENCE
from wavesight.positioning.site import Site
from wavesight.positioning.track import Track

ANIMATION_FORMATS = ("gif", "webp")
MAX_FRAME_COUNT, FRAME_MS, TRAIL_S = 240, 100, 10.0
MAX_SEGMENT_COUNT = 20_000


def plot_track(track: Track, path: FilePath) -> None:
    """Plot a track on its floor plan, colored by time.

    Parameters
    ----------
    track : Track
        The result of `locate`.
    path : path
        The ``.png``, ``.svg`` or ``.pdf`` file to write or replace.
    """
    title = "Track" if np.isfinite(track.x_m).any() else "Nobody"
    figure, axes = _plot_site(track.site, title, track.simulated)
    points_m, elapsed_s = np.c_[track.x_m, track.y_m], track.time_s - track.time_s[0]
    is_continuous = np.diff(elapsed_s) < PRESENCE.hold_s
    rows = np.flatnonzero(np.isfinite(points_m[:-1, 0] + points_m[1:, 0]) & is_continuous)
    rows = rows[:: len(rows) // MAX_SEGMENT_COUNT + 1]
    segments = LineCollection(
        list(np.stack([points_m[rows], points_m[rows + 1]], axis=1)),
        array=elapsed_s[rows], norm=Normalize(0, max(elapsed_s[-1], 1)), linewidths=2, capstyle="round",
    )  # fmt: skip
    axes.add_collection(segments, autolim=False)
    figure.colorbar(segments, label="seconds from the start", shrink=0.7)
    _save_figure(figure, path)


def animate_track(track: Track, path: FilePath) -> None:
    """Animate a track with its uncertainty; a long track is decimated to 24 s.

    Parameters
    ----------
    track : Track
        The result of `locate`.
    path : path
        The ``.gif`` or ``.webp`` file to write or replace.
    """
    output_format = get_output_format(path, ANIMATION_FORMATS)
    figure, axes = _plot_site(track.site, "Track", track.simulated)
    figure.set_dpi(80)
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    (trail,) = axes.plot([], [], "-o", color="C0", markevery=[-1], linewidth=2)
    error_circle = Circle((0, 0), 0, color="C0", alpha=0.2)
    axes.add_patch(error_circle)
    time_label = axes.text(1, 1.01, "", transform=axes.transAxes, ha="right", va="bottom")
    images = []
    rows = np.linspace(0, len(track.time_s) - 1, min(len(track.time_s), MAX_FRAME_COUNT)).astype(int)
    for row in rows:
        trail_rows = slice(np.searchsorted(track.time_s, track.time_s[row] - TRAIL_S), row + 1)
        trail.set_data(track.x_m[trail_rows], track.y_m[trail_rows])
        error_circle.set(center=(track.x_m[row], track.y_m[row]), radius=track.uncertainty_m[row])
        present = np.isfinite(track.x_m[row])
        time_label.set_text(f"{'' if present else 'nobody, '}{track.time_s[row] - track.time_s[0]:.0f} s")
        canvas.restore_region(background)
        for artist in (error_circle, trail, time_label) if present else (time_label,):
            axes.draw_artist(artist)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        images.append(image.quantize(64, Image.Quantize.FASTOCTREE))
    with write_atomically(Path(path)) as file:
        options = {"save_all": True, "duration": FRAME_MS, "loop": 0, "optimize": False}
        images[0].save(file, output_format, append_images=images[1:], **options)


def plot_coverage(coverage: Coverage, path: FilePath) -> None:
    """Plot how many links are expected to detect a person in each cell.

    Parameters
    ----------
    coverage : Coverage
        The result of `coverage`.
    path : path
        The ``.png``, ``.svg`` or ``.pdf`` file to write or replace.
    """
    grid = coverage.grid
    title = f"Expected coverage, {coverage.blind_share:.0%} blind"
    figure, axes = _plot_site(grid.site, title, coverage.simulated)
    image = axes.imshow(
        np.minimum(coverage.link_counts, 6).reshape(grid.shape).T,
        origin="lower",
        extent=(grid.min_m[0], grid.max_m[0], grid.min_m[1], grid.max_m[1]),
        cmap=ListedColormap(["#e9967a", "#fdf0c8", "#c6dbef", "#7fb2d9"]),
        norm=BoundaryNorm([0, 1, 3, 6, 7], 4),
    )
    links = LineCollection(list(grid.site.radios_m[coverage.links]), colors="0.3", linewidths=0.4, alpha=0.5)
    axes.add_collection(links, autolim=False)
    colorbar = figure.colorbar(image, label="links that detect a person", shrink=0.7)
    colorbar.set_ticks([0.5, 2, 4.5, 6.5], labels=["blind", "1 or 2", "3 to 5", "6 or more"])
    _save_figure(figure, path)


def _plot_site(site: Site, title: str, simulated: bool) -> tuple[Figure, Axes]:
    points_m = np.vstack(
        [site.radios_m, site.walls_m.reshape(-1, 2), *(zone.corners_m for zone in site.zones)]
    )
    min_m, max_m = points_m.min(axis=0) - 0.6, points_m.max(axis=0) + 0.6
    width, height = np.maximum(5.5 * (max_m - min_m) / (max_m - min_m).max(), 3)
    figure = Figure(figsize=(width + 1.6, height + 0.6), layout="constrained")
    axes = figure.add_subplot(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.set(xlim=(min_m[0], max_m[0]), ylim=(min_m[1], max_m[1]))
    axes.set_title(title + " (simulated)" * simulated, loc="left")
    for zone in site.zones:
        color = "firebrick" if zone.restricted else "0.45"
        axes.add_patch(Polygon(zone.corners_m, fill=False, edgecolor=color, linestyle="--", linewidth=0.8))
        x_m, y_m = zone.polygon.representative_point().coords[0]
        name = zone.name[:30] + "\n(restricted)" * zone.restricted
        axes.text(x_m, y_m, name, color=color, ha="center", va="center", fontsize=9, parse_math=False)
    axes.add_collection(LineCollection(list(site.walls_m.reshape(-1, 2, 2)), colors="0.1", linewidths=2.5))
    axes.scatter(*site.radios_m.T, marker="^", color="darkorange", edgecolors="0.2", zorder=4)
    for name, position_m in site.nodes_m.items():
        x_sign, y_sign = np.where(position_m < (min_m + max_m) / 2, 1, -1)
        axes.annotate(
            name[:30], position_m, (4 * x_sign, 4 * y_sign), textcoords="offset points", parse_math=False,
            ha="left" if x_sign > 0 else "right", va="bottom" if y_sign > 0 else "top", fontsize=8,
        )  # fmt: skip
    return figure, axes


def _save_figure(figure: Figure, path: FilePath) -> None:
    output_format = get_output_format(path, FIGURE_FORMATS)
    with write_atomically(Path(path)) as file:
        figure.savefig(file, format=output_format, dpi=110)
