"""`wavesight train source` and `intrusion`, and `wavesight evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wavesight.cli.app import app, train
from wavesight.cli.options import CarrierGhz, Force, Json, RateHz, Seed, convert_ghz_to_hz
from wavesight.cli.output import escape_unprintable, print_json, print_table, show_progress
from wavesight.cli.scores import print_scores, print_split
from wavesight.core.errors import InputError

if TYPE_CHECKING:
    from wavesight.core.model_directory import ModelDirectory

DATA_HELP = (
    "A directory of SITE/LABEL/FILE, or a table of file, label and site. "
    "Labels: human, pet, robot, fan, empty."
)
Output = Annotated[Path, typer.Option("--output", "-o", help="The model directory to write.")]
ARCHITECTURE_NAMES = "mlp, lenet, resnet18, resnet50, rnn, gru, lstm, vit or compact"
Pretrained = Annotated[
    bool, typer.Option("--pretrained", help="Start a ResNet or the ViT from image weights (a download).")
]
Epochs = Annotated[
    int | None,
    typer.Option(min=1, help="Training epochs of a network; by default chosen from the data's size."),
]


@train.command("source")
def run_train_source(
    output: Output,
    data: Annotated[Path | None, typer.Argument(help=DATA_HELP)] = None,
    arch: Annotated[str, typer.Option(help=f"svm, or a network on the A-ACF: {ARCHITECTURE_NAMES}.")] = "svm",
    pretrained: Pretrained = False,
    epochs: Epochs = None,
    simulated: Annotated[int, typer.Option(min=0, help="Simulated clips to add, or to use alone.")] = 0,
    caution: Annotated[
        float | None, typer.Option(help="Log odds in favour of a person; higher misses fewer people.")
    ] = None,
    carrier_ghz: CarrierGhz = None,
    rate_hz: RateHz = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fit a model that tells people from other movers.

    \b
    Examples:
      wavesight train source captures/ -o my-model
      wavesight train source captures.csv --arch resnet18 --pretrained -o my-network
    """
    from wavesight.io.capture import ReadOptionValues

    read_options = ReadOptionValues(rate_hz=rate_hz, carrier_hz=convert_ghz_to_hz(carrier_ghz))
    with show_progress("Training") as on_progress:
        if arch.lower() == "svm":
            if pretrained or epochs:
                raise InputError("--pretrained and --epochs are for networks; add --arch, such as resnet18")
            from wavesight.training.source_training import train_source

            model = train_source(
                data, output, simulated=simulated, caution=caution, seed=seed, force=force,
                on_progress=on_progress, **read_options,
            )  # fmt: skip
        else:
            if caution is not None:
                raise InputError("--caution is for the SVM; with a network, give analyze a --sensitivity")
            from wavesight.training.networks.source_training import train_source_network

            model = train_source_network(
                data, output, arch=arch.lower(), pretrained=pretrained, simulated=simulated, epochs=epochs,
                seed=seed, force=force, on_progress=on_progress, **read_options,
            )  # fmt: skip
    _print_model(model, as_json)


@train.command("intrusion")
def run_train_intrusion(
    output: Output,
    data: Annotated[Path | None, typer.Argument(help=DATA_HELP)] = None,
    arch: Annotated[
        str, typer.Option(help=f"The network before the LSTM: {ARCHITECTURE_NAMES}.")
    ] = "resnet18",
    pretrained: Pretrained = False,
    epochs: Epochs = None,
    simulated: Annotated[int, typer.Option(min=0, help="Simulated rooms to add, or to use alone.")] = 0,
    carrier_ghz: CarrierGhz = None,
    rate_hz: RateHz = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fit Wi-IntruNet, the alarm's network.

    It follows movers as they come and go. After an interrupt, run it again.

    \b
    Example:
      wavesight train intrusion captures/ --arch compact -o my-alarm
    """
    from wavesight.training.networks.source_training import train_intrusion

    with show_progress("Training") as on_progress:
        model = train_intrusion(
            data, output, arch=arch.lower(), pretrained=pretrained, simulated=simulated, epochs=epochs,
            seed=seed, force=force, on_progress=on_progress, rate_hz=rate_hz,
            carrier_hz=convert_ghz_to_hz(carrier_ghz),
        )  # fmt: skip
    _print_model(model, as_json)


def _print_model(model: ModelDirectory, as_json: bool) -> None:
    from dataclasses import asdict

    card = model.card
    if as_json:
        print_json({"model": str(model.path), **asdict(card)})
        return
    origin = "simulated" if card.simulated else "real"
    print(f"Wrote {escape_unprintable(model.path)}, trained on {origin} data.")
    if unused_count := card.training.get("without_usable_motion"):
        print(f"{unused_count} captures were not used: they have no detected motion, or too few packets.")
    for name, split in card.accuracy.items():
        if name == "validation":
            print(
                f"Segment accuracy on the validation {card.training['held_out']}, which selected the epoch:"
            )
            print_table(["Output", "Accuracy"], [(key, f"{accuracy:.1%}") for key, accuracy in split.items()])
        else:
            print_split(name, split)
    if not card.accuracy:
        print("Its accuracy is not measured: that takes two sites, each with people and another mover.")


@app.command("evaluate")
def run_evaluate(
    model: Annotated[
        Path, typer.Argument(help="A model directory of any task, or 'default' for the source model.")
    ],
    data: Annotated[Path, typer.Argument(help="Labeled data, laid out as for `train`.")],
    hold_out: Annotated[
        Literal["site", "subject", "none"] | None,
        typer.Option(
            help="Source models: the unit by which training data is cross-validated [default: site]."
        ),
    ] = None,
    carrier_ghz: CarrierGhz = None,
    rate_hz: RateHz = None,
    as_json: Json = False,
) -> None:
    """Score a model on labeled data.

    \b
    Examples:
      wavesight evaluate my-model captures/
      wavesight evaluate default captures.csv --json
    """
    from wavesight.training.evaluation import evaluate

    result = evaluate(
        model, data, hold_out=hold_out, rate_hz=rate_hz, carrier_hz=convert_ghz_to_hz(carrier_ghz)
    )
    if as_json:
        print_json(result)
    else:
        print_scores(result)
