"""`wavesight record`: save a source, or collect labelled trials with prompts."""

import signal
import sys
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from wavesight.cli.app import app
from wavesight.cli.options import Json
from wavesight.cli.output import escape_unprintable, print_json
from wavesight.core.errors import InputError


@app.command()
def record(
    source: Annotated[
        str, typer.Argument(help="serial:PORT, udp://HOST:PORT, feitcsi://HOST or replay:FILE.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new file; with --activity, a directory.")],
    duration_s: Annotated[
        float | None,
        typer.Option("--duration-s", help="Stop after this many seconds; with --activity, a trial's length."),
    ] = None,
    activities: Annotated[
        list[str] | None, typer.Option("--activity", help="Prompt for this activity; may be repeated.")
    ] = None,
    locations: Annotated[
        list[str] | None, typer.Option("--location", help="Record the activities here; may be repeated.")
    ] = None,
    repeats: Annotated[int, typer.Option("--repeats", min=1, max=1000, help="Trials of each activity.")] = 10,
    rest_s: Annotated[float, typer.Option("--rest-s", help="Time to get ready for each trial.")] = 3.0,
    as_json: Json = False,
) -> None:
    """Save a live source, or collect labelled trials.

    A recording runs until Ctrl-C and survives a power cut. With --activity, each trial is prompted.

    \b
    Examples:
      wavesight record udp://0.0.0.0:5500 -o walk.pcap --duration-s 60
      wavesight record serial:/dev/ttyUSB0 -o trials --activity wave --activity fall --location hall
    """
    from wavesight.service.tools import recorder

    if locations and not activities:
        raise InputError("--location requires --activity; give at least one activity")
    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    if activities:
        result = recorder.record_labelled(
            source,
            output,
            activities,
            locations or (),
            repeats=repeats,
            duration_s=3.0 if duration_s is None else duration_s,
            rest_s=rest_s,
            stop=stop,
            prompt=_print_prompt,
        )
    else:
        result = recorder.record(
            source, output, duration_s=duration_s, stop=stop, on_progress=_print_progress
        )
    if as_json:
        print_json(asdict(result))
        return
    destination = f"{len(result.files)} trials under {output}" if activities else " and ".join(result.files)
    suffix = f" ({result.dropped} dropped)" if result.dropped else ""
    print(escape_unprintable(f"Saved {result.packets} packets to {destination}{suffix}"))


def _print_prompt(text: str) -> None:
    # The bell signals a subject who is too far away to read the screen.
    print(text + "\a" * (text == "Go" and sys.stderr.isatty()), file=sys.stderr, flush=True)


def _print_progress(elapsed_s: float, packet_count: int) -> None:
    if sys.stderr.isatty():
        print(f"{elapsed_s:.0f} s, {packet_count} packets", end="\r", file=sys.stderr, flush=True)
