"""Shared benchmark helpers: CPU timing, process cost and Markdown tables."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


def measure_cpu_s(function, repeats=3):
    """Return the minimum CPU seconds of `repeats` calls, after one warm-up call."""
    function()
    times_s = []
    for _ in range(repeats):
        start_s = time.process_time()
        function()
        times_s.append(time.process_time() - start_s)
    return min(times_s)


def print_table(title, header, rows):
    """Print a Markdown table for docs/figures.md."""
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print(
            "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )


# A child's peak memory starts at its parent's, so a minimal process launches it.
LAUNCHER_SCRIPT = """
import os, subprocess, sys, time
start_s = time.perf_counter()
with open(sys.argv[1], "wb") as output:
    child = subprocess.Popen(sys.argv[2:], stdout=output)
    _, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1000)
sys.exit(bool(status))
"""


class ProcessCost(NamedTuple):
    """Resource usage of a whole process."""

    wall_s: float
    cpu_s: float
    peak_mb: int


def measure_command(*arguments, cwd=None, output=os.devnull, python=sys.executable):
    """Run `wavesight` with standard output in `output`, and return its `ProcessCost`. Linux only."""
    isolation = [] if python == sys.executable else ["-I"]  # Another environment must ignore PYTHONPATH.
    command = [
        sys.executable,
        "-S",
        "-c",
        LAUNCHER_SCRIPT,
        output,
        python,
        *isolation,
        "-m",
        "wavesight",
        *arguments,
    ]
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, input="")
    assert process.returncode == 0, process.stderr
    wall_s, total_cpu_s, peak_mb = process.stdout.split()
    return ProcessCost(float(wall_s), float(total_cpu_s), int(peak_mb))
