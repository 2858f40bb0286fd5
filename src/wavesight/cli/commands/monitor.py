"""`wavesight monitor`, and its related commands `history` and `hash-secret`."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wavesight.cli.app import app
from wavesight.cli.options import CarrierGhz, Force, Json, RateHz
from wavesight.cli.output import escape_unprintable, print_json

if TYPE_CHECKING:
    from wavesight.service.events import LiveEvent

logger = logging.getLogger(__name__)

_SLOW_START_S = 8.0

Config = Annotated[Path | None, typer.Option("--config", "-c", help="A TOML settings file.")]
State = Annotated[
    Path | None, typer.Option("--state", help="The directory of the alarm's state and the history.")
]


@app.command("monitor")
def run_monitor(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...", help="serial:PORT, udp://HOST:PORT, feitcsi://HOST or replay:FILE."
        ),
    ] = None,
    config: Config = None,
    state: State = None,
    port: Annotated[
        int | None, typer.Option("--port", help="The dashboard's port; 0 takes a free one.")
    ] = None,
    no_dashboard: Annotated[bool, typer.Option("--no-dashboard", help="Serve no web page.")] = False,
    model: Annotated[Path | None, typer.Option("--model", help="A model directory, as from teach.")] = None,
    sensitivity: Annotated[
        float | None, typer.Option("--sensitivity", help="0 to 1, as for analyze; 0.5 by default.")
    ] = None,
    speed: Annotated[
        float, typer.Option("--speed", help="Replay this many times faster; inf is fastest.")
    ] = 1.0,
    loop: Annotated[bool, typer.Option("--loop", help="Start a replay again when it ends.")] = False,
    duration_s: Annotated[float | None, typer.Option("--duration-s", help="Stop after this long.")] = None,
    carrier_ghz: CarrierGhz = None,
    rate_hz: RateHz = None,
    as_json: Json = False,
) -> None:
    """Watch live links, with an alarm and a dashboard.

    Home Assistant, zones and the PIN are set in a settings file.

    \b
    Examples:
      wavesight monitor serial:/dev/ttyUSB0
      wavesight monitor --config home.toml --json
      wavesight monitor replay:walk.npz --speed 10
    """
    from wavesight.service.api import Monitor
    from wavesight.service.config.loader import load_settings
    from wavesight.service.process import tune_process_startup

    dashboard: dict[str, Any] = {} if port is None else {"port": port}
    settings = load_settings(
        config,
        sources or (),
        state_dir=state and state.absolute(),
        model=model and model.absolute(),
        dashboard=dashboard | ({"enabled": False} if no_dashboard else {}),
        sensitivity=sensitivity,
        carrier_ghz=carrier_ghz,
        rate_hz=rate_hz,
    )
    with _report_slow_start(), tune_process_startup():
        monitor = Monitor(settings, speed=speed, loop=loop, duration_s=duration_s)
    with monitor:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: monitor.stop())
        has_print_failed = False
        for event in monitor:
            try:
                _print_event(event, as_json)
            except BrokenPipeError:
                raise
            except OSError:  # A log on a full disk must not stop the alarm; the history has the event.
                if not has_print_failed:
                    logger.exception("cannot print events")
                has_print_failed = True


@app.command("history")
def show_history(
    config: Config = None,
    state: State = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Export to .csv or .jsonl.")] = None,
    types: Annotated[
        list[str] | None, typer.Option("--type", help="Only this type; may be repeated.")
    ] = None,
    days: Annotated[float | None, typer.Option("--days", min=0, help="Only the last N days.")] = None,
    last: Annotated[
        int | None, typer.Option("--last", min=1, max=10**9, help="Only the latest N events.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Show or export a monitor's events.

    The monitor may be running.

    \b
    Examples:
      wavesight history --last 20
      wavesight history --config home.toml --type alarm -o alarms.csv
    """
    from wavesight.core.outputs import guard_outputs
    from wavesight.service.storage.history import export_history, read_history
    from wavesight.service.storage.state_directory import find_state_directory

    since_s = None if days is None else time.time() - days * 86400
    events = read_history(
        find_state_directory(state, config), types=types or (), since_s=since_s, newest=last
    )
    if output is None:
        for event in events:
            _print_event(event, as_json, "%Y-%m-%d %H:%M:%S")
        return
    with guard_outputs("history", [output], force=force):
        event_count = export_history(events, output)
    if as_json:
        print_json({"file": str(output), "events": event_count})
    else:
        print(f"Wrote {event_count} events to {escape_unprintable(output)}")


@app.command("hash-secret")
def print_secret_hash(as_json: Json = False) -> None:
    """Hash a PIN or password for the settings file.

    It is read from a prompt, or from a pipe.

    \b
    Example:
      wavesight hash-secret
    """
    from wavesight.service.config.credentials import hash_secret

    if sys.stdin.isatty():
        secret = typer.prompt("PIN or password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        secret = sys.stdin.readline().rstrip("\r\n")
    secret_hash = hash_secret(secret)
    if as_json:
        print_json({"hash": secret_hash})
    else:
        print(secret_hash)


@contextmanager
def _report_slow_start() -> Iterator[None]:
    message = "Starting; the first start compiles for this machine"
    timer = threading.Timer(_SLOW_START_S, print, [message], {"file": sys.stderr})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _print_event(event: LiveEvent, as_json: bool, time_format: str = "%H:%M:%S") -> None:
    from wavesight.service.events import describe_event

    if as_json:
        print_json(event)
        return
    line = time.strftime(time_format, time.localtime(event["time"])) + "  "
    line += "".join(f"{name}: " for name in dict.fromkeys([event.get("zone"), event["link"]]) if name)
    line += describe_event(event)
    if event.get("state_dir"):
        line += f"; its state is in {event['state_dir']}"
    if event.get("simulated"):
        line += " (simulated)"
    if "label" in event:
        line += f" [marked as {event['label']}]"
    print(escape_unprintable(line), flush=True)
