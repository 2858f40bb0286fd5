"""Entry, exit, dwell and restricted-zone events from positions."""

from dataclasses import dataclass

import numpy as np
import shapely

from wavesight.core.zone_events import ZoneEventType
from wavesight.positioning.site import Zone

# Hysteresis, so that a track along a boundary does not emit repeated events.
DEBOUNCE_S = 1.0
EXIT_MARGIN_M = 0.3


@dataclass(frozen=True)
class ZoneEvent:
    """A change in the occupancy of a zone.

    Attributes
    ----------
    type : {"zone_entry", "zone_exit", "zone_dwell", "zone_alert"}
        ``zone_alert`` follows each entry into a restricted zone.
    zone : str
        The zone's name.
    time_s : float
        Seconds on the clock of the samples.
    duration_s : float
        Seconds since the entry.
    """

    type: ZoneEventType
    zone: str
    time_s: float
    duration_s: float = 0.0


class ZoneMonitor:
    """Tracks the occupancy of each zone independently, so zones may overlap."""

    def __init__(self, zones: tuple[Zone, ...]) -> None:
        self._zones = sorted(zones, key=lambda zone: zone.polygon.area)
        self._entry_polygons = np.array([zone.polygon for zone in self._zones], dtype=object)
        self._exit_polygons = shapely.buffer(self._entry_polygons, EXIT_MARGIN_M)
        shapely.prepare([*self._entry_polygons, *self._exit_polygons])
        self._entry_times_s: dict[str, float] = {}
        self._pending_times_s: dict[str, float] = {}
        self._dwell_reported: set[str] = set()

    @property
    def occupied_zones(self) -> tuple[str, ...]:
        """The names of the zones that contain the person, smallest first."""
        return tuple(zone.name for zone in self._zones if zone.name in self._entry_times_s)

    def update_position(self, time_s: float, position_m: tuple[float, float] | None) -> list[ZoneEvent]:
        """Return the events that the next position causes; None (absence) exits every zone immediately."""
        if not self._zones:
            return []
        occupied = [zone.name in self._entry_times_s for zone in self._zones]
        polygons = np.where(occupied, self._exit_polygons, self._entry_polygons)
        inside = shapely.intersects_xy(polygons, *position_m) if position_m else [False] * len(polygons)
        events = []
        for zone, is_inside, was_inside in zip(self._zones, inside, occupied, strict=True):
            name = zone.name
            if is_inside == was_inside:
                self._pending_times_s.pop(name, None)
            elif time_s - self._pending_times_s.setdefault(name, time_s) >= DEBOUNCE_S or position_m is None:
                events += self._toggle_occupancy(zone, self._pending_times_s.pop(name))
            duration_s = time_s - self._entry_times_s.get(name, time_s)
            if is_inside and duration_s >= zone.dwell_s and name not in self._dwell_reported:
                self._dwell_reported.add(name)
                events.append(ZoneEvent("zone_dwell", name, time_s, duration_s))
        return sorted(events, key=lambda event: (event.time_s, event.type != "zone_exit"))

    def _toggle_occupancy(self, zone: Zone, time_s: float) -> list[ZoneEvent]:
        if zone.name in self._entry_times_s:
            self._dwell_reported.discard(zone.name)
            return [ZoneEvent("zone_exit", zone.name, time_s, time_s - self._entry_times_s.pop(zone.name))]
        self._entry_times_s[zone.name] = time_s
        entry = ZoneEvent("zone_entry", zone.name, time_s)
        return [entry, ZoneEvent("zone_alert", zone.name, time_s)] if zone.restricted else [entry]
