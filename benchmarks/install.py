"""Install the base package outside the checkout with uv, and time the main commands. Linux only.

    python -m benchmarks.install [BASELINE_COMMIT]

It creates three environments: from a wheel, from this repository's HEAD by its git URL, and from a baseline
commit (by default the first release). It also checks that every base dependency has a 64-bit ARM Linux wheel.
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import wavesight
from benchmarks.common import measure_command, print_table
from tests.support.data import DATA_DIRECTORY

ROOT = Path(__file__).resolve().parents[1]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
RELEASE_COMMIT = "c9c288d"
REAL_CAPTURE = DATA_DIRECTORY / "motion/witraj/los4m_circle_counterclockwise_t1-1.dat"
REPEAT_COUNT = 7
COMMANDS = """
demo
simulate walk -o walk.npz
analyze walk.npz --report walk.html
analyze walk.npz -o tables
monitor replay:walk.npz --speed inf
simulate building -o floor --traces 20
map floor/traces -o plan
simulate site -o site --duration-s 30
locate site/site.toml site/rssi.csv --empty site/empty.csv -o track.csv
predict ../gestures ../activities
""".strip().splitlines()

# Run in each environment after `analyze`: the installed package must load its kernels from the cache.
INSTALL_CHECK = """
import gc, importlib.util, sys
import numba.extending, wavesight

assert wavesight.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
assert wavesight.analyze_file(sys.argv[1])[0].events
kernels = [kernel for kernel in gc.get_objects() if numba.extending.is_jitted(kernel)]
statistics = [kernel.stats for kernel in kernels if kernel.__module__.startswith("wavesight")]
assert any(stats.cache_hits for stats in statistics) and not any(stats.cache_misses for stats in statistics)
"""


def run_uv(*arguments, stdin_text=None):
    """Run uv and return its standard output."""
    command = ["uv", *map(str, arguments)]
    return subprocess.run(command, input=stdin_text, stdout=subprocess.PIPE, text=True, check=True).stdout


def install_and_run_commands(requirement, directory):
    """Create an environment in `directory`; return the wall seconds of each command's first run."""
    python = directory / "bin" / "python"
    run_uv("venv", "--python", PYTHON_VERSION, directory)
    run_uv("pip", "install", "--python", python, "--compile-bytecode", requirement)
    costs = {line: measure_command(*line.split(), cwd=directory, python=python) for line in COMMANDS}
    measure_command("analyze", REAL_CAPTURE, cwd=directory, python=python)
    subprocess.run([python, "-I", "-c", INSTALL_CHECK, REAL_CAPTURE], check=True)
    return {line: cost.wall_s for line, cost in costs.items() if not line.startswith("simulate")}


def count_arm_wheels():
    """Resolve the base dependencies to wheels for 64-bit ARM Linux; fail if one has none."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    options = (
        f"--python-version {PYTHON_VERSION} --python-platform aarch64-manylinux_2_36 --only-binary :all:"
    )
    pins = run_uv("pip", "compile", "-", *options.split(), stdin_text="\n".join(dependencies))
    return pins.count("==")


def main():
    baseline_commit = sys.argv[1] if len(sys.argv) > 1 else RELEASE_COMMIT
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        run_uv("build", "--wheel", "--out-dir", root, ROOT)
        requirements = {
            "wheel": next(root.glob("*.whl")),
            "git": f"git+{ROOT.as_uri()}",
            "baseline": f"git+{ROOT.as_uri()}@{baseline_commit}",
        }
        wavesight.simulate_activities(root / "activities", repetitions=4)
        wavesight.train_activity(root / "activities", root / "gestures", epochs=10)
        first_runs_s = [install_and_run_commands(requirements[name], root / name) for name in requirements]
        rows = [[line, *(times_s[line] for times_s in first_runs_s)] for line in first_runs_s[0]]
        print_table("First run in a new environment, wall seconds", ["Command", *requirements], rows)

        costs = {name: [] for name in requirements}
        for name in [*requirements] * REPEAT_COUNT:  # Interleaved, so that machine load affects all equally.
            costs[name].append(
                measure_command("analyze", REAL_CAPTURE, python=root / name / "bin" / "python")
            )
        rows = [[name, *map(min, zip(*costs[name], strict=True))] for name in costs]
        title = f"`analyze` on a real capture, compiled kernels, minimum of {REPEAT_COUNT} runs"
        print_table(title, ["Installed from", "Wall s", "CPU s", "Peak MB"], rows)
    print(f"\n64-bit ARM Linux: all {count_arm_wheels()} base dependencies resolve to wheels")


if __name__ == "__main__":
    main()
