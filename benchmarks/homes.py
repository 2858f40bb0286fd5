"""Motion, alarms, presence and breathing on `data/homes`: `python -m benchmarks.homes [--development]`.

Parameters are chosen with `--development`, which does not read the test placements and subjects.
"""

import argparse
from functools import partial

import numpy as np

from benchmarks.common import print_table
from tests.support import home_scores, homes
from tests.support.motion_scores import detect_plain_motion


def compute_plain_fraction(placement, *names):
    links = filter(None, (homes.read_room(placement, name) for name in names))
    return np.concatenate([detect_plain_motion(link)[1] for link in links]).mean()


def format_alarms(delays_s):
    finite_s = [delay_s for delay_s in delays_s if delay_s is not None]
    return (
        f"{len(finite_s)} of {len(delays_s)}, median {np.median(finite_s):.0f} s, max {max(finite_s):.0f} s"
    )


def summarize_motion(placements):
    recalls, cold_recalls, false, delays_s, cold_delays_s, false_alarms = zip(
        *map(home_scores.score_motion, placements), strict=True
    )
    plain_recalls = [compute_plain_fraction(placement, "walk") for placement in placements]
    plain_false = [compute_plain_fraction(placement, "baseline", "empty") for placement in placements]
    percentages = [
        100 * np.mean(values) for values in (recalls, cold_recalls, false, plain_recalls, plain_false)
    ]
    return [*percentages, format_alarms(delays_s), format_alarms(cold_delays_s), sum(false_alarms)]


def summarize_visits(placements):
    sitting, standing = (
        [home_scores.score_visit(placement, name) for placement in placements] for name in ("sit", "stand")
    )
    delays_s = np.array([delay_s for _, delay_s in sitting + standing if delay_s is not None])
    present = [100 * np.mean([fraction for fraction, _ in visits]) for visits in (sitting, standing)]
    return [*present, f"{(delays_s <= 40).sum()} of {len(delays_s)}", np.median(delays_s)]


def summarize_breathing(subjects):
    rates = list(home_scores.measure_breathing_rates(subjects))
    errors = np.array([abs(rate - paced) for paced, rate in rates if rate is not None])
    return [len(rates), (errors <= 1.5).sum(), (errors > 1.5).sum(), len(rates) - len(errors)]


def summarize_alteration(alteration, placements):
    scores = [
        home_scores.score_motion(placement, partial(homes.alter_recording, alteration))
        for placement in placements
    ]
    return [
        100 * np.mean([score.false_fraction for score in scores]),
        sum(score.false_alarm_count > 0 for score in scores),
        100 * np.mean([score.recall for score in scores]),
        sum(score.alarm_delay_s is not None for score in scores),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="score the development part only")
    splits = ["development"] if parser.parse_args().development else list(homes.PLACEMENTS)
    header = [
        "Placements",
        "Walking seen %",
        "With no baseline",
        "False motion %",
        "Plain: seen %",
        "Plain: false %",
    ]
    header += ["Walks that alarm", "With no baseline", "Alarms in empty rooms"]
    print_table(
        "Motion, real", header, [[split, *summarize_motion(homes.PLACEMENTS[split])] for split in splits]
    )
    header = ["Placements", "Sitting present %", "Standing present %", "Clear within 40 s", "Median s"]
    print_table(
        "Visits, real", header, [[split, *summarize_visits(homes.PLACEMENTS[split])] for split in splits]
    )
    header = ["People", "Recordings", "Within 1.5 a minute", "Wrong", "No rate"]
    print_table(
        "Breathing, real", header, [[split, *summarize_breathing(homes.SUBJECTS[split])] for split in splits]
    )
    for split in splits:
        header = [
            "Alteration",
            "False motion %",
            "Empty rooms that alarm",
            "Walking seen %",
            "Walks that alarm",
        ]
        rows = [[name, *summarize_alteration(name, homes.PLACEMENTS[split])] for name in homes.ALTERATIONS]
        print_table(
            f"Altered real recordings, {len(homes.PLACEMENTS[split])} {split} placements", header, rows
        )


if __name__ == "__main__":
    main()
