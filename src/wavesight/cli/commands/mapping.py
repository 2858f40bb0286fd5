"""`wavesight map` and `wavesight odometry`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from wavesight.cli.app import app
from wavesight.cli.options import Force, Json, RateHz
from wavesight.cli.output import escape_unprintable, print_error, print_json, print_table, show_progress

MAX_PRINTED_GROUP_COUNT = 10


@app.command("map")
def map_traces(
    traces: Annotated[
        list[Path], typer.Argument(metavar="TRACE...", help="Trace CSVs, phone logs, or directories of them.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")],
    method: Annotated[
        Literal["graph", "ezmap", "ezmap-no-geometry"],
        typer.Option(help="The pose graph, or EZMap as published."),
    ] = "graph",
    margin_m: Annotated[
        float | None,
        typer.Option(help="Distance from the outer tracks to the walls; by default 0.35 to 3.2."),
    ] = None,
    anchor: Annotated[
        str | None,
        typer.Option(
            metavar="LAT,LON[,BEARING]",
            help="Where the first trace of group 0 starts, and the bearing of the y axis, in degrees.",
        ),
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Score against the traces.csv and plan.geojson here.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Draw a floor plan from walks or robot runs.

    \b
    Example:
      wavesight map traces/* -o plan --anchor 48.137,11.575
    """
    from wavesight.core.outputs import check_output_paths
    from wavesight.mapping.evaluation import evaluate_plan, read_truth
    from wavesight.mapping.files import Anchor
    from wavesight.workflows.floor_plan import map_floor

    check_output_paths([truth], [output])
    ground_truth = None if truth is None else read_truth(truth)
    origin = None if anchor is None else Anchor.parse(anchor)
    with show_progress("Mapping") as on_progress:
        plan = map_floor(
            traces,
            output,
            method=method,
            margin_m=margin_m,
            anchor=origin,
            force=force,
            on_progress=on_progress,
        )
    for reason in plan.skipped.values():
        print_error(f"skipped {reason}")
    summary = plan.get_summary()
    scores = None if ground_truth is None else evaluate_plan(plan, ground_truth)
    if as_json:
        print_json({**summary, "scores": scores} if scores else summary)
        return
    groups = summary["groups"]
    print(f"{groups[0]['traces']} of {len(plan.traces)} {'simulated ' * plan.simulated}traces joined")
    rows = [
        (group["group"], group["traces"], group["hallway_m2"], len(group["rooms_m2"])) for group in groups
    ]
    print_table(["group", "traces", "hallway m2", "rooms"], rows[:MAX_PRINTED_GROUP_COUNT])
    if len(groups) > 1:
        print("The groups have no matching overlap; record a trace that runs through both.")
    if scores:
        print_table(
            ["score", "value"], [(key, f"{value:.3f}") for key, value in scores.items() if value is not None]
        )
    print(escape_unprintable(f"Wrote plan.png, plan.svg, plan.geojson, plan.yaml and traces.csv to {output}"))


@app.command("odometry")
def measure_odometry(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A capture from the moving receiver.")],
    antenna_spacing_m: Annotated[float, typer.Option(help="Distance between adjacent antennas.")],
    imu: Annotated[Path | None, typer.Option(metavar="FILE", help="An IMU table or phone log.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The trace CSV to write.")] = None,
    imu_offset_s: Annotated[float | None, typer.Option(help="The IMU's time at the first packet.")] = None,
    rate_hz: RateHz = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Measure how far a line of antennas moved.

    \b
    Example:
      wavesight odometry cart.npz --antenna-spacing-m 0.028 --imu imu.csv -o trace.csv
    """
    from wavesight.mapping.odometry import odometry

    result = odometry(
        file, antenna_spacing_m=antenna_spacing_m, imu=imu, output=output, imu_offset_s=imu_offset_s,
        rate_hz=rate_hz, force=force,
    )  # fmt: skip
    summary = result.get_summary()
    if as_json:
        print_json(summary)
        return
    suffix = " (simulated)" if result.simulated else ""
    print(f"{result.distance_m:.2f} m in {summary['moving_s']:.1f} s of motion{suffix}")
    if result.guessed_s >= 0.5:
        print(f"Speed was interpolated over {result.guessed_s:.1f} s of lost packets or weak alignment.")
    if output is not None:
        print(escape_unprintable(f"Wrote {output}"))
