"""Real parts for the monitor's tests: a broker, a pseudo-terminal, sockets and processes, all on loopback."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.support import wire

TIMEOUT_S = 120  # The first run compiles the kernels.
PIN = "246810"


def wait_until(condition, description="the condition", timeout_s=TIMEOUT_S):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, (
            f"timed out waiting for {description() if callable(description) else description}"
        )
        time.sleep(0.02)
    return result


def arm_away(monitor):
    monitor.command("arm_away")


def wait_until_connected(monitor):
    wait_until(lambda: not monitor.snapshot()["problems"], "the connection")


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET, socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_program(name):
    path = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    return path or pytest.skip(f"{name} is not installed")


class EventCollector(list):
    """Collects a monitor's events on a thread."""

    def __init__(self, events):
        super().__init__()
        self.thread = threading.Thread(target=lambda: [self.append(event) for event in events], daemon=True)
        self.thread.start()

    def select(self, event_type, **fields):
        return [event for event in self[:] if event["type"] == event_type and fields.items() <= event.items()]

    def wait_for(self, event_type, count=1, **fields):
        def describe_expected():
            return f"{event_type} {fields} in {self[-20:]}"

        wait_until(
            lambda: len(self.select(event_type, **fields)) >= count or not self.thread.is_alive(),
            describe_expected,
        )
        assert len(self.select(event_type, **fields)) >= count, (
            f"the monitor ended before {describe_expected()}"
        )
        return self.select(event_type, **fields)[count - 1]


class MonitorProcess:
    """`wavesight monitor --json`, as a service manager runs it."""

    def __init__(self, *arguments):
        command = [sys.executable, "-m", "wavesight", "monitor", "--json", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.events = EventCollector(map(json.loads, self.process.stdout))

    def terminate(self, signal_number):
        """Send a signal; returns the exit status and everything that was printed."""
        self.process.send_signal(signal_number)
        self.process.wait(TIMEOUT_S)
        self.events.thread.join()
        return self.process.returncode, json.dumps(self.events) + self.process.stderr.read()

    def close(self):
        self.process.kill()
        self.process.wait()


class MqttBroker:
    """A Mosquitto process. `lines` are added to its configuration."""

    def __init__(self, directory, *lines):
        self.port, self._process = find_free_port(), None
        self._command = [find_program("mosquitto"), "-c", directory / "mosquitto.conf"]
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} 127.0.0.1",
            *(lines or ["allow_anonymous true"]),
        ]
        self._command[2].write_text("\n".join(lines) + "\n")
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening, "the broker")

    def close(self):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class MqttSubscriber:
    """Subscribes to every topic."""

    def __init__(self, broker, login=None, ca_file=None):
        self.messages, subscribed = [], threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2)
        if login:
            client.username_pw_set(*login)
        if ca_file:
            client.tls_set(str(ca_file))
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.messages.append(
            (message.topic, message.payload.decode(errors="replace"))
        )
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        assert subscribed.wait(TIMEOUT_S)

    def get_payloads(self, topic):
        return [text for name, text in self.messages[:] if name == topic]

    def wait_for(self, topic, text=None):
        """Wait until the topic's latest payload is `text`, or for any payload if `text` is None."""
        wait_until(
            lambda: self.get_payloads(topic)[-1:] == [text] or (text is None and self.get_payloads(topic)),
            (topic, text),
        )
        return self.get_payloads(topic)[-1]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class WebhookServer(ThreadingHTTPServer):
    """Answers POST requests with `status`, and GET requests with a page from another origin."""

    def __init__(self, status=200):
        self.status, self.requests, self.accepted_events = status, [], []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(handler):
                body, status = handler.rfile.read(int(handler.headers["Content-Length"])), self.status
                self.requests.append((handler.path, handler.headers, body))
                if status == 200:
                    self.accepted_events.append(json.loads(body))
                handler.send_response(status)
                handler.send_header("Location", "/elsewhere")
                handler.end_headers()

            def do_GET(handler):
                handler.send_response(200)
                handler.send_header("Content-Type", "text/html")
                handler.end_headers()
                handler.wfile.write(b"<p>Another site</p>")

            def log_message(handler, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class SerialBoard:
    """An ESP32 on a pseudo-terminal. `path` is a symlink to it, like those under /dev/serial/by-id."""

    def __init__(self, path):
        self.path, self._descriptors = path, ()
        self.connect()

    def connect(self):
        tty = pytest.importorskip("tty")
        self._descriptors = os.openpty()
        tty.setraw(self._descriptors[1])
        os.write(self._descriptors[0], b"\n")
        wait_until(self._count_unread_bytes)
        self.path.symlink_to(os.ttyname(self._descriptors[1]))

    @property
    def baud(self):
        import termios

        speed = termios.tcgetattr(self._descriptors[0])[4]
        return next(
            (rate for rate in (115200, 921600, 2000000) if getattr(termios, f"B{rate}") == speed), None
        )

    def wait_until_opened(self):
        """Opening the port flushes its input, which removes the byte that `connect` wrote."""
        wait_until(lambda: not self._count_unread_bytes(), "the port to be opened")

    def _count_unread_bytes(self):
        import fcntl
        import termios

        return int.from_bytes(fcntl.ioctl(self._descriptors[1], termios.FIONREAD, bytes(4)), sys.byteorder)

    def send_lines(self, lines, rate_hz=1000):
        """The monitor reads time from the lines, so `rate_hz` may exceed the measured rate."""
        for start in range(0, len(lines), 10):
            data = b"".join(lines[start : start + 10])
            while data:
                data = data[os.write(self._descriptors[0], data) :]
            time.sleep(10 / rate_hz)

    def close(self):
        self.path.unlink(missing_ok=True)
        for descriptor in self._descriptors:
            os.close(descriptor)
        self._descriptors = ()


def send_datagrams(port, payloads, sender="127.0.0.1", rate_hz=None):
    """Returns the Unix time just before each payload was sent."""
    sent_s = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind((sender, 0))
        start_s = time.monotonic()
        for index, payload in enumerate(payloads):
            if rate_hz:
                time.sleep(max(0, start_s + index / rate_hz - time.monotonic()))
            sent_s.append(time.time())
            with suppress(OSError):
                udp.sendto(payload, ("127.0.0.1", port))
    return sent_s


class UdpNode:
    """A RuView node in a quiet room, sending 100 packets a second until it is closed."""

    def __init__(self, port, node=1, sender="127.0.0.1"):
        self.sent_count, self._stop = 0, threading.Event()
        self._buffers = wire.encode_driver_buffers(wire.simulate_link(10, seed=node))
        self._thread = threading.Thread(
            target=send_datagrams, args=(port, self._generate_payloads(node), sender, 100), daemon=True
        )
        self._thread.start()

    def _generate_payloads(self, node):
        while not self._stop.is_set():
            self.sent_count += 1
            yield wire.encode_ruview_datagram(
                node, self._buffers[self.sent_count % len(self._buffers)], self.sent_count
            )

    def close(self):
        self._stop.set()
        self._thread.join()
