import gzip

import pytest

from wavesight.core.errors import InputError
from wavesight.core.text import decode_text, read_text, read_toml


@pytest.mark.parametrize("text", ["x_m\n0.0\n", "room,heading (°)\nKüche,-50\nSalle à manger,Größe\n"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_encoding_and_compression_are_detected_from_content(text, codec, compress, tmp_path):
    (path := tmp_path / "table.xz").write_bytes(compress(text.encode(codec)))
    assert read_text(path) == text


@pytest.mark.parametrize(
    ("name", "codec"),
    [("Кухня", "cp1251"), ("Ж1", "cp1251"), ("Зал", "cp866"), ("Κουζίνα", "cp1253"), ("厨房", "gbk")],
)
def test_other_code_page_is_rejected_with_line_number(name, codec):
    content = ("room,rssi_dbm\n" + "hall,-50\n" * 5000 + f"{name},-50\n").encode(codec)
    with pytest.raises(InputError, match=r"rooms.csv, line 5002: .* save the file as UTF-8"):
        decode_text(content, "rooms.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"1\n" * 999), "limit"),
        (gzip.compress(b"1\n")[:-6], "cannot be read"),
        ("text".encode("utf-16")[:-1], "save the file as UTF-8"),
    ],
)
def test_unreadable_file_raises_input_error(content, message, tmp_path):
    (path := tmp_path / "table").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_text(path, limit_bytes=1000)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = 1\rb = 2\r", {"a": 1, "b": 2}),
        ("a = 1\r\r\nb\xa0=\xa02\r\n", {"a": 1, "b": 2}),
        ('password = "a\xa0b"', {"password": "a\xa0b"}),
    ],
)
def test_toml_accepts_any_line_ending_and_no_break_spaces(text, expected, tmp_path):
    (path := tmp_path / "site.toml").write_bytes(text.encode())
    assert read_toml(path) == expected


@pytest.mark.parametrize("text", ["a = “b”", "a = " + "[" * 5000], ids=["curly quotes", "deep nesting"])
def test_invalid_toml_error_names_file(text, tmp_path):
    (path := tmp_path / "site.toml").write_bytes(text.encode())
    with pytest.raises(InputError, match=r"site.toml: not valid TOML"):
        read_toml(path)
