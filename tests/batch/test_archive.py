import gzip
import json
import shutil
import sys
import zipfile
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import wavesight
from wavesight.batch.sources import expand_sources, redact_url


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    for index, scene in enumerate(["walk", "empty", "dog", "walk", "robot"]):
        wavesight.simulate(scene, directory / f"site{index % 2}" / f"{index}-{scene}.npz")
    (directory / "captures.csv").write_text("file,label\nsite0/0-walk.npz,human\n")
    (directory / "README.md").write_text("About these captures")
    (directory / "site0" / "broken.dat").write_bytes(b"\x01\x02" * 100)
    return directory


def read_tables(directory):
    return {
        name: (directory / f"{name}.csv").read_bytes() for name in ("events", "windows", "links", "errors")
    }


def test_directories_and_globs_expand_without_duplicates(captures):
    names = [Path(name).name for name in expand_sources([captures / "**" / "*walk.npz", captures])]
    assert names == ["0-walk.npz", "3-walk.npz", "2-dog.npz", "4-robot.npz", "broken.dat", "1-empty.npz"]


def test_tables_match_json_for_any_worker_count(cli, captures, tmp_path):
    links = [json.loads(line) for line in cli("analyze", captures, "--json", ok=False).stdout.splitlines()]
    cli("analyze", captures, "-o", tmp_path / "serial", "--jobs", 1, ok=False)
    cli("analyze", captures, "-o", tmp_path / "parallel", "--jobs", 2, ok=False)
    cli("analyze", captures, "-o", tmp_path / "parallel", "--format", "parquet", ok=False)

    assert read_tables(tmp_path / "serial") == read_tables(tmp_path / "parallel")
    for table in (
        pd.read_csv(tmp_path / "parallel/windows.csv"),
        pd.read_parquet(tmp_path / "parallel/windows.parquet"),
    ):
        assert table["motion_score"].tolist() == [
            window["motion_score"] for link in links for window in link["windows"]
        ]
        assert table["simulated"].all()
    assert (
        len(pd.read_csv(tmp_path / "parallel/events.csv")) == sum(len(link["events"]) for link in links) > 0
    )
    assert pd.read_csv(tmp_path / "parallel/errors.csv")["file"].tolist() == [
        str(captures / "site0/broken.dat")
    ]


def test_interrupted_run_resumes_and_detects_changed_inputs(captures, tmp_path):
    directory = shutil.copytree(captures, tmp_path / "captures")
    analyze = partial(wavesight.analyze_archive, [directory], jobs=1)

    def interrupt_run(fraction):
        if fraction > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        analyze(directory / "out", on_progress=interrupt_run)
    assert analyze(directory / "out").resumed == 2
    resumed = read_tables(directory / "out")
    wavesight.simulate("empty", directory / "site0" / "0-walk.npz")
    assert analyze(directory / "out").resumed == 4
    assert read_tables(directory / "out")["events"] != resumed["events"]
    assert analyze(directory / "out", carrier_hz=5e9).resumed == 0
    shutil.copy(captures / "site0" / "0-walk.npz", directory / "site0")
    shutil.rmtree(directory / "out")
    analyze(directory / "out")
    assert read_tables(directory / "out") == resumed


def test_file_name_is_escaped_and_user_table_is_preserved(captures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(captures / "site0" / "0-walk.npz", "=1+1.npz")
    wavesight.analyze_archive(["=1+1.npz"], "out")
    assert pd.read_csv("out/links.csv")["file"].tolist() == ["'=1+1.npz"]

    Path("events.csv").write_text("user data")
    with pytest.raises(wavesight.WavesightError, match="--force"):
        wavesight.analyze_archive(["=1+1.npz"], ".")
    assert Path("events.csv").read_text() == "user data"


def test_csv_needs_no_pyarrow_and_parquet_error_names_extra(captures, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(wavesight.WavesightError, match="--extra parquet"):
        wavesight.analyze_archive([captures], tmp_path / "out", table_format="parquet")
    assert not (tmp_path / "out").exists()
    wavesight.analyze_archive([captures / "site1"], tmp_path / "out", jobs=1)
    assert read_tables(tmp_path / "out")["links"].count(b"\n") == 3


def test_version_1_directory_without_provenance_is_resumed(captures, tmp_path):
    analyze = partial(wavesight.analyze_archive, [captures / "site1" / "3-walk.npz"], tmp_path)
    (part,) = analyze().parts
    link = {"file": "a.dat", "link": "b", "simulated": False, "health": {"packets": 7}, "events": []}
    part.write_bytes(gzip.compress(f'{json.dumps(link)}\n[{{"t": 1.0}}, {{"t": 1.25}}]\n\n'.encode()))
    (tmp_path / "parts/version-1").write_bytes(b"")
    (tmp_path / "windows.csv").write_text("a table from the earlier release")
    assert analyze().resumed == 1
    assert pd.read_csv(tmp_path / "windows.csv")["t"].tolist() == [1.0, 1.25]


def test_urls_are_read_through_fsspec(captures, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(captures / "site1" / "3-walk.npz", "day/3-walk.npz")
    sources = [captures / "site1", f"file://{captures}/site1", f"zip://day/*.npz::file://{tmp_path}/all.zip"]
    local, remote, zipped = ([*wavesight.analyze_many([source], jobs=1)] for source in sources)
    assert [outcome.file for outcome in remote] == [f"file://{outcome.file}" for outcome in local]
    assert local[1].results[0].events == remote[1].results[0].events == zipped[0].results[0].events != []


def test_url_credentials_are_redacted():
    assert redact_url("https://ann:hunter2@example.org/a.dat?signature=abc") == "https://example.org/a.dat"


def test_cluster_tables_match_local_tables(cli, captures, scheduler_address, tmp_path):
    cli(
        "analyze",
        f"file://{captures}/site*",
        "-o",
        tmp_path / "cluster",
        "--scheduler",
        scheduler_address,
        ok=False,
    )
    wavesight.analyze_archive([f"file://{captures}/site*"], tmp_path / "local", jobs=1)
    assert read_tables(tmp_path / "cluster") == read_tables(tmp_path / "local")
    assert len(pd.read_csv(tmp_path / "cluster/links.csv")) == 5


def test_outputs_inside_source_directory_are_not_analyzed(captures, tmp_path):
    directory = shutil.copytree(captures / "site1", tmp_path / "captures")
    (directory / "Thumbs.db").write_bytes(b"\xd0\xcf")
    for source, output in [
        (directory, directory),
        (directory, directory),
        (directory, tmp_path),
        (tmp_path, directory / "out"),
    ]:
        archive = wavesight.analyze_archive([source], output, jobs=1)
        assert (len(archive.parts), archive.errors) == (2, {})
