import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavesight.core.errors import InputError
from wavesight.io.transports.address import Address, parse_address
from wavesight.service.config.fields import Section
from wavesight.service.config.loader import load_settings
from wavesight.service.config.names import make_slug

HOME_TOML = """
version = 1
name = "Höme"
[links.door]
source = "serial:/dev/ttyUSB0"
zone = "Hall"
[links.sofa]
source = "udp://127.0.0.1:5005"
id = "node-2"
[links.film]
source = "replay:walk.npz"
zone = "hall"
[zones.HALL]
watch_when_home = false
[alarm]
exit_delay_s = 30
"""
UDP_TOML = 'sources = ["udp://127.0.0.1:5005"]\n'


@pytest.fixture
def load_toml(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "home.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "home.toml")

    return load


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("serial:/dev/ttyUSB0", Address("serial", "/dev/ttyUSB0")),
        ("Serial:COM3?baud=115200", Address("serial", "COM3", baud=115200)),
        ("serial:///dev/ttyACM0@921600", Address("serial", "/dev/ttyACM0", baud=921600)),
        ("udp://0.0.0.0:5500/", Address("udp", "0.0.0.0", 5500)),
        (r"replay:C:\data\why?.csv", Address("replay", r"C:\data\why?.csv")),
        (
            "feitcsi://localhost?frequency=5180",
            Address("feitcsi", "localhost", 8008, command="feitcsi --mode measure --frequency 5180"),
        ),
    ],
)
def test_source_text_parses_to_an_address(text, address):
    assert parse_address(text) == address


@given(st.sampled_from(["", "serial:", "udp://", "feitcsi://localhost?"]), st.text(max_size=20))
def test_any_source_text_parses_or_raises_input_error(prefix, rest):
    try:
        assert parse_address(prefix + rest).target
    except InputError as error:
        assert "source" in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_load_with_windows_encodings_and_line_endings(load_toml, tmp_path, encoding):
    settings = load_toml(HOME_TOML.replace("\n", "\r\n"), encoding)
    assert settings.name == "Höme"
    assert settings.zone_names == ["Hall", "sofa"]
    assert (settings.get_zone_name("film"), settings.get_zone_settings("Hall").watch_when_home) == (
        "Hall",
        False,
    )
    assert settings.get_link_source("film").target == str(tmp_path / "walk.npz")
    assert (settings.alarm.exit_delay_s, settings.alarm.entry_delay_s) == (30, 60)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no source is given"),
        ('sources = "/dev/ttyUSB0"', "did you mean serial:/dev/ttyUSB0"),
        ('sources = ["udp://127.0.0.1"]', "needs a host and a port"),
        ('sources = ["feitcsi://localhost?output-file=x"]', "accepts the options"),
        (UDP_TOML + "version = 2", "later release"),
        (
            UDP_TOML + "[alarm]\nexit_delay = 3",
            r"alarm.exit_delay is not a setting \(did you mean exit_delay_s",
        ),
        (UDP_TOML + "[alarm]\nexit_delay_s = -1", "alarm.exit_delay_s: must be greater than or equal to 0"),
        (UDP_TOML + "[alarm]\nsenders = []", "move it above the first"),
        (UDP_TOML + "exit_delay_s = 3", r"move it under \[alarm\]"),
        (UDP_TOML + "[links.a]\nwatch_when_home = false", r"move it under \[zones.NAME\]"),
        ('source = "serial:COM3"', "did you mean sources"),
        (UDP_TOML + "[alarm]\nEXIT_DELAY_S = 3", "did you mean exit_delay_s"),
        (UDP_TOML + "[links.a]\n[zones.b]", "zones.b has no link; the links are in a"),
        (UDP_TOML + "[links.a]\n[links.b]", "are the same link"),
        (UDP_TOML + "[links.a]\n[zones.a]\n[zones.A]", "merge them"),
        (UDP_TOML + "[[links]]", r"written \[links.NAME\]"),
        (UDP_TOML + '[links.a]\ntx = "x"', "give both or neither"),
        (UDP_TOML + f'[mqtt]\nhost = "{"a" * 60}:1883"', "no scheme, login or port"),
        (UDP_TOML + "[mqtt]\nport = 1883", "mqtt.host is missing"),
        (UDP_TOML + '[dashboard]\nhost = "0.0.0.0"', "needs a login"),
        (UDP_TOML + '[dashboard]\nnames = ["proxy.test"]', "needs a login"),
        (UDP_TOML + "name = “home”", "straight quotes"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="nested"),
        pytest.param("#" * 2_000_000, "larger than the limit", id="huge"),
    ],
)
def test_invalid_settings_raise_an_error_that_names_the_cause(load_toml, text, message):
    with pytest.raises(InputError, match=message):
        load_toml(text)


