import importlib.metadata
import signal
import subprocess
import sys

import pytest

import wavesight

# The real entry point, with commands that stop at a known point.
SCRIPT = """
import logging, sys, time
from pathlib import Path
from wavesight.cli.main import app, main
from wavesight.core.files import write_atomically

@app.command("write")
def write_slowly(path: Path):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("incomplete")
        print("writing", flush=True)
        for _ in range(600):  # Python defers a signal that arrives just before a sleep until it ends.
            time.sleep(0.1)

@app.command("monitor")
@app.command("log")
def log_records():
    logger = logging.getLogger("wavesight.test")
    logger.info("connected")
    try:
        raise OSError("disk full")
    except OSError:
        logger.exception("cannot store \\x1b[2J")

main()
"""


def test_sigterm_deletes_partial_file(tmp_path):
    command = [sys.executable, "-c", SCRIPT, "write", tmp_path / "output.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert [path.suffix for path in tmp_path.iterdir()] == [".partial"]
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "has_info", "has_traceback"),
    [
        ("log", False, False),
        ("monitor", False, True),
        ("--log-level info log", True, False),
        ("log --log-level DEBUG", True, True),
    ],
)
def test_log_level_selects_records_and_tracebacks(arguments, has_info, has_traceback):
    command = [sys.executable, "-c", SCRIPT, *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "cannot store" in log and "\x1b" not in log
    assert ("connected" in log, "Traceback" in log) == (has_info, has_traceback)


def test_library_import_is_silent_and_loads_no_numpy():
    script = """
import logging, sys, wavesight
logging.getLogger("wavesight.test").error("cannot store")
assert "numpy" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""


def test_version_matches_package_metadata():
    assert wavesight.__version__ == importlib.metadata.version("wavesight")
