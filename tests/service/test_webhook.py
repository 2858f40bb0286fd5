import hashlib
import hmac
import json
import logging
import ssl

import pytest

from tests.support.service import WebhookServer, arm_away, find_free_port, wait_until


def test_alerts_are_signed_and_requested_event_types_are_sent(start_monitor, auto_close, walk_path):
    server = auto_close(WebhookServer())
    url = server.url.replace("//", "//me:p%40ss@") + "/hook?key=1"
    webhook = {"url": url, "secret": "hunter2", "also": ["motion_start"]}
    start_monitor(f"replay:{walk_path}", speed=10, loop=True, before_replay=arm_away, webhook=webhook)
    wait_until(lambda: len(server.accepted_events) >= 2)
    assert [event["text"] for event in server.accepted_events[:2]] == ["Alarm arming", "Motion started"]
    path, headers, body = server.requests[0]
    assert (path, headers["Authorization"]) == ("/hook?key=1", "Basic bWU6cEBzcw==")
    expected_signature = hmac.new(b"hunter2", body, hashlib.sha256).hexdigest()
    assert headers["X-Wavesight-Signature"] == f"sha256={expected_signature}"


@pytest.mark.parametrize("status", [503, 302])
def test_failed_posts_are_retried_in_order_across_restart(start_monitor, auto_close, udp, status):
    server = auto_close(WebhookServer(status))
    webhook = {"url": server.url + "/hook"}
    with start_monitor(udp, webhook=webhook) as monitor:
        monitor.command("arm_away")
        monitor.command("disarm")
        assert f"status {status}" in monitor.events.wait_for("notice")["reason"]
    server.status = 200
    with start_monitor(udp, webhook=webhook):
        wait_until(lambda: len(server.accepted_events) == 2)
    with start_monitor(udp, webhook=webhook) as monitor:
        monitor.command("arm_home")
        wait_until(lambda: len(server.accepted_events) == 3)
    assert [event["mode"] for event in server.accepted_events] == ["armed_away", None, "armed_home"]
    assert {path for path, _, _ in server.requests} == {"/hook"}


def test_rejected_event_does_not_block_next_event(start_monitor, auto_close, udp):
    server = auto_close(WebhookServer(400))
    monitor = start_monitor(udp, webhook={"url": server.url})
    monitor.command("arm_away")
    assert "rejected" in monitor.events.wait_for("notice")["reason"]
    server.status = 200
    monitor.command("disarm")
    assert wait_until(lambda: server.accepted_events)[0]["state"] == "disarmed"


@pytest.mark.parametrize("expected_problem", ["status 503", "Connection refused"])
def test_url_is_absent_from_events_and_debug_log(start_monitor, auto_close, udp, caplog, expected_problem):
    caplog.set_level(logging.DEBUG)
    port = auto_close(WebhookServer(503)).server_port if "503" in expected_problem else find_free_port()
    monitor = start_monitor(udp, webhook={"url": f"http://me:hunter2@localhost:{port}/hunter2"})
    monitor.command("arm_away")
    assert expected_problem in monitor.events.wait_for("notice")["reason"]
    assert expected_problem in caplog.text
    output = json.dumps([monitor.events, monitor.snapshot()]) + caplog.text
    assert "hunter2" not in output
    assert "localhost" not in output


def test_https_requires_trusted_certificate_and_ignores_proxy(
    start_monitor, auto_close, udp, certificate, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("NO_PROXY", "")
    server, context = auto_close(WebhookServer()), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    accept = server.get_request
    server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
    url = server.url.replace("http", "https")
    with start_monitor(udp, webhook={"url": url}) as monitor:
        monitor.command("arm_away")
        assert "CERTIFICATE_VERIFY_FAILED" in monitor.events.wait_for("notice")["reason"]
    assert not server.requests
    start_monitor(udp, webhook={"url": url, "ca_file": certificate[0]})
    assert wait_until(lambda: server.accepted_events)[0]["state"] == "arming"
