"""`wavesight teach`."""

from pathlib import Path
from typing import Annotated

import typer

from wavesight.cli.app import app
from wavesight.cli.commands.source import DATA_HELP, Output
from wavesight.cli.options import CarrierGhz, Force, Json, RateHz, Seed, convert_ghz_to_hz
from wavesight.cli.output import escape_unprintable, print_json, print_table, show_progress


@app.command("teach")
def run_teach(
    data: Annotated[Path, typer.Argument(help=DATA_HELP)],
    output: Output,
    base: Annotated[
        Path | None, typer.Option(help="The model to start from, in place of the default.")
    ] = None,
    carrier_ghz: CarrierGhz = None,
    rate_hz: RateHz = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Adapt the source model to one home.

    It learns only what lowers false alarms on held-out captures and misses no more people.

    \b
    Example:
      wavesight teach my-home/ -o my-model
    """
    from wavesight.training.teaching import teach

    with show_progress("Teaching") as on_progress:
        result = teach(
            data, output, base=base, seed=seed, force=force, on_progress=on_progress, rate_hz=rate_hz,
            carrier_hz=convert_ghz_to_hz(carrier_ghz),
        )  # fmt: skip
    if as_json:
        print_json({"model": str(output), **result.to_dict()})
        return
    origin = "simulated" if result.simulated else "real"
    usage = "; use it with --model" if result.adopted else ", which decides exactly as the model before it"
    print(f"{result.description}\nWrote {escape_unprintable(output)}{usage}. On {origin} motion:")
    rows = [
        (name.replace("_", " "), f"{change.before:.1%}", f"{change.after:.1%}", change.decisions)
        for name, change in result.changes.items()
        if change
    ]
    print_table(["Measure", "Before", "After", "Decisions"], rows)
    if not result.people_missed:
        print("Add captures of this home's people, and teach again.")
