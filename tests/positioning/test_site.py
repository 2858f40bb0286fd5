import numpy as np
import pytest

from wavesight.core.errors import InputError
from wavesight.core.walls import compute_wall_crossings
from wavesight.positioning.site import Zone, load_site
from wavesight.positioning.zones import ZoneMonitor

NODES = '[nodes]\nHall = [0, 0]\n"01" = [4, 3.5]\n'


def parse_site_text(tmp_path, text):
    (tmp_path / "site.toml").write_text(text, encoding="utf-8")
    return load_site(tmp_path / "site.toml")


def test_site_file_loads_walls_zones_and_radio_names(tmp_path):
    zones = (
        "[zones]\nbed = [[0, 0], [1, 0], [0, 1]]\n[zones.safe]\ncorners = [[3, 3], [1, 2]]\nRestricted = true"
    )
    site = parse_site_text(tmp_path, f"walls = [[2, 0, 2, 3]]\n{NODES}{zones}")
    assert site.walls_m.tolist() == [[2, 0, 2, 3]]
    assert [(zone.name, zone.polygon.area, zone.restricted) for zone in site.zones] == [
        ("bed", 0.5, False),
        ("safe", 2.0, True),
    ]
    assert [site.find_radio_index(name) for name in ("hall", 1, "1.0", "10", "attic")] == [
        0,
        1,
        1,
        None,
        None,
    ]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "2 to 64 radios"),
        ("[nodes\n", "not valid TOML"),
        (NODES + "walls = [[0, 0, 1, 1]]", "move it above"),
        (NODES + "c = [1,5, 2,5]", r"node c must be \[x, y\]"),
        (NODES + "c = [nan, 1]", "node c"),
        (NODES + "c = [450, 1]", "use meters"),
        (NODES + "[zones.a]\ncorners = [[0, 0], [1, 1]]\nrestrictd = true", "unknown key 'restrictd'"),
        (NODES + "[zones]\na = [[0, 0], [1, 1], [1, 0], [0, 1]]", "crosses itself"),
        ("version = 2\n" + NODES, "upgrade"),
    ],
)
def test_invalid_site_file_raises_with_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_site_text(tmp_path, text)


def test_wall_crossing_fraction_is_nan_without_intersection():
    walls_m = np.array([[1, -1, 1, 1], [3, 1, 3, 2], [0, 1, 4, 1], [4, -1, 4, 1]], dtype=float)
    fractions = compute_wall_crossings(np.zeros(2), np.array([4.0, 0.0]), walls_m)
    np.testing.assert_array_equal(fractions, [0.25, np.nan, np.nan, np.nan])


def test_zone_hysteresis_suppresses_boundary_jitter():
    monitor = ZoneMonitor((Zone("safe", np.array([[0, 0], [2, 0], [2, 2], [0, 2]]), True, dwell_s=3),))
    xs_m = [3, 1.9, 3, 3, 1, 1, 2.2, 2.2, 1, 3, 3, 3]
    events = [event for time_s, x_m in enumerate(xs_m) for event in monitor.update_position(time_s, (x_m, 1))]
    assert [(event.type, event.time_s, event.duration_s) for event in events] == [
        ("zone_entry", 4, 0),
        ("zone_alert", 4, 0),
        ("zone_dwell", 7, 3),
        ("zone_exit", 9, 5),
    ]
