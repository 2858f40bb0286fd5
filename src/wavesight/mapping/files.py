"""Export of a plan: CSV tables, GeoJSON and a ROS occupancy map."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.outputs import guard_outputs, is_command_output
from wavesight.core.tables import write_table
from wavesight.core.text import FilePath
from wavesight.mapping.geometry import convert_to_points, convert_to_xy
from wavesight.mapping.plan import Plan

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
ROS_RESOLUTION_M = 0.05
TRACK_HALF_WIDTH_M = 0.3
MAX_ROS_CELL_COUNT = 25_000_000
OCCUPIED, UNKNOWN, FREE = 0, 205, 254
EQUATOR_RADIUS_M, ECCENTRICITY_SQUARED = 6_378_137.0, 0.00669438


@dataclass(frozen=True)
class Anchor:
    """The geographic position and orientation of a plan.

    Parameters
    ----------
    latitude_deg, longitude_deg : float
        WGS 84 coordinates of the plan's origin, which is where the first trace of group 0 starts.
    bearing_deg : float
        Direction of the plan's y axis, clockwise from true north.

    Examples
    --------
    >>> Anchor.parse("48.137,11.575")
    Anchor(latitude_deg=48.137, longitude_deg=11.575, bearing_deg=0.0)
    """

    latitude_deg: float
    longitude_deg: float
    bearing_deg: float = 0.0

    def __post_init__(self) -> None:
        if not (
            abs(self.latitude_deg) < 89 and abs(self.longitude_deg) <= 180 and abs(self.bearing_deg) <= 360
        ):
            raise InputError(
                "the anchor's latitude must be in (-89, 89), its longitude in [-180, 180] and its bearing in "
                f"[-360, 360], got {self.latitude_deg:g}, {self.longitude_deg:g} and {self.bearing_deg:g}"
            )

    @classmethod
    def parse(cls, text: str) -> Anchor:
        """Parse ``LAT,LON`` or ``LAT,LON,BEARING``, in decimal degrees."""
        try:
            return cls(*map(float, text.split(",")))
        except InputError:
            raise
        except ValueError, TypeError:
            raise InputError(f"anchor must be LAT,LON[,BEARING], as in 48.137,11.575; got {text!r}") from None

    def to_degrees(self, xy_m: Float64Array) -> Float64Array:
        """Convert plan coordinates to geographic ones, on the tangent plane of the WGS 84 ellipsoid.

        Parameters
        ----------
        xy_m : ndarray, shape (point, 2)

        Returns
        -------
        ndarray, shape (point, 2)
            Longitude and latitude in degrees.
        """
        east_north_m = convert_to_xy(convert_to_points(xy_m) * np.exp(-1j * np.radians(self.bearing_deg)))
        latitude_rad = np.radians(self.latitude_deg)
        w_squared = 1 - ECCENTRICITY_SQUARED * np.sin(latitude_rad) ** 2
        radii = np.array([np.cos(latitude_rad) / w_squared**0.5, (1 - ECCENTRICITY_SQUARED) / w_squared**1.5])
        origin_deg = np.array([self.longitude_deg, self.latitude_deg])
        return np.asarray(np.degrees(east_north_m / (EQUATOR_RADIUS_M * radii)) + origin_deg)


def list_plan_paths(directory: FilePath, anchor: Anchor | None) -> list[Path]:
    """Return the files that `write_plan` writes."""
    names = ["traces.csv", "segments.csv", "plan.geojson", "plan.pgm", "plan.yaml"]
    return [Path(directory, name) for name in names + ["wgs84.geojson"] * (anchor is not None)]


def write_plan(plan: Plan, folder: FilePath, anchor: Anchor | None = None, *, force: bool = False) -> None:
    """Write traces.csv, segments.csv, plan.geojson, and the ROS map plan.pgm with plan.yaml.

    Parameters
    ----------
    plan : Plan
    folder : path-like
        The output directory.
    anchor : Anchor, optional
        If given, group 0 is also written to wgs84.geojson. Otherwise that of an earlier plan is deleted.
    force : bool
        Also replace existing files that are not unmodified outputs of this function.
    """
    directory = Path(folder)
    with guard_outputs("map", list_plan_paths(directory, anchor), force=force):
        _write_traces(plan, directory / "traces.csv")
        keys = ("trace", "start_s", "end_s", "cluster")
        columns = {key: [getattr(segment, key) for segment in plan.segments] for key in keys}
        write_table(directory / "segments.csv", columns, decimals=3)
        _write_geojson(plan, directory / "plan.geojson", None)
        wgs84_path = directory / "wgs84.geojson"
        if anchor is not None:
            _write_geojson(plan, wgs84_path, anchor)
        elif is_command_output("map", wgs84_path):
            wgs84_path.unlink()
        elif wgs84_path.exists():
            logger.warning("%s was left unchanged and does not describe the new plan", wgs84_path)
        _write_ros_map(plan, directory)


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _write_traces(plan: Plan, path: Path) -> None:
    row_counts = [len(trace.time_s) for trace in plan.traces]
    position_m = np.concatenate([trace.position_m for trace in plan.traces]).round(3)
    columns = {
        "trace": np.repeat(np.array([trace.name for trace in plan.traces], dtype=object), row_counts),
        "time_s": np.concatenate([trace.time_s for trace in plan.traces]),
        "x_m": position_m.real,
        "y_m": position_m.imag,
        "group": np.repeat([trace.group for trace in plan.traces], row_counts),
    }
    write_table(path, columns | ({"simulated": np.ones(sum(row_counts), int)} if plan.simulated else {}))


def _write_geojson(plan: Plan, path: Path, anchor: Anchor | None) -> None:
    features = []
    for area in plan.areas:
        if anchor is not None and area.group > 0:
            continue  # Its geographic position is unknown.
        properties = {"kind": area.kind, "group": area.group, "area_m2": round(area.shape.area, 2)}
        if area.widths:
            properties["width_m"] = round(float(np.median(shapely.length(area.widths))), 2)
        shape = shapely.set_precision(area.shape, 0.001)
        if anchor is not None:
            shape = shapely.transform(shape, lambda xy_m: anchor.to_degrees(xy_m).round(9))
        for part in shapely.get_parts(shapely.orient_polygons(shape)):
            features.append({"type": "Feature", "properties": properties, "geometry": part.__geo_interface__})
    units = "m" if anchor is None else "degrees"
    metadata = {"wavesight_plan": FORMAT_VERSION, "units": units, "simulated": plan.simulated}
    _write_text(path, json.dumps({"type": "FeatureCollection", **metadata, "features": features}))


def _write_ros_map(plan: Plan, directory: Path) -> None:
    """Group 0 is free space with an occupied boundary; all other cells are unknown."""
    from PIL import Image, ImageDraw

    # The tracks keep a doorway free where a room's polygon does not touch the hallway's.
    tracks = [
        shapely.LineString(convert_to_xy(trace.position_m)) for trace in plan.traces if trace.group == 0
    ]
    areas = shapely.union_all([area.shape for area in plan.areas if area.group == 0])
    shapely.prepare(areas)
    outside = [track.simplify(0.05) for track in tracks if not areas.contains(track)]
    free = shapely.union_all([areas, *shapely.buffer(outside, TRACK_HALF_WIDTH_M, quad_segs=2)])
    left, bottom, right, top = np.round(free.buffer(1).bounds, 1)
    min_resolution_m = np.sqrt((right - left) * (top - bottom) / MAX_ROS_CELL_COUNT)
    resolution_m = ROS_RESOLUTION_M * np.ceil(min_resolution_m / ROS_RESOLUTION_M)
    width, height = (int(np.ceil(side_m / resolution_m)) for side_m in (right - left, top - bottom))
    image = Image.new("L", (width, height), UNKNOWN)
    walls = free.buffer(2 * resolution_m, quad_segs=2)
    rings = [
        (ring, hole_value if index else value)
        for shape, value, hole_value in ((walls, OCCUPIED, UNKNOWN), (free, FREE, OCCUPIED))
        for part in shapely.get_parts(shape)
        for index, ring in enumerate((part.exterior, *part.interiors))
    ]
    # Rings are nested, so they are drawn by descending area. Image row 0 is the top of the map.
    for ring, value in sorted(rings, key=lambda item: -shapely.Polygon(item[0]).area):
        x, y = ((shapely.get_coordinates(ring) - [left, bottom]) / resolution_m).T
        ImageDraw.Draw(image).polygon(list(zip(x, height - y, strict=True)), fill=value)
    with write_atomically(directory / "plan.pgm") as temporary_path:
        image.save(temporary_path, "PPM")
    _write_text(
        directory / "plan.yaml",
        ("# Simulated\n" if plan.simulated else "")
        + f"image: plan.pgm\nmode: trinary\nresolution: {resolution_m:g}\n"
        + f"origin: [{left:.1f}, {bottom:.1f}, 0.0]\n"
        + "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196\n",
    )
