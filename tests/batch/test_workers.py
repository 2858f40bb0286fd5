import subprocess
import sys

import pytest

from wavesight.batch.workers import map_in_parallel

UNGUARDED_SCRIPT = """
import sys, threading
from wavesight.batch.workers import map_in_parallel

print("started", flush=True)
if sys.argv[1] == "threaded":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(list(map_in_parallel(eval, sys.argv[2:], jobs=2, scheduler=None)))
"""


def make_expressions(directory):
    """Any worker can call `eval`. The second item kills its worker at most once, the fourth every time."""
    marker = f"__import__('pathlib').Path({str(directory)!r}, 'killed')"
    kill = f"{marker}.touch() or __import__('signal').raise_signal(9)"
    return ["1", f"2 if {marker}.exists() else {kill}", "3", kill, "5", "6"]


@pytest.mark.parametrize("mode", ["single-threaded", "threaded"])
def test_unguarded_script_runs_once_and_killed_worker_fails_only_its_item(mode, tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, script, mode, *make_expressions(tmp_path)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("started\n[1, 2, 3, None, 5, 6]\n", "")


def test_killed_dask_worker_fails_only_its_item(scheduler_address, tmp_path):
    values = map_in_parallel(eval, make_expressions(tmp_path), jobs=2, scheduler=scheduler_address)
    assert list(values) == [1, 2, 3, None, 5, 6]
