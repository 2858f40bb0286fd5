"""Part files: the stored results of one capture, as gzipped JSON Lines.

Each link has a line with its summary, one line per block of windows, and an empty line.
"""

import gzip
import io
import json
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from wavesight.analysis.results import Result

type Row = dict[str, Any]


class SerializedResult(NamedTuple):
    """`Result.to_dict` with the windows apart, in blocks: those of a long capture would exhaust memory."""

    summary: Row
    window_blocks: Iterator[list[Row]]


def serialize_result(result: Result) -> SerializedResult:
    """Convert a result to JSON values, one block of windows at a time."""
    window_blocks = (
        [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        for columns in result.windows.iter_columns()
    )
    return SerializedResult(result.to_summary_dict(), window_blocks)


def encode_part(results: Iterable[Result]) -> bytes:
    """Return the content of a part file."""
    buffer = io.BytesIO()
    with gzip.open(buffer, "wt", compresslevel=1, encoding="ascii") as file:
        for summary, window_blocks in map(serialize_result, results):
            print(json.dumps(summary), file=file)
            file.writelines(f"{json.dumps(block)}\n" for block in window_blocks)
            print(file=file)
    return buffer.getvalue()


def read_part(path: Path) -> Iterator[SerializedResult]:
    """Yield each link of a part file. Its window blocks can be read only until the next link is requested."""
    with gzip.open(path, "rt", encoding="ascii") as file:
        for summary_line in file:
            block_lines = takewhile(bool, map(str.strip, file))
            yield SerializedResult(json.loads(summary_line), map(json.loads, block_lines))
            deque(block_lines, maxlen=0)
