import itertools
import json
import re
import socket
import subprocess
import time

import pytest
from paho.mqtt import publish

from tests.support.service import (
    PIN,
    MqttBroker,
    MqttSubscriber,
    UdpNode,
    find_free_port,
    find_program,
    wait_until,
    wait_until_connected,
)
from wavesight.core.errors import InputError
from wavesight.service.outputs.mqtt import alerts, connection

BASE = "wavesight/home"
CONFIG = "homeassistant/device/wavesight_home/config"
NO_DELAYS = {"exit_delay_s": 0, "entry_delay_s": 0}
SENTINEL_IDS = itertools.count()


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr(connection, "_RECONNECT_DELAY_S", 0.1)
    monkeypatch.setattr(connection, "TAKEOVER_DELAY_S", 0.5)
    monkeypatch.setattr(alerts, "BIRTH_TIMEOUT_S", 600)


@pytest.fixture
def broker(tmp_path, auto_close):
    return auto_close(
        MqttBroker(tmp_path, "allow_anonymous true", f"log_dest file {tmp_path / 'broker.log'}")
    )


@pytest.fixture
def mqtt(broker):
    return {"host": "127.0.0.1", "port": broker.port}


@pytest.fixture
def subscriber(broker, auto_close):
    return auto_close(MqttSubscriber(broker))


@pytest.fixture
def start_connected(start_monitor, mqtt, udp):
    """Return a function that starts a monitor with no delays and waits for its connection."""

    def start(**overrides):
        monitor = start_monitor(udp, **{"mqtt": mqtt, "alarm": NO_DELAYS} | overrides)
        wait_until_connected(monitor)
        return monitor

    return start


def trigger_alarm(monitor, *, disarm=True):
    """Arm and report an intrusion in the zone Hall. Return the trigger's event id."""
    monitor.command("arm_away")
    engine = monitor._engine
    trigger_count = len(monitor.events.select("alarm", state="triggered"))
    engine.alarm.report_intrusion("hall", "Hall", engine.settings.get_zone_settings("Hall"))
    if disarm:
        monitor.command("disarm")
    return monitor.events.wait_for("alarm", trigger_count + 1, state="triggered")["id"]


def wait_until_handled(monitor, subscriber):
    """Wait until the monitor has handled `subscriber`'s messages, and its replies have arrived."""
    wait_until(lambda: not len(monitor._engine.outputs[0].queues[0]), "the alert queue to empty")
    subscriber.wait_for(f"{BASE}/status", "online")
    # The monitor answers a foreign status with `online`, in order with everything else.
    sentinel = f"sentinel {next(SENTINEL_IDS)}"
    subscriber.client.publish(f"{BASE}/status", sentinel)
    wait_until(lambda: subscriber.get_payloads(f"{BASE}/status")[-2:] == [sentinel, "online"], sentinel)


def get_json_values(subscriber, subtopic, key):
    return [json.loads(payload)[key] for payload in subscriber.get_payloads(f"{BASE}/{subtopic}")]


def count_panel_triggers(subscriber):
    """Return how often a state trigger with `to: triggered` would fire."""
    states = subscriber.get_payloads(f"{BASE}/alarm/state")
    return [state for state, _ in itertools.groupby(states)].count("triggered")


def send_status(subscriber, status):
    """Publish Home Assistant's will or birth. After a birth, wait for the monitor's own status."""
    status_count = len(subscriber.get_payloads(f"{BASE}/status"))
    subscriber.client.publish("homeassistant/status", status)
    if status == "online":
        wait_until(lambda: len(subscriber.get_payloads(f"{BASE}/status")) > status_count, "the status")


def wait_for_problem(monitor, text):
    wait_until(lambda: text in " ".join(monitor.snapshot()["problems"]), text)


def get_components(subscriber):
    return json.loads(subscriber.wait_for(CONFIG))["components"]


