"""The names of zone events. Both spellings of a restricted zone's event are stored and documented."""

from typing import Literal

# In `locate` and `Tracker`.
ZoneEventType = Literal["zone_entry", "zone_exit", "zone_dwell", "zone_alert"]
# In the monitor's events, history and outputs.
MonitorZoneEventType = Literal["zone_entry", "zone_exit", "zone_dwell", "restricted_zone"]

MONITOR_ZONE_EVENT_TYPES: dict[ZoneEventType, MonitorZoneEventType] = {
    "zone_entry": "zone_entry",
    "zone_exit": "zone_exit",
    "zone_dwell": "zone_dwell",
    "zone_alert": "restricted_zone",
}
