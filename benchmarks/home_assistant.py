"""Run the monitor against Mosquitto and Home Assistant, and restart each of the three around triggers.

Home Assistant needs an environment of its own:

    uv venv --python 3.14 ha && uv pip install --python ha homeassistant
    uv pip install --python ha -c ha/lib/python3.14/site-packages/homeassistant/package_constraints.txt \\
        paho-mqtt SQLAlchemy fnv-hash-fast psutil-home-assistant aiohasupervisor isal
    python -m benchmarks.home_assistant ha/bin/python [entities] [restarts]

The automations are read from docs/home-assistant.md. Everything runs on loopback, for about 12 minutes.
"""

import json
import multiprocessing
import re
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support import wire
from tests.support.live_models import create_constant_activity_model, create_site_settings
from tests.support.service import PIN, EventCollector, MqttBroker, MqttSubscriber, find_free_port, wait_until
from wavesight.io.export import write
from wavesight.service.api import Monitor
from wavesight.service.config.credentials import hash_secret
from wavesight.service.config.loader import load_settings

PREFIX = "wavesight_home"
PANEL = f"alarm_control_panel.{PREFIX}_alarm"
# Longer than Home Assistant's reconnection and birth (15 s), and than the interval between repeats (15 s).
SETTLE_S = 20
EXPECTED_STATES = {
    f"binary_sensor.{PREFIX}_hall_motion": ["on", "off"],
    f"binary_sensor.{PREFIX}_hall_occupancy": ["on"],
    f"sensor.{PREFIX}_hall_source": ["still"],
    f"sensor.{PREFIX}_hall_speed": ["1.0"],
    f"binary_sensor.{PREFIX}_shed_motion": ["unavailable"],
    f"binary_sensor.{PREFIX}_shed_link": ["off"],
    f"sensor.{PREFIX}_position_zone": ["vault"],
    f"binary_sensor.{PREFIX}_restricted_zone": ["on"],
    f"binary_sensor.{PREFIX}_fall": ["on"],
    f"event.{PREFIX}_activity": ["activity"],
}
EXPECTED_ARMED_STATES = {
    PANEL: ["arming", "triggered"],
    f"binary_sensor.{PREFIX}_tamper": ["on"],
    f"event.{PREFIX}_alert": ["tamper", "triggered"],
}
# A step is a method of `Deployment`. `kill` is SIGKILL, `stop` is SIGTERM; the broker stores nothing.
SCENARIOS = {
    "No restart": "trigger disarm",
    "Each restarts after a trigger": "trigger disarm pause kill_monitor start_monitor "
    "kill_broker start_broker wait_for_birth stop_hass start_hass",
    "Broker restarts while triggered": "trigger pause kill_broker start_broker wait_for_birth disarm",
    "Monitor restarts while triggered": "trigger pause kill_monitor start_monitor pause disarm",
    "Home Assistant crashes while triggered": "trigger pause kill_hass start_hass disarm",
    "Two triggers while Home Assistant is down": "stop_hass trigger disarm trigger disarm start_hass",
    "Still triggered when Home Assistant starts": "kill_hass trigger start_hass pause disarm",
    "Trigger while the broker is down": "kill_broker trigger disarm start_broker wait_for_birth",
    "The others restart while Home Assistant is down": "stop_hass trigger disarm kill_monitor "
    "kill_broker start_broker start_monitor pause start_hass",
    "All three go down": "kill_broker trigger disarm kill_hass kill_monitor "
    "start_broker start_monitor pause start_hass",
}


class HomeAssistant:
    """A Home Assistant process. `records` collects its output across restarts."""

    def __init__(self, interpreter, broker, directory):
        script = Path(__file__).with_name("home_assistant_process.py")
        self._command = [interpreter, "-I", script, str(broker.port), directory]
        self._broker, self._collectors = broker, []
        manual = (Path(__file__).parents[1] / "docs" / "home-assistant.md").read_text()
        automations = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
        entries = [
            f"- alias: a{index}\n{textwrap.indent(text, '  ')}" for index, text in enumerate(automations)
        ]
        (directory / "configuration.yaml").write_text("automation:\n" + "".join(entries))
        self.start()

    def start(self):
        with closing(MqttSubscriber(self._broker)) as subscriber:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
            )
            self.records = EventCollector(map(json.loads, self._process.stdout))
            self._collectors.append(self.records)
            self.version = self.records.wait_for("version")["version"]
            subscriber.wait_for("homeassistant/status", "online")

    def close(self, signal_number=signal.SIGTERM):
        self._process.send_signal(signal_number)
        self._process.wait()

    def get_values(self, record_type, key):
        return [record[key] for records in self._collectors for record in records.select(record_type)]

    def send_request(self, service, data=None):
        reply_count = len(self.records.select("reply"))
        print(json.dumps({"service": service, "data": data}), file=self._process.stdin)
        return self.records.wait_for("reply", reply_count + 1)

    def call_panel(self, service, **data):
        return self.send_request(service, {"entity_id": PANEL, **data})["error"]

    def wait_for_state(self, entity_id, value):
        wait_until(lambda: self.get_state(entity_id) == value, lambda: self.get_state(entity_id))
        return self.records.select("state", entity_id=entity_id)[-1]["attributes"]

    def list_entities(self):
        return [name for name in self.send_request("list_entities")["entity_ids"] if PREFIX in name]

    def get_state(self, entity_id):
        return self.records.select("state", entity_id=entity_id)[-1]["value"]

    def wait_for_states(self, expected_states):
        for entity_id, values in expected_states.items():
            for value in values:
                self.records.wait_for("state", entity_id=entity_id, value=value)