def test_every_discovered_entity_receives_state(subscriber, mqtt, start_monitor, walk_path):
    links = {"a": {"source": f"replay:{walk_path}", "zone": "Hall / #1+"}}
    start_monitor(links=links, mqtt=mqtt, speed=5, loop=True, before_replay=wait_until_connected)
    assert json.loads(subscriber.wait_for(CONFIG)).keys() == {"device", "origin", "components"}
    components = {
        key.removeprefix("zone_hall_1_"): value for key, value in get_components(subscriber).items()
    }
    assert len({component["unique_id"] for component in components.values()}) == len(components)
    assert components["motion"]["name"] == "Hall / #1+ motion"
    assert components["motion"]["unique_id"] == "wavesight_home_zone_hall_1_motion"

    def get_states(key):
        return subscriber.get_payloads(components[key]["state_topic"])

    wait_until(lambda: "ON OFF" in " ".join(get_states("motion")), lambda: get_states("motion"))
    for availability in components["motion"]["availability"]:
        subscriber.wait_for(availability["topic"], "online")
    assert components["alarm"]["availability"] == [{"topic": f"{BASE}/status"}]
    assert get_states("occupancy")[:2] == ["None", "ON"]  # Unknown, not vacant, until it can be judged.
    assert "ON" in get_states("link")
    assert "still" in get_states("source")
    assert set(get_states("source")) <= {"None", *components["source"]["options"]}
    assert max(float(speed) for speed in get_states("speed") if speed != "None") == pytest.approx(1, abs=0.5)
    assert [key for key in components if not get_states(key)] == ["alert", "last_alert"]

    send_status(subscriber, "online")
    wait_until(lambda: len(subscriber.get_payloads(CONFIG)) == 2, "discovery after the birth message")


def test_lost_link_is_unavailable_and_clean_stop_is_offline(subscriber, start_connected, auto_close, port):
    monitor, node = start_connected(), auto_close(UdpNode(port))
    subscriber.wait_for(f"{BASE}/zone/home/motion", "OFF")
    node.close()
    subscriber.wait_for(f"{BASE}/zone/home/available", "offline")
    subscriber.wait_for(f"{BASE}/zone/home/motion", "None")
    subscriber.wait_for(f"{BASE}/zone/home/link", "OFF")
    assert subscriber.wait_for(f"{BASE}/status") == "online"
    monitor.stop()
    subscriber.wait_for(f"{BASE}/status", "offline")


def test_zones_with_equal_slugs_get_different_topics(subscriber, start_connected):
    zone_names = ["Floor 1", "Floor -1", "Hall"]
    start_connected(links={name: {"id": str(index)} for index, name in enumerate(zone_names)})
    topics = {fields["name"]: fields["state_topic"] for fields in get_components(subscriber).values()}
    assert len({topics[f"{name} motion"] for name in zone_names}) == 3
    assert topics["Hall motion"] == f"{BASE}/zone/hall/motion"


def test_adopted_zone_is_discovered_at_run_time(subscriber, start_connected, auto_close, port):
    start_connected(links={"hall": {"id": "absent"}})
    assert "zone_home_motion" not in get_components(subscriber)
    auto_close(UdpNode(port))
    wait_until(lambda: "zone_home_motion" in get_components(subscriber))


@pytest.mark.parametrize("lost_record", ["broker", "state file"])
def test_removed_zone_is_removed_from_home_assistant(
    broker, start_connected, auto_close, tmp_path, lost_record
):
    with start_connected(links={"hall": {"id": "1"}, "shed": {"id": "2"}}):
        auto_close(MqttSubscriber(broker)).wait_for(f"{BASE}/zone/shed/link")
    if lost_record == "broker":
        broker.close()
        broker.start()
    else:
        (tmp_path / "state" / "mqtt.json").unlink()
    subscriber = auto_close(MqttSubscriber(broker))
    monitor = start_connected(links={"hall": {"id": "1"}})
    subscriber.wait_for(f"{BASE}/status", "online")
    send_status(subscriber, "online")
    wait_until_handled(monitor, subscriber)
    configs = [json.loads(payload)["components"] for payload in subscriber.get_payloads(CONFIG)]
    tombstone, omitted, placeholder, *remaining = [config.get("zone_shed_link") for config in configs[-5:]]
    assert (tombstone, omitted) == tuple(remaining) == ({"platform": "binary_sensor"}, None)
    assert placeholder["unique_id"] == "wavesight_home_zone_shed_link"
    late_subscriber = auto_close(MqttSubscriber(broker))
    wait_until_handled(monitor, late_subscriber)
    assert {payload for topic, payload in late_subscriber.messages if "shed" in topic} <= {"offline"}


