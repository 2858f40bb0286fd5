"""The Typer application that the command modules register with."""

import typer

import wavesight
from wavesight.cli.log import LogFormatter

# Plain help keeps Rich out of start-up.
app = typer.Typer(
    help="WiFi sensing: motion, speed, people or pets, alarms, position, activity and floor plans.",
    epilog="Start with: wavesight demo. Each command's --help has examples.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
train = typer.Typer(help="Fit a model to labelled data.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(train, name="train")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(wavesight.__version__)
        raise typer.Exit


@app.callback()
def _apply_global_options(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_print_version, help="Show the version and exit."
    ),
) -> None:
    if formatter := context.find_object(LogFormatter):
        formatter.is_service = context.invoked_subcommand == "monitor"
