"""The live monitor under load, and over a day. All signals are simulated, and all traffic is on loopback.

python -m benchmarks.monitor load [LINKS [SECONDS]]   packets dropped, CPU, and event latency
python -m benchmarks.monitor day [HOURS]              memory over an accelerated replay
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import print_table
from tests.support import wire
from tests.support.service import find_free_port
from wavesight.analysis.analyzer import Analyzer
from wavesight.io.export import write

RATE_HZ = 100
SCENE_COUNT = 10
WALK_S = 8.0


@contextmanager
def run_monitor(*arguments):
    """Run the command on one core. Yield its process, and its events with the time each was read."""
    command = [sys.executable, "-m", "wavesight", "monitor", "--json", "--port", "0", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as state_directory:
        process = psutil.Popen([*command, "--state", state_directory], stdout=subprocess.PIPE)
        process.cpu_affinity([max(os.sched_getaffinity(0))])
        events = [json.loads(process.stdout.readline())]
        lines = (json.loads(line) | {"read_s": time.time()} for line in process.stdout)
        reader = threading.Thread(target=lambda: [events.append(event) for event in lines])
        reader.start()
        try:
            yield process, events
        finally:
            if process.poll() is None:
                process.terminate()
            reader.join()
            process.wait()


def send_payloads(port, payloads):
    """Send (packet, link) payloads at `RATE_HZ` a link, spread over each period; return the send times."""
    sent_s = np.empty((len(payloads), len(payloads[0])))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.connect(("127.0.0.1", port))
        start_s = time.time() + 0.05
        for index, row in enumerate(payloads):
            for link, payload in enumerate(row):
                if link % 50 == 0:
                    time.sleep(max(0, start_s + (index + link / len(row)) / RATE_HZ - time.time()))
                sent_s[index, link] = time.time()
                udp.send(payload)
    return sent_s


def measure_lookahead(link):
    """Return the number of packets past a decision's own time that the pipeline needs to make it."""
    analyzer = Analyzer()
    index, update = next((n, u) for n in range(len(link)) if (u := analyzer.feed(link[n : n + 1])).events)
    return index - np.searchsorted(link.time_s, link.time_s[0] + update.frames[-1].time_s[-1])


def measure_load(link_count=200, duration_s=40):
    """Measure drops, CPU and latency. Each link has one walk of 8 s, at a random time."""
    packet_count = duration_s * RATE_HZ
    scenes = [
        wire.simulate_link(2.1 * duration_s, (duration_s, duration_s + WALK_S), seed)
        for seed in range(SCENE_COUNT)
    ]
    scene_buffers = [wire.encode_driver_buffers(scene) for scene in scenes]
    onset_indices = [np.searchsorted(scene.time_s, duration_s) for scene in scenes]
    onsets = np.random.default_rng(0).integers(4 * RATE_HZ, packet_count - 5 * RATE_HZ, link_count)
    columns = [
        [
            wire.encode_ruview_datagram(link, row)
            for row in scene_buffers[link % SCENE_COUNT][onset_indices[link % SCENE_COUNT] - onset :][
                :packet_count
            ]
        ]
        for link, onset in enumerate(onsets)
    ]
    port = find_free_port(socket.SOCK_DGRAM)
    with run_monitor(f"udp://127.0.0.1:{port}") as (process, events):
        before_s = sum(process.cpu_times()[:2])
        sent_s = send_payloads(port, list(zip(*columns, strict=True)))
        cpu_fraction = (sum(process.cpu_times()[:2]) - before_s) / (sent_s.max() - sent_s.min())
        time.sleep(1)
        memory_mb = process.memory_info().rss / 1e6
    dropped_count = sent_s.size - events[-1]["packets"]
    rows = [
        ["Packets sent", sent_s.size],
        ["Packets dropped", dropped_count],
        ["Overload events", sum(event["type"] == "overload" for event in events)],
        ["Fraction of one core", f"{cpu_fraction:.0%}"],
        ["Memory, MB", round(memory_mb)],
    ]
    starts = {e["link"]: e for e in reversed(events) if e["type"] == "motion_start"}
    concurrent_counts = ((onsets[:, None] >= onsets) & (onsets[:, None] < onsets + WALK_S * RATE_HZ)).sum(
        axis=1
    )
    rows.append(["Maximum concurrent walks", concurrent_counts.max()])
    rows.append(["Walks reported", f"{len(starts)} of {link_count}"])
    if not dropped_count:
        after_packet_ms, after_start_s, lookahead_count = (
            [],
            [],
            measure_lookahead(scenes[0][onset_indices[0] - 300 :]),
        )
        for link, onset in enumerate(onsets):
            event = starts[f"node-{link}"]
            decision_index = (
                np.searchsorted(sent_s[:, link], sent_s[0, link] + event["decided_t"]) + lookahead_count
            )
            after_packet_ms.append(1000 * (event["read_s"] - sent_s[decision_index, link]))
            after_start_s.append(event["read_s"] - sent_s[onset, link])
        for name, values, digits in (
            ("Deciding packet to event, ms", after_packet_ms, 0),
            ("Start of motion to event, s", after_start_s, 2),
        ):
            percentiles = " / ".join(f"{value:.{digits}f}" for value in np.percentile(values, [50, 95, 100]))
            rows.append([f"{name} (median / 95 % / worst)", percentiles])
    print_table(
        f"{link_count} links at {RATE_HZ} Hz for {duration_s} s (simulated)", ["Measure", "Result"], rows
    )


def measure_memory(hours=24):
    """Measure memory with one link and the dashboard, and a walk of 20 s in every two minutes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "room.npz")
        write(wire.simulate_link(120, (50, 70)), path)
        options = ("--loop", "--speed", "inf", "--duration-s", hours * 3600)
        samples = {}
        with run_monitor(f"replay:{path}", *options) as (process, events):
            while events[-1]["type"] != "stopped":
                hour = int((events[-1]["time"] - events[0]["time"]) / 3600) + 1
                samples[hour] = max(samples.get(hour, 0), process.memory_info().rss / 1e6)
                cpu_s = sum(process.cpu_times()[:2])
                time.sleep(0.2)
    rows = [[hour, f"{samples[hour]:.1f}"] for hour in samples if hour in (1, 2, 6, 12, 18, hours)]
    print_table(f"{hours} hours of one link (simulated)", ["Hour", "Highest memory, MB"], rows)
    print(f"\n{events[-1]['packets']} packets and {len(events)} events in {cpu_s:.0f} CPU seconds")


if __name__ == "__main__":
    jobs = {"load": measure_load, "day": measure_memory}
    for name in sys.argv[1:2] or jobs:
        jobs[name](*map(int, sys.argv[2:]))
