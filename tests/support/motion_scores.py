"""Scores of motion, distance, speed and presence on `data/motion`, and on simulated walks."""

import re
from collections import defaultdict

import numpy as np

import wavesight
from tests.support.data import DATA_DIRECTORY, read_manifest
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Room, Scene

MOTION_SETS = ("espectre 10 s", "espectre 60 s", "pulse", "crowd5300", "hku-c5", "ialr")
WITRAJ_CARRIER_HZ = 5.24e9


def read_labeled_links():
    """Yield the set, the link, its label, and the time at which a mixed file changes from quiet to motion."""
    for row in read_manifest("motion"):
        name = row["file"].split("/")[0]
        mixed = re.search(r"motion_start_packet=(\d+)", row["notes"])
        name += {"espectre": " 60 s" if mixed else " 10 s"}.get(name, "")
        if name in MOTION_SETS and row["label"] != "still":
            capture = wavesight.read(DATA_DIRECTORY / "motion" / row["file"])
            change_s = int(mixed[1]) / (capture.packets - 1) * capture.duration_s if mixed else None
            yield name, capture[0], row["label"], change_s


def detect_motion(link):
    """Return the times and the motion flags of the windows of `analyze`."""
    windows = wavesight.analyze(link).windows
    return np.array([window.t for window in windows]), np.array([bool(window.motion) for window in windows])


def detect_plain_motion(link):
    """Do the same with WiDetect's statistic: the mean lag-one ACF of the power over 2 s, above 0.1."""
    power = np.abs(link.csi.astype(np.complex128)) ** 2
    power = (power / (power.mean(axis=-1, keepdims=True) + 1e-30)).reshape(len(link), -1)
    time_s = link.time_s - link.time_s[0]
    ends_s = np.arange(2, time_s[-1], 0.5)
    flags = []
    for start, stop in zip(np.searchsorted(time_s, ends_s - 2), np.searchsorted(time_s, ends_s), strict=True):
        window = power[start:stop] - power[start:stop].sum(axis=0) / max(stop - start, 1)
        flags.append(
            np.mean((window[1:] * window[:-1]).sum(axis=0) / ((window**2).sum(axis=0) + 1e-30)) > 0.1
        )
    return ends_s, np.array(flags, bool)


def compute_motion_errors(links, detect=detect_motion):
    """Map each set to (missed %, false %), from the latest decision at each half second that has packets."""
    fractions = defaultdict(list)
    for name, link, label, change_s in links:
        time_s = link.time_s - link.time_s[0]
        ticks_s = np.arange(2, time_s[-1], 0.5)
        ticks_s = ticks_s[np.searchsorted(time_s, ticks_s, "right") > np.searchsorted(time_s, ticks_s - 0.5)]
        decision_times_s, flags = detect(link)
        flagged = np.append(False, flags)[np.searchsorted(decision_times_s, ticks_s, "right")]
        if change_s is None:
            fractions[name, label].append(flagged.mean())
        else:
            fractions[name, "empty"].append(flagged[ticks_s < change_s].mean())
            fractions[name, "human"].append(flagged[ticks_s >= change_s + 2].mean())
    return {
        name: (100 - 100 * np.mean(fractions[name, "human"]), 100 * np.mean(fractions[name, "empty"]))
        for name in MOTION_SETS
    }


def analyze_witraj_walks(stride=1):
    """Yield the file, the true distance and the result of each walk, from every `stride`-th packet."""
    for row in read_manifest("motion"):
        if path_m := re.search(r"path_m=([\d.]+)", row["notes"]):
            link = wavesight.read(DATA_DIRECTORY / "motion" / row["file"])[0][::stride]
            yield row["file"], float(path_m[1]), wavesight.analyze(link, carrier_hz=WITRAJ_CARRIER_HZ)


def compute_distance_errors(walks):
    """Return the signed error of each walk, in %."""
    return np.array(
        [
            100 * (sum(event.distance_m or 0 for event in result.events) / true_m - 1)
            for _, true_m, result in walks
        ]
    )


def simulate_walk(speed_mps, carrier_hz, seed):
    """Return 12 s of steady walking, at 1500 packets per second and 224 streams."""
    radio = Radio(carrier_hz=carrier_hz, rate_hz=1500, rx=2, tx=2, tones=56, bandwidth_hz=40e6)
    walker = Mover(Kind.WALK, start_s=2, end_s=14, speed_mps=speed_mps, subject=seed)
    return render_scene(Scene((walker,), 16, Room(seed=seed), radio, seed)).recording


def compute_speed_error(speed_mps, carrier_hz, seed):
    """Return the error, in %, of the mean speed of the windows inside a simulated walk."""
    windows = wavesight.analyze(simulate_walk(speed_mps, carrier_hz, seed)).windows
    speeds_mps = [window.speed_mps for window in windows if window.speed_mps and 3.5 < window.t < 14]
    return 100 * (np.mean(speeds_mps) / speed_mps - 1)


def measure_pulse_presence():
    """Yield each still or empty `pulse` file, its % present after 30 s, and its median rate."""
    for row in read_manifest("motion"):
        if row["file"].startswith("pulse/") and row["label"] != "human":
            result = wavesight.analyze_file(DATA_DIRECTORY / "motion" / row["file"])[0]
            windows = [window for window in result.windows if window.t > 30]
            rates = [window.breaths_per_min for window in windows if window.breaths_per_min]
            present = 100 * float(np.mean([bool(window.presence) for window in windows]))
            yield row["file"], present, float(np.median(rates)) if rates else None
