import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavesight.core.errors import InputError
from wavesight.core.tables import read_table, write_table


def parse_table(text, required=("time_s", "name"), encoding="utf-8"):
    return read_table(io.BytesIO(text.encode(encoding)), required=required)


@pytest.mark.parametrize(
    "text",
    [
        "time_s,name\n0.5,01\n1.25,Küche\n",
        "Time (s);Name\r\n0,5;01\r\n1,25;Küche",
        "My walk, day 2\n\n TIME_S \t name\n\n0.5\t 01 \n\t\n1.25\tKüche\n\n",
        'sep=,\nname,time s,\n01,"0,5",\nKüche,"1,25",\n',
        "time_s,name\r0.5,01,\r---,---\r# a note\rtime_s,name\r1.25,Küche,\r",
        "time_s,name\n0.5 s,01\n1.25s,Küche\n",
        "# time_s   name\n0.5   01\n1.25  Küche\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dialects_and_encodings_give_same_values(text, encoding):
    table = parse_table(text, encoding=encoding)
    assert table.parse_times_s("time_s").tolist() == [0.5, 1.25]
    assert table.get_text("name").tolist() == ["01", "Küche"]


@pytest.mark.parametrize(
    "first, second, start_s",
    [
        ("2024-01-31 12:00:00", "2024-01-31T12:00:01.5", 1706702400),
        ("2024-01-31T13:00:00+01:00", "2024-01-31T12:00:01.5Z", 1706702400),
        ("31/01/2024 12:00:00", "31/01/2024 12:00:01,5", 1706702400),
        ("1/31/2024 12:00:00", "1/31/2024 12:00:01.5", 1706702400),
        ("31 Jan 2024 12:00:00", "31 Jan 2024 12:00:01.5", 1706702400),
        ("23:59:59", "00:00:00.5", 86399),
    ],
)
def test_date_formats_parse_to_seconds(first, second, start_s):
    table = parse_table(f"time_s;name\n{first};a\n{second};b\n")
    assert table.parse_times_s("time_s").tolist() == [start_s, start_s + 1.5]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "empty"),
        ("time_s,name\n\n", "no rows"),
        ("time,name\n1,a\n", "no column time_s"),
        ("time_s,name,Name\n1,a,b\n", "two columns named name"),
        ("title\ntime_s,name\n1,a\n\n2x,b\n", "line 5: time_s '2x' is not a number"),
        ("time_s,name\n1,a\n,b\n", "line 3: time_s '' is not a finite"),
        ("time_s,name\n1,a\ninf,b\n", "line 3"),
        ("time_s,name\n500 ms,a\n", "'500 ms' is not a number"),
        ('time_s,name\n999,a\n"1,234",b\n', "line 3: time_s '1,234' is ambiguous"),
        ("time_s;name\n1.234;0,5\n", "line 2: time_s '1.234' is ambiguous"),
        ("time_s,name\n0,5,a\n", "line 2: more cells"),
        ("time_s,name\n0,5,a,b,c\n", "line 2: too many cells"),
        ("time_s,name\n1,a\n0,5,a,b,c\n", "line 3: too many cells"),
        ("time_s,name\n45322.5,a\n45322.5000115741,b\n", "serial date"),
        ("time_s,name\n01/02/2024 12:00:00,a\n", "day first or month first"),
        ("time_s,name\n2024-01-02 12:00:00,a\nlater,b\n", "line 3: time_s 'later' is not a time"),
    ],
)
def test_invalid_table_error_names_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_table(text).parse_times_s("time_s")


def test_gzip_table_with_alternative_and_user_defined_columns(tmp_path):
    path = tmp_path / "trace.csv.gz"
    path.write_bytes(gzip.compress(b"Heading (rad),RSSI_dBm: Hall-AP\n1,\n2,\xe2\x88\x9250\n"))
    table = read_table(path, required=[("yaw_rate_rad_s", "heading_rad")])
    assert table.columns == ["heading_rad", "rssi_dbm:Hall-AP"]
    np.testing.assert_array_equal(table.parse_numbers("rssi_dbm:Hall-AP", blank_ok=True), [np.nan, -50])


def test_written_text_is_escaped_for_spreadsheets(tmp_path):
    path = tmp_path / "out.csv"
    write_table(path, {"=name": ["=1+1", "a\r@b", None], "x_m": [-1.5, np.nan, 2]}, title="simulated")
    assert path.read_bytes() == b"# simulated\n'=name,x_m\n'=1+1,-1.5\n\"a\n@b\",\n,2.0\n"


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=20))
def test_numbers_round_trip(tmp_path, values):
    write_table(tmp_path / "out.csv", {"x_m": values})
    numbers = read_table(tmp_path / "out.csv", required=["x_m"]).parse_numbers("x_m")
    np.testing.assert_allclose(numbers, values, rtol=0, atol=1e-6)
