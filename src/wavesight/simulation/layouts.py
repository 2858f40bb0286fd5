"""Floor layouts with the sizes of the three in the EZMap paper. Points are x + iy in meters."""

from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
import shapely

from wavesight.core.arrays import PointArray


@dataclass(frozen=True)
class Corridor:
    """A center line through `nodes` (junctions and doors). `bulge_m` bends it to the right, into an arc."""

    nodes: tuple[complex, ...]
    width_m: float
    bulge_m: float = 0.0

    def compute_center_lines(self) -> list[PointArray]:
        """Return one polyline for each pair of consecutive nodes."""
        fraction = np.linspace(0, 1, 25)
        bend = -4j * self.bulge_m * fraction * (1 - fraction)
        return [a + (b - a) * (fraction + bend / abs(b - a)) for a, b in pairwise(self.nodes)]


@dataclass(frozen=True)
class LayoutRoom:
    """An axis-aligned rectangle, entered parallel to the y axis from the corridor node `door`."""

    min_corner: complex
    max_corner: complex
    door: complex

    @property
    def shape(self) -> shapely.Geometry:
        lower, upper = self.min_corner, self.max_corner
        return shapely.box(lower.real, lower.imag, upper.real, upper.imag)


@dataclass(frozen=True)
class Layout:
    """A floor, and the range of the lengths of the routes that are simulated on it."""

    size_m: complex
    corridors: tuple[Corridor, ...]
    rooms: tuple[LayoutRoom, ...]
    route_range_m: tuple[float, float]

    def tile_grid(self, column_count: int, row_count: int) -> Layout:
        """Return a grid of copies. Corridors that reach the outer wall connect to those of the next copy."""
        cells = np.ndindex(column_count, row_count)
        shifts = [complex(x * self.size_m.real, y * self.size_m.imag) for x, y in cells]
        corridors = tuple(
            replace(corridor, nodes=tuple(node + shift for node in corridor.nodes))
            for shift, corridor in product(shifts, self.corridors)
        )
        rooms = tuple(
            LayoutRoom(room.min_corner + shift, room.max_corner + shift, room.door + shift)
            for shift, room in product(shifts, self.rooms)
        )
        return Layout(self.size_m + shifts[-1], corridors, rooms, self.route_range_m)

    def compute_hallway_shape(self) -> shapely.Geometry:
        """Return the union of the corridors."""
        strips = [
            shapely.LineString(np.column_stack([line.real, line.imag])).buffer(corridor.width_m / 2)
            for corridor in self.corridors
            for line in corridor.compute_center_lines()
        ]
        return shapely.union_all(strips)


LAYOUTS = {
    "office": Layout(
        36.5 + 22j,
        (
            Corridor((6j, 7 + 6j, 12 + 6j, 17 + 6j, 23 + 6j, 29 + 6j, 36.5 + 6j), 2.0),
            Corridor((7 + 16j, 12 + 16j, 17 + 16j, 22 + 16j, 29 + 16j), 2.0),
            Corridor((7 + 0j, 7 + 6j, 7 + 16j, 7 + 22j), 1.8),
            Corridor((17 + 6j, 22 + 16j), 1.6),
            Corridor((29 + 6j, 29 + 16j), 2.2, bulge_m=1.5),
        ),
        (
            LayoutRoom(9 + 0j, 15 + 4.9j, 12 + 6j),
            LayoutRoom(19 + 0j, 27 + 4.9j, 23 + 6j),
            LayoutRoom(9.5 + 17.1j, 14.4 + 22j, 12 + 16j),
            LayoutRoom(14.6 + 17.1j, 20 + 22j, 17 + 16j),
        ),
        (35, 75),
    ),
    "home": Layout(
        12.2 + 5.8j,
        (
            Corridor((0.6 + 0.6j, 3 + 0.6j, 6.1 + 0.6j, 9.2 + 0.6j, 11.6 + 0.6j), 1.1),
            Corridor((6.1 + 0.6j, 6.1 + 5.2j), 1.1),
        ),
        (LayoutRoom(1.3j, 5.4 + 5.8j, 3 + 0.6j), LayoutRoom(6.8 + 1.3j, 12.2 + 5.8j, 9.2 + 0.6j)),
        (25, 50),
    ),
    "court": Layout(
        49 + 12.5j,
        (
            Corridor((1.2j, 4 + 1.2j, 14 + 1.2j, 24 + 1.2j, 35 + 1.2j, 45 + 1.2j, 49 + 1.2j), 2.4),
            Corridor((4 + 11.3j, 17 + 11.3j, 24 + 11.3j, 41 + 11.3j), 2.4),
            Corridor((4 + 11.3j, 4 + 1.2j), 2.0, bulge_m=1.5),
            Corridor((24 + 1.2j, 24 + 11.3j), 2.0),
            Corridor((45 + 1.2j, 41 + 11.3j), 2.0),
        ),
        (LayoutRoom(8 + 2.5j, 21 + 10j, 14 + 1.2j), LayoutRoom(30 + 2.5j, 39 + 10j, 35 + 1.2j)),
        (40, 90),
    ),
}
