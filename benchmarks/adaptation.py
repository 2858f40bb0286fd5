"""Adaptation on CSI-Bench set-ups and in simulated homes: ``python -m benchmarks.adaptation``.

``--development`` scores the set-ups and homes on which the constants were chosen. ``--write-strangers``
rebuilds the stored strangers, which is needed after any change to the default model.
"""

import argparse
import time
import tracemalloc
from dataclasses import replace

import numpy as np

import wavesight
from benchmarks.common import print_table
from tests.support.adaptation_data import SimulatedHome, cross_validate_setup, make_link_sample, read_setups
from tests.support.data import DATA_DIRECTORY
from tests.support.homes import SUBJECTS
from tests.support.source_data import attenuate_motion
from wavesight.adaptation.adoption import adapt_link
from wavesight.adaptation.replay import raises_alarm
from wavesight.adaptation.samples import OTHER
from wavesight.adaptation.strangers import STRANGERS_PATH, pack_strangers
from wavesight.core.proportion import compute_proportion
from wavesight.intrusion.decider import Decider
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind
from wavesight.simulation.scenes import CHIPS, Placement, random_scene
from wavesight.source.parameters import MIN_SEGMENT_S
from wavesight.training.teaching import make_samples

FIRST_STRANGER_SEED = 700_000
SIMULATED_STRANGER_COUNT = 378
# Creeping and crawling people are the ones that a link most easily confuses with its pet.
STRANGER_KINDS = (Kind.WALK, Kind.CRAWL, Kind.SNEAK, Kind.IN_PLACE, Kind.WALK, Kind.CRAWL, Kind.RUN)
MIN_STRANGER_DECISION_COUNT = 8
WALL_LOSS_DB = 6
DAY_COUNT = 7


def write_strangers():
    """Store simulated people, a fifth of them behind a wall, and real walks from the MIT-licensed sets."""
    links = [wavesight.read(path)[0] for path in sorted(DATA_DIRECTORY.glob("motion/pulse/mov_*"))]
    links = [part for link in links for part in (link[:2000], link[2000:4000], link[4000:])]
    for subject in SUBJECTS["development"]:
        paths = sorted(DATA_DIRECTORY.glob(f"homes/falls/{subject}/walk/*"))
        links += [wavesight.read(path)[0] for path in paths[:4]]
    samples = [make_link_sample(link, "human") for link in links]
    real_count = len(samples)
    for seed in range(FIRST_STRANGER_SEED, FIRST_STRANGER_SEED + SIMULATED_STRANGER_COUNT):
        scene = random_scene(
            [STRANGER_KINDS[seed % len(STRANGER_KINDS)]], room=seed, subject=seed, seed=seed,
            duration_s=24, start_s=2, place=Placement.ROOM if seed % 5 else Placement.BEHIND_WALL,
            radio=replace(CHIPS[("esp32", "router")[seed % 2]], rate_hz=100.0) if seed % 3 else None,
        )  # fmt: skip
        samples.append(make_link_sample(render_scene(scene).recording, "human"))
    is_usable = [
        bool(sample) and len(sample.classified_rows) >= MIN_STRANGER_DECISION_COUNT for sample in samples
    ]
    STRANGERS_PATH.write_bytes(
        pack_strangers([sample for sample, flag in zip(samples, is_usable, strict=True) if flag])
    )
    print(f"Wrote {sum(is_usable)} strangers, {sum(is_usable[:real_count])} of them real.")


def format_alarms(pairs):
    """Return the cells "before" and "after" of (alarm before, alarm after) pairs."""
    cells = []
    for column in range(2):
        count = sum(pair[column] for pair in pairs)
        rate = compute_proportion(count, len(pairs))
        cells.append(f"{count} of {len(pairs)} ({rate['low']:.0%} to {rate['high']:.0%})" if rate else "")
    return cells


def score_real_setups(part):
    """Print the alarms of `analyze` on held-out clips, with the default and with the adapted model."""
    rows, weak_pairs = [], []
    for setup, clips in sorted(read_setups(part).items()):
        pairs, adopted_count = {True: [], False: []}, 0
        for clip, model in cross_validate_setup(clips):
            is_human = clip.capture.label == "human"
            pairs[is_human].append(
                [bool(wavesight.analyze(clip.link, model=item).intrusions) for item in (None, model)]
            )
            adopted_count += model is not None
            if is_human and model:
                link = attenuate_motion(clip.link, WALL_LOSS_DB)
                weak_pairs.append(
                    [bool(wavesight.analyze(link, model=item).intrusions) for item in (None, model)]
                )
        adopted = f"{adopted_count} of {len(pairs[True]) + len(pairs[False])}"
        rows.append([setup, adopted, *format_alarms(pairs[False]), *format_alarms(pairs[True])])
    header = [
        "Set-up",
        "Clips with an adopted model",
        "False alarms before",
        "After",
        "People found before",
        "After",
    ]
    print_table(f"Real: CSI-Bench, {part} set-ups", header, rows)
    print(f"\nPeople found at -{WALL_LOSS_DB} dB, before and after:", *format_alarms(weak_pairs))