def test_panel_verifies_pin_and_ignores_retained_and_malformed_commands(
    subscriber, start_connected, pin_hash
):
    subscriber.client.publish(f"{BASE}/alarm/set", "ARM_HOME", qos=1, retain=True).wait_for_publish()
    monitor = start_connected(alarm=NO_DELAYS | {"pin_hash": pin_hash})
    subscriber.wait_for(f"{BASE}/status", "online")
    panel = get_components(subscriber)["alarm"]
    assert (panel["code"], panel["code_arm_required"]) == ("REMOTE_CODE", False)
    invalid = ["TRIGGER", "{}", "[" * 1000, b"\xff", "7", '{"action": []}', "DISARM"]
    for payload in ['{"action": "ARM_AWAY", "code": null}', *invalid, '{"action": "DISARM", "code": "1111"}']:
        subscriber.client.publish(panel["command_topic"], payload)
    monitor.events.wait_for("pin_wrong", by="mqtt")
    subscriber.client.publish(panel["command_topic"], json.dumps({"action": "DISARM", "code": PIN}))
    wait_until_handled(monitor, subscriber)
    assert subscriber.get_payloads(panel["state_topic"]) == ["disarmed", "armed_away", "disarmed"]
    published = [payload for topic, payload in subscriber.messages if topic != panel["command_topic"]]
    assert not [payload for payload in published if f'"{PIN}"' in payload or pin_hash in payload]


def test_home_to_away_prompts_for_pin_and_reports_refusal(subscriber, start_connected, pin_hash):
    start_connected(alarm=NO_DELAYS | {"pin_hash": pin_hash}).command("arm_home")
    wait_until(lambda: get_components(subscriber)["alarm"]["code_arm_required"])
    subscriber.client.publish(f"{BASE}/alarm/set", '{"action": "ARM_AWAY", "code": null}')
    wait_until(lambda: any("PIN" in text for text in get_json_values(subscriber, "alert", "text")))
    assert subscriber.wait_for(f"{BASE}/alarm/state") == "armed_home"
    subscriber.client.publish(f"{BASE}/alarm/set", json.dumps({"action": "ARM_AWAY", "code": PIN}))
    subscriber.wait_for(f"{BASE}/alarm/state", "armed_away")


@pytest.mark.parametrize(("first", "second"), [("ARM_AWAY", "ARM_HOME"), ("ARM_HOME", "ARM_AWAY")])
def test_without_pin_clients_can_only_arm(subscriber, start_connected, first, second):
    monitor = start_connected()
    for payload in [first, second, '{"action": "DISARM", "code": "1234"}', *["DISARM"] * 20]:
        subscriber.client.publish(f"{BASE}/alarm/set", payload)
    wait_until_handled(monitor, subscriber)
    assert subscriber.get_payloads(f"{BASE}/alarm/state") == ["disarmed", f"armed_{first[4:].lower()}"]
    assert "allow_disarm_without_pin" in monitor.events.wait_for("command_refused", 5)["reason"]
    assert len(monitor.events.select("command_refused")) == 5


def test_opt_in_lets_clients_disarm_without_pin(subscriber, mqtt, start_connected):
    start_connected(mqtt=mqtt | {"allow_disarm_without_pin": True}).command("arm_away")
    subscriber.wait_for(f"{BASE}/alarm/state", "armed_away")
    subscriber.client.publish(f"{BASE}/alarm/set", "DISARM")
    subscriber.wait_for(f"{BASE}/alarm/state", "disarmed")


def test_switch_sets_context_and_ignores_retained_and_malformed_commands(subscriber, start_connected):
    subscriber.client.publish(f"{BASE}/zone/home/fan/set", "ON", qos=1, retain=True).wait_for_publish()
    monitor = start_connected()
    subscriber.wait_for(f"{BASE}/status", "online")
    switch = get_components(subscriber)["zone_home_vacuum"]
    for payload in ["ON", "ON", "", "online", b"\xff", "{}"]:
        subscriber.client.publish(switch["command_topic"], payload)
    wait_until_handled(monitor, subscriber)
    subscriber.wait_for(switch["state_topic"], "ON")
    assert monitor.snapshot()["zones"][0]["context"] == ["vacuum"]
    subscriber.client.publish(switch["command_topic"], "off")
    subscriber.wait_for(switch["state_topic"], "OFF")
    monitor.events.wait_for("context", running=False, by="mqtt")
    assert len(monitor.events.select("context")) == 2
    assert subscriber.get_payloads(f"{BASE}/zone/home/fan") == ["OFF"]


