"""Real recordings for source classification, the split of CSI-Bench's subjects, and their scoring."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import wavesight
from tests.support.data import DATA_DIRECTORY, read_manifest
from wavesight.training.source_scores import Outcome

# Fixed before any clip was inspected. Nothing, the simulator included, is tuned on these subjects.
TEST_SUBJECTS = frozenset(
    {"human03", "human05", "human07", "human11", "human12", "fan05", "robot07"}
    | {"pet08", "pet09", "pet14", "pet16", "pet17", "pet19"}
)
WALKING_SETS = ("pulse", "espectre", "crowd5300", "witraj")


class CsiBenchClip(NamedTuple):
    """One 5 s clip of CSI-Bench."""

    link: wavesight.Recording
    label: str
    site: str
    subject: str
    device: str

    @property
    def part(self):
        """The clip's split: ``test`` or ``development``."""
        return "test" if self.subject in TEST_SUBJECTS else "development"


def read_csibench_clips():
    """Yield the clips that the manifest does not mark as doubtful."""
    for row in read_manifest("motion"):
        if row["file"].startswith("csibench/") and "DOUBTFUL" not in row["notes"]:
            subject, device = (re.search(rf"{key}=(\w+)", row["notes"])[1] for key in ("subject", "device"))
            link = wavesight.read(DATA_DIRECTORY / "motion" / row["file"])[0]
            yield CsiBenchClip(link, row["label"], row["environment"], subject, device)


def read_walks():
    """Yield (data set, link) for every recording in which a person walks."""
    for row in read_manifest("motion"):
        data_set = row["file"].split("/")[0]
        if data_set in WALKING_SETS and (row["label"] == "human" or row["activity"] == "quiet_then_human"):
            yield data_set, wavesight.read(DATA_DIRECTORY / "motion" / row["file"])[0]


def sum_durations_by_source(links):
    """Return the event time in seconds by source, from `analyze` with its defaults."""
    durations_s = Counter()
    for link in links:
        for event in wavesight.analyze(link).events:
            durations_s[event.source] += event.end_s - event.start_s
    return durations_s


def attenuate_motion(link, loss_db):
    """Imitate a wall: scale the dynamic part of the amplitudes down, and restore the noise level."""
    amplitudes = np.abs(link.csi)
    amplitudes /= np.sqrt((amplitudes**2).mean(axis=-1, keepdims=True) + 1e-12)
    static, gain = amplitudes.mean(axis=0), 10 ** (-loss_db / 20)
    noise_std = np.median(np.abs(np.diff(np.diff(amplitudes, axis=0), axis=-1))) / (2 * 0.6745)
    noise = noise_std * (1 - gain**2) ** 0.5 * np.random.default_rng(0).standard_normal(amplitudes.shape)
    return replace(link, csi=np.abs(static + gain * (amplitudes - static) + noise))


def analyze_clip(clip):
    """Return the `Outcome` of `analyze` on a `CsiBenchClip`."""
    events = sorted(wavesight.analyze(clip.link).events, key=lambda event: event.start_s - event.end_s)
    return Outcome(clip.label, [event.source for event in events])
