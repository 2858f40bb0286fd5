"""Encodes recordings as the bytes that ESP32 firmwares send, for tests and benchmarks of the monitor."""

import struct

import numpy as np

from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Room, Scene

ROUTER_MAC = "02:00:00:00:00:01"


def simulate_link(duration_s, walk_s=None, seed=0):
    """Simulate an ESP32-like link at 100 Hz; `walk_s` is the (start, end) of a person's walk."""
    movers = (Mover(Kind.WALK, *walk_s, speed_mps=1.0),) if walk_s else ()
    return render_scene(Scene(movers, duration_s, Room(critical_m=1.0, seed=seed), seed=seed)).recording


def encode_driver_buffers(recording, gain=1.0):
    """Return the driver's 128 bytes for each packet: 64 bins in FFT order, imaginary part first."""
    csi = recording.csi[:, 0, 0]
    half = csi.shape[1] // 2
    bins = np.zeros((len(csi), 64), np.complex64)
    bins[:, -half:], bins[:, 1 : half + 1] = csi[:, :half], csi[:, half:]
    bins *= gain * 25 / np.abs(csi).mean()
    return np.stack([bins.imag, bins.real], axis=-1).round().clip(-128, 127).astype(np.int8).reshape(-1, 128)


def encode_ruview_datagram(node, buffer, sequence=0, rssi_dbm=-50, mhz=2437):
    return struct.pack("<IBBHIIbb2x", 0xC5110001, node, 1, 64, mhz, sequence, rssi_dbm, -95) + bytes(buffer)


def encode_espectre_datagram(buffer, sequence=0):
    return struct.pack("<HBBBH", 0x4353, 3, 1, sequence % 256, 64) + bytes(buffer)


def encode_serial_lines(recording, start_s=0.0, channel=6, gain=1.0, mac=ROUTER_MAC, rssi_dbm=-50):
    """Return one esp-csi line for each packet; `start_s` is the device's clock at the first packet."""
    lines = []
    for sequence, (buffer, time_s) in enumerate(
        zip(encode_driver_buffers(recording, gain), recording.time_s, strict=True)
    ):
        clock_us = round((start_s + time_s - recording.time_s[0]) * 1e6)
        radio = f"{rssi_dbm},11,0,0,0,0,0,0,0,0,0,-95,0,{channel},0,{clock_us},0,60,0"
        values = ",".join(map(str, buffer.tolist()))
        lines.append(f'CSI_DATA,{sequence},{mac},{radio},128,0,"[{values}]"\r\n'.encode())
    return lines
