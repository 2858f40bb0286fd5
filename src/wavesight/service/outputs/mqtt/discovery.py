"""The monitor as a Home Assistant device: the payloads of MQTT device discovery."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from wavesight.adaptation.assessment import STATUS_ORDER
from wavesight.core.labels import SOURCE_LABELS
from wavesight.service.config.names import make_slug
from wavesight.service.config.settings import Settings
from wavesight.service.events import ALARM_STATES, ALERT_TYPES

logger = logging.getLogger(__name__)

type Component = dict[str, Any]

NOBODY, ELSEWHERE = "nobody", "elsewhere"
# Home Assistant reserves the state `unknown` for a missing value.
STATES_BY_SOURCE: dict[str | None, str] = {
    **{source: source for source in ("still", *SOURCE_LABELS)},
    "unknown": "unidentified",
}


def _build_estimate_templates(key: str, scale: int) -> Component:
    """Return the templates that read the assessment's estimate `key`, which may be null, times `scale`."""
    estimate = f"value_json.{key}"
    value, low, high = (f"({scale} * {estimate}.{field}) | round(2)" for field in ("value", "low", "high"))
    interval = f"dict(low={low}, high={high}) if {estimate} else dict()"
    return {
        "value_template": f"{{{{ {value} if {estimate} else None }}}}",
        "json_attributes_template": f"{{{{ ({interval}) | to_json }}}}",
    }


_MEASUREMENT = {"platform": "sensor", "state_class": "measurement"}
_DIAGNOSTIC = {"entity_category": "diagnostic"}
_SAFETY = {"platform": "binary_sensor", "device_class": "safety"}
_SENSING_COMPONENTS: dict[str, Component] = {
    "motion": {"platform": "binary_sensor", "device_class": "motion"},
    "person": {"platform": "binary_sensor", "device_class": "motion", "icon": "mdi:walk"},
    "occupancy": {"platform": "binary_sensor", "device_class": "occupancy"},
    "source": {"platform": "sensor", "device_class": "enum", "options": list(STATES_BY_SOURCE.values())},
    "speed": _MEASUREMENT | {"device_class": "speed", "unit_of_measurement": "m/s"},
    "breathing": _MEASUREMENT | {"unit_of_measurement": "breaths/min", "icon": "mdi:lungs"},
}
# These stay available while the link is down.
_HEALTH_COMPONENTS: dict[str, Component] = {
    # Not a switch, since a switch cannot ask for the PIN.
    "bypassed": {"platform": "binary_sensor", "icon": "mdi:shield-off"},
    "link": _DIAGNOSTIC | {"platform": "binary_sensor", "device_class": "connectivity"},
    "problem": _DIAGNOSTIC | {"platform": "binary_sensor", "device_class": "problem"},
    "packet_rate": _DIAGNOSTIC | _MEASUREMENT | {"device_class": "frequency", "unit_of_measurement": "Hz"},
}
_ESTIMATE = _DIAGNOSTIC | _MEASUREMENT | {"suggested_display_precision": 1}
# These read one JSON topic, `assessment`. An estimate's interval is in its attributes.
_ASSESSMENT_COMPONENTS: dict[str, Component] = {
    "assessment": _DIAGNOSTIC
    | {
        "platform": "sensor",
        "device_class": "enum",
        "options": list(STATUS_ORDER),
        "value_template": "{{ value_json.status }}",
        "json_attributes_template": "{{ {'advice': value_json.advice} | to_json }}",
    },
    "false_alarms": _ESTIMATE
    | {"unit_of_measurement": "alarms/week", **_build_estimate_templates("false_alarms_per_week", 1)},
    "people_found": _ESTIMATE
    | {"unit_of_measurement": "%", **_build_estimate_templates("people_found", 100)},
}
_ICONS_BY_APPLIANCE = {"vacuum": "mdi:robot-vacuum", "fan": "mdi:fan"}


