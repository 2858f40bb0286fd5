"""The figure of a floor plan."""

from dataclasses import replace

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from shapely.plotting import patch_from_polygon

from wavesight.core.arrays import Float64Array
from wavesight.mapping.geometry import convert_to_xy
from wavesight.mapping.plan import Plan

LINE_COLOR, TRACK_COLOR, MUTED_COLOR = "#22303c", "#2f6f9f", "#8a949e"
FILL_COLORS = {"hallway": "#e3edf5", "room": "#fbe8c8"}
TEXT_OUTLINE = [withStroke(linewidth=2.5, foreground="white")]
DIMENSION_STYLE = {"arrowstyle": "|-|,widthA=0.2,widthB=0.2", "shrinkA": 0, "shrinkB": 0, "lw": 0.8}
MAX_LABEL_COUNT = 40
MAX_GROUP_COUNT = 12
MIN_GROUP_FRACTION = 0.1  # Of the size of group 0. Smaller groups are not drawn.


def plot_plan(plan: Plan) -> Figure:
    """Draw a plan: hallways with their widths, rooms with their areas, the traces and a scale bar.

    Parameters
    ----------
    plan : Plan
        From `build_plan` or `map_floor`. Other groups with at least a tenth as many traces as group 0 are
        drawn in gray.

    Returns
    -------
    matplotlib.figure.Figure
    """
    full_plan, trace_counts = plan, np.bincount([trace.group for trace in plan.traces])
    group_count = min(MAX_GROUP_COUNT, int((trace_counts >= MIN_GROUP_FRACTION * trace_counts[0]).sum()))
    plan = replace(
        plan,
        traces=[trace for trace in plan.traces if trace.group < group_count],
        areas=[area for area in plan.areas if area.group < group_count],
    )
    xy_m = convert_to_xy(np.concatenate([trace.position_m for trace in plan.traces]))
    pad_m = 2 + 0.06 * np.ptp(xy_m, axis=0).max()
    min_m, max_m = xy_m.min(axis=0) - pad_m, xy_m.max(axis=0) + pad_m
    size_in = np.maximum((max_m - min_m) * 10 / (max_m - min_m).max(), [7, 2])
    figure = Figure(figsize=(size_in[0], size_in[1] + 1.2))
    axes = figure.add_axes((0, 0.5 / (size_in[1] + 1.2), 1, size_in[1] / (size_in[1] + 1.2)))
    axes.set(xlim=(min_m[0], max_m[0]), ylim=(min_m[1], max_m[1]), aspect="equal")
    axes.set_axis_off()
    for area in plan.areas:
        colors = {"facecolor": FILL_COLORS[area.kind], "edgecolor": LINE_COLOR}
        if area.group:
            colors = {"facecolor": "#f1f2f4", "edgecolor": MUTED_COLOR}
        axes.add_artist(patch_from_polygon(area.shape, linewidth=1.3, joinstyle="round", **colors))
    tracks = [
        shapely.LineString(convert_to_xy(trace.position_m)).simplify(0.03, preserve_topology=False)
        for trace in plan.traces
    ]
    lines = [shapely.get_coordinates(track) for track in tracks]
    axes.add_collection(LineCollection(lines, colors=TRACK_COLOR, linewidths=0.5, alpha=0.3, zorder=2))
    _draw_labels(axes, plan)
    _draw_scale_bar(axes, min_m, max_m)
    _draw_caption(figure, full_plan, group_count)
    return figure


def _draw_labels(axes: Axes, plan: Plan) -> None:
    def draw_text(
        x: float, y: float, text: str, size: float, color: str = LINE_COLOR, align: str = "center"
    ) -> None:
        axes.text(x, y, text, size=size, color=color, ha=align, va="center", path_effects=TEXT_OUTLINE)

    spacing_m = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1).max() / 11
    rooms = shapely.union_all([area.shape for area in plan.areas if area.kind == "room"])
    label_positions: list[shapely.Point] = []
    for area in plan.areas:
        if area.kind == "room" and area.group == 0:
            center = area.shape.point_on_surface()
            draw_text(center.x, center.y, f"{area.shape.area:.0f} m²", float(np.clip(35 / spacing_m, 5, 11)))
    for line in (line for area in plan.areas if area.group == 0 for line in area.widths):
        if (
            len(label_positions) < MAX_LABEL_COUNT
            and not shapely.dwithin(line.centroid, label_positions, spacing_m).any()
        ):
            label_positions.append(line.centroid)
            start, end = sorted(shapely.get_coordinates(line).tolist(), key=sum)
            if rooms.dwithin(shapely.Point(end), 1.0):
                start, end = end, start
            axes.annotate("", end, start, arrowprops=DIMENSION_STYLE | {"color": LINE_COLOR})
            direction = np.subtract(end, start) / line.length
            x, y = end + direction * spacing_m * (0.12 + 0.15 * abs(direction[0]))
            draw_text(x, y, f"{line.length:.1f} m", 8)
    for group in range(1, min(MAX_LABEL_COUNT, max(trace.group for trace in plan.traces) + 1)):
        points_m = np.concatenate([trace.position_m for trace in plan.traces if trace.group == group])
        x, y = points_m.real.min(), points_m.imag.max() + 0.2 * spacing_m + 1
        draw_text(x, y, f"group {group}", 7, MUTED_COLOR, "left")


def _draw_scale_bar(axes: Axes, min_m: Float64Array, max_m: Float64Array) -> None:
    span_m = (max_m - min_m).max()
    lengths_m = [step * 10**power for power in range(5) for step in (1, 2, 5)]
    length_m = max(length_m for length_m in lengths_m if length_m <= span_m / 4)
    x, y = min_m[0] + 0.04 * span_m, min_m[1] - 0.01 * span_m
    axes.plot([x, x + length_m], [y, y], color=LINE_COLOR, linewidth=3, solid_capstyle="butt", clip_on=False)
    axes.text(x + length_m + 0.01 * span_m, y, f"{length_m} m", color=LINE_COLOR, size=9, va="center")


def _draw_caption(figure: Figure, plan: Plan, group_count: int) -> None:
    main_trace_count = sum(trace.group == 0 for trace in plan.traces)
    rooms = len(plan.sizes_m2("room"))
    hallway_m2 = sum(plan.sizes_m2("hallway"))
    phrases = [f"{main_trace_count} of {len(plan.traces)} traces joined", f"{hallway_m2:,.0f} m² of hallway"]
    phrases += [f"{rooms} room{'s' * (rooms != 1)}", *["magnetic north is up"] * plan.north_up]
    phrases += ["grey groups are not placed"] * (group_count > 1)
    inch = 1 / figure.get_figheight()
    title = "Floor plan (simulated)" if plan.simulated else "Floor plan"
    figure.text(0.04, 1 - 0.38 * inch, title, size=15, weight="bold", color=LINE_COLOR)
    figure.text(0.04, 1 - 0.62 * inch, "  ·  ".join(phrases), size=9, color=LINE_COLOR)
