"""`wavesight simulate`: scenes with ground truth. Other command modules add their own scenes to the group."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavesight.cli.app import app
from wavesight.cli.options import Force, Json, Seed, convert_ghz_to_hz
from wavesight.cli.output import escape_unprintable, print_json, print_table, show_progress

if TYPE_CHECKING:
    from wavesight.simulation.scene import Scene

simulate = typer.Typer(
    help="Write simulated scenes with their ground truth.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(simulate, name="simulate")

Output = Annotated[Path, typer.Option("--output", "-o", help="The capture to write: .npz, .mat or .csv.")]
Chip = Annotated[str, typer.Option("--chip", help="esp32, intel5300 or router.")]
RateHz = Annotated[float | None, typer.Option("--rate-hz", help="Packet rate; the chip's by default.")]
CarrierGhz = Annotated[float | None, typer.Option("--carrier-ghz", help="Carrier; the chip's by default.")]
DurationS = Annotated[float, typer.Option("--duration-s", help="Length of a capture.")]

SCENES = {
    "empty": "An empty room.",
    "walk": "A person walking.",
    "run": "A person running.",
    "sneak": "A person sneaking.",
    "crawl": "A person crawling.",
    "in-place": "A person moving on the spot.",
    "still": "A person who only breathes.",
    "cat": "A cat.",
    "dog": "A small or medium dog.",
    "large-dog": "A large dog.",
    "robot": "A robot vacuum.",
    "fan": "A fixed fan.",
    "oscillating-fan": "A fan that sweeps.",
    "ceiling-fan": "A ceiling fan.",
}


@simulate.command("home")
def write_home(
    output: Output,
    chip: Chip = "router",
    rate_hz: RateHz = None,
    carrier_ghz: CarrierGhz = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """A home: a fan, the robot, the dog, then an intruder.

    \b
    Example:
      wavesight simulate home -o home.npz
    """
    from wavesight.simulation.files import make_chip_radio, make_named_scene

    radio = make_chip_radio(chip, rate_hz=rate_hz, carrier_hz=convert_ghz_to_hz(carrier_ghz))
    _write_scene(make_named_scene("home", radio=radio, seed=seed), output, force, as_json)


def write_named_scene(
    context: typer.Context,
    output: Output,
    additional_kinds: Annotated[
        list[str] | None, typer.Option("--with", help="Another mover; may be repeated.")
    ] = None,
    duration_s: DurationS = 20.0,
    speed_mps: Annotated[
        float | None,
        typer.Option("--speed-mps", help="Move on a circle at this speed, not on a random route."),
    ] = None,
    chip: Chip = "esp32",
    rate_hz: RateHz = None,
    carrier_ghz: CarrierGhz = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write the scene that the subcommand names, with any additional movers."""
    from wavesight.simulation.files import make_chip_radio, make_named_scene

    kinds = [str(kind) for kind in [context.info_name, *(additional_kinds or [])] if kind != "empty"]
    name = "+".join(kinds) or "empty"
    radio = make_chip_radio(chip, rate_hz=rate_hz, carrier_hz=convert_ghz_to_hz(carrier_ghz))
    scene = make_named_scene(name, radio=radio, duration_s=duration_s, speed_mps=speed_mps, seed=seed)
    _write_scene(scene, output, force, as_json)


for scene_name, description in SCENES.items():
    example = f"wavesight simulate {scene_name} -o {scene_name}.npz --duration-s 30"
    simulate.command(scene_name, help=f"{description}\n\n\b\nExample:\n  {example}")(write_named_scene)


