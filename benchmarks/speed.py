"""Every command and its library function, on a small input and on one ten times its size.

    python -m benchmarks.speed [NAME ...]

Inputs are simulated from a seed that nothing was tuned on, except that `read` repeats a real capture.
"""

import contextlib
import importlib.util
import io
import itertools
import math
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path

import wavesight as ws
from benchmarks.common import measure_command, measure_cpu_s, print_table
from benchmarks.read_speed import repeat
from tests.support.data import DATA_DIRECTORY
from tests.support.reference_acf import compute_combined_acf
from wavesight.simulation.scenes import CHIPS

SEED = 4242
INTEL = DATA_DIRECTORY / "formats" / "intel5300" / "los-5.dat"


def make_scene(scale):
    movers = tuple(ws.Mover(ws.Kind.WALK, start_s, start_s + 15) for start_s in range(3, 60 * scale, 30))
    return ws.Scene(movers, 60 * scale, ws.Room(seed=SEED), CHIPS["esp32"], SEED)


# Each input is created when a case first names it.
INPUTS = {
    "walk.npz": lambda n: ws.simulate(make_scene(n), "walk.npz"),
    "intel.dat": lambda n: repeat(INTEL, 0, Path("intel.dat"), n * 5_000_000),
    "homes": lambda n: ws.simulate_dataset("homes", sites=3, captures=n, seed=SEED),
    "home": lambda n: ws.simulate_dataset("home", sites=1, captures=3 * n, seed=SEED),
    "moves": lambda n: ws.simulate_activities("moves", repetitions=4 * n, seed=SEED),
    "gestures": lambda n: ws.train_activity("moves", "gestures", epochs=10),
    "site": lambda n: ws.simulate_site(duration_s=120 * n, seed=SEED).save("site"),
    "floor": lambda n: ws.simulate_building("floor", traces=61 * n, blocks=n, seed=SEED),
    "cart.npz": lambda n: ws.simulate_array("cart.npz", distance_m=10 * n, seed=SEED),
    "state": lambda n: list(ws.monitor("replay:walk.npz", speed=math.inf, state_dir="state")),
}
SITE = "site/site.toml", "site/rssi.csv", "site/empty.csv"

# Name: (the small input, the command, the library call).
CASES = {
    "demo": ("fixed", "demo", lambda n: ws.demo()),
    "simulate": (
        "60 s",
        "simulate walk -o out.npz --duration-s {seconds}",
        lambda n: ws.simulate(make_scene(n), "out.npz"),
    ),
    "read": ("5 MB", "info intel.dat", lambda n: ws.read("intel.dat")),
    "convert": ("5 MB", "convert intel.dat -o out.npz", lambda n: ws.convert("intel.dat", "out.npz")),
    "plot": ("60 s", "plot walk.npz -o out.png", lambda n: ws.plot("walk.npz", "out.png")),
    "analyze": ("60 s", "analyze walk.npz --json", lambda n: ws.analyze_file("walk.npz")),
    "analyze --report": (
        "60 s",
        "analyze walk.npz --report out.html",
        lambda n: ws.write_report(ws.analyze_file("walk.npz"), "out.html"),
    ),
    "analyze -o": (
        "12 files",
        "analyze homes -o out -j 1",
        lambda n: ws.analyze_archive(["homes"], "out", jobs=1),
    ),
    "doctor": ("60 s", "doctor walk.npz", lambda n: ws.doctor("walk.npz")),
    "monitor": (
        "60 s",
        "monitor replay:walk.npz --speed inf",
        lambda n: list(ws.monitor("replay:walk.npz", speed=math.inf)),
    ),
    "record": (
        "1 s",
        "record replay:walk.npz -o out.npz --duration-s {scale}",
        lambda n: ws.record("replay:walk.npz", "out.npz", duration_s=n),
    ),
    "history": ("60 s", "history --state state", lambda n: list(ws.read_history("state"))),
    "hash-secret": ("fixed", None, lambda n: ws.hash_secret("246810")),
    "train source": ("12 files", "train source homes -o out", lambda n: ws.train_source("homes", "out")),
    "evaluate": ("12 files", "evaluate default homes", lambda n: ws.evaluate("default", "homes")),
    "teach": ("12 files", "teach home -o out", lambda n: ws.teach("home", "out")),
    "train intrusion": (
        "12 files",
        "train intrusion homes --arch compact --epochs 3 -o out",
        lambda n: ws.train_intrusion("homes", "out", arch="compact", epochs=3),
    ),
    "train activity": (
        "24 files",
        "train activity moves --epochs 10 -o out",
        lambda n: ws.train_activity("moves", "out", epochs=10),
    ),
    "predict": ("24 files", "predict gestures moves", lambda n: ws.predict("gestures", "moves")),
    "compress": (
        "24 files",
        "compress gestures moves -o out",
        lambda n: ws.compress("gestures", "moves", "out"),
    ),
    "locate": ("120 s", "locate {} {} --empty {} -o out.csv".format(*SITE), lambda n: ws.locate(*SITE)),
    "coverage": (
        "fixed",
        "coverage site/site.toml -o out.png",
        lambda n: ws.plot_coverage(ws.coverage(SITE[0]), "out.png"),
    ),
    "train position": ("120 s", "train position site -o out", lambda n: ws.train_position("site", "out")),
    "map": ("61 traces", "map floor/traces -o out", lambda n: ws.map_floor(["floor/traces"], "out")),
    "odometry": (
        "10 m",
        "odometry cart.npz --antenna-spacing-m 0.028",
        lambda n: ws.odometry("cart.npz", antenna_spacing_m=0.028),
    ),
}


