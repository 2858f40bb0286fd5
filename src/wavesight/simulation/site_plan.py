"""Simulated floors for positioning: rooms, doors, wall materials, radios and a walk."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import dijkstra

from wavesight.core.arrays import Float64Array
from wavesight.core.walls import compute_wall_crossings

# Transmission loss in dB and amplitude reflection coefficient, near 2.4 GHz.
MATERIALS = {
    "glass": (2.0, 0.35),
    "plasterboard": (3.0, 0.25),
    "brick": (7.0, 0.35),
    "concrete": (12.0, 0.45),
}
DOOR_WIDTH_M = 0.9
MAX_ROOM_AREA_M2 = 36.0
WALL_MARGIN_M = 0.5


@dataclass(frozen=True)
class SitePlan:
    """The geometry of a simulated floor.

    `walls_m` is (wall, 4) end points, `rooms_m` is (room, 4) opposite corners, and `doors_m` is (point, 2)
    with one point on each side of each door.
    """

    walls_m: Float64Array
    materials: list[str]
    rooms_m: Float64Array
    doors_m: Float64Array


def sample_site_plan(size_m: tuple[float, float], rng: Generator) -> SitePlan:
    """Split a rectangle recursively into rooms, with one door in each dividing wall."""
    width_m, depth_m = size_m
    corners = np.array([[0, 0], [width_m, 0], [width_m, depth_m], [0, depth_m]], dtype=float)
    walls = list(np.hstack([corners, np.roll(corners, -1, axis=0)]))
    materials = [str(rng.choice(["brick", "concrete"]))] * 4
    rooms, doors, pending = [], list[Float64Array](), [corners[[0, 2]]]
    while pending:
        room = pending.pop()
        sides_m = room[1] - room[0]
        if sides_m.prod() <= MAX_ROOM_AREA_M2:
            rooms.append(room.ravel())
            continue
        axis = int(sides_m.argmax())
        splits_m = (room[0, axis] + sides_m[axis] * rng.uniform(0.35, 0.65, 20)).round(2)
        # A new wall must not end in a doorway.
        is_valid = [all(abs(door[axis] - split_m) > DOOR_WIDTH_M for door in doors) for split_m in splits_m]
        wall = room.copy()
        wall[:, axis] = splits_m[np.argmax(is_valid)]
        normal, tangent = np.eye(2)[axis], np.eye(2)[1 - axis]
        door = wall[0] + tangent * round(rng.uniform(DOOR_WIDTH_M, sides_m[1 - axis] - DOOR_WIDTH_M), 2)
        half_door = tangent * DOOR_WIDTH_M / 2
        walls += [np.r_[wall[0], door - half_door], np.r_[door + half_door, wall[1]]]
        materials += [str(rng.choice(list(MATERIALS), p=[0.15, 0.5, 0.2, 0.15]))] * 2
        doors += [door - normal * WALL_MARGIN_M, door + normal * WALL_MARGIN_M]
        pending += [np.array([room[0], wall[1]]), np.array([wall[0], room[1]])]
    return SitePlan(np.round(walls, 3), materials, np.array(rooms), np.reshape(doors, (-1, 2)))


def sample_radio_positions(plan: SitePlan, receiver_count: int, rng: Generator) -> Float64Array:
    """Return (radio, 2): an access point near the center, then receivers along the outer walls."""
    size_m = plan.rooms_m[:, 2:].max(axis=0)
    slots = np.arange(receiver_count) + rng.uniform(-0.2, 0.2, receiver_count) + rng.random()
    angles_rad = 2 * np.pi * (slots / receiver_count)
    rays = np.c_[np.cos(angles_rad), np.sin(angles_rad)]
    rays /= np.abs(rays).max(axis=1, keepdims=True)
    points_m = size_m / 2 + np.vstack([rng.uniform(-1, 1, 2), rays * (size_m / 2 - 0.3)])
    # Each radio is at least 0.3 m from the walls of its room.
    clipped_m = np.clip(points_m[:, None], plan.rooms_m[:, :2] + 0.3, plan.rooms_m[:, 2:] - 0.3)
    room_index = np.linalg.norm(clipped_m - points_m[:, None], axis=-1).argmin(axis=1)
    return np.asarray(clipped_m[np.arange(len(room_index)), room_index].round(2))


def sample_floor_points(plan: SitePlan, count: int, rng: Generator) -> Float64Array:
    """Return (count, 2) points, uniform over the rooms and at least `WALL_MARGIN_M` from the walls."""
    areas_m2 = (plan.rooms_m[:, 2:] - plan.rooms_m[:, :2]).prod(axis=1)
    rooms_m = plan.rooms_m[rng.choice(len(areas_m2), count, p=areas_m2 / areas_m2.sum())]
    return rng.uniform(rooms_m[:, :2] + WALL_MARGIN_M, rooms_m[:, 2:] - WALL_MARGIN_M)


def sample_walk(plan: SitePlan, time_s: Float64Array, speed_mps: float, rng: Generator) -> Float64Array:
    """Return (time, 2) positions on shortest paths between random points, with varying speed and pauses."""
    # Extending the walls by 0.25 m gives the route clearance at the door posts.
    extension_m = plan.walls_m[:, 2:] - plan.walls_m[:, :2]
    extension_m *= 0.25 / np.linalg.norm(extension_m, axis=1, keepdims=True)
    walls_m = plan.walls_m + np.c_[-extension_m, extension_m]
    waypoints_m, waypoints_s = [sample_floor_points(plan, 1, rng)[0]], [0.0]
    while waypoints_s[-1] < time_s[-1] + 1:
        points_m = np.vstack([sample_floor_points(plan, 1, rng), plan.doors_m, waypoints_m[-1]])
        blocked = np.isfinite(compute_wall_crossings(points_m[:, None], points_m, walls_m))
        lengths_m = np.linalg.norm(points_m[:, None] - points_m, axis=-1) * ~blocked.any(axis=-1)
        predecessors = dijkstra(lengths_m, indices=0, return_predecessors=True)[1]
        node, leg_speed_mps = len(points_m) - 1, speed_mps * rng.uniform(0.75, 1.25)
        while (next_node := predecessors[node]) >= 0:
            waypoints_m.append(points_m[next_node])
            waypoints_s.append(waypoints_s[-1] + lengths_m[node, next_node] / leg_speed_mps)
            node = next_node
        waypoints_m.append(waypoints_m[-1])
        waypoints_s.append(waypoints_s[-1] + (rng.uniform(1, 6) if rng.random() < 0.3 else 0.01))
    grid_s = np.arange(0, waypoints_s[-1], 0.05)
    # Smoothing makes a turn last about 0.5 s.
    smoothed_m = [
        gaussian_filter1d(np.interp(grid_s, waypoints_s, axis), 5) for axis in np.transpose(waypoints_m)
    ]
    return np.column_stack([np.interp(time_s, grid_s, axis) for axis in smoothed_m])
