import csv
import json

from PIL import Image

from wavesight.positioning.coverage import coverage
from wavesight.positioning.site import Site
from wavesight.training.position_evaluation import evaluate_position


def test_simulate_locate_train_and_evaluate_commands_produce_outputs(cli, tmp_path):
    cli("simulate", "site", "-o", "home", "--duration-s", 50, "--rate-hz", 4, cwd=tmp_path)
    with (tmp_path / "home" / "site.toml").open("a", encoding="utf-8") as file:
        file.write('[zones."=$x^$"]\ncorners = [[0, 0], [8, 11]]\nrestricted = true\ndwell_s = 30\n')
    inputs = ["home/site.toml", "home/rssi.csv", "--empty", "home/empty.csv"]
    figure_options = ["--picture", "track.png", "--animation", "track.gif"]
    summary = json.loads(
        cli("locate", *inputs, "-o", "track.csv", *figure_options, "--json", cwd=tmp_path).stdout
    )
    assert summary["simulated"]
    event_types = [event["type"] for event in summary["events"] if event["zone"] == "=$x^$"]
    assert event_types == ["zone_entry", "zone_alert", "zone_dwell", "zone_exit"]
    with (tmp_path / "track.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["time_s", "x_m", "y_m", "uncertainty_m", "zone", "simulated"]
    assert len(rows) == summary["frames"] and 0 < float(rows[-1]["x_m"]) < 7.9
    with Image.open(tmp_path / "track.gif") as animation, Image.open(tmp_path / "track.png") as figure:
        assert animation.n_frames > 100 and figure.width > 400

    original_content = (tmp_path / "home" / "rssi.csv").read_bytes()
    result = cli("locate", *inputs, "-o", "home/rssi.csv", "--force", ok=False, cwd=tmp_path)
    assert "overwrite an input" in result.stderr
    assert (tmp_path / "home" / "rssi.csv").read_bytes() == original_content

    cli("train", "position", "home", "-o", "model", cwd=tmp_path)
    adaptive, transfer = evaluate_position(tmp_path / "model", tmp_path / "home")["splits"]
    assert adaptive["in_training"] and adaptive["mean_error_m"] < 1 and transfer["mean_error_m"] < 2.5


def test_coverage_is_zero_far_from_links_and_replacing_needs_force(cli, tmp_path):
    site = Site({"a": (0, 0), "b": (4, 0), "c": (0, 4)}, [[14, 0, 14, 14]])
    result = coverage(site, access_point="a")
    on_link, distant = result.link_counts[
        result.grid.find_cells(site.radios_m[1:] * [[0.5], [0]] + [[0], [13]])
    ]
    assert (len(result.links), on_link > 0, distant) == (2, True, 0)
    (tmp_path / "site.toml").write_text("[nodes]\na = [0, 0]\nb = [4, 0]\nc = [0, 4]", encoding="utf-8")
    (tmp_path / "c.svg").write_text("user content", encoding="utf-8")
    assert "--force" in cli("coverage", "site.toml", "-o", "c.svg", ok=False, cwd=tmp_path).stderr
    summary = json.loads(
        cli("coverage", "site.toml", "-o", "c.svg", "--force", "--json", cwd=tmp_path).stdout
    )
    assert summary["links"] == 3
    assert "blind" in (tmp_path / "c.svg").read_text(encoding="utf-8")


def test_swapped_site_and_rssi_arguments_raise(cli, tmp_path):
    (tmp_path / "rssi.csv").write_text("time_s,tx,rx,rssi_dbm\n" + "0,a,b,-50\n" * 200_000)
    assert "not a site file" in cli("locate", "rssi.csv", "site.toml", ok=False, cwd=tmp_path).stderr
