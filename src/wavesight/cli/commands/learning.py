"""`wavesight learning`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from wavesight.cli.app import app
from wavesight.cli.commands.monitor import Config, State
from wavesight.cli.options import Json
from wavesight.cli.output import escape_unprintable, print_json

if TYPE_CHECKING:
    from wavesight.adaptation.assessment import Assessment
    from wavesight.service.learning.overview import LinkOverview
    from wavesight.service.learning.requests import LinkAction


@app.command("learning")
def show_learning(
    config: Config = None,
    state: State = None,
    reset_baseline: Annotated[
        str | None, typer.Option("--reset-baseline", metavar="LINK", help="Discard its empty room.")
    ] = None,
    roll_back: Annotated[
        str | None, typer.Option("--roll-back", metavar="LINK", help="Return to its previous model.")
    ] = None,
    reset_learning: Annotated[
        str | None, typer.Option("--reset-learning", metavar="LINK", help="Discard its samples and models.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show, roll back or reset what a monitor has learned.

    It also assesses each zone. The monitor may be running.

    \b
    Examples:
      wavesight learning --config home.toml
      wavesight learning --config home.toml --roll-back front
    """
    from wavesight.service.learning.overview import execute_request, read_overview
    from wavesight.service.learning.requests import LinkRequest
    from wavesight.service.storage.state_directory import find_state_directory

    directory = find_state_directory(state, config)
    links_by_action: dict[LinkAction, str | None] = {
        "reset_baseline": reset_baseline,
        "roll_back_model": roll_back,
        "reset_learning": reset_learning,
    }
    for action, name in links_by_action.items():
        if name is not None:
            execute_request(directory, LinkRequest(action=action, link=name, by="the command line"))
    overview = read_overview(directory)
    if as_json:
        print_json(overview)
        return
    lines = []
    for zone, assessment in overview["zones"].items():
        lines += _format_zone(zone, assessment)
        lines += [line for link in overview["links"] if link["zone"] == zone for line in _format_link(link)]
    print("\n".join(map(escape_unprintable, lines)) or "Nothing has been learned yet.")


def _format_zone(name: str, assessment: Assessment) -> list[str]:
    lines = [f"Zone {name}: {assessment['advice']}"]
    if rate := assessment["false_alarms_per_week"]:
        lines.append("  False alarms a week: {value:.1f} ({low:.1f} to {high:.1f})".format_map(rate))
    if fraction := assessment["people_found"]:
        lines.append("  People found: {value:.0%} ({low:.0%} to {high:.0%})".format_map(fraction))
    return lines


def _format_link(link: LinkOverview) -> list[str]:
    baseline, learning = link["baseline"], link["learning"]
    baseline_text, model_text = "not learned yet", "the default"
    if baseline["learned"]:
        baseline_text = "noise floor {noise_floor:.2f}, from {quiet_s} s of the empty room".format_map(
            baseline
        )
    if learning["adopted_at"] is not None:
        adoption_date = time.strftime("%Y-%m-%d %H:%M", time.localtime(learning["adopted_at"]))
        model_text = f"version {learning['model_version']}, adopted {adoption_date}"
    return [
        f"  Link {link['name']}{' (replay)' if link['replay'] else ''}",
        f"    Baseline: {baseline_text}",
        "    Samples: {person_samples} of people, {other_samples} of other movers; days: {days}".format_map(
            learning
        ),
        f"    Model: {model_text}. {learning['summary']}",
    ]