def test_switch_rate_limit_drops_on_and_never_off(subscriber, start_connected):
    monitor = start_connected()
    subscriber.wait_for(f"{BASE}/status", "online")
    for payload in ["ON", "OFF"] * 50:
        subscriber.client.publish(f"{BASE}/zone/home/fan/set", payload)
    wait_until_handled(monitor, subscriber)
    monitor.events.wait_for("context", 5, running=False)
    assert [event["running"] for event in monitor.events.select("context")] == [True, False] * 5


@pytest.mark.parametrize("is_armed", [False, True])
def test_bypass_requires_pin_and_ends_without_it(subscriber, mqtt, start_connected, pin_hash, is_armed):
    monitor = start_connected(
        links={"Front Hall": {"id": "1"}},
        alarm=NO_DELAYS | {"pin_hash": pin_hash},
        mqtt=mqtt | {"allow_disarm_without_pin": True},
    )
    subscriber.wait_for(f"{BASE}/status", "online")
    if is_armed:
        monitor.command("arm_away")
    state_topic = get_components(subscriber)["zone_front_hall_bypassed"]["state_topic"]

    def send_command(action, **fields):
        subscriber.client.publish(f"{BASE}/alarm/set", json.dumps({"action": action, **fields}))
        wait_until_handled(monitor, subscriber)
        return monitor.snapshot()["zones"][0]["bypassed"]

    for topic in (state_topic, f"{state_topic}/set"):
        subscriber.client.publish(topic, "ON")
    assert not send_command("BYPASS", zone="front_hall")
    assert not send_command("BYPASS", zone="front_hall", code="1111")
    assert not send_command("BYPASS", zone=[], code=PIN)
    assert "front_hall" in monitor.events.wait_for("command_refused", 3)["reason"]
    assert send_command("BYPASS", zone="front_hall", code=PIN)
    wait_until(lambda: subscriber.get_payloads(state_topic).count("ON") == 2)
    assert get_json_values(subscriber, "alert", "event_type")[-1] == "bypass"
    assert not send_command("END_BYPASS", zone="Front Hall")
    subscriber.wait_for(state_topic, "OFF")


@pytest.mark.parametrize("is_allowed", [False, True])
def test_bypass_with_no_pin_set_requires_opt_in(subscriber, mqtt, start_connected, is_allowed):
    monitor = start_connected(mqtt=mqtt | {"allow_disarm_without_pin": is_allowed})
    subscriber.wait_for(f"{BASE}/status", "online")
    subscriber.client.publish(f"{BASE}/alarm/set", '{"action": "BYPASS", "zone": "home", "code": "1"}')
    wait_until_handled(monitor, subscriber)
    assert monitor.snapshot()["zones"][0]["bypassed"] is is_allowed


@pytest.mark.parametrize("kind", ["replay", "live"])
def test_second_monitor_publishes_nothing(
    subscriber, mqtt, start_connected, start_monitor, walk_path, tmp_path, kind
):
    owner = start_connected(alarm={"exit_delay_s": 600})
    owner.command("arm_away")
    wait_until_handled(owner, subscriber)
    source = (
        f"replay:{walk_path}" if kind == "replay" else f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    )
    with start_monitor(source, loop=True, mqtt=mqtt, state_dir=tmp_path / "second") as second:
        wait_for_problem(second, f"another monitor owns {BASE}")
    wait_until_handled(owner, subscriber)
    assert "offline" not in subscriber.get_payloads(f"{BASE}/status")
    assert subscriber.get_payloads(f"{BASE}/alarm/state") == ["disarmed", "arming"]
    assert len(subscriber.get_payloads(CONFIG)) == 1


