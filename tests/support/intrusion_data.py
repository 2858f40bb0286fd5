"""Real recordings on which intrusions are scored."""

import re
from dataclasses import replace

import numpy as np

import wavesight
from tests.support.data import DATA_DIRECTORY, read_manifest
from tests.support.source_data import read_csibench_clips


def raises_intrusion(link):
    """Return whether `analyze` raises an intrusion with its defaults."""
    return bool(wavesight.analyze(link).intrusions)


def read_empty_links():
    """Yield (data set, file, link) for every link of an empty recording, or of a mixed one's empty part."""
    for row in read_manifest("motion"):
        motion_start = re.search(r"motion_start_packet=(\d+)", row["notes"])
        if row["label"] == "empty" or motion_start:
            capture = wavesight.read(DATA_DIRECTORY / "motion" / row["file"])
            end_s = (
                int(motion_start[1]) / (capture.packets - 1) * capture.duration_s if motion_start else np.inf
            )
            for link in capture:
                if packet_count := np.searchsorted(link.time_s - capture[0].time_s[0], end_s):
                    yield row["file"].split("/")[0], row["file"], link[:packet_count]


def decimate_link(link, rate_hz):
    """Keep every n-th packet for about `rate_hz`, and drop the carrier; None if the link is too slow."""
    stride = round((link.rate_hz or 0) / rate_hz)
    return replace(link[::stride], carrier_hz=None) if stride > 1 else None


def insert_gaps(link, on_s, off_s):
    """Keep the packets for `on_s` and drop them for `off_s`, periodically."""
    return link[(link.time_s - link.time_s[0]) % (on_s + off_s) < on_s]


def read_looped_clips(loop_count=2):
    """Yield CSI-Bench's clips played forward and backward, 10 s per loop, so that waiting gains nothing."""
    for clip in read_csibench_clips():
        csi = np.concatenate([clip.link.csi, clip.link.csi[::-1]] * loop_count)
        yield clip._replace(link=wavesight.Recording(csi=csi, time_s=np.arange(len(csi)) / 100))
