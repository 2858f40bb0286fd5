import errno
import os
from pathlib import Path

import pytest

from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.outputs import guard_outputs


@pytest.fixture(params=["extended attribute", "manifest"])
def output_path(request, tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    if request.param == "manifest":
        monkeypatch.setattr(os, "setxattr", raise_unsupported, raising=False)
    return tmp_path / "output.csv"


def write_output(command, path, text="generated", **options):
    with guard_outputs(command, [path, None], **options), write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def test_same_command_replaces_its_output(output_path):
    for text in ("first", "second", "third"):
        write_output("map", output_path, text)
    assert output_path.read_text() == "third"


@pytest.mark.parametrize("origin", ["user", "other command", "edited output"])
def test_other_file_is_replaced_only_with_force(output_path, origin):
    if origin != "user":
        write_output("simulate" if origin == "other command" else "map", output_path, "original")
    if origin != "other command":
        output_path.write_text("user data")
    expected = output_path.read_text()
    with pytest.raises(InputError, match="--force"):
        write_output("map", output_path)
    assert output_path.read_text() == expected
    write_output("map", output_path, force=True)
    write_output("map", output_path)


def test_failed_command_marks_only_files_that_it_wrote(output_path, tmp_path):
    (user_path := tmp_path / "user.csv").write_text("user data")
    with pytest.raises(KeyboardInterrupt), guard_outputs("map", [output_path, user_path], force=True):
        output_path.write_text("generated")
        raise KeyboardInterrupt
    write_output("map", output_path)
    with pytest.raises(InputError, match="--force"):
        write_output("map", user_path)


def test_empty_file_is_replaced_through_symbolic_link(output_path, tmp_path):
    output_path.touch()
    (link := tmp_path / "link.csv").symlink_to(output_path)
    write_output("map", link)
    write_output("map", link, "second")
    assert link.is_symlink() and output_path.read_text() == "second"


def test_named_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_output("map", pipe)
        assert reader.read() == b"generated" and pipe.is_fifo()


def test_hard_link_to_input_is_rejected_even_with_force(tmp_path):
    (tmp_path / "walk.csv").write_text("user data")
    (tmp_path / "link.csv").hardlink_to(tmp_path / "walk.csv")
    with pytest.raises(InputError, match="overwrite an input"):
        write_output("map", tmp_path / "link.csv", inputs=[None, tmp_path / "walk.csv"], force=True)


def test_duplicate_output_is_rejected(tmp_path):
    paths = [tmp_path / "track.png", Path(tmp_path, "plots", "..", "track.png")]
    with pytest.raises(InputError, match="two outputs"), guard_outputs("locate", paths):
        pytest.fail("the block must not run")
