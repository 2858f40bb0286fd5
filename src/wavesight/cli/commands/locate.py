"""`locate`, `coverage`, `train position` and `simulate site`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from wavesight.cli.app import app, train
from wavesight.cli.commands.simulate import simulate
from wavesight.cli.options import Force, Json, Seed
from wavesight.cli.output import escape_unprintable, print_error, print_json, print_table, show_progress
from wavesight.core.errors import InputError

SiteFile = Annotated[Path, typer.Argument(metavar="SITE.toml", help="Radios, walls and zones, in meters.")]
Empty = Annotated[Path | None, typer.Option("--empty", help="Empty-room RSSI, 20 s or more.")]
MAX_PRINTED_EVENT_COUNT = 40


@app.command("locate")
def locate_person(
    site: SiteFile,
    rssi: Annotated[
        Path, typer.Argument(metavar="RSSI.csv", help="time_s, tx, rx, rssi_dbm and optionally channel.")
    ],
    empty: Empty = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The track to write, as CSV.")] = None,
    method: Annotated[
        str, typer.Option("--method", help="adaptive, or transfer (variance only).")
    ] = "adaptive",
    model: Annotated[Path | None, typer.Option("--model", help="A directory from `train position`.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Causal estimates, as in `monitor`.")] = False,
    figure_path: Annotated[
        Path | None, typer.Option("--picture", help="Plot the track: .png, .svg, .pdf.")
    ] = None,
    animation: Annotated[
        Path | None, typer.Option("--animation", help="Animate the track: .gif, .webp.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Track a person from the RSSI between fixed radios.

    \b
    Examples:
      wavesight locate site.toml rssi.csv --empty empty.csv -o track.csv
      wavesight locate site.toml rssi.csv --picture track.png --animation track.gif
    """
    import numpy as np

    from wavesight.core.outputs import FIGURE_FORMATS, get_output_format, guard_outputs
    from wavesight.positioning.track import locate

    if figure_path or animation:
        from wavesight.report import track_plot

        get_output_format(figure_path or "none.png", FIGURE_FORMATS)
        get_output_format(animation or "none.gif", track_plot.ANIMATION_FORMATS)
    with guard_outputs("locate", [output, figure_path, animation], inputs=[site, rssi, empty], force=force):
        track = locate(site, rssi, empty, method=method.lower(), model=model, smooth=not live)
        for notice in track.notices:
            print_error(notice)
        if output:
            track.save(output)
        if figure_path:
            track_plot.plot_track(track, figure_path)
        if animation:
            track_plot.animate_track(track, animation)
    present = np.isfinite(track.x_m)
    uncertainty_m = round(float(np.median(track.uncertainty_m[present])), 2) if present.any() else None
    if as_json:
        counts = {"frames": len(present), "positions": int(present.sum())}
        summary = {"simulated": track.simulated, **counts, "median_uncertainty_m": uncertainty_m}
        print_json(summary | {"events": list(map(asdict, track.events)), "notices": track.notices})
        return
    result = f"somebody in {present.mean():.0%}, to about {uncertainty_m} m" if present.any() else "nobody"
    span = f"{len(present)} {'simulated ' * track.simulated}frames in {np.ptp(track.time_s):.0f} s"
    suffix = f"Wrote {escape_unprintable(output)}" if output else "Add -o TRACK.csv to save the track."
    print(f"{span}: {result}. {suffix}")
    rows = [
        (f"{event.time_s:.1f}", event.type, event.zone, round(event.duration_s, 1) or None)
        for index, event in enumerate(track.events)
        if index < MAX_PRINTED_EVENT_COUNT or event.type == "zone_alert"
    ]
    if rows:
        print_table(("time_s", "event", "zone", "duration_s"), rows)
    if len(rows) < len(track.events):
        print(f"--json lists all {len(track.events)} events.")


