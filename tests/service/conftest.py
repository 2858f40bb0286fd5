import socket
import subprocess
import threading
from contextlib import ExitStack, closing

import pytest

from tests.support import wire
from tests.support.service import PIN, TIMEOUT_S, EventCollector, find_free_port, find_program
from wavesight.core.clock import ReplayClock
from wavesight.io.export import write
from wavesight.service.api import Monitor
from wavesight.service.config.credentials import hash_secret
from wavesight.service.config.loader import load_settings


@pytest.fixture(autouse=True)
def isolate_state_root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-root"))


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def auto_close(stack):
    """Return a function that registers a resource to be closed when the test ends."""
    return lambda resource: stack.enter_context(closing(resource))


@pytest.fixture
def start_monitor(stack, tmp_path, monkeypatch):
    """Return a function that runs a monitor in this process, and collects its events in `.events`.

    A replay is paused at its start until `before_replay(monitor)` has returned.
    """
    unpaused, wait = threading.Event(), ReplayClock.wait
    monkeypatch.setattr(ReplayClock, "wait", lambda clock: unpaused.wait(TIMEOUT_S) and wait(clock))

    def start(*sources, speed=1.0, loop=False, before_replay=lambda monitor: None, **overrides):
        unpaused.clear()
        defaults = {"name": "home", "state_dir": tmp_path / "state", "dashboard": {"enabled": False}}
        settings = load_settings(None, sources, **defaults | overrides)
        monitor = stack.enter_context(Monitor(settings, speed=speed, loop=loop))
        monitor.events = EventCollector(monitor)
        try:
            monitor.events.wait_for("started")
            before_replay(monitor)
        finally:
            unpaused.set()
        return monitor

    return start


@pytest.fixture
def port():
    return find_free_port(socket.SOCK_DGRAM)


@pytest.fixture
def udp(port):
    return f"udp://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def pin_hash():
    return hash_secret(PIN)


@pytest.fixture(scope="session")
def walk_path(tmp_path_factory):
    """A simulated capture of 20 s, with a walk from 4 to 15 s."""
    path = tmp_path_factory.mktemp("captures") / "walk.npz"
    write(wire.simulate_link(20, walk_s=(4, 15)), path)
    return path


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The paths of a self-signed certificate for 127.0.0.1 and of its key."""
    directory = tmp_path_factory.mktemp("tls")
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(
        [find_program("openssl"), "req", *f"{options} {files}".split()],
        cwd=directory,
        check=True,
        capture_output=True,
    )
    return directory / "cert.pem", directory / "key.pem"
