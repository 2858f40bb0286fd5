"""`wavesight backup` and `wavesight restore`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from wavesight.cli.app import app
from wavesight.cli.options import Force, Json
from wavesight.cli.output import escape_unprintable

StateOption = Annotated[
    Path | None, typer.Option("--state", help="The state directory; by default that of the settings.")
]


@app.command("backup")
def write_backup(
    output: Annotated[Path, typer.Option("--output", "-o", help="The ZIP file to write.")],
    config: Annotated[Path | None, typer.Option("--config", "-c", help="The settings file.")] = None,
    state: StateOption = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Save a monitor's settings and state in one file.

    The monitor may be running.

    \b
    Example:
      wavesight backup --config home.toml -o home.zip
    """
    from wavesight.service.storage.backup import backup

    summary = backup(output, config=config, state_dir=state, force=force)
    lines = [
        f"Wrote {summary.file_count} files to {summary.file}, with the state in {summary.state_dir}",
        *([] if summary.config else ["It has no settings file; give --config to include one"]),
        *(f"Not included, as it is missing or not beside the settings: {path}" for path in summary.omitted),
    ]
    print(json.dumps(asdict(summary), default=str) if as_json else "\n".join(map(escape_unprintable, lines)))


@app.command("restore")
def restore_backup(
    file: Annotated[Path, typer.Argument(help="A file from backup.")],
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="Where to write the settings file; here by default.")
    ] = None,
    state: StateOption = None,
    as_json: Json = False,
) -> None:
    """Restore a monitor's settings and state from a backup.

    Stop the monitor first. Files that are replaced are moved aside, not deleted.

    \b
    Example:
      wavesight restore home.zip --config home.toml
    """
    from wavesight.service.storage.restore import restore

    summary = restore(file, config=config, state_dir=state)
    lines = [
        f"Restored the state to {summary.state_dir}; the alarm is {summary.alarm_state.replace('_', ' ')}",
        *([f"Restored the settings to {summary.config}"] if summary.config else []),
        *([f"The replaced files are in {summary.previous_dir}"] if summary.previous_dir else []),
    ]
    print(json.dumps(asdict(summary), default=str) if as_json else "\n".join(map(escape_unprintable, lines)))
