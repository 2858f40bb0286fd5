"""`info`, `convert` and `plot`: inspect a capture, and export it for other tools."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wavesight.cli.app import app
from wavesight.cli.options import CarrierGhz, Chip, Force, Json, RateHz, convert_ghz_to_hz
from wavesight.cli.output import escape_unprintable, print_json, show_progress

if TYPE_CHECKING:
    from wavesight.io.summary import Summary

_MAX_PRINTED_LINK_COUNT = 20


File = Annotated[Path, typer.Argument(metavar="FILE", help="A capture of any format, compressed or not.")]
Link = Annotated[str, typer.Option("--link", help="A link's number or id from `info`; 0 is the busiest.")]
Raw = Annotated[bool, typer.Option("--raw", help="Keep every stored bin: nulls, pilots and invalid bins.")]
RssiGain = Annotated[bool, typer.Option("--rssi-gain", help="Scale each packet's power to its RSSI.")]
LegacyLtf = Annotated[bool, typer.Option("--legacy-ltf", help="ESP32: select the legacy training field.")]
SwapIq = Annotated[bool, typer.Option("--swap-iq", help="Exchange real and imaginary parts.")]


def _make_read_options(carrier_ghz: float | None, **others: Any) -> Any:
    return {"carrier_hz": convert_ghz_to_hz(carrier_ghz), **others}


@app.command()
def info(
    file: File, json: Json = False, carrier_ghz: CarrierGhz = None, rate_hz: RateHz = None, chip: Chip = None
) -> None:
    """Show a capture's format, links and skipped records.

    \b
    Examples:
      wavesight info capture.csv
      wavesight info capture.pcap.gz --json
    """
    from wavesight.io import summary

    with show_progress(file.name) as on_progress:
        capture_summary = summary.info(
            file, on_progress=on_progress, **_make_read_options(carrier_ghz, rate_hz=rate_hz, chip=chip)
        )
    if json:
        print_json(capture_summary.to_dict())
    else:
        _print_summary(capture_summary)


@app.command()
def convert(
    file: File,
    output: Annotated[Path, typer.Option("--output", "-o", help="An .npz, .mat or .csv file.")],
    link: Link = "0",
    force: Force = False,
    json: Json = False,
    raw: Raw = False,
    rssi_gain: RssiGain = False,
    legacy_ltf: LegacyLtf = False,
    swap_iq: SwapIq = False,
    carrier_ghz: CarrierGhz = None,
    rate_hz: RateHz = None,
    chip: Chip = None,
) -> None:
    """Save one link of a capture as NumPy, MATLAB or CSV.

    \b
    Examples:
      wavesight convert walk.dat -o walk.npz --carrier-ghz 5.24
      wavesight convert capture.pcap -o second.mat --link 1 --rssi-gain
    """
    from wavesight.io import export

    flags = {"raw": raw, "rssi_gain": rssi_gain, "legacy_ltf": legacy_ltf, "swap_iq": swap_iq}
    options = _make_read_options(carrier_ghz, rate_hz=rate_hz, chip=chip, **flags)
    saved_link, others = export.convert(file, output, link=link, force=force, **options)
    if json:
        fields = {"link": saved_link.id, "packets": saved_link.packets, "simulated": saved_link.simulated}
        print_json({"output": str(output), **fields, "other_links": [other.id for other in others]})
        return
    kind = "simulated link" if saved_link.simulated else "link"
    print(escape_unprintable(f"Saved {saved_link.packets} packets of {kind} {saved_link.id} to {output}"))
    if others:
        unsaved_count = sum(other.packets for other in others)
        hint = "`info` lists them, --link selects one"
        print(f"Not saved: {unsaved_count} packets of {len(others)} more link(s); {hint}")


@app.command()
def plot(
    file: File,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .png, .svg or .pdf file. [default: FILE.png]")
    ] = None,
    link: Link = "0",
    force: Force = False,
    json: Json = False,
    raw: Raw = False,
    rssi_gain: RssiGain = False,
    legacy_ltf: LegacyLtf = False,
    rate_hz: RateHz = None,
    chip: Chip = None,
) -> None:
    """Plot an overview of one link of a capture.

    It shows amplitude over time, the mean spectrum, the signal level and the packet rate.

    \b
    Examples:
      wavesight plot capture.csv
      wavesight plot capture.pcap -o bins.svg --raw
    """
    from wavesight.report import capture_plot

    output = output or Path(f"{file.name}.png")
    options = _make_read_options(
        None, raw=raw, rssi_gain=rssi_gain, legacy_ltf=legacy_ltf, rate_hz=rate_hz, chip=chip
    )
    plotted_link = capture_plot.plot(file, output, link=link, force=force, **options)
    if json:
        print_json({"output": str(output), "link": plotted_link.id, "simulated": plotted_link.simulated})
    else:
        print(escape_unprintable(f"Drew link {plotted_link.id} to {output}"))


def _print_summary(summary: Summary) -> None:
    label = ", simulated" if any(link.simulated for link in summary.links) else ""
    print(
        escape_unprintable(
            f"{summary.file}: {summary.format}{label}, {summary.packets} packets, {summary.duration_s:.2f} s"
        )
    )
    printed_links = summary.links[:_MAX_PRINTED_LINK_COUNT]
    # A table fitted to the terminal would truncate the ids that --link needs.
    format_row = "{:>2} {:>8} {:>7} {:>9} {:>6} {:>4}  {}".format
    print(format_row("#", "packets", "Hz", "shape", "GHz", "dBm", "link"))
    for index, link in enumerate(printed_links):
        rate = f"{link.rate_hz:.1f}" if link.rate_hz else "-"
        carrier = f"{link.carrier_hz / 1e9:.3f}" if link.carrier_hz else "-"
        rssi = f"{link.rssi_dbm:.0f}" if link.rssi_dbm else "-"
        shape = "x".join(map(str, link.shape))
        print(format_row(index, link.packets, rate, shape, carrier, rssi, escape_unprintable(link.id)))
    if len(summary.links) > len(printed_links):
        print(f"and {len(summary.links) - len(printed_links)} links with fewer packets; --json lists all")
    for title, counts in (("Skipped", summary.skipped), ("Repaired", summary.repairs)):
        if counts:
            print(f"{title}: " + "; ".join(f"{reason}: {count}" for reason, count in counts.items()))
    for note in dict.fromkeys(note for link in printed_links for note in link.notes):
        print(escape_unprintable(f"Note: {note}"))