def measure_peer_s(name):
    """Return the name and the CPU seconds of the peer or baseline on the input in this directory."""
    if name == "analyze":
        link = ws.read("walk.npz")[0]
        return "SciPy ACF alone", measure_cpu_s(lambda: compute_combined_acf(link.csi, link.rate_hz))
    if name == "read" and importlib.util.find_spec("csiread"):
        import csiread

        return "csiread", measure_cpu_s(lambda: csiread.Intel("intel.dat", 3, 1, if_report=False).read())
    return None


def clear_outputs():
    for path in Path().glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def measure_library_s(call, scale):
    clear_outputs()
    start_s = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        call(scale)
    return time.process_time() - start_s


def measure_case(name, scale):
    """Return the library's CPU seconds, the command's cost and the peer's."""
    _, command, call = CASES[name]
    arguments = shlex.split((command or "").format(scale=scale, seconds=60 * scale))
    path_parts = {part for word in arguments for part in word.replace(":", "/").split("/")}
    for path, make in INPUTS.items():
        if (path in path_parts or (path == "walk.npz" and "state" in path_parts)) and not Path(path).exists():
            make(scale)
    # The minimum of several, as for the peers: a first run also pays for memory that is new to the process.
    warm_s = min(measure_library_s(call, scale) for _ in range(4))
    clear_outputs()
    return warm_s, measure_command(*arguments) if arguments else None, measure_peer_s(name)


def main():
    names = [name for name in sys.argv[1:] or CASES if name != "read" or INTEL.exists()]
    results = {}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            for name in names:
                if scale == 1 or CASES[name][0] != "fixed":
                    results[name, scale] = measure_case(name, scale)
                    print(name, scale, *results[name, scale], file=sys.stderr)
    rows = []
    for name in names:
        scaled_results = [results.get((name, scale), (None, None, None)) for scale in (1, 10)]
        costs = [
            [cost and cost.cpu_s for _, cost, _ in scaled_results],
            [cost and cost.peak_mb for _, cost, _ in scaled_results],
        ]
        peer = scaled_results[1][2] and f"{scaled_results[1][2][0]}: {scaled_results[1][2][1]:.2g}"
        cells = [*(warm_s for warm_s, _, _ in scaled_results), *itertools.chain(*costs), peer]
        rows.append([f"`{name}`", CASES[name][0], *("" if cell is None else cell for cell in cells)])
    header = ["Task", "Small input", "Library, s", "x10", "Command, s", "x10", "MB", "x10", "Peer at x10, s"]
    print_table("CPU time and peak memory", header, rows)

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        measure_command("simulate", "walk", "-o", "short.npz", "--duration-s", 10, "--seed", SEED)
        starts = [
            (c, *min(measure_command(*c.split()) for _ in range(5))) for c in ("--help", "analyze short.npz")
        ]
    print_table("Start-up, with a 10 s capture", ["Command", "Wall s", "CPU s", "MB"], starts)


if __name__ == "__main__":
    main()