def run_monitor(overrides, pipe):
    """Run a monitor, and answer each action from `pipe` once the alarm has reached the resulting state."""
    with Monitor(load_settings(**overrides)) as monitor:
        pipe.send("started")
        while action := pipe.recv():
            monitor.command(action)
            state = "disarmed" if action == "disarm" else "triggered"
            wait_until(lambda state=state: monitor.snapshot()["alarm"]["state"] == state, state)
            time.sleep(1)
            pipe.send(state)


class Deployment:
    """The three processes. The monitor's only link is silent, so arming triggers the alarm as tamper."""

    def __init__(self, broker, hass, directory):
        self._broker, self._hass = broker, hass
        self._overrides = {
            "name": "home",
            "state_dir": directory / "state",
            "links": {"hall": {"source": f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"}},
            "alarm": {"exit_delay_s": 0, "trigger_s": 3600, "tamper_triggers": True},
            "mqtt": {"host": "127.0.0.1", "port": broker.port},
            "dashboard": {"enabled": False},
        }
        self.kill_broker, self.start_broker = broker.close, broker.start
        self.stop_hass, self.start_hass = hass.close, hass.start
        self.kill_hass = lambda: hass.close(signal.SIGKILL)
        self.trigger = lambda: self._send_action("arm_away")
        self.disarm = lambda: self._send_action("disarm")
        self.pause = lambda: time.sleep(4)
        self.start_monitor()

    def start_monitor(self):
        self._pipe, child_pipe = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        self._monitor = context.Process(target=run_monitor, args=(self._overrides, child_pipe), daemon=True)
        self._monitor.start()
        child_pipe.close()
        self._pipe.recv()

    def kill_monitor(self):
        self._monitor.kill()
        self._monitor.join()

    def wait_for_birth(self):
        with closing(MqttSubscriber(self._broker)) as subscriber:
            subscriber.wait_for("homeassistant/status", "online")

    def _send_action(self, action):
        self._pipe.send(action)
        self._pipe.recv()


def check_restarts(broker, hass, directory, stack):
    """Print how often each automation fires in each scenario. The acknowledging one must be exact."""
    deployment, is_exact = Deployment(broker, hass, directory), True
    stack.callback(deployment.kill_monitor)
    hass.wait_for_states({PANEL: ["disarmed"]})
    print("| Scenario | Triggers | Acknowledging automation | State automation |\n|---|---|---|---|")
    for name, steps in SCENARIOS.items():
        start_index = len(hass.get_values("notification", "message"))
        for step in steps.split():
            getattr(deployment, step)()
        time.sleep(SETTLE_S)
        messages = hass.get_values("notification", "message")[start_index:]
        run_count = sum(message.startswith("hall: Alarm triggered at") for message in messages)
        trigger_count = steps.split().count("trigger")
        is_exact &= run_count == trigger_count
        print(f"| {name} | {trigger_count} | {run_count} | {len(messages) - run_count} |", flush=True)
    assert is_exact, "the acknowledging automation did not fire exactly once for each trigger"


def check_zone_controls(hass, monitor, subscriber):
    """Check the manual's vacuum automation, the bypass sensor and the assessment's templates."""
    for vacuum_state, switch_state, context in [("cleaning", "on", ["vacuum"]), ("docked", "off", [])]:
        hass.send_request("set_state", {"entity_id": "vacuum.robot", "new_state": vacuum_state})
        hass.wait_for_state(f"switch.{PREFIX}_hall_vacuum_running", switch_state)
        assert {zone["name"]: zone["context"] for zone in monitor.snapshot()["zones"]}["hall"] == context
    command = {"action": "BYPASS", "zone": "hall", "code": PIN}
    subscriber.client.publish("wavesight/home/alarm/set", json.dumps(command))
    hass.wait_for_state(f"binary_sensor.{PREFIX}_hall_bypassed", "on")
    hass.wait_for_states({f"event.{PREFIX}_alert": ["bypass"]})

    topic = "wavesight/home/zone/hall/assessment"
    initial_payload = subscriber.wait_for(topic)
    assessment = {
        "status": "inseparable",
        "false_alarms_per_week": {"value": 2.5, "low": 1.0, "high": 6.0},
        "people_found": {"value": 0.97, "low": 0.9, "high": 0.99},
        "advice": 'Raise the "hall" radios.',
    }
    assert assessment.keys() == json.loads(initial_payload).keys()
    subscriber.client.publish(topic, json.dumps(assessment))
    sensor = f"sensor.{PREFIX}_hall"
    assert hass.wait_for_state(f"{sensor}_assessment", "inseparable")["advice"] == assessment["advice"]
    assert hass.wait_for_state(f"{sensor}_false_alarms", "2.5")["high"] == 6
    assert hass.wait_for_state(f"{sensor}_people_found", "97.0")["low"] == 90
    subscriber.client.publish(topic, initial_payload)
    assert "low" not in hass.wait_for_state(f"{sensor}_people_found", "unknown")


def check_entities(broker, hass, directory, stack):
    """Check the entities' schemas and states, the panel's PIN, and the removal of zones."""
    write(wire.simulate_link(20, (4, 15)), directory / "walk.npz")
    _, site_overrides = create_site_settings(directory)
    hall = {"source": f"replay:{directory / 'walk.npz'}"}
    links = {"hall": hall, "shed": hall | {"id": "absent"}}
    overrides = {
        "name": "home",
        "state_dir": directory / "state",
        "alarm": {"exit_delay_s": 20, "pin_hash": hash_secret(PIN), "tamper_triggers": True},
        "mqtt": {"host": "127.0.0.1", "port": broker.port},
        "dashboard": {"enabled": False},
    }
    site_overrides["links"] |= links
    subscriber = stack.enter_context(closing(MqttSubscriber(broker)))

    def get_config():
        return json.loads(subscriber.wait_for(f"homeassistant/device/{PREFIX}/config"))

    def wait_for_entities():
        wait_until(lambda: len(hass.list_entities()) == len(get_config()["components"]), hass.list_entities)
        return hass.list_entities()

    settings = load_settings(
        activity=create_constant_activity_model(directory, "9, 0"), **overrides, **site_overrides
    )
    with Monitor(settings, speed=4, loop=True) as monitor:
        hass.wait_for_states(EXPECTED_STATES)
        hass.send_request("check_schemas", get_config())
        entity_count = len(wait_for_entities())
        hass.call_panel("alarm_arm_home")
        hass.wait_for_states(EXPECTED_ARMED_STATES)
        zone = monitor.snapshot()["alarm"]["zone"]
        hass.wait_for_states({f"sensor.{PREFIX}_last_alert": [f"{zone}: Alarm triggered"]})
        assert hass.call_panel("alarm_arm_away") == "code_arm_required"
        hass.call_panel("alarm_arm_away", code=PIN)
        wait_until(lambda: monitor.snapshot()["alarm"]["mode"] == "armed_away")
        hass.call_panel("alarm_disarm", code="0000")
        hass.wait_for_states({f"event.{PREFIX}_alert": ["command_refused"]})
        assert monitor.snapshot()["alarm"]["mode"] == "armed_away"
        hass.call_panel("alarm_disarm", code=PIN)
        hass.wait_for_state(PANEL, "disarmed")
        check_zone_controls(hass, monitor, subscriber)
    print(f"{entity_count} entities pass the schemas and follow the monitor; the panel needs the right PIN.")

    with Monitor(load_settings(links=links, **overrides), loop=True):
        wait_until(lambda: not any("position" in name for name in hass.list_entities()))
        assert any("shed" in name for name in wait_for_entities())
    hass.close()
    with Monitor(load_settings(links={"hall": hall}, **overrides), loop=True):
        hass.start()
        wait_until(lambda: not any("shed" in name for name in hass.list_entities()), hass.list_entities)
        assert PANEL in wait_for_entities()
    assert not hass.get_values("warning", "text"), hass.get_values("warning", "text")
    print("Removed entities leave its registry, also if it was down at the time. It logged no warning.")


def main(interpreter, *check_names):
    checks = {"entities": check_entities, "restarts": check_restarts}
    for name in check_names or checks:
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            broker = stack.enter_context(closing(MqttBroker(directory)))
            hass = stack.enter_context(closing(HomeAssistant(interpreter, broker, directory)))
            print(f"Home Assistant {hass.version}: {name} (simulated links)", flush=True)
            checks[name](broker, hass, directory, stack)


if __name__ == "__main__":
    main(*sys.argv[1:])
