"""`wavesight compress`."""

from pathlib import Path
from typing import Annotated

import typer

from wavesight.cli.app import app
from wavesight.cli.options import Force, Json, Seed
from wavesight.cli.output import escape_unprintable, print_json, print_table, show_progress


@app.command("compress")
def compress_model(
    model: Annotated[Path, typer.Argument(help="A network's model directory, as `train` wrote it.")],
    data: Annotated[Path, typer.Argument(help="The data that it was trained on.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model directory to write.")],
    budget_points: Annotated[
        float, typer.Option(help="Maximum loss of validation accuracy, in points.")
    ] = 1.0,
    sparsity: Annotated[
        float | None, typer.Option(help="Instead of searching, zero this fraction of weights, such as 0.8.")
    ] = None,
    bits: Annotated[
        int | None, typer.Option(help="Instead of searching, round weights to 2 to 8 bits.")
    ] = None,
    norm: Annotated[str, typer.Option(help="With --sparsity: l1 ranks weights, l2 whole kernels.")] = "l1",
    report: Annotated[
        Path | None,
        typer.Option(help="Also write this HTML report, which retrains for each sparsity and bit width."),
    ] = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Make a network smaller and faster.

    By default it selects the fastest graph within one point of the validation accuracy.

    \b
    Examples:
      wavesight compress gestures examples -o small
      wavesight compress gestures examples -o sparse --sparsity 0.8 --bits 7
    """
    from wavesight.core.outputs import get_output_format, guard_outputs

    if report:  # Any other name could be the data, or a file of either model.
        get_output_format(report, ("html", "htm"))
        with guard_outputs("compress", [report], force=force):
            pass  # Fails before the compression, not after it.
    from wavesight.training import compression

    with show_progress("Compressing") as on_progress:
        card = compression.compress(
            model,
            data,
            output,
            budget_points=budget_points,
            sparsity=sparsity,
            bits=bits,
            norm=norm,
            seed=seed,
            force=force,
            on_progress=on_progress,
        ).card
    result = card.training["compression"]
    if as_json:
        print_json({"model": str(output), "simulated": card.simulated, **result})
    else:
        records = result["original"], result["chosen"]
        origin = "simulated" if card.simulated else "real"
        print(f"Wrote {escape_unprintable(output)}. On {origin} validation data:")
        names = card.accuracy["validation"]
        rows = [[name, *(f"{record['accuracy'][name]:.1%}" for record in records)] for name in names]
        rows += [
            ["channel width", *(f"{record['width']:.0%}" for record in records)],
            ["precision", *(record["precision"] for record in records)],
            ["non-zero parameters", *(f"{record['nonzero']:,}" for record in records)],
            ["size", *(f"{record['size_bytes'] / 1000:,.0f} kB" for record in records)],
            ["latency", *(f"{record['latency_s'] * 1000:.3f} ms" for record in records)],
        ]
        print_table(["", "Original", "Compressed"], rows)
    if report:
        from wavesight.workflows.compression_report import write_compression_report

        with show_progress("Sweeping sparsity and bits") as on_progress:
            write_compression_report(
                model, output, data, report, norm=norm, seed=seed, force=force, on_progress=on_progress
            )