class Device:
    """The topics and discovery payloads of one monitor. `areas` are the site file's zones."""

    def __init__(self, settings: Settings, areas: Sequence[str]) -> None:
        assert settings.mqtt
        self._settings, self._areas, self._version = settings, areas, version("wavesight")
        self._id = f"wavesight_{make_slug(settings.name)}"
        self.base_topic = f"{settings.mqtt.topic_prefix}/{make_slug(settings.name)}"
        self.config_topic = f"{settings.mqtt.discovery_prefix}/device/{self._id}/config"

    def build_components(self, zone_names: Iterable[str], *, is_armed: bool) -> dict[str, Component]:
        """Return every entity's configuration, by discovery key."""
        settings, components = self._settings, {}

        def add_component(key: str, name: str, subtopic: str, fields: Component, group: str = "") -> None:
            availability = ["status", f"{group}/available"] if group else ["status"]
            components[key] = fields | {
                "unique_id": f"{self._id}_{key}",
                "name": name[:1].upper() + name[1:],
                "state_topic": f"{self.base_topic}/{subtopic}",
                "availability": [{"topic": f"{self.base_topic}/{topic}"} for topic in availability],
                "availability_mode": "all",
            }

        for zone_name in zone_names:
            slug = settings.zone_slugs[zone_name]
            for key, fields in (_SENSING_COMPONENTS | _HEALTH_COMPONENTS).items():
                name = f"{zone_name} {key.replace('_', ' ')}"
                group = f"zone/{slug}" if key in _SENSING_COMPONENTS else ""
                add_component(f"zone_{slug}_{key}", name, f"zone/{slug}/{key}", fields, group)
            subtopic = f"zone/{slug}/assessment"
            for key, fields in _ASSESSMENT_COMPONENTS.items():
                attributes = {"json_attributes_topic": f"{self.base_topic}/{subtopic}"}
                name = f"{zone_name} {key.replace('_', ' ')}"
                add_component(f"zone_{slug}_{key}", name, subtopic, fields | attributes)
            for appliance, icon in _ICONS_BY_APPLIANCE.items():
                subtopic = f"zone/{slug}/{appliance}"
                switch = {
                    "platform": "switch",
                    "command_topic": f"{self.base_topic}/{subtopic}/set",
                    "icon": icon,
                }
                add_component(
                    f"zone_{slug}_{appliance}", f"{zone_name} {appliance} running", subtopic, switch
                )
        add_component("alarm", "Alarm", "alarm/state", self._build_panel_fields(is_armed))
        add_component("tamper", "Tamper", "tamper", {"platform": "binary_sensor", "device_class": "tamper"})
        add_component("problem", "Monitor problem", "problem", _HEALTH_COMPONENTS["problem"])
        alert = {"platform": "event", "event_types": [*ALARM_STATES, *ALERT_TYPES]}
        add_component("alert", "Alert", "alert", alert)
        # An event entity ignores retained messages, so a sensor shows the latest alert.
        last_alert = {
            "platform": "sensor",
            "icon": "mdi:bell",
            "value_template": "{{ value_json.text[:255] }}",
            "json_attributes_topic": f"{self.base_topic}/alert",
        }
        add_component("last_alert", "Last alert", "alert", last_alert)
        if settings.activity:
            activity = {"platform": "event", "event_types": ["activity"]}
            add_component("activity", "Activity", "activity", activity)
            add_component("fall", "Fall", "fall", _SAFETY | {"off_delay": 60})
        if settings.position:
            options = list(dict.fromkeys([NOBODY, ELSEWHERE, *self._areas]))
            area = {"platform": "sensor", "device_class": "enum", "options": options}
            add_component("position_zone", "Position zone", "position/zone", area, "position")
            add_component(
                "position_restricted", "Restricted zone", "position/restricted", _SAFETY, "position"
            )
        return components

    def build_placeholder(self, key: str, platform: str) -> Component:
        """Return the smallest configuration with which Home Assistant loads an obsolete entity."""
        topic = f"{self.base_topic}/removed"
        required: dict[str, Component] = {
            "event": {"event_types": ["removed"]},
            "switch": {"command_topic": topic},
        }
        fields = {"platform": platform, "unique_id": f"{self._id}_{key}", "state_topic": topic}
        return fields | required.get(platform, {})

    def format_config(self, components: Mapping[str, Component]) -> str:
        """Return the JSON payload of `config_topic`."""
        name, release = f"Wavesight {self._settings.name}", {"sw_version": self._version}
        device = {"identifiers": [self._id], "name": name, "model": "WiFi sensing", **release}
        return json.dumps(
            {"device": device, "origin": {"name": "wavesight", **release}, "components": components}
        )

    def _build_panel_fields(self, is_armed: bool) -> Component:
        has_pin = self._settings.alarm.pin_hash is not None
        fields = {
            "platform": "alarm_control_panel",
            "command_topic": f"{self.base_topic}/alarm/set",
            "supported_features": ["arm_home", "arm_away"],
            # Home Assistant then asks for the PIN, which a change between Home and Away requires.
            "code_arm_required": has_pin and is_armed,
            "code_disarm_required": has_pin,
        }
        # REMOTE_CODE makes Home Assistant forward the PIN, so that the payload does not contain it.
        template = "{{ {'action': action, 'code': code} | to_json }}"
        return fields | {"code": "REMOTE_CODE", "command_template": template} if has_pin else fields


def parse_platforms(config: str) -> dict[str, str]:
    """Return the platform of each component in a discovery payload, or nothing if it is malformed."""
    try:
        return {key: str(fields["platform"]) for key, fields in json.loads(config)["components"].items()}
    except ValueError, TypeError, KeyError, AttributeError, RecursionError:
        logger.warning("The broker's retained discovery payload is malformed and will be replaced")
        return {}
