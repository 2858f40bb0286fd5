import json
import os
import pty
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import wavesight


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    path = tmp_path_factory.mktemp("captures") / "walk.npz"
    wavesight.simulate("walk", path)
    return path


def test_json_has_the_documented_shape(cli, walk):
    (line,) = cli("analyze", walk, "--json").stdout.splitlines()
    result = json.loads(line)
    assert (result["file"], result["simulated"]) == (str(walk), True)
    assert {"t", "motion_score", "motion", "speed_mps", "presence", "breaths_per_min"} <= set(
        result["windows"][0]
    )
    assert {"start_s", "end_s", "source", "confidence", "distance_m"} <= set(result["events"][0])
    assert result["windows"] == wavesight.analyze(wavesight.read(walk)[0]).to_dict()["windows"]


def test_long_capture_retains_every_window(cli, tmp_path):
    noise = 1 + 0.05 * np.random.default_rng(0).standard_normal((25_000, 24))
    link = wavesight.Recording(noise, np.arange(25_000) / 10)
    wavesight.write(link, tmp_path / "long.npz")
    analyzer = wavesight.Analyzer()
    streamed = analyzer.feed(link).windows + analyzer.finish().windows

    result = wavesight.analyze(link)

    assert len(streamed) > 9900
    assert result.windows == streamed
    assert result.windows[-5000::-77] == streamed[-5000::-77]
    for extra in ([], ["-o", tmp_path / "tables"]):
        printed = json.loads(cli("analyze", tmp_path / "long.npz", "--json", *extra).stdout)
        assert printed["windows"] == result.to_dict()["windows"]


def test_invalid_files_give_one_error_each_and_others_are_analyzed(cli, walk, tmp_path):
    invalid_files = {"empty.csv": b"", "letter.txt": b"Dear all,\n" * 50, "cut.npz": walk.read_bytes()[:5000]}
    for name, content in invalid_files.items():
        (tmp_path / name).write_bytes(content)
    names = [*invalid_files, "missing.dat", "none*.pcap"]

    process = cli("analyze", *names, walk, "--json", "--report", "out.html", ok=False, cwd=tmp_path)

    assert [line.split(": ")[1] for line in process.stderr.splitlines()] == names
    assert "empty" in process.stderr.splitlines()[0].split(": ", 2)[2]
    assert json.loads(process.stdout)["events"]
    assert (tmp_path / "out.html").read_text().count("Not analysed") == len(names)


def test_report_is_self_contained_and_escapes_text(walk, tmp_path):
    link = replace(wavesight.read(walk)[0], id="<script>alert(1)</script>$\\x$")
    wavesight.write_report([wavesight.analyze(link), wavesight.analyze(link[:3])], tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert "<script" not in page
    assert "SIMULATED" in page
    assert "too few packets" in page
    assert [source[:15] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/png;"]


def test_report_never_replaces_a_capture(cli, walk):
    before = walk.read_bytes()
    assert "must end in .html" in cli("analyze", "--report", walk, walk, ok=False).stderr
    assert walk.read_bytes() == before


def test_carrier_in_wrong_unit_gives_one_error(cli, walk):
    assert len(cli("analyze", walk, walk.parent, "--carrier-ghz", 5240, ok=False).stderr.splitlines()) == 1


def test_progress_goes_to_terminal_and_json_to_pipe(walk):
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "wavesight", "analyze", walk, "--json"]
    process = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    assert b"Analysing" in os.read(controller, 4096)
    assert json.loads(process.stdout)["windows"]
    os.close(controller)
    os.close(terminal)


def test_help_imports_no_numerical_library():
    code = "import sys, wavesight.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "numba", "scipy", "pandas", "torch", "pydantic", "matplotlib"} & set(loaded.split())