def test_live_monitor_replaces_replay(subscriber, mqtt, start_connected, start_monitor, walk_path):
    with start_monitor(f"replay:{walk_path}", loop=True, mqtt=mqtt, state_dir=None) as replay:
        subscriber.wait_for(f"{BASE}/status", "online")
        owner = start_connected()
        wait_for_problem(replay, "another monitor owns")
        wait_until_handled(owner, subscriber)
        status_count = len(subscriber.get_payloads(f"{BASE}/status"))
    wait_until_handled(owner, subscriber)
    assert "offline" not in subscriber.get_payloads(f"{BASE}/status")[status_count:]


def test_stopped_owner_is_replaced_by_live_monitor_only(
    subscriber, mqtt, start_connected, start_monitor, walk_path, tmp_path
):
    with start_connected():
        pass
    with start_monitor(f"replay:{walk_path}", loop=True, mqtt=mqtt, state_dir=None) as replay:
        wait_for_problem(replay, "another monitor owns")
    assert subscriber.get_payloads(f"{BASE}/status") == ["online", "offline"]
    successor = start_connected(state_dir=tmp_path / "reinstalled")
    assert "is offline" in successor.events.wait_for("notice")["reason"]
    subscriber.wait_for(f"{BASE}/status", "online")


def test_client_id_is_stable_and_foreign_will_is_overwritten(broker, subscriber, start_connected, tmp_path):
    with start_connected():
        pass
    start_connected()
    client_ids = re.findall(r" as (wavesight\w+) ", (tmp_path / "broker.log").read_text())
    assert len(client_ids) == 4
    assert client_ids[:2] == client_ids[2:]
    subscriber.wait_for(f"{BASE}/status", "online")
    subscriber.messages.clear()
    publish.single(f"{BASE}/status", "offline", retain=True, hostname="127.0.0.1", port=broker.port)
    wait_until(lambda: subscriber.get_payloads(f"{BASE}/status") == ["offline", "online"])


def test_triggers_repeat_in_order_until_acknowledged(broker, start_connected, auto_close):
    with start_connected() as monitor:
        first_id, second_id = trigger_alarm(monitor), trigger_alarm(monitor, disarm=False)
    broker.close()
    broker.start()
    subscriber = auto_close(MqttSubscriber(broker))
    with start_connected():
        assert json.loads(subscriber.wait_for(f"{BASE}/trigger"))["text"] == "Hall: Alarm triggered"
        subscriber.client.publish(f"{BASE}/trigger/ack", first_id, qos=1, retain=True)
        wait_until(lambda: second_id in get_json_values(subscriber, "trigger", "id"))
    # Acknowledged while the monitor is down. Its restored `triggered` state is no new trigger.
    subscriber.client.publish(f"{BASE}/trigger/ack", second_id, qos=1, retain=True).wait_for_publish()
    subscriber.wait_for(f"{BASE}/trigger/ack", str(second_id))
    received_ids = get_json_values(subscriber, "trigger", "id")
    assert [event_id for event_id, _ in itertools.groupby(received_ids)] == [first_id, second_id]
    monitor = start_connected()
    wait_until(lambda: not len(monitor._engine.outputs[0].queues[1]), "the trigger queue to empty")
    wait_until_handled(monitor, subscriber)
    assert get_json_values(subscriber, "trigger", "id") == received_ids


def test_trigger_expires_if_nothing_acknowledges(subscriber, start_connected, monkeypatch):
    monkeypatch.setattr(alerts, "TRIGGER_EXPIRY_S", -1)
    monitor = start_connected()
    expected_ids = [trigger_alarm(monitor), trigger_alarm(monitor)]
    wait_until(lambda: get_json_values(subscriber, "trigger", "id") == expected_ids)