@pytest.mark.parametrize(
    "text",
    [
        '[alarm]\npin = "hunter2"',
        '[alarm]\npin_hash = "hunter2"',
        '[dashboard]\npassword = "hunter2"',
        '[mqtt]\nhost = "mqtt://me:hunter2@localhost"',
        '[mqtt]\nhost = "localhost"\npassword = "hunter2"',
        '[mqtt]\nhost = "localhost"\npassword = hunter2',
        '[mqtt]\nhost = "localhost"\nusername = "me"\npassword = ["hunter2"]',
        '[webhook]\nurl = "ftp://localhost/hunter2"',
        '[webhook]\nurl = "http://localhost:hunter2/"',
    ],
)
def test_error_messages_omit_secrets(load_toml, text):
    with pytest.raises(InputError) as raised:
        load_toml(UDP_TOML + text)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None


def test_repr_omits_secrets(load_toml):
    text = '[mqtt]\nhost = "localhost"\nusername = "me"\npassword = "hunter2"\nport = 8883\n'
    settings = load_toml(UDP_TOML + text + '[webhook]\nurl = "http://localhost/hunter2"')
    assert "hunter2" not in repr(settings)
    assert settings.mqtt.uses_tls


@given(st.text(max_size=30))
def test_slug_is_safe_in_topics_and_paths(name):
    assert set(make_slug(name)) <= set("abcdefghijklmnopqrstuvwxyz0123456789_")


def test_settings_file_given_as_a_source_suggests_the_config_option():
    with pytest.raises(InputError, match=r"did you mean --config home\.toml"):
        load_settings(sources=["home.toml"])


def load_zones(names, **overrides):
    links = {f"link{index}": {"id": f"node-{index}", "zone": name} for index, name in enumerate(names)}
    return load_settings(sources=["udp://127.0.0.1:5005"], links=links, **overrides)


@given(st.lists(st.from_regex(r"[ab1][ab1+#_-]{0,3}", fullmatch=True), min_size=1, unique=True))
def test_different_zone_names_get_different_slugs_in_any_order(names):
    settings = load_zones(names)
    assert settings.zone_names == names
    assert len({settings.zone_slugs[name] for name in names}) == len(names)
    assert settings.zone_slugs == load_zones(names[::-1]).zone_slugs


def test_zone_without_a_collision_keeps_its_released_slug():
    slugs = load_zones(["Floor 1", "Floor -1", "Living room", "Küche"]).zone_slugs
    assert (slugs["Living room"], slugs["Küche"], slugs["home"]) == ("living_room", "kufcche", "home")


def test_zone_table_may_use_a_bare_key_but_never_matches_another_zone():
    settings = load_zones(["Living room"], zones={"living_room": {"entry_delay": False}})
    assert not settings.get_zone_settings("Living room").entry_delay
    with pytest.raises(InputError, match="has no link"):
        load_zones(["Floor 1"], zones={"Floor -1": {"watch_when_home": False}})


@pytest.mark.parametrize("model", Section.__subclasses__(), ids=lambda model: model.__name__)
def test_every_field_has_a_title_and_a_description(model):
    assert all(field.title and field.description for field in model.model_fields.values())
