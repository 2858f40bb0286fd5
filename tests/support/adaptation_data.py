"""Simulated homes and CSI-Bench set-ups, as inputs to adaptation."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import wavesight
from tests.support.data import DATA_DIRECTORY, read_manifest
from wavesight.adaptation.adoption import adapt_link
from wavesight.adaptation.samples import OTHER, make_sample
from wavesight.intrusion.model import load_default_model
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind
from wavesight.simulation.scenes import CHIPS, random_scene, sample_kind
from wavesight.training.teaching import DecidedCapture, decide_capture, make_samples

FIRST_HOME_SEED = 800_000
# Fixed before any adapted model was scored. A set-up is one site, date and device.
TEST_SETUPS = ("office_20230208/HP", "office_20230403/HP", "office_20230403/ESP32")
DUPLICATE_FILE = "pet10_hp_1366000.h5"


class SimulatedHome(NamedTuple):
    """One link at 100 packets/s, with two residents, one pet and one robot."""

    seed: int
    chip: str = "router"
    pet: Kind = Kind.LARGE_DOG

    def render(self, role, index, duration_s=24):
        """Return recording `index` of a ``pet``, ``robot``, ``resident`` or ``stranger``."""
        room = FIRST_HOME_SEED + self.seed
        rng = np.random.default_rng([room, index, *role.encode()])
        kinds = {
            "pet": self.pet,
            "robot": Kind.ROBOT,
            "resident": Kind.WALK,
            "stranger": sample_kind("human", rng),
        }
        seed = int(rng.integers(2**31))
        subject = {"resident": 2 * room + index % 2, "stranger": seed}.get(role, room)
        radio = replace(CHIPS[self.chip], rate_hz=100.0)
        scene = random_scene(
            [kinds[role]],
            room=room,
            subject=subject,
            seed=seed,
            duration_s=duration_s,
            start_s=2,
            radio=radio,
        )
        return render_scene(scene).recording

    def make_samples(self, role, indices, day_count=1):
        """Return the samples of those recordings that have detected motion, spread over `day_count` days."""
        label = "human" if role in ("resident", "stranger") else OTHER
        samples = (
            make_link_sample(self.render(role, index), label, f"day {index % day_count}") for index in indices
        )
        return [sample for sample in samples if sample]


def make_link_sample(link, label, group=""):
    """Return a recording's sample under the default model; None without detected motion."""
    return make_sample(decide_capture(link, label, load_default_model()).decisions, label, group)


class SetupClip(NamedTuple):
    """One 5 s clip of CSI-Bench. `link` is looped forward and backward to 20 s; `capture` is not."""

    link: wavesight.Recording
    capture: DecidedCapture
    subject: str
    is_doubtful: bool


def read_setups(part):
    """Return the clips of the ``test`` or ``development`` set-ups, by set-up."""
    setups = defaultdict(list)
    for row in read_manifest("motion"):
        if row["file"].startswith("csibench/") and not row["file"].endswith(DUPLICATE_FILE):
            subject, device = (re.search(rf"{key}=(\w+)", row["notes"])[1] for key in ("subject", "device"))
            setup = f"{row['file'].split('/')[1]}/{device}"
            if (setup in TEST_SETUPS) == (part == "test"):
                link = wavesight.read(DATA_DIRECTORY / "motion" / row["file"])[0]
                csi = np.concatenate([link.csi, link.csi[::-1]] * 2)
                looped = wavesight.Recording(csi=csi, time_s=np.arange(len(csi)) / 100)
                capture = decide_capture(link, row["label"], load_default_model())
                setups[setup].append(SetupClip(looped, capture, subject, "DOUBTFUL" in row["notes"]))
    return setups


def cross_validate_setup(clips):
    """Yield (clip, the model adapted without it, or None) for each clip that is not doubtful.

    A person is held out with all their clips, so that they are a stranger.
    """
    units = [clip.subject if clip.capture.label == "human" else clip.capture.checksum for clip in clips]
    models = {}
    for clip, unit in zip(clips, units, strict=True):
        if not clip.is_doubtful:
            if unit not in models:
                captures = [item.capture for item, other in zip(clips, units, strict=True) if other != unit]
                models[unit] = adapt_link(make_samples(captures)).model
            yield clip, models[unit]