@pytest.mark.parametrize("has_ended", [True, False])
@pytest.mark.parametrize("restarts_monitor", [True, False])
def test_trigger_while_home_assistant_is_down_reaches_panel_once(
    broker, subscriber, start_connected, auto_close, has_ended, restarts_monitor
):
    monitor = start_connected()
    send_status(subscriber, "offline")
    wait_until_handled(monitor, subscriber)
    trigger_id = trigger_alarm(monitor, disarm=has_ended)
    wait_until_handled(monitor, subscriber)
    assert count_panel_triggers(subscriber) == 1  # Other clients do not wait for Home Assistant.
    if restarts_monitor:
        monitor.__exit__()
        monitor = start_connected()
        wait_until(lambda: subscriber.get_payloads(f"{BASE}/status")[-2:] == ["offline", "online"])
        wait_until_handled(monitor, subscriber)
    home_assistant = auto_close(MqttSubscriber(broker))
    wait_until_handled(monitor, home_assistant)
    assert count_panel_triggers(home_assistant) == 0  # Its automations may not be attached yet.
    for _ in range(2):
        send_status(home_assistant, "online")
        wait_until_handled(monitor, home_assistant)
        assert count_panel_triggers(home_assistant) == 1
    assert trigger_id in get_json_values(home_assistant, "alert", "id")
    assert home_assistant.wait_for(f"{BASE}/alarm/state") == ("disarmed" if has_ended else "triggered")


def test_restart_of_home_assistant_does_not_repeat_received_trigger(subscriber, start_connected):
    monitor = start_connected()
    trigger_alarm(monitor)
    wait_until_handled(monitor, subscriber)
    send_status(subscriber, "offline")
    send_status(subscriber, "online")
    wait_until_handled(monitor, subscriber)
    assert count_panel_triggers(subscriber) == 1


@pytest.mark.parametrize("sends_birth", [True, False])
def test_trigger_while_broker_is_down_reaches_panel_once(
    broker, start_connected, auto_close, monkeypatch, sends_birth
):
    monitor = start_connected()
    broker.close()
    wait_for_problem(monitor, "MQTT")
    trigger_id = trigger_alarm(monitor)
    broker.start()
    subscriber = auto_close(MqttSubscriber(broker))
    subscriber.wait_for(f"{BASE}/alert")
    time.sleep(0.5)  # Home Assistant subscribes seconds before it sends its birth message.
    if sends_birth:
        send_status(subscriber, "online")
    else:
        monkeypatch.setattr(alerts, "BIRTH_TIMEOUT_S", 0)
    wait_until_handled(monitor, subscriber)
    assert count_panel_triggers(subscriber) == 1
    assert subscriber.wait_for(f"{BASE}/alarm/state") == "disarmed"
    alert_ids = get_json_values(subscriber, "alert", "id")
    assert alert_ids.count(trigger_id) == 1
    assert list(dict.fromkeys(alert_ids)) == sorted(set(alert_ids))


def test_damaged_state_file_is_replaced_and_later_version_is_refused(start_connected, tmp_path):
    path = tmp_path / "state" / "mqtt.json"
    path.parent.mkdir()
    path.write_text("{")
    with start_connected():
        assert json.loads(path.read_text())["version"] == 1
        assert path.stat().st_mode & 0o077 == 0
    path.write_text('{"version": 2}')
    with pytest.raises(InputError, match="upgrade wavesight"):
        start_connected()


def test_tls_and_login_are_verified(tmp_path, auto_close, start_monitor, udp, certificate):
    (cert_file, key_file), users_file = certificate, tmp_path / "users"
    subprocess.run([find_program("mosquitto_passwd"), "-b", "-c", users_file, "me", "hunter2"], check=True)
    lines = [f"certfile {cert_file}", f"keyfile {key_file}", f"password_file {users_file}"]
    broker = auto_close(MqttBroker(tmp_path, *lines))
    subscriber = auto_close(MqttSubscriber(broker, ("me", "hunter2"), cert_file))
    login = {"username": "me", "password": "hunter2"}
    valid = {"host": "127.0.0.1", "port": broker.port, "ca_file": cert_file, **login}
    for changes, expected_text in [
        ({"password": "hunter3"}, "password"),
        ({"ca_file": None, "tls": True}, "certificate"),
    ]:
        with start_monitor(udp, mqtt=valid | changes) as monitor:
            assert expected_text in monitor.events.wait_for("notice")["reason"]
            assert "hunter" not in json.dumps([monitor.events, monitor.snapshot()])
    assert not subscriber.messages
    with pytest.raises(InputError, match=r"\[mqtt\] cannot load"):
        start_monitor(udp, mqtt=valid | {"ca_file": users_file})
    start_monitor(udp, mqtt=valid)
    subscriber.wait_for(f"{BASE}/status", "online")
