"""The dashboard's guards, over real HTTP on loopback."""

import socket
import ssl

import httpx
import psutil
import pytest

from tests.support.service import PIN, wait_until
from wavesight.core.errors import InputError
from wavesight.io.reader import read
from wavesight.service.storage.history import read_history

ARM_REQUEST = {"action": "arm_away"}


@pytest.fixture
def start_dashboard(start_monitor, stack, udp):
    def start(source=udp, verify=True, dashboard=None, **settings):
        monitor = start_monitor(source, dashboard={"port": 0} | (dashboard or {}), **settings)
        return monitor, stack.enter_context(
            httpx.Client(base_url=monitor.url, trust_env=False, verify=verify, timeout=60)
        )

    return start


def test_cross_site_requests_and_unknown_hosts_are_rejected(start_dashboard):
    monitor, client = start_dashboard()
    assert monitor.url.startswith("http://127.0.0.1:")
    for headers in [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test"},
        {"Host": "127.0.0.1.rebound.test"},
        {"Host": "["},
    ]:
        assert client.post("api/alarm", json=ARM_REQUEST, headers=headers).status_code == 403, headers
        assert client.get("api/state", headers=headers).status_code == 403, headers
    form = client.post("api/alarm", content='{"action": "arm_away"}', headers={"Content-Type": "text/plain"})
    assert form.status_code == 415
    assert client.get("api/alarm?action=arm_away").status_code in (404, 405)
    assert monitor.snapshot()["alarm"]["state"] == "disarmed"
    assert "frame-ancestors 'none'" in client.get("").headers["Content-Security-Policy"]
    assert (
        client.post("api/alarm", json=ARM_REQUEST, headers={"Origin": monitor.url[:-1]}).json()["state"]
        == "arming"
    )


def test_invalid_requests_are_rejected_without_echo(start_dashboard):
    _, client = start_dashboard()
    assert client.post("api/alarm", json=ARM_REQUEST | {"pin": "1" * 5000}).status_code == 413
    response = client.post("api/alarm", json={"action": "explode", "pin": [PIN]})
    assert (response.status_code, response.json()) == (422, {"error": "missing or invalid: action, pin"})
    assert client.get("api/events?count=1000000").status_code == 422
    assert client.post("api/feedback", json={"id": 2**70, "label": "pet"}).status_code == 422
    assert client.post("api/feedback", json={"id": 1, "label": "../x"}).status_code == 422
    assert "no longer stored" in client.post("api/feedback", json={"id": 1, "label": "pet"}).json()["error"]
    assert client.get("%2e%2e/app.py").status_code == 404


def test_login_over_tls_is_rate_limited_and_revocable(start_dashboard, pin_hash, certificate):
    cert, key = certificate
    dashboard = {"password_hash": pin_hash, "cert_file": cert, "key_file": key, "names": ["proxy.test"]}
    _, client = start_dashboard(dashboard=dashboard, verify=ssl.create_default_context(cafile=cert))
    for path in ("api/state", "api/events"):
        assert client.get(path).status_code == 401
    assert client.post("api/alarm", json=ARM_REQUEST).status_code == 401
    cookie = client.post("api/login", json={"password": PIN}).headers["Set-Cookie"]
    assert all(flag in cookie for flag in ("HttpOnly", "SameSite=strict", "Secure"))
    session = {"Cookie": cookie.partition(";")[0]}
    assert client.get("api/state", headers=session | {"Host": "proxy.test"}).status_code == 200
    assert client.get("api/state", headers=session | {"Host": "rebound.test"}).status_code == 403
    for _ in range(5):
        assert client.post("api/login", json={"password": "guess"}).json() == {"error": "wrong password"}
    assert "too many" in client.post("api/login", json={"password": PIN}).json()["error"]
    assert client.post("api/logout", json={}).status_code == 200
    assert client.get("api/state", headers=session).status_code == 401
    assert client.post("api/logout", json={}).status_code == 200, "logout must be idempotent"


