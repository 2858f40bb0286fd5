"""Options that several commands share, so that they are named and documented consistently."""

from typing import Annotated, Literal

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON only.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace existing files, even if this command did not write them.")
]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Random seed.")]
CarrierGhz = Annotated[
    float | None, typer.Option("--carrier-ghz", help="Carrier frequency, for files that do not state it.")
]
RateHz = Annotated[
    float | None, typer.Option("--rate-hz", help="Packets per second, for files with no usable clock.")
]
Chip = Annotated[
    Literal["4339", "43455c0", "4358", "4366c0"] | None,
    typer.Option("--chip", help="Nexmon: the chip, if packets name the wrong one."),
]


def convert_ghz_to_hz(carrier_ghz: float | None) -> float | None:
    """Convert ``--carrier-ghz`` to hertz; None stays None."""
    return None if carrier_ghz is None else carrier_ghz * 1e9