@simulate.command("dataset")
def write_dataset(
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    sites: Annotated[int, typer.Option("--sites", min=1, help="Rooms, each with its own subjects.")] = 4,
    captures: Annotated[int, typer.Option("--captures", min=1, help="Captures per site and label.")] = 2,
    duration_s: DurationS = 10.0,
    chip: Annotated[str, typer.Option("--chip", help="esp32, intel5300, router or mixed.")] = "esp32",
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Labeled people, pets, robots and fans.

    They are laid out as SITE/LABEL/FILE, for train, evaluate and teach.

    \b
    Example:
      wavesight simulate dataset -o captures --sites 6
    """
    from wavesight.simulation.files import make_chip_radio, simulate_dataset

    radio = None if chip.lower() == "mixed" else make_chip_radio(chip)
    with show_progress("Simulating") as on_progress:
        files = simulate_dataset(
            output,
            sites=sites,
            captures=captures,
            duration_s=duration_s,
            radio=radio,
            seed=seed,
            force=force,
            on_progress=on_progress,
        )
    if as_json:
        print_json({"simulated": True, "folder": str(output), "files": list(map(str, files))})
    else:
        print(f"Wrote {len(files)} simulated captures to {escape_unprintable(output)}")


@simulate.command("building")
def write_building(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")],
    layout: Annotated[str, typer.Option(help="office, home or court.")] = "office",
    traces: Annotated[int, typer.Option(help="Number of robot runs.")] = 61,
    access_points: Annotated[int, typer.Option(help="Number of access points.")] = 1,
    blocks: Annotated[int, typer.Option(help="Repeat the layout, for a larger floor.")] = 1,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Robot traces of a floor, for `map`, with its true plan.

    \b
    Example:
      wavesight simulate building -o office --traces 30
    """
    from wavesight.simulation.building import simulate_building

    simulate_building(
        output,
        layout=layout,
        traces=traces,
        access_points=access_points,
        blocks=blocks,
        seed=seed,
        force=force,
    )
    if as_json:
        print_json({"simulated": True, "traces": str(output / "traces"), "truth": str(output / "truth")})
    else:
        message = (
            f"Wrote {traces} simulated traces to {output / 'traces'} and the truth to {output / 'truth'}"
        )
        print(escape_unprintable(message))


@simulate.command("array")
def write_array(
    output: Output,
    imu: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the IMU's table.")] = None,
    distance_m: Annotated[float, typer.Option(help="Length of the run.")] = 10.0,
    antenna_spacing_m: Annotated[float, typer.Option(help="Distance between adjacent antennas.")] = 0.028,
    stops: Annotated[int, typer.Option(help="Number of stops.")] = 2,
    loss: Annotated[float, typer.Option(help="Fraction of packets lost.")] = 0.1,
    rate_hz: Annotated[float, typer.Option(help="Packet rate.")] = 200.0,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """A cart with a linear antenna array, for `odometry`.

    \b
    Example:
      wavesight simulate array -o cart.npz --imu imu.csv
    """
    from wavesight.simulation.array import simulate_array

    simulate_array(
        output, imu=imu, distance_m=distance_m, antenna_spacing_m=antenna_spacing_m, stops=stops, loss=loss,
        rate_hz=rate_hz, seed=seed, force=force,
    )  # fmt: skip
    if as_json:
        print_json({"simulated": True, "distance_m": distance_m, "antenna_spacing_m": antenna_spacing_m})
    else:
        message = (
            f"Wrote {output}: a simulated run of {distance_m:g} m, antennas {antenna_spacing_m:g} m apart"
        )
        print(escape_unprintable(message))


def _write_scene(scene: Scene, output: Path, force: bool, as_json: bool) -> None:
    from wavesight.simulation import files

    simulation = files.simulate(scene, output, force=force)
    header = ("label", "kind", "start_s", "end_s", "distance_m")
    rows = [
        (*(getattr(track.mover, key) for key in header[:-1]), round(track.distance_m, 1))
        for track in simulation.tracks
    ]
    packet_count, truth = len(simulation.recording), str(files.get_truth_path(output))
    if as_json:
        movers = [dict(zip(header, row, strict=True)) for row in rows]
        print_json(
            {
                "simulated": True,
                "file": str(output),
                "truth": truth,
                "packets": packet_count,
                "movers": movers,
            }
        )
        return
    message = f"Wrote {packet_count} simulated packets to {output}, and the ground truth to {truth}"
    print(escape_unprintable(message))
    if rows:
        print_table(header, rows)
