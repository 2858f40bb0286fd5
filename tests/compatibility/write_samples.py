"""Write `release-0.1.0/`: a sample of each stored format, from simulated input.

This script is written against commit c9c288d and runs only there; README.md has the commands. Each step also
stores what that commit reads from the sample, as `expected/<step>.json`.
"""

import hashlib
import itertools
import json
import math
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import tty
from contextlib import chdir, suppress
from pathlib import Path
from threading import Event, Thread

import httpx
import numpy as np
from inputs import build_activity_windows, build_training_problem, classify_walk

import wavesight
from wavesight import Kind, Mover, Radio, Room, Scene

OUTPUT_DIRECTORY = Path(__file__).resolve().with_name("release-0.1.0")
SETTINGS = """\
version = 1
name = "Elm Street"
state_dir = "state"
sensitivity = 0.6

[links.front]
source = "replay:walk.npz"
zone = "Hall"

[zones.Hall]
watch_when_home = false
entry_delay = false

[alarm]
exit_delay_s = 0
trigger_s = 3600
pin_hash = "{pin_hash}"

[history]
keep_days = 30

[dashboard]
port = 0

[webhook]
url = "http://127.0.0.1:{port}/hook"
"""


def run_command(*arguments):
    command = [sys.executable, "-m", "wavesight", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def summarize_capture(path):
    (link,) = wavesight.read(path)
    return {
        "id": link.id,
        "shape": link.csi.shape,
        "csi_sha256": hashlib.sha256(link.csi.astype(np.complex64).tobytes()).hexdigest(),
        "duration_s": float(link.time_s[-1] - link.time_s[0]),
        "carrier_hz": link.carrier_hz,
        "subcarriers": link.subcarriers.tolist(),
        "simulated": link.simulated,
    }


def write_captures():
    """The capture, the simulator's truth, and the result of `analyze --json`."""
    walker = Mover(Kind.WALK, 1, 10, speed_mps=1.0)
    wavesight.simulate(Scene((walker,), 12, Room(critical_m=1.0), Radio(rate_hz=50)), "walk.npz")
    Path("walk.json").write_text(run_command("analyze", "walk.npz", "--json"))
    return summarize_capture("walk.npz")


def write_recordings():
    """The output of `record`, from a pseudo-terminal and from a loopback socket."""
    csi = wavesight.read("walk.npz")[0].csi[:40, 0, 0]
    bins = np.zeros((40, 64), np.complex64)
    half = csi.shape[1] // 2
    bins[:, -half:], bins[:, 1 : half + 1] = csi[:, :half], csi[:, half:]
    bins *= 25 / np.abs(csi).mean()
    buffers = np.stack([bins.imag, bins.real], axis=-1).round().astype(np.int8).reshape(-1, 128)

    def record_packets(source, path, send_packet):
        stop = Event()
        thread = Thread(target=wavesight.record, args=(source, path), kwargs={"stop": stop})
        thread.start()
        time.sleep(8)  # Until the source is open.
        for index, buffer in enumerate(buffers):
            send_packet(index, buffer)
            time.sleep(0.02)
        time.sleep(2)
        stop.set()
        thread.join()

    def send_line(index, buffer):
        radio = f"-50,11,0,0,0,0,0,0,0,0,0,-95,0,6,0,{20_000 * index},0,60,0"
        values = ",".join(map(str, buffer.tolist()))
        os.write(controller, f'CSI_DATA,{index},02:00:00:00:00:01,{radio},128,0,"[{values}]"\r\n'.encode())

    def send_datagram(index, buffer):
        header = struct.pack("<IBBHIIbb2x", 0xC5110001, 1, 1, 64, 2437, index, -50, -95)
        sender.sendto(header + bytes(buffer), ("127.0.0.1", port))

    controller, terminal = os.openpty()
    tty.setraw(terminal)
    record_packets(f"serial:{os.ttyname(terminal)}?baud=921600", "serial.log", send_line)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        record_packets(f"udp://127.0.0.1:{port}", "udp.pcap", send_datagram)
    return {name: summarize_capture(name) for name in ("serial.log", "udp.pcap")}


def write_archives():
    """Archive tables and their `parts`, as CSV and as Parquet."""
    for table_format in ("csv", "parquet"):
        wavesight.analyze_archive(["walk.npz"], f"archive-{table_format}", table_format=table_format, jobs=1)


def write_source_models():
    """An SVM and an A-ACF network."""
    with tempfile.TemporaryDirectory() as directory:
        wavesight.simulate_dataset(Path(directory, "captures"), sites=3, captures=1)
        with chdir(directory):
            wavesight.train_source("captures", OUTPUT_DIRECTORY / "source-model")
            wavesight.train_intrusion(
                "captures", OUTPUT_DIRECTORY / "intrusion-model", arch="compact", epochs=8
            )


def write_source_decisions():
    """The outputs of those two models."""
    return {name: classify_walk("walk.npz", name) for name in ("source-model", "intrusion-model")}


def write_activity_models():
    """An activity network, and its compressed form."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        np.savez("windows.npz", **build_activity_windows())
        original, compressed = OUTPUT_DIRECTORY / "activity-model", OUTPUT_DIRECTORY / "compressed-model"
        wavesight.train_activity("windows.npz", original, epochs=5)
        wavesight.compress(original, "windows.npz", compressed, sparsity=0.5, bits=8)
        return {
            model.name: json.loads(run_command("predict", model, "windows.npz", "--json"))
            for model in (original, compressed)
        }


def write_checkpoint():
    """A training run that is interrupted after three of six epochs."""
    from wavesight.training.examples import Examples
    from wavesight.training.networks.loop import Schedule, fit

    def interrupt_training(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    schedule = Schedule(epochs=6, checkpoint_every_s=0)
    for checkpoint, callback in [(Path("unfinished-training.npz"), interrupt_training), (None, None)]:
        network, *arrays = build_training_problem()
        examples = Examples(*arrays)
        with suppress(KeyboardInterrupt):
            fit(network, examples, examples, schedule, checkpoint=checkpoint, on_progress=callback)
    return {"weight": network.weight.tolist()}


def write_position_library():
    """A site file, and a position library with the track that it gives."""
    wavesight.simulate_site((5, 6), duration_s=100, receivers=6, rate_hz=5).save("site")
    wavesight.train_position("site", "position-model")
    track = wavesight.locate("site/site.toml", "site/rssi.csv", "site/empty.csv", model="position-model")
    return {
        name: [None if math.isnan(x) else x for x in getattr(track, name).tolist()] for name in ("x_m", "y_m")
    }


def write_floor_plan():
    """A floor plan, with the trace table that makes its directory readable as a ground truth."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        wavesight.simulate_building("office", traces=20)
        plan = wavesight.map_floor("office/traces", "plan")
        (OUTPUT_DIRECTORY / "plan").mkdir(exist_ok=True)
        shutil.copy("plan/plan.geojson", OUTPUT_DIRECTORY / "plan")
        with Path("plan/traces.csv").open() as table:
            (OUTPUT_DIRECTORY / "plan/traces.csv").write_text("".join(itertools.islice(table, 50)))
    return {"room_areas_m2": plan.sizes_m2("room")}


def write_monitor_state():
    """Settings, and the state of a triggered monitor that is killed with alerts undelivered."""
    shutil.rmtree("state", ignore_errors=True)
    with socket.socket() as unreachable_webhook:
        unreachable_webhook.bind(("127.0.0.1", 0))
        port = unreachable_webhook.getsockname()[1]
        Path("home.toml").write_text(SETTINGS.format(pin_hash=wavesight.hash_secret("246810"), port=port))
        command = [sys.executable, "-m", "wavesight", "monitor", "-c", "home.toml", "--json", "--loop"]
        with subprocess.Popen([*command, "--speed", "4"], stdout=subprocess.PIPE) as monitor:
            seen_types = []
            for event in map(json.loads, monitor.stdout):
                seen_types.append(event.get("state", event["type"]))
                if event["type"] == "started":
                    client = httpx.Client(base_url=event["dashboard"], trust_env=False, timeout=60)
                    client.post("api/alarm", json={"action": "arm_away"}).raise_for_status()
                elif event["type"] == "motion_end" and "triggered" in seen_types:
                    client.post("api/feedback", json={"id": event["id"], "label": "human"}).raise_for_status()
                    client.post("api/alarm", json={"action": "disarm", "pin": "1111"})
                    monitor.send_signal(signal.SIGKILL)
                    break
    for name in ("lock", "reserve", "history.sqlite-shm"):
        Path("state", name).unlink()
    with tempfile.TemporaryDirectory() as directory:  # Reading the original would recreate its -shm file.
        return list(wavesight.read_history(shutil.copytree("state", Path(directory, "state"))))


if __name__ == "__main__":
    steps = {name[6:]: step for name, step in list(globals().items()) if name.startswith("write_")}
    (OUTPUT_DIRECTORY / "expected").mkdir(parents=True, exist_ok=True)
    os.chdir(OUTPUT_DIRECTORY)
    for step_name in sys.argv[1:] or steps:
        if expected := steps[step_name]():
            Path(f"expected/{step_name}.json").write_text(json.dumps(expected) + "\n")
