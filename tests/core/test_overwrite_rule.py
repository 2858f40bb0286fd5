"""Every command that writes files replaces only its own outputs, unless --force is given."""

from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import wavesight
from wavesight.cli.main import app
from wavesight.core.errors import WavesightError

SITE = "{inputs}/site/site.toml"
LOCATE = f"locate {SITE} {{inputs}}/site/rssi.csv --empty {{inputs}}/site/empty.csv"
ARRAY = "simulate array --distance-m 1 --stops 0"

# Command line, and one of the files that it writes.
CASES = [
    ("analyze {inputs}/walk.npz -o out", "out/events.csv"),
    ("analyze {inputs}/walk.npz --report out.html", "out.html"),
    ("convert {inputs}/walk.npz -o out.npz", "out.npz"),
    ("plot {inputs}/walk.npz -o out.png", "out.png"),
    ("history --state {inputs}/state -o out.csv", "out.csv"),
    ("backup --state {inputs}/state -o out.zip", "out.zip"),
    (f"{LOCATE} -o out.csv", "out.csv"),
    (f"coverage {SITE} -o out.png", "out.png"),
    ("odometry {inputs}/cart.npz --antenna-spacing-m 0.028 --imu {inputs}/imu.csv -o out.csv", "out.csv"),
    ("map {inputs}/building/traces -o out", "out/traces.csv"),
    ("simulate walk --duration-s 2 -o out.npz", "out.truth.json"),
    ("simulate dataset --sites 1 --captures 1 --duration-s 2 -o out", "out/captures.csv"),
    ("simulate building --traces 2 -o out", "out/truth/traces.csv"),
    ("simulate site --duration-s 5 -o out", "out/site.toml"),
    (f"{ARRAY} -o out.npz --imu imu.csv", "imu.csv"),
]
# These take too long to run to completion, so only the rejection is tested.
SLOW_CASES = [
    ("demo --report out.html", "out.html"),
    ("simulate home -o out.npz", "out.npz"),
    ("simulate activity -o out", "out/{first_activity_file}"),
    (f"{LOCATE} --picture out.png", "out.png"),
    (f"{LOCATE} --animation out.gif", "out.gif"),
    ("teach {inputs}/dataset -o out", "out/arrays.npz"),
    ("train source {inputs}/dataset -o out", "out/arrays.npz"),
    ("train intrusion {inputs}/dataset -o out", "out/model.onnx"),
    ("train position {inputs}/site -o out", "out/arrays.npz"),
    ("train activity {inputs}/activities -o out", "out/model.onnx"),
    ("compress {model} {inputs}/dataset -o out", "out/model.onnx"),
    ("compress {model} {inputs}/dataset -o out --report out.html", "out.html"),
]


def run_command(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def placeholders(tmp_path_factory, cli):
    inputs = tmp_path_factory.mktemp("inputs")
    for line in (
        "simulate walk --duration-s 3 -o {0}/walk.npz",
        "simulate site --duration-s 5 -o {0}/site",
        "simulate building --traces 4 -o {0}/building",
        "simulate dataset --sites 1 --captures 1 --duration-s 2 -o {0}/dataset",
        "simulate activity --repetitions 1 -o {0}/activities",
        ARRAY + " -o {0}/cart.npz --imu {0}/imu.csv",
    ):
        run_command(line.format(inputs))
    # In a subprocess, because the command installs signal handlers.
    cli("monitor", f"replay:{inputs}/walk.npz", "--speed=inf", "--no-dashboard", "--state", inputs / "state")

    return {
        "inputs": inputs,
        "first_activity_file": min(inputs.glob("activities/**/*.npz")).relative_to(inputs / "activities"),
        "model": Path(wavesight.__file__).parent / "models" / "intrusion",
    }


@pytest.mark.parametrize("case", CASES + SLOW_CASES, ids=lambda case: case[0])
def test_command_replaces_user_file_only_with_force(case, placeholders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line, path = case[0].format(**placeholders), Path(case[1].format(**placeholders))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"user data")
    with pytest.raises(WavesightError, match="--force"):
        run_command(line)
    assert [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()] == [b"user data"]
    if case in CASES:
        run_command(f"{line} --force")
        assert path.read_bytes() != b"user data"
        run_command(line)


def test_every_command_with_output_option_has_force_option():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands.extend(getattr(command, "commands", {}).values())
        options = {name for parameter in command.params for name in parameter.opts}
        if options & {"--output", "--report"} and command.name != "record":  # `record` never replaces a file.
            assert "--force" in options, command.name
