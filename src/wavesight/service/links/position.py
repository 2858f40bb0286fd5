"""Live positioning from the RSSI of the links that name their two radios."""

import logging
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.core.recording import Recording
from wavesight.core.zone_events import MONITOR_ZONE_EVENT_TYPES
from wavesight.positioning.samples import read_rssi
from wavesight.positioning.tracker import Position, Tracker, TrackUpdate
from wavesight.service.config.links import LinkSettings, PositionSettings
from wavesight.service.events import EventEmitter
from wavesight.service.links.link import LINK_TIMEOUT_S
from wavesight.service.snapshot import PositionState

logger = logging.getLogger(__name__)

_UPDATE_INTERVAL_S = 0.1
_TRAIL_LENGTH = 40


def get_wifi_channel(carrier_hz: float | None) -> float:
    """Return the channel number of a center frequency; 0 if that is unknown."""
    if carrier_hz is None:
        return 0.0
    mhz = round(carrier_hz / 1e6)
    return 14.0 if mhz == 2484 else (mhz - (2407 if mhz < 2484 else 5000 if mhz < 5950 else 5950)) / 5


class LiveTracker:
    """Feeds live RSSI to a `Tracker`, and emits its zone events. `areas` are the site file's zone names."""

    def __init__(
        self, settings: PositionSettings, links: Mapping[str, LinkSettings], emit: EventEmitter
    ) -> None:
        empty = read_rssi(settings.empty) if settings.empty else None
        self._tracker, self._emit = Tracker(settings.site, empty, model=settings.model), emit
        # An empty-room table without channels describes each link on whatever channel it uses.
        self._uses_channels = empty is None or bool(empty.channel.any())
        site = self._tracker.site
        self._radios = {name: (link.tx, link.rx) for name, link in links.items() if link.tx}
        self._restricted_areas = {zone.name for zone in site.zones if zone.restricted}
        self._simulated = site.simulated
        self._pending_columns: list[tuple[NDArray[Any], ...]] = []
        self._links_without_rssi: set[str] = set()
        self._position: Position | None = None
        self._trail: deque[tuple[float, float]] = deque(maxlen=_TRAIL_LENGTH)
        self._started_s = self._next_update_s = self._last_position_s = 0.0
        self.areas = [zone.name for zone in site.zones]
        areas = [
            {
                "name": zone.name,
                "outline": zone.corners_m.tolist(),
                "centre": list(zone.polygon.representative_point().coords[0]),
                "restricted": zone.restricted,
            }
            for zone in site.zones
        ]
        self._plan = {"walls": site.walls_m.tolist(), "nodes": site.radios_m.tolist(), "areas": areas}

    def warm_up_kernels(self) -> None:
        """Compile the kernels, by feeding a disposable tracker the RSSI of a link that is being crossed."""
        names, time_s = list(self._tracker.site.nodes_m), np.arange(0, 14, 0.1)
        rssi_dbm = -50 + np.where(time_s > 9, 8, 0.2) * np.sin(17 * time_s)
        Tracker(self._tracker.site).feed(time_s, names[0], names[1], rssi_dbm)

    def add_chunk(self, link_name: str, chunk: Recording, now_s: float) -> None:
        """Buffer the RSSI of a link's chunk for the next update."""
        if link_name not in self._radios:
            return
        if chunk.rssi_dbm is None:
            if link_name not in self._links_without_rssi:
                self._links_without_rssi.add(link_name)
                self._emit(
                    "notice", link_name, reason="This link sends no RSSI, so positioning leaves it out"
                )
            return
        self._simulated |= chunk.simulated
        self._started_s = self._started_s or now_s
        # Each receiver has its own clock, so chunks are aligned by the arrival of their last packet.
        time_s = chunk.time_s + (now_s - self._started_s - chunk.time_s[-1])
        constants = (
            *self._radios[link_name],
            get_wifi_channel(chunk.carrier_hz) if self._uses_channels else 0.0,
        )
        tx, rx, channel = (np.full(len(chunk), value) for value in constants)
        self._pending_columns.append((time_s, tx, rx, chunk.rssi_dbm, channel))

    def update_position(self, now_s: float) -> None:
        """Feed the buffered RSSI to the tracker, or end the track when the links have timed out."""
        try:
            if self._pending_columns and now_s >= self._next_update_s:
                self._next_update_s = now_s + _UPDATE_INTERVAL_S
                columns, self._pending_columns = self._pending_columns, []
                self._apply_update(
                    self._tracker.feed(*map(np.concatenate, zip(*columns, strict=True))), now_s
                )
            elif self._position and now_s - self._last_position_s >= LINK_TIMEOUT_S:
                self._apply_update(self._tracker.finish(), now_s)
                self._position = None
        except Exception as error:  # The alarm does not depend on positioning, and must continue.
            logger.exception("positioning has stopped")
            self._radios, self._position = {}, None
            self._emit("notice", reason=f"Positioning has stopped ({error}); restart the monitor")

    def get_state(self) -> PositionState:
        """Return the position's entry in the snapshot. Any thread may call this."""
        latest_position = self._position
        position = latest_position or Position(0.0)
        return {
            "available": latest_position is not None,
            "x_m": position.x_m,
            "y_m": position.y_m,
            "uncertainty_m": position.uncertainty_m,
            "zone": next(iter(position.zones), None),
            "restricted": bool(self._restricted_areas.intersection(position.zones)),
            "trail": list(self._trail),
            "plan": self._plan,
        }

    def _apply_update(self, update: TrackUpdate, now_s: float) -> None:
        for position in update.positions:
            self._position, self._last_position_s = position, now_s
            if position.x_m is None or position.y_m is None:
                self._trail.clear()
            else:
                self._trail.append((round(position.x_m, 2), round(position.y_m, 2)))
        x_m, y_m = self._trail[-1] if self._trail else (None, None)
        for event in update.events:
            details = {"area": event.zone, "x_m": x_m, "y_m": y_m, "duration_s": round(event.duration_s, 1)}
            self._emit(MONITOR_ZONE_EVENT_TYPES[event.type], **details, simulated=self._simulated)
        for notice in update.notices:
            self._emit("notice", reason=f"Positioning: {notice}")
