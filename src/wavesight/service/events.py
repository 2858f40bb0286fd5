"""The monitor's events: their types, their keys and their text for residents."""

from collections import defaultdict
from typing import Any, Literal, Protocol, Required, TypedDict, get_args

from wavesight.core.zone_events import MONITOR_ZONE_EVENT_TYPES

Appliance = Literal["vacuum", "fan"]
AlarmMode = Literal["armed_home", "armed_away"]
AlarmState = Literal["disarmed", "arming", "armed_home", "armed_away", "pending", "triggered"]

ALARM_STATES: tuple[AlarmState, ...] = get_args(AlarmState)
# These and `alarm` events are alerts: they reach every output, even one that is down for a while.
ALERT_TYPES = (
    "tamper",
    "outage",
    "bypass",
    "fall",
    MONITOR_ZONE_EVENT_TYPES["zone_alert"],
    "pin_locked",
    "command_refused",
    "storage_failing",
    "overload",
)

_TEXT_TEMPLATES = {
    "started": "Monitor started",
    "stopped": "Monitor stopped",
    "outage": "Nothing was watched {duration} while armed: {reason}",
    "link_up": "Link is up",
    "link_lost": "Link lost: {reason}",
    "link_changed": "Link changed: {reason}",
    "replay_end": "Replay ended",
    "motion_start": "Motion started",
    "motion_end": "Motion ended after {duration_s} s: {source}",
    "presence_start": "Someone is present",
    "presence_end": "Nobody is present",
    "intrusion": "Person detected",
    "alarm": "Alarm {state}",
    "tamper": "Tamper: {reason}",
    "bypass": "{bypassed}",
    "context": "The {appliance} is {running}",
    "baseline_reset": "The baseline was reset by {by}",
    "learning_reset": "What was learned about movers was erased by {by}",
    "model_adopted": "Now using learned model {version}. {reason}",
    "model_rolled_back": "Rolled back to {model} by {by}",
    "pin_wrong": "Wrong PIN from {by}",
    "pin_locked": "Too many wrong PINs: locked for {lock_s} s",
    "command_refused": "Refused {action} from {by}: {reason}",
    "activity": "Activity: {activity}",
    "fall": "Fall at {place}",
    "zone_entry": "Entered {area}",
    "zone_exit": "Left {area}",
    "zone_dwell": "Staying in {area}",
    MONITOR_ZONE_EVENT_TYPES["zone_alert"]: "Someone entered the restricted zone {area}",
    "storage_failing": "Cannot write to disk ({reason}); free some space",
    "storage_ok": "Writing to disk again",
    "overload": "Too many packets: {dropped} dropped ({reason})",
    "overload_end": "Keeping up again; {dropped} packets were dropped in all",
    "notice": "{reason}",
}
EVENT_TYPES = tuple(_TEXT_TEMPLATES)


class LiveEvent(TypedDict, total=False):
    """One event of the monitor. docs/monitor.md lists the further keys of each type.

    Attributes
    ----------
    id : int
        Unique and increasing. A repeated delivery has the same id.
    type : str
        Such as `motion_start`, `intrusion` or `alarm`.
    link : str or None
        The name of the link that the event concerns.
    time : float
        Unix time in seconds.
    """

    id: Required[int]
    type: Required[str]
    link: Required[str | None]
    time: Required[float]
    zone: str
    simulated: bool
    t: float
    decided_t: float
    stream: str
    reason: str
    duration_s: float | None
    since: float | None
    source: str
    confidence: float | None
    distance_m: float | None
    clip: bool
    label: str
    armed: bool
    state: AlarmState
    mode: AlarmMode | None
    by: str
    cause: str
    restored: bool
    action: str
    bypassed: bool
    appliance: Appliance
    running: bool
    version: int
    lock_s: int
    area: str
    x_m: float | None
    y_m: float | None
    activity: str | None
    location: str | None
    place: str
    packets: int
    dropped: int
    sources: list[str]
    dashboard: str | None
    state_dir: str | None


class EventEmitter(Protocol):
    """Emits an event; `details` are keys of `LiveEvent`."""

    def __call__(self, event_type: str, link: str | None = None, /, **details: Any) -> None: ...


class LinkEventEmitter(Protocol):
    """Emits an event of one link."""

    def __call__(self, event_type: str, /, **details: Any) -> None: ...


def is_alert(event: LiveEvent) -> bool:
    """Return whether `event` must reach every output."""
    return event["type"] == "alarm" or event["type"] in ALERT_TYPES


def describe_event(event: LiveEvent, *, with_zone: bool = False) -> str:
    """Return one plain sentence for residents. With `with_zone`, it starts with the event's zone, if any."""
    fields = defaultdict[str, Any](lambda: "unknown", {k: v for k, v in event.items() if v is not None})
    fields["state"] = fields["state"].replace("_", " ")
    fields["duration"] = _format_duration(event.get("duration_s"))
    fields["bypassed"] = "Bypassed until the next disarm" if event.get("bypassed") else "Bypass ended"
    fields["running"] = "running" if event.get("running") else "off"
    fields["model"] = f"learned model {event['version']}" if event.get("version") else "the default model"
    fields.setdefault("activity", "none of these")
    text = _TEXT_TEMPLATES.get(event["type"], "{type}").format_map(fields)
    if event["type"] == "started" and event.get("dashboard"):
        text += f"; the dashboard is at {event['dashboard']}"
    if event["type"] == "activity" and event.get("location"):
        text += f" at {event['location']}"
    if with_zone and event.get("zone") and "place" not in event:
        text = f"{event['zone']}: {text}"
    return text + (" (restored after a restart)" if event.get("restored") else "")


def _format_duration(duration_s: float | None) -> str:
    if duration_s is None:
        return "for an unknown time"
    if duration_s < 120:
        return f"for {duration_s:.0f} s"
    return f"for {duration_s / 60:.0f} min" if duration_s < 7200 else f"for {duration_s / 3600:.1f} h"
