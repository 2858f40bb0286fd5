"""A simulated fortnight with a dog and a vacuum, through the real monitor with default settings.

    python -m benchmarks.fortnight [--seed N] [--homes N]

Each home has one ESP32-like link in a random room. On each day the owner arms and leaves, the dog and the
vacuum move, and the owner returns and disarms. Nothing is marked. On day 2 an intruder walks about for half
as long as the dog moves, and nobody reports it. After day 14, strangers who are in no sample visit.

Only `DOG_S` and `VACUUM_S` of each day are played. False alarms are those of the second week, multiplied
by the ratio of a full day's motion to the played motion; the bound is the Poisson one, scaled alike. So the
monitor learns from far less than a real fortnight gives it, and a rate below the bound cannot be shown.
"Default" is the same packets through `Analyzer`, with no learning and no context. It counts one alarm per
motion, while the monitor can raise another each time that it is armed again, so the comparison favors it.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.stats import chi2

from benchmarks.common import print_table
from tests.support.fortnight import FIRST_STRANGER, SimulatedHome, analyze_timeline
from wavesight.simulation.scene import Kind
from wavesight.simulation.scenes import sample_kind, sample_room

DOG_S, VACUUM_S = 600, 120
SCALES = {"dog": 4 * 3600 / DOG_S, "vacuum": 3600 / VACUUM_S}  # A full day has 4 h and 1 h of them.
DAY_COUNT, SCORED_DAY_COUNT, INTRUDER_DAY = 14, 7, 2
STRANGER_COUNT = 100


def compute_daily_rate(counts):
    return sum(counts[name] * scale for name, scale in SCALES.items()) / SCORED_DAY_COUNT


def run_home(directory, seed):
    """Play one home, and return its row of the table."""
    home = SimulatedHome(directory, sample_room(seed), Kind.LARGE_DOG if seed % 2 else Kind.DOG)
    default_counts, learned_counts, was_intruder_found = Counter(), Counter(), False
    for day in range(1, DAY_COUNT + 1):
        timeline = home.plan_day(DOG_S, VACUUM_S, has_intruder=day == INTRUDER_DAY)
        counts = dict(home.play_timeline(timeline))
        was_intruder_found |= counts.get("intruder", 0) > 0
        if day > DAY_COUNT - SCORED_DAY_COUNT:
            learned_counts.update(counts)
            default_counts.update(dict(analyze_timeline(timeline)))
    rng = np.random.default_rng(seed)
    timeline = home.plan_visits(
        [(sample_kind("human", rng), FIRST_STRANGER + i) for i in range(STRANGER_COUNT)]
    )
    visits = analyze_timeline(timeline), home.play_timeline(timeline)
    walks = [[count for kind, count in periods if kind == Kind.WALK] for periods in visits]
    alarm_count, snapshot = learned_counts.total(), home.host.snapshots[-1]
    upper_count = chi2.ppf(0.95, 2 * alarm_count + 2) / 2
    return [
        f"{seed}, {home.dog}",
        f"{compute_daily_rate(default_counts):.0f} ({default_counts.total()})",
        f"{compute_daily_rate(learned_counts):.0f} ({alarm_count})",
        f"{upper_count * max(SCALES.values()) / SCORED_DAY_COUNT:.0f}",
        " → ".join(str(sum(count > 0 for _, count in periods)) for periods in visits),
        " → ".join(str(np.count_nonzero(counts)) for counts in walks) + f" of {len(walks[0])}",
        "yes" if was_intruder_found else "no",
        snapshot["links"][0]["learning"]["model_version"],
        snapshot["zones"][0]["assessment"]["status"],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=9000, help="the first home's seed")
    parser.add_argument("--homes", type=int, default=3, help="the number of homes")
    arguments, rows = parser.parse_args(), []
    for seed in range(arguments.seed, arguments.seed + arguments.homes):
        with tempfile.TemporaryDirectory() as directory:
            rows.append(run_home(Path(directory), seed))
    header = [
        "Home",
        "False alarms a day (counted): default",
        "Learned",
        "95 % upper bound",
        f"Strangers found, of {STRANGER_COUNT}: default → learned",
        "Of them, walking",
        "Intruder found",
        "Models adopted",
        "Assessment",
    ]
    print_table("A fortnight with a dog and a vacuum, simulated", header, rows)
    print(f"\n{time.process_time():.0f} CPU s")


if __name__ == "__main__":
    main()
