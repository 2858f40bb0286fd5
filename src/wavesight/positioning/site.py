"""The site file: walls, radios and named zones, in meters."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from wavesight.core.arrays import Float64Array
from wavesight.core.errors import InputError
from wavesight.core.text import FilePath, read_toml

SITE_VERSION = 1
MAX_RADIO_COUNT = 64
MAX_WALL_COUNT = 1000
MAX_ZONE_COUNT = 200
MAX_SIDE_M = 100.0


@dataclass(frozen=True, eq=False)
class Zone:
    """A named polygon with (corner, 2) corners. Occupancy for `dwell_s` emits a ``zone_dwell`` event."""

    name: str
    corners_m: Float64Array
    restricted: bool = False
    dwell_s: float = 60.0

    @cached_property
    def polygon(self) -> Any:
        """The zone as a Shapely polygon."""
        return shapely.Polygon(self.corners_m)


@dataclass(frozen=True, eq=False)
class Site:
    """The geometry of one floor, 1 to 100 m across.

    Parameters
    ----------
    nodes_m : dict
        The (x, y) position in meters of each of 2 to 64 radios, by name.
    walls_m : array_like, shape (wall, 4)
        Endpoints x1, y1, x2, y2 in meters.
    zones : tuple of Zone
        Named polygons that emit events.
    simulated : bool
        Whether the site is simulated.

    Examples
    --------
    >>> Site({"router": (0, 0), "desk": (4, 3)}, [[2, 0, 2, 2]]).radios_m.shape
    (2, 2)
    """

    nodes_m: dict[str, tuple[float, float]]
    walls_m: Float64Array = field(default_factory=lambda: np.zeros((0, 4)))
    zones: tuple[Zone, ...] = ()
    simulated: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "walls_m", np.array(self.walls_m, dtype=np.float64).reshape(-1, 4))
        for name, count, min_count, max_count in (
            ("radios under [nodes]", len(self.nodes_m), 2, MAX_RADIO_COUNT),
            ("walls", len(self.walls_m), 0, MAX_WALL_COUNT),
            ("zones", len(self.zones), 0, MAX_ZONE_COUNT),
        ):
            if not min_count <= count <= max_count:
                raise InputError(f"a site needs {min_count} to {max_count} {name}, got {count}")
        side_m = np.ptp(np.vstack([self.radios_m, self.walls_m.reshape(-1, 2)]), axis=0).max()
        if not 1 <= side_m <= MAX_SIDE_M:
            raise InputError(f"the site must be 1 to {MAX_SIDE_M:g} m across, got {side_m:g}; use meters")

    @cached_property
    def radios_m(self) -> Float64Array:
        """Radio positions, (radio, 2), in the order of `nodes_m`."""
        return np.array(list(self.nodes_m.values()), dtype=np.float64)

    def find_radio_index(self, name: object) -> int | None:
        """Find a radio by exact name, or else by a unique match that ignores case and number formatting."""
        names = list(self.nodes_m)
        if str(name) in names:
            return names.index(str(name))
        normalized = _normalize_radio_name(name)
        matches = [index for index, key in enumerate(names) if _normalize_radio_name(key) == normalized]
        return matches[0] if len(matches) == 1 else None


def _normalize_radio_name(name: object) -> str:
    normalized = unicodedata.normalize("NFKC", str(name)).strip().casefold()
    return re.sub(r"^0*(\d+)([.,]0*)?$", r"\1", normalized)


def load_site(path: FilePath) -> Site:
    """Read a site file.

    Parameters
    ----------
    path : path
        A TOML file with ``[nodes]``, and optionally ``walls`` and ``[zones.NAME]``; see docs/positioning.md.

    Returns
    -------
    Site
        The validated geometry, in meters.
    """
    if ".csv" in Path(path).name.lower() and Path(path).suffix.lower() != ".toml":
        raise InputError(f"{path} is a table, not a site file; give the TOML with [nodes] first")
    document = read_toml(path)
    try:
        return _parse_site(document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_site(document: dict[str, Any]) -> Site:
    root = _normalize_keys(document, "the file", ("version", "simulated", "walls", "nodes", "zones"))
    if root.get("version", SITE_VERSION) != SITE_VERSION:
        raise InputError(f"version must be {SITE_VERSION}, got {root['version']!r}; upgrade wavesight")
    nodes, zones, walls = root.get("nodes", {}), root.get("zones", {}), root.get("walls", [])
    if not (isinstance(nodes, dict) and isinstance(zones, dict) and isinstance(walls, list)):
        raise InputError("write walls = [[x1, y1, x2, y2], ...], then the tables [nodes] and [zones.NAME]")
    if any(name.casefold() == "walls" for name in (*nodes, *zones)):
        raise InputError("walls is inside a table; move it above [nodes]")
    positions_m = {name: _parse_numbers(xy, f"node {name}", 2, "[x, y]") for name, xy in nodes.items()}
    walls_m = [
        _parse_numbers(wall, f"wall {number}", 4, "[x1, y1, x2, y2]") for number, wall in enumerate(walls, 1)
    ]
    return Site(
        {name: (x_m, y_m) for name, (x_m, y_m) in positions_m.items()},
        np.array([wall for wall in walls_m if wall[:2] != wall[2:]]),
        tuple(_parse_zone(name, zone) for name, zone in zones.items()),
        _parse_boolean(root, "simulated"),
    )


def _parse_zone(name: str, value: Any) -> Zone:
    context = f"zone {name}"
    table = value if isinstance(value, dict) else {"corners": value}
    table = _normalize_keys(table, context, ("corners", "restricted", "dwell_s"))
    corners = table.get("corners")
    if not isinstance(corners, list) or len(corners) < 2:
        raise InputError(f"{context} needs corners = [[x, y], ...]: two for a rectangle, or more")
    corners_m = np.array([_parse_numbers(xy, f"a corner of {context}", 2, "[x, y]") for xy in corners])
    if len(corners_m) == 2:
        corners_m = np.c_[corners_m[[0, 1, 1, 0], 0], corners_m[[0, 0, 1, 1], 1]]
    (dwell_s,) = _parse_numbers([table.get("dwell_s", Zone.dwell_s)], f"dwell_s of {context}", 1, "a number")
    if dwell_s <= 0:
        raise InputError(f"dwell_s of {context} must be above 0, got {dwell_s:g}")
    zone = Zone(name, corners_m, _parse_boolean(table, "restricted"), dwell_s)
    if len(np.unique(corners_m, axis=0)) < 3 or not zone.polygon.is_valid:
        raise InputError(f"{context} has no area or crosses itself; list its corners in perimeter order")
    return zone


def _normalize_keys(table: dict[str, Any], context: str, allowed_keys: tuple[str, ...]) -> dict[str, Any]:
    """Case-fold the keys, and reject unknown ones, since a typo could silently disable an alert."""
    folded = {key.casefold(): item for key, item in table.items()}
    if unknown := [key for key in folded if key not in allowed_keys]:
        raise InputError(f"{context} has an unknown key {unknown[0]!r}; use {', '.join(allowed_keys)}")
    if len(folded) < len(table):
        raise InputError(f"{context} has a key twice, in different letter case; remove one")
    return folded


def _parse_boolean(table: dict[str, Any], key: str) -> bool:
    text = str(table.get(key, False)).casefold()
    if text not in ("true", "false"):
        raise InputError(f"{key} must be true or false, got {table[key]!r}")
    return text == "true"


def _parse_numbers(value: Any, context: str, count: int, syntax: str) -> list[float]:
    try:
        numbers = [float(str(item)) for item in value] if isinstance(value, list) else []
    except ValueError:
        numbers = []
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise InputError(f"{context} must be {syntax}, with decimal points; got {str(value)[:60]}")
    return numbers
