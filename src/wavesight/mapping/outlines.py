"""Polygons of hallways and rooms, from registered traces."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import Delaunay, KDTree

from wavesight.core.arrays import Float64Array, Int64Array, PointArray
from wavesight.mapping.geometry import convert_to_points, convert_to_xy, estimate_dominant_direction
from wavesight.mapping.groups import label_components
from wavesight.mapping.sampling import SPACING_M


class OutlineParameters(NamedTuple):
    """How traces become polygons. A margin is the distance from the outermost track to the wall.

    Tuned manually: `pedestrian_margin_m`, `wifi_margin_m` and `max_filled_gap_m` on real walks (the Indoor
    Location Competition 2.0 floors), and the rest on simulated floors.
    ``python -m benchmarks.mapping simulated real`` scores them.
    """

    robot_margin_m: float = 0.35
    pedestrian_margin_m: float = 0.85
    wifi_margin_m: float = 2.3  # Such plans are of wide halls, and have errors of meters.
    room_margin_m: float = 0.45  # Furniture keeps tracks further from the walls than in a corridor.
    # (maximum pass count, margin): with few passes, it is unlikely that one was close to a wall.
    sparse_margins_m: tuple[tuple[float, float], ...] = ((2.5, 0.85), (6, 0.6), (12, 0.4))
    max_filled_gap_m: float = 3.0  # Between two tracks in a hall.
    cell_size_m: float = 0.2
    hallway_alpha_m: float = 0.8
    room_alpha_m: float = 4.0
    min_area_m2: float = 2.0
    max_half_width_m: float = 12.0
    width_spacing_m: float = 7.0
    inner_radius_m: float = 0.3
    outer_radius_m: float = 1.0
    min_density_ratio: float = 0.04  # Of the sample counts within the inner and the outer radius.


OUTLINE = OutlineParameters()


@dataclass(frozen=True)
class Area:
    """One polygon of a plan.

    Attributes
    ----------
    kind : {"hallway", "room"}
    group : int
    shape : shapely.Polygon
        In meters.
    widths : tuple of shapely.LineString
        Lines across a hallway, from wall to wall.
    """

    kind: str
    group: int
    shape: shapely.Polygon
    widths: tuple[shapely.LineString, ...] = ()


def compute_alpha_shape(points: PointArray, radius_m: float) -> shapely.Geometry:
    """Return the union of the Delaunay triangles whose circumradius is below `radius_m`."""
    points = points[np.unique(np.round(points / OUTLINE.cell_size_m), return_index=True)[1]]
    if len(points) < 4:
        return shapely.Polygon()
    # Joggling (QJ) lets Qhull accept collinear points.
    triangles = points[Delaunay(convert_to_xy(points - points.mean()), qhull_options="QJ").simplices]
    sides = triangles - np.roll(triangles, 1, axis=1)
    area_m2 = np.abs((sides[:, 0].conj() * sides[:, 1]).imag) / 2
    triangles = triangles[np.abs(sides).prod(axis=1) < 4 * area_m2 * radius_m]
    return shapely.coverage_union_all(shapely.polygons(np.stack([triangles.real, triangles.imag], axis=2)))


def compute_areas(
    position_m: PointArray,
    trace_index: Int64Array,
    visits: list[Int64Array],
    margin_m: float,
    hall_margin_m: Float64Array,
    group: int,
) -> list[Area]:
    """Return the hallways and rooms of one group.

    Parameters
    ----------
    position_m, trace_index : ndarray, shape (sample,)
    visits : list of ndarray
        The sample indices of each room visit.
    margin_m : float
        Distance from the outermost tracks to a hallway's walls.
    hall_margin_m : ndarray, shape (sample,)
        A wider margin at each sample, or zero.
    group : int
        The label of the areas.
    """
    rooms, xy = _compute_rooms(position_m, visits), convert_to_xy(position_m)
    outside_rooms = ~shapely.contains_xy(shapely.union_all(rooms).buffer(0.6), xy)
    inner_count, outer_count = _count_neighbors(position_m)
    # Dropping low-density samples keeps one misregistered pass from widening a busy corridor.
    in_hallway = outside_rooms & (inner_count > OUTLINE.min_density_ratio * outer_count)
    pass_count = outer_count * SPACING_M / (2 * OUTLINE.outer_radius_m)
    alpha_shape = compute_alpha_shape(position_m[in_hallway], OUTLINE.hallway_alpha_m)
    parts = [alpha_shape.buffer(margin_m, quad_segs=3)]
    for max_pass_count, min_margin_m in OUTLINE.sparse_margins_m:
        lines = _extract_lines(xy, trace_index, in_hallway & (pass_count < max_pass_count))
        parts += [line.buffer(max(min_margin_m, margin_m), quad_segs=3) for line in lines]
    in_hall = np.flatnonzero(hall_margin_m * outside_rooms)[:: round(1 / SPACING_M)]
    closing_m = OUTLINE.max_filled_gap_m / 2
    discs = shapely.buffer(shapely.points(xy[in_hall]), hall_margin_m[in_hall] + closing_m, quad_segs=3)
    parts.append(shapely.union_all(discs).buffer(-closing_m, quad_segs=3))
    rooms = [
        room.buffer(OUTLINE.room_margin_m, join_style="mitre", mitre_limit=1.3).simplify(0.05)
        for room in rooms
    ]
    for index, room in enumerate(rooms):
        earlier = [other for other in rooms[:index] if other.intersects(room)]
        rooms[index] = room.difference(shapely.union_all(earlier))
    hallway = shapely.union_all(parts).buffer(0.4, quad_segs=3).buffer(-0.4, quad_segs=3).simplify(0.05)
    hallways = _extract_polygons(hallway.difference(shapely.union_all(rooms)))
    normals = _sample_normals(position_m, trace_index, in_hallway)
    return [
        *(Area("hallway", group, polygon, _measure_widths(polygon, *normals)) for polygon in hallways),
        *(Area("room", group, polygon) for room in rooms for polygon in _extract_polygons(room)),
    ]


def _extract_polygons(shape: shapely.Geometry) -> list[shapely.Polygon]:
    """Return the parts of a shape, without small parts and small holes."""
    min_hole_m2 = OUTLINE.min_area_m2 / 2
    return [
        shapely.Polygon(
            part.exterior, [ring for ring in part.interiors if shapely.Polygon(ring).area > min_hole_m2]
        )
        for part in shapely.get_parts(shape)
        if part.area > OUTLINE.min_area_m2
    ]


def _compute_rooms(position_m: PointArray, visits: list[Int64Array]) -> list[shapely.Geometry]:
    """Cluster the visits into rooms, and drop the clusters in which most samples only pass through."""
    if not visits:
        return []
    shapes = np.array([compute_alpha_shape(position_m[visit], OUTLINE.room_alpha_m) for visit in visits])
    first, second = shapely.STRtree(shapes).query(shapely.centroid(shapes), predicate="intersects")
    smaller_m2 = np.minimum(shapely.area(shapes[first]), shapely.area(shapes[second]))
    same_room = smaller_m2 > 0.55 * shapely.area(shapely.union(shapes[first], shapes[second]))
    labels = label_components(len(visits), (first[same_room], second[same_room]))
    in_visit = np.zeros(len(position_m), bool)
    in_visit[np.concatenate(visits)] = True
    rooms: list[shapely.Geometry] = []
    for label in np.argsort(-np.bincount(labels), kind="stable"):
        members = np.flatnonzero(labels == label)
        direction = estimate_dominant_direction([position_m[visits[index]] for index in members])
        room = _compute_consensus_shape(shapes[members], direction)
        inside = shapely.contains_xy(room, position_m.real, position_m.imag)
        overlap_m2 = sum(room.intersection(other).area for other in rooms if other.intersects(room))
        if (
            room.area > OUTLINE.min_area_m2
            and in_visit[inside].sum() > 0.5 * inside.sum()
            and overlap_m2 < 0.3 * room.area
        ):
            rooms.append(room)
    return rooms


def _compute_consensus_shape(shapes: NDArray[np.object_], direction: complex) -> shapely.Geometry:
    """Return the region covered by a quarter of the shapes, so that their errors do not accumulate."""
    union, step_m = shapely.union_all(shapes), OUTLINE.cell_size_m / 2
    if union.is_empty:
        return union
    vertices = convert_to_points(shapely.get_coordinates(union)) / direction
    x_m, y_m = (np.arange(axis.min(), axis.max() + step_m, step_m) for axis in convert_to_xy(vertices).T)
    grid = (x_m[:, None] + 1j * y_m) * direction
    votes = np.sum([shapely.contains_xy(shape, grid.real, grid.imag) for shape in shapes], axis=0)
    covered = votes >= len(shapes) / 4
    # Tracks round the corners and extend through the door, so a nearly rectangular region is snapped.
    x, y = (np.flatnonzero(count >= 0.7 * count.max())[[0, -1]] for count in (covered.sum(1), covered.sum(0)))
    box = covered[x[0] : x[1] + 1, y[0] : y[1] + 1]
    if box.mean() > 0.9 and box.sum() > 0.85 * covered.sum():
        return shapely.Polygon(convert_to_xy(grid[x[[0, 1, 1, 0]], y[[0, 0, 1, 1]]]))
    return compute_alpha_shape(grid[covered], 1.0).simplify(OUTLINE.cell_size_m)


def _count_neighbors(position_m: PointArray) -> tuple[Float64Array, Float64Array]:
    """Return the number of samples within the inner and the outer radius of each sample."""
    snapped = np.round(position_m / OUTLINE.cell_size_m)
    cells, cell_index, counts = np.unique(snapped, return_inverse=True, return_counts=True)
    tree = KDTree(convert_to_xy(cells * OUTLINE.cell_size_m))
    pairs = tree.sparse_distance_matrix(tree, OUTLINE.outer_radius_m + 1e-6, output_type="ndarray")
    inner, outer = (
        np.bincount(pairs["i"], counts[pairs["j"]] * (pairs["v"] < radius_m))[cell_index].astype(np.float64)
        for radius_m in (OUTLINE.inner_radius_m, np.inf)
    )
    return inner, outer


def _extract_lines(
    xy: Float64Array, trace_index: Int64Array, mask: NDArray[np.bool_]
) -> list[shapely.LineString]:
    """Return one line for each run of consecutive samples in `mask`."""
    indices = np.flatnonzero(mask)
    breaks = np.flatnonzero((np.diff(indices) > 1) | (np.diff(trace_index[indices]) != 0)) + 1
    return [shapely.LineString(xy[run]).simplify(0.05) for run in np.split(indices, breaks) if len(run) > 1]


def _sample_normals(
    position_m: PointArray, trace_index: Int64Array, mask: NDArray[np.bool_]
) -> tuple[PointArray, PointArray]:
    """Return points inside straight runs, at most one per 2 m cell, and the unit normal at each."""
    half_window = round(2.5 / SPACING_M)
    centers = np.arange(half_window, len(trace_index) - half_window)
    start, end = centers - half_window, centers + half_window
    chord_m = position_m[end] - position_m[start]
    is_straight = (trace_index[end] == trace_index[start]) & mask[centers] & (np.abs(chord_m) > 4.8)
    points_m, chord_m = position_m[centers[is_straight]], chord_m[is_straight]
    selection = np.unique(np.round(points_m / 2), return_index=True)[1]
    return points_m[selection], 1j * np.exp(1j * np.angle(chord_m[selection]))


def _measure_widths(
    hallway: shapely.Polygon, points_m: PointArray, normals: PointArray
) -> tuple[shapely.LineString, ...]:
    """Return the cross-sections closest in length to the local median, which excludes junctions."""
    inside = shapely.contains_xy(hallway, points_m.real, points_m.imag)
    sections = []
    for point_m, normal in zip(points_m[inside], normals[inside], strict=True):
        half_ray_m = OUTLINE.max_half_width_m * normal
        ray = shapely.LineString(convert_to_xy(point_m + np.array([-half_ray_m, half_ray_m])))
        walls = shapely.clip_by_rect(hallway.boundary, *ray.buffer(0.1, quad_segs=1).bounds)
        crossings_m = convert_to_points(shapely.get_coordinates(ray.intersection(walls)))
        offsets_m = ((crossings_m - point_m) / normal).real
        if (offsets_m > 0).any() and (offsets_m < 0).any():
            nearest_m = np.array([offsets_m[offsets_m < 0].max(), offsets_m[offsets_m > 0].min()])
            sections.append(point_m + normal * nearest_m)
    if not sections:
        return ()
    ends_m = np.array(sections)
    width_m, centers_m = np.abs(ends_m[:, 1] - ends_m[:, 0]), convert_to_xy(ends_m.mean(axis=1))
    neighbors = KDTree(centers_m).query_ball_point(centers_m, OUTLINE.width_spacing_m)
    deviation = np.abs(width_m / [np.median(width_m[indices]) for indices in neighbors] - 1)
    lines = []
    for index in np.argsort(deviation):
        if deviation[index] < 0.2:
            lines.append(shapely.LineString(convert_to_xy(ends_m[index])))
            deviation[neighbors[index]] = np.inf
    return tuple(lines)