def test_commands_that_weaken_the_alarm_require_login_and_pin(start_dashboard, pin_hash):
    monitor, client = start_dashboard(
        links={"hall": {"id": "1"}}, dashboard={"password_hash": pin_hash}, alarm={"pin_hash": pin_hash}
    )
    bypass = {"zone": "hall", "bypassed": True}
    context = {"zone": "hall", "appliance": "vacuum", "running": True}
    actions = ("reset_baseline", "roll_back_model", "reset_learning")
    requests = [
        ("api/bypass", bypass),
        ("api/context", context),
        *[("api/link", {"link": "hall", "action": action}) for action in actions],
    ]

    def post_requests(**fields):
        return [client.post(path, json=body | fields).status_code for path, body in requests]

    def get_zone_controls():
        zone = monitor.snapshot()["zones"][0]
        return zone["bypassed"], zone["context"]

    assert post_requests(pin=PIN) == [401] * 5
    client.post("api/login", json={"password": PIN})
    assert client.post("api/bypass", json=bypass).status_code == 403, "also while disarmed"
    monitor.command("arm_away")
    assert post_requests() == [403] * 5
    assert client.post("api/context", json=context | {"pin": "1111"}).json() == {"error": "wrong PIN"}
    for label, expected_status in [("pet", 403), (None, 403), ("human", 400)]:  # 400: no such event.
        assert client.post("api/feedback", json={"id": 1, "label": label}).status_code == expected_status
    assert get_zone_controls() == (False, [])
    assert post_requests(pin=PIN) == [200] * 5
    assert get_zone_controls() == (True, ["vacuum"])
    monitor.events.wait_for("baseline_reset", by="dashboard")
    assert post_requests(bypassed=False, running=False)[:2] == [200, 200]
    assert get_zone_controls() == (False, [])
    assert post_requests(zone="attic", link="attic", pin=PIN) == [400] * 5
    assert client.post("api/link", json={"link": "hall", "action": "__init__"}).status_code == 422


@pytest.mark.parametrize(
    ("use_tls", "payload"),
    [
        (False, b""),
        (False, b"GET / HTTP/1.1\r\nHost: 127.0"),
        (
            False,
            b"POST /api/login HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            b"Content-Type: application/json\r\nContent-Length: 99\r\n\r\n{",
        ),
        (True, b""),
    ],
    ids=["silent", "partial-header", "partial-body", "no-handshake"],
)
def test_idle_connections_do_not_lock_out_the_owner(start_dashboard, stack, certificate, use_tls, payload):
    cert, key = certificate
    _, client = start_dashboard(
        dashboard={"cert_file": cert, "key_file": key} if use_tls else {},
        verify=ssl.create_default_context(cafile=cert),
    )
    address = ("127.0.0.1", client.base_url.port)
    for _ in range(300):
        stack.enter_context(socket.create_connection(address)).sendall(payload)
    assert client.post("api/alarm", json=ARM_REQUEST).json()["state"] == "arming"

    def count_server_connections():
        return sum(item.laddr == address and bool(item.raddr) for item in psutil.Process().net_connections())

    wait_until(lambda: count_server_connections() <= 200, "the documented connection limit", timeout_s=30)


def test_port_in_use_raises_input_error(start_dashboard):
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied,
        pytest.raises(InputError, match="choose another port"),
    ):
        start_dashboard(dashboard={"port": occupied.getsockname()[1]})


def test_feedback_moves_clip_to_label_directory(start_dashboard, walk_path, tmp_path):
    monitor, client = start_dashboard(f"replay:{walk_path}", speed=20, loop=True)
    event_id = monitor.events.wait_for("motion_end")["id"]

    def set_label(label):
        assert client.post("api/feedback", json={"id": event_id, "label": label}).status_code == 200
        return sorted(
            path.relative_to(tmp_path / "state/feedback").parts
            for path in tmp_path.glob("state/feedback/*/*/*")
        )

    assert set_label("pet") == [("home", "pet", f"{event_id}.npz")]
    assert set_label(None) == []
    assert set_label("human") == [("home", "human", f"{event_id}.npz")]
    clip = read(tmp_path / f"state/feedback/home/human/{event_id}.npz")[0]
    assert clip.simulated
    assert clip.time_s[0] < 4 and clip.time_s[-1] > 15
    assert next(read_history(tmp_path / "state", types=["motion_end"]))["label"] == "human"


def test_unlabeled_clips_stay_within_size_limit(start_dashboard, walk_path, tmp_path):
    monitor, client = start_dashboard(f"replay:{walk_path}", speed=100, loop=True, history={"clips_mb": 1})
    first_id = monitor.events.wait_for("motion_end")["id"]
    monitor.events.wait_for("motion_end", 6)
    wait_until(lambda: not (tmp_path / f"state/clips/{first_id}.npz").exists())
    matches = [
        event for event in client.get("api/events?view=motion&count=1000").json() if event["id"] == first_id
    ]
    assert [event["clip"] for event in matches] == [False]
    monitor.stop()
    monitor.events.thread.join()
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("state/clips/*")) <= 1e6