def score_ungated_setups(part):
    """Print the same for the classifier alone: each clip counts as motion, whatever the detector says."""
    rows = []
    for setup, clips in sorted(read_setups(part).items()):
        pairs, ungated_clips = {True: [], False: []}, []
        for clip in clips:
            frames = wavesight.measure(clip.link[: len(clip.link) // 4])
            frames.moving[:] = frames.time_s >= MIN_SEGMENT_S
            if not clip.is_doubtful:
                ungated_clips.append(
                    clip._replace(capture=replace(clip.capture, decisions=Decider().feed(frames)))
                )
        for clip, model in cross_validate_setup(ungated_clips):
            (sample,) = make_samples([clip.capture])
            pairs[sample.is_human].append(
                [raises_alarm(sample, item) for item in (None, model and model.correction)]
            )
        rows.append([setup, *format_alarms(pairs[False]), *format_alarms(pairs[True])])
    header = ["Set-up", "False alarms before", "After", "People found before", "After"]
    print_table(f"Real: CSI-Bench without the motion detector, {part} set-ups", header, rows)


def score_simulated_homes(part):
    """Print the alarms on new recordings after a week of samples, without and with a mislabeled intruder."""
    rows, costs, adopted_samples = [], [], []
    totals = {name: {"others": [], "strangers": [], "intruder": []} for name in ("clean", "intruder")}
    for seed in range(6) if part == "development" else range(100, 104):
        home = SimulatedHome(seed, ("esp32", "router")[seed % 2], (Kind.LARGE_DOG, Kind.DOG)[seed // 2 % 2])
        samples = home.make_samples("pet", range(140), DAY_COUNT) + home.make_samples(
            "robot", range(28), DAY_COUNT
        )
        samples += home.make_samples("resident", range(21), DAY_COUNT)
        tests = {
            "others": home.make_samples("pet", range(1000, 1080))
            + home.make_samples("robot", range(1000, 1020)),
            "strangers": home.make_samples("stranger", range(1000, 1050)),
            "intruder": home.make_samples("stranger", range(20)),
        }
        mislabeled = [replace(sample, label=OTHER) for sample in tests["intruder"]]
        for name, extra_samples in (("intruder", mislabeled), ("clean", [])):
            start_s = time.process_time()
            result = adapt_link(samples + extra_samples)
            costs.append(time.process_time() - start_s)
            adopted_samples = samples if result.model else adopted_samples
            corrections = None, result.model and result.model.correction
            pairs = {
                key: [[raises_alarm(sample, item) for item in corrections] for sample in items]
                for key, items in tests.items()
            }
            for key, items in pairs.items():
                totals[name][key] += items
        rows.append(
            [
                f"{seed}, {home.chip}, {home.pet}: {result.outcome}",
                *format_alarms(pairs["others"]),
                *format_alarms(pairs["strangers"]),
            ]
        )
    rows += [
        [f"all, {name}", *format_alarms(total["others"]), *format_alarms(total["strangers"])]
        for name, total in totals.items()
    ]
    header = ["Home", "False alarms before", "After", "Strangers found before", "After"]
    print_table(f"Simulated: {part} homes", header, rows)
    print("\nMislabeled visits that alarm, before and after:", *format_alarms(totals["intruder"]["intruder"]))

    print(f"CPU per fit: median {np.median(costs):.1f} s, maximum {max(costs):.1f} s")
    many_samples = [
        replace(sample, group=f"{sample.group}-{copy % 4}")
        for copy in range(24)
        for sample in adopted_samples
    ]
    start_s = time.process_time()
    outcome = adapt_link(many_samples).outcome
    cpu_s = time.process_time() - start_s
    tracemalloc.start()
    adapt_link(many_samples)
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    print(f"{len(many_samples)} samples, {outcome}: {cpu_s:.1f} s, {peak_mb:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--write-strangers", action="store_true")
    arguments = parser.parse_args()
    if arguments.write_strangers:
        write_strangers()
    else:
        part = "development" if arguments.development else "test"
        score_real_setups(part)
        score_ungated_setups(part)
        score_simulated_homes(part)


if __name__ == "__main__":
    main()
