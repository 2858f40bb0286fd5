"""Live positioning and activity recognition. Simulated, so these test integration, not accuracy."""

import json

import numpy as np
import pytest

from tests.support.live_models import create_constant_activity_model, create_site_settings
from tests.support.service import MqttBroker, MqttSubscriber, wait_until, wait_until_connected
from wavesight.service.links.position import get_wifi_channel


def test_walk_into_a_restricted_zone_raises_an_alert(tmp_path, start_monitor, auto_close):
    site, settings = create_site_settings(tmp_path)
    settings["links"]["r8"]["rx"] = "mistyped"
    broker = auto_close(MqttBroker(tmp_path))
    subscriber = auto_close(MqttSubscriber(broker))
    monitor = start_monitor(
        speed=6,
        before_replay=wait_until_connected,
        mqtt={"host": "127.0.0.1", "port": broker.port},
        **settings,
    )
    started_s = monitor.events.wait_for("link_up")["time"]
    alert = monitor.events.wait_for("restricted_zone", area="vault")
    row = np.searchsorted(site.truth["time_s"], alert["time"] - started_s) - 1
    assert np.hypot(alert["x_m"] - site.truth["x_m"][row], alert["y_m"] - site.truth["y_m"][row]) < 2
    assert alert["simulated"]
    assert any(
        "'mistyped' is not in the site file" in event["reason"] for event in monitor.events.select("notice")
    )
    assert json.loads(subscriber.wait_for("wavesight/home/alert"))["event_type"] == "restricted_zone"
    wait_until(lambda: "vault" in subscriber.get_payloads("wavesight/home/position/zone"))
    assert "ON" in subscriber.get_payloads("wavesight/home/position/restricted")
    components = json.loads(subscriber.wait_for("homeassistant/device/wavesight_home/config"))["components"]
    assert set(subscriber.get_payloads("wavesight/home/position/zone")) <= set(
        components["position_zone"]["options"]
    )
    assert len(monitor.snapshot()["position"]["plan"]["walls"]) == len(site.plan.walls_m)


@pytest.mark.parametrize(("mhz", "channel"), [(2412, 1), (2472, 13), (2484, 14), (5180, 36), (5955, 1)])
def test_carrier_frequency_maps_to_its_channel_number(mhz, channel):
    assert get_wifi_channel(mhz * 1e6) == channel


@pytest.mark.parametrize(("logits", "activity"), [("9, 0", "Fall"), ("0, 9", "wave"), ("0, 0", None)])
def test_activities_are_published_and_a_fall_raises_an_alert(
    tmp_path, start_monitor, auto_close, walk_path, logits, activity
):
    broker = auto_close(MqttBroker(tmp_path))
    subscriber = auto_close(MqttSubscriber(broker))
    mqtt = {"host": "127.0.0.1", "port": broker.port}
    model = create_constant_activity_model(tmp_path, logits)
    monitor = start_monitor(
        f"replay:{walk_path}",
        speed=20,
        loop=True,
        before_replay=wait_until_connected,
        mqtt=mqtt,
        activity=model,
    )
    event = monitor.events.wait_for("activity")
    assert (event["activity"], event["location"]) == (activity, "stairs")
    assert 4 < event["t"] < 17
    if activity:
        assert json.loads(subscriber.wait_for("wavesight/home/activity"))["activity"] == activity
    if activity == "Fall":
        assert json.loads(subscriber.wait_for("wavesight/home/alert"))["text"] == "Fall at stairs"
        subscriber.wait_for("wavesight/home/fall", "ON")
    else:
        assert not monitor.events.select("fall")


@pytest.mark.parametrize(
    ("model_options", "expected_reason"),
    [({"channels": 90}, "90"), ({"link": "node-4/ht20"}, "on node-4;")],
)
def test_incompatible_model_gives_a_notice_and_motion_detection_continues(
    tmp_path, start_monitor, walk_path, model_options, expected_reason
):
    monitor = start_monitor(
        f"replay:{walk_path}",
        speed=50,
        activity=create_constant_activity_model(tmp_path, "9, 0", **model_options),
    )
    monitor.events.wait_for("motion_end")
    assert [expected_reason in event["reason"] for event in monitor.events.select("notice")] == [True]
    assert not monitor.events.select("activity")


@pytest.mark.parametrize(("logits", "reported"), [("0, 0", False), ("9, 0", True)])
def test_unrecognized_activity_without_motion_is_suppressed_but_a_fall_is_not(
    tmp_path, start_monitor, data, logits, reported
):
    model = create_constant_activity_model(tmp_path, logits, threshold=0)
    monitor = start_monitor(
        f"replay:{data / 'motion/pulse/vacio_03.csv.gz'}", speed=float("inf"), activity=model
    )
    monitor.events.wait_for("stopped")
    assert bool(monitor.events.select("activity")) == bool(monitor.events.select("fall")) == reported
