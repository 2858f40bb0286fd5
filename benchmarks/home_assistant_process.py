"""Home Assistant Core with only its MQTT and automation integrations, for `benchmarks.home_assistant`.

It runs in Home Assistant's environment, and opens no socket except the one to the broker on loopback.
Service calls are read from stdin; states, notifications and warnings are printed as JSON lines.
"""

import asyncio
import importlib
import json
import logging
import os
import sys
import threading

from homeassistant import bootstrap, config_entries, const, core, exceptions, loader
from homeassistant.components import mqtt
from homeassistant.components.mqtt.schemas import DEVICE_DISCOVERY_SCHEMA
from homeassistant.helpers import entity_registry
from homeassistant.setup import async_setup_component
from homeassistant.util.yaml import load_yaml

# A real installation loads other integrations after MQTT, so retained states precede its automations.
STARTUP_DELAY_S = 4


def print_record(record_type, **fields):
    print(json.dumps({"type": record_type, **fields}, default=str), flush=True)


def check_schemas(config):
    """Report the component keys that Home Assistant would drop silently."""
    DEVICE_DISCOVERY_SCHEMA(config)
    for key, component in config["components"].items():
        if fields := {name: value for name, value in component.items() if name != "platform"}:
            platform = importlib.import_module(f"homeassistant.components.mqtt.{component['platform']}")
            if dropped := fields.keys() - platform.DISCOVERY_SCHEMA(fields).keys():
                print_record("warning", text=f"{key} has unknown keys {dropped}")


async def handle_request(hass, request):
    if request["service"] == "list_entities":
        print_record("reply", entity_ids=list(entity_registry.async_get(hass).entities))
    elif request["service"] == "set_state":
        hass.states.async_set(**request["data"])
        print_record("reply")
    elif request["service"] == "check_schemas":
        check_schemas(request["data"])
        print_record("reply")
    else:
        try:
            await hass.services.async_call("alarm_control_panel", request["service"], request["data"], True)
            print_record("reply", error=None)
        except exceptions.ServiceValidationError as error:
            print_record("reply", error=error.translation_key)


def read_requests(hass):
    for line in sys.stdin:
        asyncio.run_coroutine_threadsafe(handle_request(hass, json.loads(line)), hass.loop).result()
    os._exit(1)  # The benchmark has ended.


async def run_home_assistant(broker_port, config_directory):
    hass = core.HomeAssistant(config_directory)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.config.components.update({"http", "file_upload"})  # Marked as loaded, so that no server starts.

    @core.callback
    def print_state(event):
        if state := event.data["new_state"]:
            value = state.attributes.get("event_type") if state.domain == "event" else state.state
            print_record("state", entity_id=state.entity_id, value=value, attributes=state.attributes)

    hass.bus.async_listen(const.EVENT_STATE_CHANGED, print_state)
    hass.services.async_register("notify", "notify", lambda call: print_record("notification", **call.data))
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: print_record("warning", text=record.getMessage())
    logging.getLogger("homeassistant.components").addHandler(handler)
    config = load_yaml(hass.config.path("configuration.yaml"))
    for domain in ("homeassistant", "mqtt", "automation"):
        assert await async_setup_component(hass, domain, config), domain
    if not hass.config_entries.async_entries("mqtt"):
        entry = config_entries.ConfigEntry(
            domain="mqtt", title="broker", data={"broker": "127.0.0.1", "port": broker_port, "protocol": "5"},
            options={}, source="user", unique_id=None, discovery_keys={}, subentries_data=None,
            version=mqtt.const.CONFIG_ENTRY_VERSION, minor_version=mqtt.const.CONFIG_ENTRY_MINOR_VERSION,
        )  # fmt: skip
        await hass.config_entries.async_add(entry)
    await asyncio.sleep(STARTUP_DELAY_S)
    threading.Thread(target=read_requests, args=(hass,), daemon=True).start()
    print_record("version", version=const.__version__)
    await hass.async_run()


if __name__ == "__main__":
    asyncio.run(run_home_assistant(int(sys.argv[1]), sys.argv[2]))
    os._exit(0)  # The request thread still holds stdin.
