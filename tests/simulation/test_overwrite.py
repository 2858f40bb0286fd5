"""The simulator replaces only its own unmodified outputs, unless forced."""

import pytest

import wavesight
from wavesight import Scene
from wavesight.core.errors import InputError

USER_CONTENT = "simulated = false\n"


def write_scene(directory, **options):
    wavesight.simulate(Scene(duration_s=1), directory / "room.npz", **options)


def write_array(directory, **options):
    wavesight.simulate_array(
        directory / "cart.npz", imu=directory / "imu.csv", distance_m=1, stops=0, **options
    )


def write_site(directory, **options):
    wavesight.simulate_site(duration_s=2, receivers=2).save(directory, **options)


def write_building(directory, count=1, **options):
    return wavesight.simulate_building(directory, layout="home", traces=count, **options)


def write_dataset(directory, count=1, **options):
    return wavesight.simulate_dataset(
        directory, sites=count, captures=1, labels=["robot"], duration_s=1, **options
    )


def write_activities(directory, count=1, **options):
    return wavesight.simulate_activities(directory, repetitions=count, **options)


def list_files(directory):
    return {path for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("write_outputs", "name"),
    [
        (write_scene, "room.npz"),
        (write_scene, "room.truth.json"),
        (write_array, "cart.npz"),
        (write_array, "imu.csv"),
        (write_site, "site.toml"),
        (write_site, "rssi.csv"),
        (write_building, "traces/run000.csv"),
        (write_building, "truth/traces.csv"),
        (write_building, "truth/plan.geojson"),
        (write_dataset, "captures.csv"),
        (write_activities, "walk/door/001.npz"),
    ],
)
def test_user_file_is_replaced_only_with_force(tmp_path, write_outputs, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(USER_CONTENT)
    with pytest.raises(InputError, match=f"{path.name}.*--force"):
        write_outputs(tmp_path)
    assert (list_files(tmp_path), path.read_text()) == ({path}, USER_CONTENT)
    write_outputs(tmp_path, force=True)
    assert path.read_bytes() != USER_CONTENT.encode()
    write_outputs(tmp_path)


def test_edited_site_file_is_not_replaced(tmp_path):
    write_site(tmp_path)
    edited = (tmp_path / "site.toml").read_text().replace("room1", "kitchen")
    (tmp_path / "site.toml").write_text(edited)
    with pytest.raises(InputError, match=r"site\.toml"):
        write_site(tmp_path)
    assert (tmp_path / "site.toml").read_text() == edited


@pytest.mark.parametrize("write_outputs", [write_building, write_dataset, write_activities])
def test_rerun_deletes_stale_outputs_but_not_user_files(tmp_path, write_outputs):
    paths = write_outputs(tmp_path, count=2)
    user_path = paths[0].with_stem(paths[0].stem + "9")
    user_path.write_text(USER_CONTENT)
    with pytest.raises(InputError, match=user_path.name):
        write_outputs(tmp_path)
    new_paths = write_outputs(tmp_path, force=True)
    assert list_files(tmp_path) & set(paths) == set(new_paths) != set(paths)
    assert user_path.read_text() == USER_CONTENT


def test_command_replaces_recording_only_with_force(cli, tmp_path):
    (tmp_path / "walk.csv").write_text(USER_CONTENT)
    arguments = ("simulate", "walk", "-o", tmp_path / "walk.csv", "--duration-s", 1)
    assert "--force" in cli(*arguments, ok=False).stderr
    assert (tmp_path / "walk.csv").read_text() == USER_CONTENT
    cli(*arguments, "--force")
    assert wavesight.read(tmp_path / "walk.csv")[0].simulated