@app.command("coverage")
def map_coverage(
    site: SiteFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The figure: .png, .svg or .pdf.")],
    empty: Empty = None,
    access_point: Annotated[
        str | None, typer.Option("--access-point", help="Plan with this radio's links only, not all pairs.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Plot the areas that a site's links cover.

    \b
    Examples:
      wavesight coverage site.toml --empty empty.csv -o coverage.png
      wavesight coverage site.toml --access-point router -o plan.png
    """
    from wavesight.core.outputs import guard_outputs
    from wavesight.positioning.coverage import coverage
    from wavesight.report.track_plot import plot_coverage

    with guard_outputs("coverage", [output], inputs=[site, empty], force=force):
        result = coverage(site, empty, access_point=access_point)
        for notice in result.notices:
            print_error(notice)
        plot_coverage(result, output)
    if as_json:
        print_json(
            {"simulated": result.simulated, "links": len(result.links), "blind_share": result.blind_share}
        )
    else:
        links = f"{len(result.links)} {'simulated ' * result.simulated}links"
        print(f"{links} are expected to be blind on {result.blind_share:.0%} of the floor.", end=" ")
        print(f"Wrote {escape_unprintable(output)}")


@train.command("position")
def train_position_model(
    data: Annotated[
        Path, typer.Argument(help="Directories with site.toml, rssi.csv, truth.csv and empty.csv.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model directory to write.")],
    arch: Annotated[str, typer.Option("--arch", help="Only two-gaussian.")] = "two-gaussian",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fit source models for locate to labeled walks.

    \b
    Examples:
      wavesight train position sites/ -o library
    """
    from wavesight.training.position import ARCHITECTURE, train_position

    if arch.lower() != ARCHITECTURE:
        raise InputError(f"--arch must be {ARCHITECTURE}, got {arch!r}")
    with show_progress("Fitting") as on_progress:
        card = train_position(data, output, force=force, on_progress=on_progress).card
    for notice in card.training["notices"]:
        print_error(notice)
    if as_json:
        print_json({"model": str(output), **asdict(card)})
    else:
        sites = f"{len(card.training['sites'])} {'simulated ' * card.simulated}site(s)"
        segment_count = card.training["sub_segments"]
        print(f"Fitted {segment_count} sub-segments from {sites}. Wrote {escape_unprintable(output)}")


@simulate.command("site")
def write_simulated_site(
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    size_m: Annotated[tuple[float, float], typer.Option("--size-m", help="Width and depth.")] = (7.9, 10.4),
    duration_s: Annotated[float, typer.Option("--duration-s", help="Length of the walk.")] = 120.0,
    receivers: Annotated[int, typer.Option("--receivers", help="Radios besides the access point.")] = 10,
    mesh: Annotated[bool, typer.Option("--mesh", help="Every pair of radios is a link.")] = False,
    channels: Annotated[int, typer.Option("--channels", help="Channels in the 2.4 GHz band.")] = 1,
    rate_hz: Annotated[float, typer.Option("--rate-hz", help="Sweeps of all links per second.")] = 10.0,
    speed_mps: Annotated[float, typer.Option("--speed-mps", help="Typical walking speed.")] = 0.9,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Simulate a floor with radios and a walker, for locate.

    \b
    Examples:
      wavesight simulate site -o home
      wavesight simulate site -o office --size-m 12 16 --mesh --channels 4 --rate-hz 2
    """
    from wavesight.simulation.site import simulate_site

    radios = {"receivers": receivers, "channels": channels}
    simulated = simulate_site(
        size_m, duration_s=duration_s, mesh=mesh, rate_hz=rate_hz, speed_mps=speed_mps, seed=seed, **radios
    )
    simulated.save(output, force=force)
    if as_json:
        print_json({"simulated": True, "folder": str(output), "samples": len(simulated.rssi["time_s"])})
    else:
        print(f"Wrote simulated site.toml, rssi.csv, empty.csv and truth.csv to {escape_unprintable(output)}")
