"""`read` against csiread on files of about 50 MB, made by repeating real captures. Needs the `bench` extra.

Each reader runs in a separate process. csiread is given the chip and the smallest dimensions that fit,
and wavesight no options. Memory is the peak resident size above that of a process that has read a small file.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import measure_cpu_s, print_table
from tests.support.data import DATA_DIRECTORY

SIZE_BYTES = 50_000_000
# The sample, the bytes of its file header, and csiread's class with its arguments.
CASES = {
    "Intel 5300, 3x1": ("intel5300/los-5.dat", 0, "Intel", (3, 1)),
    "Intel 5300, 3x3": ("intel5300/3x3-24ghz.dat", 0, "Intel", (3, 3)),
    "Atheros, 3x2": ("atheros/little-endian-3x2.dat", 0, "Atheros", (3, 2)),
    "Nexmon integers, 80 MHz": ("nexmon/bcm43455c0-rssi.pcap", 24, "NexmonPull46", ("43455c0", 80)),
    "Nexmon integers, 40 MHz": ("nexmon/bcm43455c0-40.pcap", 24, "Nexmon", ("43455c0", 40)),
    "Nexmon floats, 1x1": ("nexmon/bcm4366c0-80.pcap", 24, "Nexmon", ("4366c0", 80)),
    "Nexmon floats, 2x2": ("nexmon/bcm4358-80.pcap", 24, "Nexmon", ("4358", 80)),
    "ESP32 text": ("esp32-csi-tool/example.csv", 0, "ESP32", ()),
    "PicoScenes QCA9300": ("picoscenes/qca9300.csi", 0, "Picoscenes", ({"CSI": [57, 3, 1]},)),
    "PicoScenes AX200": ("picoscenes/ax200.csi", 0, "Picoscenes", ({"CSI": [57, 2, 1]},)),
}
READERS = ("csiread", "default", "raw")


def write_repeated_capture(sample, header_bytes, path, size_bytes):
    """Write a sample's records repeatedly, as if the receiver had restarted each time."""
    content = sample.read_bytes()
    with path.open("wb") as file:
        file.write(content[:header_bytes])
        for _ in range(round(size_bytes / len(content))):
            file.write(content[header_bytes:])


def get_peak_memory_mb():
    """Linux only. Unlike `ru_maxrss`, this is not inherited from the parent process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def measure_reader(case, reader, path):
    sample, header_bytes, name, arguments = CASES[case]
    if reader == "csiread":
        import csiread

        def read(path):
            peer = getattr(csiread, name)(str(path), *arguments, if_report=False)
            peer.read()
            return peer.count
    else:
        from wavesight.io import reader as wavesight_reader

        def read(path):
            return wavesight_reader.read(path, raw=reader == "raw").packets

    with tempfile.TemporaryDirectory() as directory:
        warm_up_path = Path(directory) / "small"
        sample_path = DATA_DIRECTORY / "formats" / sample
        write_repeated_capture(sample_path, header_bytes, warm_up_path, 2 * sample_path.stat().st_size)
        read(warm_up_path)
    before_mb = get_peak_memory_mb()
    packet_count = read(path)
    used_mb = get_peak_memory_mb() - before_mb
    return packet_count, measure_cpu_s(lambda: read(path), repeats=7), used_mb


def main():
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "capture"
        for case, (sample, header_bytes, *_) in CASES.items():
            write_repeated_capture(DATA_DIRECTORY / "formats" / sample, header_bytes, path, SIZE_BYTES)
            command = [sys.executable, "-m", "benchmarks.read_speed", case]
            results = [json.loads(subprocess.check_output([*command, reader, path])) for reader in READERS]
            packet_count, (peer_s, default_s, raw_s), megabytes = zip(*results, strict=True)
            assert len(set(packet_count)) == 1, (case, packet_count)
            times = (round(1000 * time_s) for time_s in (peer_s, default_s))
            ratios = (f"{peer_s / time_s:.1f}x" for time_s in (default_s, raw_s))
            rows.append((case, *times, *ratios, *map(round, megabytes)))
    header = (
        "Real capture",
        "csiread ms",
        "`read` ms",
        "Faster",
        "With `raw`",
        "csiread MB",
        "`read` MB",
        "`raw` MB",
    )
    print_table("CPU time and peak memory, 50 MB files", header, rows)


if __name__ == "__main__":
    print(json.dumps(measure_reader(*sys.argv[1:]))) if sys.argv[1:] else main()
