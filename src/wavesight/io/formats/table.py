"""Tables and JSON records of CSI from users' own scripts; `wavesight.io.rows` infers their structure."""

import re
from collections.abc import Iterator

from wavesight.io.formats import esp32, ruview
from wavesight.io.input_file import InputFile
from wavesight.io.packets import Format, Packets, ReadContext

# A necessary condition, so that other files never load the scanner: a run of numbers, encoded bytes, or
# a documented column name.
_CANDIDATE_PATTERN = re.compile(
    rb"(?<!\d)(?:\d++(?:np\.\w+|\\n|[\Wej]){1,24}+){26}|[\w+/-]{64}|(?:[\da-f]{2}[ :]){26}"
    rb"|amp[_ ]?0|rx0[_ ]tx0|25\w{0,12}[\"'] *:"
)


def _matches_format(source: InputFile) -> bool:
    text = source.text
    if text[:4096].rstrip(b"\0").count(0) > 16 or not _CANDIDATE_PATTERN.search(text):
        return False
    if esp32.FORMAT.recognises(source) or ruview.FORMAT.recognises(source):
        return False
    from wavesight.io.rows.schema import Dialect, infer_schema

    return infer_schema(source, Dialect(FORMAT.name)) is not None


def _read_packets(source: InputFile, context: ReadContext) -> Iterator[Packets]:
    from wavesight.io.rows.decoder import read_rows
    from wavesight.io.rows.schema import Dialect

    return read_rows(source, context, Dialect(FORMAT.name)) or iter(())


FORMAT = Format("table", _matches_format, _read_packets)
