"""`wavesight doctor`: what a link can and cannot sense, and what to change."""

from typing import TYPE_CHECKING, Annotated

import typer

from wavesight.cli.app import app
from wavesight.cli.options import CarrierGhz, Json, RateHz
from wavesight.cli.output import escape_unprintable, print_json, show_progress

if TYPE_CHECKING:
    from wavesight.service.tools.doctor import Finding, LinkReport

_MAX_PRINTED_LINK_COUNT = 8


@app.command()
def doctor(
    source: Annotated[str, typer.Argument(help="serial:PORT, udp://HOST:PORT, feitcsi://HOST or a file.")],
    duration_s: Annotated[
        float | None, typer.Option("--duration-s", help="How long to listen: 10 s, or all of a file.")
    ] = None,
    carrier_ghz: CarrierGhz = None,
    rate_hz: RateHz = None,
    as_json: Json = False,
) -> None:
    """Say what a link can sense, and what to change.

    \b
    Examples:
      wavesight doctor serial:/dev/ttyUSB0
      wavesight doctor udp://0.0.0.0:5001 --carrier-ghz 2.437 --json
    """
    from wavesight.service.tools import doctor as diagnosis

    with show_progress("Listening") as on_progress:
        report = diagnosis.doctor(
            source, duration_s=duration_s, carrier_ghz=carrier_ghz, rate_hz=rate_hz, on_progress=on_progress
        )
    if as_json:
        print_json(report)
        return
    lines = [f"{report['source']}: {report['packets']} packets in {report['listened_s']:g} s"]
    if serial := report["serial"]:
        lines.append(f"  {serial['baud']} baud, {serial['busy_share']:.0%} busy")
    lines += _format_findings(report["findings"])
    for link in report["links"][:_MAX_PRINTED_LINK_COUNT]:
        lines += ["", *_format_link(link)]
    if len(report["links"]) > _MAX_PRINTED_LINK_COUNT:
        lines += [
            "",
            f"{len(report['links']) - _MAX_PRINTED_LINK_COUNT} links with fewer packets are listed by --json",
        ]
    print("\n".join(map(escape_unprintable, lines)))


def _format_link(link: LinkReport) -> list[str]:
    statistics = [
        f"{link['rate_hz']:.0f} packets a second",
        f"longest gap {link['longest_gap_s']:.2f} s",
        "no RSSI" if link["rssi_dbm"] is None else f"{link['rssi_dbm']:.0f} dBm",
        *([] if link["motion_share"] is None else [f"motion {link['motion_share']:.0%} of the time"]),
    ]
    lines = [f"Link {link['id']}" + " (simulated)" * link["simulated"], f"  {', '.join(statistics)}"]
    for title, is_supported in (("Can sense", True), ("Cannot sense", False)):
        names = [
            name.replace("_", " ") for name, supported in link["can"].items() if supported == is_supported
        ]
        if is_supported and link["can"]["speed"]:
            names[names.index("speed")] = f"speed up to {link['highest_speed_mps']:g} m/s"
        lines += [f"  {title}: {', '.join(names)}"] if names else []
    if not (link["findings"] or link["notes"]):
        lines.append("  Nothing to change")
    notes = [note for note in link["notes"] if not any(item["problem"] in note for item in link["findings"])]
    return [*lines, *(f"  Note: {note}" for note in notes), *_format_findings(link["findings"])]


def _format_findings(findings: list[Finding]) -> list[str]:
    return [
        line
        for finding in findings
        for line in (f"  Problem: {finding['problem']}", f"      Fix: {finding['cure']}")
    ]
