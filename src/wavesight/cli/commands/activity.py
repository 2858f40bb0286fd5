"""`wavesight train activity`, `wavesight simulate activity` and `wavesight predict`."""

from pathlib import Path
from typing import Annotated

import typer

from wavesight.cli.app import app, train
from wavesight.cli.commands.simulate import simulate
from wavesight.cli.options import Force, Json, Seed
from wavesight.cli.output import escape_unprintable, print_json, print_table, show_progress

DATA_HELP = "An .npz of windows, ARIL's or SenseFi's directory, or captures as ACTIVITY/LOCATION/FILE."


@simulate.command("activity")
def simulate_activity(
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    repetitions: Annotated[int, typer.Option(help="Captures of each activity in each location.")] = 8,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Simulate labeled movements in two locations, for `train activity`.

    \b
    Example:
      wavesight simulate activity -o examples
    """
    from wavesight.simulation.activities import simulate_activities

    with show_progress("Simulating") as on_progress:
        files = simulate_activities(
            output, repetitions=repetitions, seed=seed, force=force, on_progress=on_progress
        )
    if as_json:
        print_json({"simulated": True, "files": list(map(str, files))})
    else:
        print(f"Wrote {len(files)} simulated captures to {escape_unprintable(output)}.")


@train.command("activity")
def train_activity_model(
    data: Annotated[Path, typer.Argument(help=DATA_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model directory to write.")],
    arch: Annotated[str, typer.Option(help="compact, or resnet1d (ARIL's reference network).")] = "compact",
    epochs: Annotated[int | None, typer.Option(min=1, help="Default: from the sample count.")] = None,
    window_s: Annotated[
        float | None, typer.Option(help="Seconds per window of an .npz; `monitor` requires it.")
    ] = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fit one network for activity and location.

    After an interrupt, run it again to resume.

    \b
    Examples:
      wavesight train activity examples -o gestures
      wavesight train activity windows.npz -o gestures --arch resnet1d --window-s 2
    """
    from dataclasses import asdict

    from wavesight.training.activity import train_activity

    with show_progress("Training") as on_progress:
        card = train_activity(
            data, output, arch=arch, epochs=epochs, seed=seed, window_s=window_s, force=force,
            on_progress=on_progress,
        ).card  # fmt: skip
    if as_json:
        print_json({"model": str(output), **asdict(card)})
        return
    print(f"Wrote {escape_unprintable(output)}, trained on {'simulated' if card.simulated else 'real'} data.")
    print(f"{card.training['validation_samples']} of {card.training['samples']} samples were held out:")
    accuracies = card.accuracy["validation"]
    rows = [(head, len(card.labels[head]), f"{accuracy:.1%}") for head, accuracy in accuracies.items()]
    print_table(["Head", "Classes", "Validation accuracy"], rows)


@app.command("predict")
def predict_activity(
    model: Annotated[Path, typer.Argument(help="An activity model directory.")],
    data: Annotated[Path, typer.Argument(help="A data set, with or without labels, or a capture.")],
    as_json: Json = False,
) -> None:
    """Recognize activity and location in data or a capture.

    \b
    Examples:
      wavesight predict gestures windows.npz --json
      wavesight predict gestures capture.csv
    """
    from wavesight.activity import prediction

    result = prediction.predict(model, data)
    if as_json:
        print_json(result.to_json())
        return
    if result.simulated:
        print("Simulated: the data, or the model's training data.")
    columns: dict[str, list[str]] = {"Sample": [str(index) for index in range(len(result.confidence))]}
    if result.files is not None:
        columns = {"File": result.files}
    if result.start_s is not None and result.end_s is not None:
        spans_s = zip(result.start_s, result.end_s, strict=True)
        columns = {"Seconds": [f"{start_s:.1f} to {end_s:.1f}" for start_s, end_s in spans_s]}
    for head, names in result.labels.items():
        columns[head.title()] = [
            names[index] if index >= 0 else "none of these" for index in getattr(result, head)
        ]
    columns["Confidence"] = [f"{value:.2f}" for value in result.confidence]
    print_table(list(columns), zip(*columns.values(), strict=True))
