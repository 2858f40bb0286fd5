"""The location and manifests of the real recordings."""

import csv
import os
from pathlib import Path

DATA_DIRECTORY = Path(
    os.environ.get("WAVESIGHT_DATA", Path(__file__).resolve().parents[3] / "shared" / "data")
)


def read_manifest(family):
    """The rows of a data family's MANIFEST.tsv."""
    with (DATA_DIRECTORY / family / "MANIFEST.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))
