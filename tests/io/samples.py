"""Small captures with known values, encoded from the producers' layouts independently of the package."""

import base64
import io
import json
import struct
from dataclasses import dataclass

import h5py
import numpy as np

PACKET_COUNT = 12
MAC = bytes.fromhex("02aabbccdd01")
MAC_TEXT = MAC.hex(":")
TIMES_US = [5_000_000 + 10_000 * i for i in range(PACKET_COUNT)]


def mirror_tones(first, last, excluded=()):
    return [k for k in range(-last, last + 1) if abs(k) >= first and abs(k) not in excluded]


LEGACY, HT20, HT40, VHT80 = (
    mirror_tones(1, 26),
    mirror_tones(1, 28),
    mirror_tones(2, 58),
    mirror_tones(2, 122),
)


@dataclass
class Sample:
    """A file with one link. `records` holds each packet's bytes, if the format is a sequence of records."""

    format: str
    csi: np.ndarray
    subcarriers: list
    records: list = ()
    header: bytes = b""

    @property
    def content(self):
        return self.header + b"".join(self.records)


def make_csi(rx, tx, tone_count, low=40, high=100, packet_count=PACKET_COUNT):
    """Return random Gaussian integers whose parts have magnitudes in [low, high), with either sign."""
    rng = np.random.default_rng(tone_count)
    shape = (2, packet_count, rx, tx, tone_count)
    real, imaginary = rng.integers(low, high, shape) * rng.choice([-1, 1], shape)
    return real + 1j * imaginary


def interleave_parts(values, dtype, imaginary_first=False):
    pairs = np.stack([values.real, values.imag][:: -1 if imaginary_first else 1], axis=-1)
    return pairs.astype(dtype).ravel()


def pack_bits(fields):
    total, position = 0, 0
    for value, width in fields:
        total |= (int(value) & (1 << width) - 1) << position
        position += width
    return total.to_bytes((position + 7) // 8, "little")


def encode_intel_matrix(csi, antennas):
    fields = []
    for tone in range(30):
        fields.append((5, 3))
        fields += [(part, 8) for antenna in antennas for part in interleave_parts(csi[antenna, :, tone], int)]
    return pack_bits(fields)


def encode_intel_record(csi, time_us, antennas=(0, 1, 2)):
    """`csi` has one row for each of the three antennas; `antennas` maps receive chains to antennas."""
    matrix, selection = (
        encode_intel_matrix(csi, antennas),
        sum(antenna << 2 * i for i, antenna in enumerate(antennas)),
    )
    fields = time_us, 0, len(antennas), csi.shape[1], 30, 0, 0, -127, 36, selection, len(matrix), 0x101
    body = struct.pack("<IH2x5BbBBHH", *fields) + matrix
    return struct.pack(">HB", len(body) + 1, 0xBB) + body


def make_intel_sample(length_order=1):
    csi, antenna_orders = make_csi(3, 2, 30), [(0, 1, 2), (1, 2, 0), (2, 1, 0)]
    records = [encode_intel_record(csi[i], TIMES_US[i], antenna_orders[i % 3]) for i in range(PACKET_COUNT)]
    records = [record[:2][::length_order] + record[2:] for record in records]
    return Sample("intel5300", csi, [*range(-28, 0, 2), -1, *range(1, 28, 2), 28], records)


def encode_atheros_matrix(csi):
    return pack_bits(
        (part, 10) for part in interleave_parts(csi.transpose(2, 1, 0), int, imaginary_first=True)
    )


def encode_wifi_frame(control=0x88):
    return bytes([control]) + bytes(9) + MAC + bytes(8)


def make_atheros_sample(order, header):
    csi, records = make_csi(3, 2, 56, high=512), []
    for values, time_us in zip(csi, TIMES_US, strict=True):
        matrix, frame = encode_atheros_matrix(values), encode_wifi_frame()
        fields = time_us, len(matrix), 2437, 0, 0, 0x88, 0, 56, 3, 2, 45, 40, 40, 40, len(frame)
        body = struct.pack(f"{order}QHH11BH", *fields) + matrix + frame
        records.append(struct.pack(f"{order}H", len(body)) + body)
    return Sample("atheros", csi, HT20, records, header)


def encode_feitcsi_record(csi, time_us, signal):
    header = bytearray(272)
    struct.pack_into(
        "<I42xBB4xI4xII6s14xII", header, 0, 4 * csi.size, *csi.shape, 41, 45, MAC, time_us, signal << 8
    )
    return bytes(header) + interleave_parts(csi, "<i2").tobytes()


def make_feitcsi_sample():
    stored, data_tones = make_csi(2, 1, 56, high=3000), mirror_tones(1, 28, (7, 21))
    records = [
        encode_feitcsi_record(values, time_us, 2) for values, time_us in zip(stored, TIMES_US, strict=True)
    ]
    return Sample("feitcsi", stored[..., np.isin(HT20, data_tones)], data_tones, records)


def map_to_spectrum(csi, tones, bins, centered=False):
    """Return a spectrum of `bins` zeros, with `csi` at `tones`."""
    spectrum = np.zeros((*csi.shape[:-1], bins), complex)
    spectrum[..., np.add(tones, bins // 2) if centered else tones] = csi
    return spectrum


def encode_nexmon_payload(spectrum, sequence=0, core=0, stream=0, chip=0x65, rssi=None, mac=MAC):
    if chip in (0x65, 0x01, 0xA6DC):
        data = interleave_parts(spectrum, "<i2").tobytes()
    else:
        exponent_bits, bits = (6, 11) if chip in (0x6A, 0xE834) else (5, 8)
        # Multiples of 0.25, so that the exponent is negative.
        data = b"".join(
            pack_bits(
                [
                    (-2, exponent_bits),
                    (abs(4 * value.imag), bits),
                    (value.imag < 0, 1),
                    (abs(4 * value.real), bits),
                    (value.real < 0, 1),
                ]
            ).ljust(4, b"\0")
            for value in spectrum
        )
    chanspec = {64: 0x1006, 128: 0xD826, 256: 0xE02A}[len(spectrum)]
    status = b"\x11\x11" if rssi is None else struct.pack("<bB", rssi, 0x88)
    return (
        b"\x11\x11"
        + status
        + mac
        + struct.pack("<4H", sequence << 4, core | stream << 3, chanspec, chip)
        + data
    )


def encode_ip_packet(payload, sender=(10, 10, 10, 10), protocol=17):
    header = struct.pack(">BxH4xBB2x8B", 0x45, 28 + len(payload), 1, protocol, *sender, *[255] * 4)
    return header + struct.pack(">4H", 5500, 5500, 8 + len(payload), 0) + payload


LINK_HEADERS = {1: bytes(12) + b"\x08\0", 113: bytes(14) + b"\x08\0", 276: b"\x08\0" + bytes(18), 101: b""}


def encode_pcap(packets, byte_order="<", nanoseconds=False, link_type=1):
    """Return the file header and the records for (time in µs, IP packet) pairs."""
    header = struct.pack(
        f"{byte_order}IHH8xII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 65535, link_type
    )
    records = []
    for time_us, packet in packets:
        frame, (seconds, fraction) = LINK_HEADERS[link_type] + packet + b"tail", divmod(time_us, 10**6)
        records.append(
            struct.pack(f"{byte_order}4I", seconds, fraction * 1000**nanoseconds, *[len(frame)] * 2) + frame
        )
    return header, records


def encode_pcapng(packets, byte_order="<", nanoseconds=False, link_type=1):
    def encode_block(block_type, body):
        body += bytes(-len(body) % 4)
        size = struct.pack(f"{byte_order}I", len(body) + 12)
        return struct.pack(f"{byte_order}I", block_type) + size + body + size

    options = struct.pack(f"{byte_order}HH4sHHB3x4x", 2, 4, b"wlan", 9, 1, 9) if nanoseconds else b""
    header = encode_block(0x0A0D0D0A, struct.pack(f"{byte_order}IHHq", 0x1A2B3C4D, 1, 0, -1))
    header += encode_block(1, struct.pack(f"{byte_order}HHI", 147, 0, 0)) + encode_block(
        1, struct.pack(f"{byte_order}HHI", link_type, 0, 0) + options
    )
    records = []
    for time_us, packet in packets:
        frame, ticks = LINK_HEADERS[link_type] + packet, divmod(time_us * 1000**nanoseconds, 2**32)
        records.append(
            encode_block(6, struct.pack(f"{byte_order}5I", 1, *ticks, len(frame), len(frame)) + frame)
        )
    return header, records


def make_nexmon_sample(chip=0x65, antennas=(1, 1), container=encode_pcap, **options):
    pilots = () if chip in (0x65, 0xA6DC) and antennas[1] == 1 else (11, 39, 75, 103)
    stored, expected_tones = make_csi(*antennas, 242, high=60), mirror_tones(2, 122, pilots)
    packets = [
        (
            TIMES_US[i] + 7 * (2 * core + stream),
            encode_ip_packet(encode_nexmon_payload(spectrum[core, stream], 0, core, stream, chip)),
        )
        for i, spectrum in enumerate(map_to_spectrum(stored, VHT80, 256))
        for core, stream in np.ndindex(antennas)
    ]
    header, records = container(packets, **options)
    size = antennas[0] * antennas[1]
    frames = [b"".join(records[i : i + size]) for i in range(0, len(records), size)]
    return Sample("nexmon", stored[..., np.isin(VHT80, expected_tones)], expected_tones, frames, header)


def encode_segment(name, version, body):
    body = bytes([len(name) + 1]) + name + b"\0" + struct.pack("<H", version) + body
    return struct.pack("<I", len(body)) + body


def encode_picoscenes_frame(device, shape, data, time_us, version=4, signal=1, width=20):
    """CSI versions from 5 use RxSBasic 5 and frame version 2, as in later PicoScenes releases."""
    is_recent = version >= 5
    basic = struct.pack("<HQ", device, time_us * (1000 if device == 0x1234 else 1))
    basic += bytes(27 if is_recent else 17) + struct.pack("<bb", -92, -50) + bytes(8 if is_recent else 3)
    rx, tx, count = shape
    csi = struct.pack("<HBbHQ", device, 77, signal, width, 5_180_000_000) + bytes(9 * is_recent)
    csi += struct.pack("<QIH3BHBhI", 20_000_000, 312_500, count, tx, rx, 0, 1, 0b100100, 0, len(data)) + data
    body = (
        encode_segment(b"RxSBasic", 5 if is_recent else 3, basic)
        + encode_segment(b"Other", 9, b"abc")
        + encode_segment(b"CSI", version, csi)
    )
    if is_recent:
        body = struct.pack("<HBH", 2, 3, 1) + body + struct.pack("<I", 24) + encode_wifi_frame()
    else:
        body = struct.pack("<HB", 1, 3) + body + encode_wifi_frame()
    return struct.pack("<II", len(body) + 4, 0x20150315) + body


def encode_usrp_matrix(csi, version):
    is_float32, tones = version >= 6, np.array(HT20, "<i2").tobytes()
    matrix = b"BBv2\3" + struct.pack("<3Q", *csi.shape[::-1]) + (b"CF\x20C" if is_float32 else b"CD\x40C")
    matrix += interleave_parts(csi, "<f4" if is_float32 else "<f8").tobytes()
    return matrix + tones + b"\0\0" if version >= 7 else tones + matrix


def make_picoscenes_sample(device, version=4):
    stored, tones = make_csi(3, 2, 30 if device == 0x5300 else 56), HT20
    encode = {
        0x5300: lambda csi: encode_intel_matrix(csi, (0, 1, 2)),
        0x9300: encode_atheros_matrix,
        0x2100: lambda csi: interleave_parts(csi, "<i2", imaginary_first=True).tobytes(),
        0x1234: lambda csi: encode_usrp_matrix(csi, version),
    }[device]
    records = [
        encode_picoscenes_frame(device, stored.shape[1:], encode(stored[i]), TIMES_US[i], version)
        for i in range(PACKET_COUNT)
    ]
    if device == 0x2100:
        tones = mirror_tones(1, 28, (7, 21))
        stored = stored[..., np.isin(HT20, tones)]
    return Sample(
        "picoscenes", stored, make_intel_sample().subcarriers if device == 0x5300 else tones, records
    )


ESP_HEADER = (
    "type,id,mac,rssi,rate,sig_mode,mcs,bandwidth,smoothing,not_sounding,aggregation,stbc,fec_coding,sgi,"
    "noise_floor,ampdu_cnt,"
    "channel,secondary_channel,local_timestamp,ant,sig_len,rx_state,len,first_word,data\n"
)


def encode_esp32_line(
    buffer, time_us, dialect="esp-csi", ht=0, wide=0, stbc=0, secondary=0, first_word=0, length=None
):
    numbers = (
        interleave_parts(buffer, int, imaginary_first=True).tolist() if np.iscomplexobj(buffer) else buffer
    )
    rx = f"-52,11,{ht},7,{wide},1,1,0,{stbc},0,0,-95,0,6,{secondary},{time_us},0,44,0"
    length, text = length or len(numbers), ",".join(map(str, numbers))
    return {
        "esp-csi": f'CSI_DATA,9,{MAC_TEXT},{rx},{length},{first_word},"[{text}]"\n',
        "tool": f"CSI_DATA,AP,{MAC_TEXT.upper()},{rx},0,1.5,{length},[{text.replace(',', ' ')} ]\n",
        "radar": f'CSI_DATA,9,2025-08-24 11:54:34.540,0,sit,{MAC_TEXT},{rx},20,3,{length},0,"[{text}]"\n',
        "c6": f'CSI_DATA,9,{MAC_TEXT},-52,11,159,22,5,6,{time_us},47,0,{length},0,"[{text}]"\n',
    }[dialect]


def make_esp32_sample(dialect="esp-csi"):
    csi = make_csi(1, 1, 52, low=1, high=300)
    buffers = map_to_spectrum(csi[:, 0, 0], LEGACY, 64, centered=True)
    lines = [
        encode_esp32_line(buffers[i], TIMES_US[i], dialect, secondary=1).encode() for i in range(PACKET_COUNT)
    ]
    return Sample("esp32", csi, LEGACY, lines, ESP_HEADER.encode() if dialect == "esp-csi" else b"")


def make_driver_buffers(centered=False):
    csi = make_csi(1, 1, 56)
    return csi, [
        interleave_parts(row, "i1", imaginary_first=True)
        for row in map_to_spectrum(csi[:, 0, 0], HT20, 64, centered)
    ]


def encode_espectre_payload(buffer, chip=4):
    return struct.pack("<HBBBH", 0x4353, chip, 1, 0, len(buffer) // 2) + bytes(buffer)


def encode_ruview_payload(buffer, node=3):
    return struct.pack("<IBBHIIbb2x", 0xC5110001, node, 1, len(buffer) // 2, 2437, 0, -52, -95) + bytes(
        buffer
    )


def make_pcap_sample(name, encode):
    csi, buffers = make_driver_buffers()
    header, records = encode_pcap(
        (time_us, encode_ip_packet(encode(buffer), (192, 0, 2, 7)))
        for time_us, buffer in zip(TIMES_US, buffers, strict=True)
    )
    return Sample(name, csi, HT20, records, header)


def encode_npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def make_espectre_sample():
    csi, buffers = make_driver_buffers(centered=True)
    return Sample(
        "espectre", csi, HT20, header=encode_npz(csi_data=np.array(buffers), chip="c6", duration_ms=110.0)
    )


def make_npz_sample():
    csi = make_csi(2, 1, 52)
    return Sample(
        "npz", csi, LEGACY, header=encode_npz(csi=csi, time_s=np.divide(TIMES_US, 1e6), subcarriers=LEGACY)
    )


def make_ruview_sample():
    csi, buffers = make_driver_buffers()
    rows = [
        {
            "timestamp": time_us / 1e6,
            "node_id": 2,
            "type": "raw_csi",
            "iq_hex": bytes(buffer).hex(),
            "subcarriers": 64,
        }
        for time_us, buffer in zip(TIMES_US, buffers, strict=True)
    ]
    return Sample("ruview", csi, HT20, [json.dumps(row).encode() + b"\n" for row in rows])


def make_table_sample():
    amplitudes = np.abs(make_csi(1, 1, 52).real) + 0.5
    header = "session,timestamp_us,rssi," + ",".join(f"amp_{i}" for i in range(64)) + "\n"
    rows = zip(TIMES_US, map_to_spectrum(amplitudes[:, 0, 0], LEGACY, 64).real, strict=True)
    lines = [f"a1,{time_us},-50,{','.join(map(str, row))}\n".encode() for time_us, row in rows]
    return Sample("table", amplitudes, LEGACY, lines, header.encode())


def make_script_sample(header, format_row):
    """A file from a user's script, whose `format_row` takes a time in µs and the driver's buffer."""
    csi, buffers = make_driver_buffers()
    lines = [f"{format_row(*row)}\n".encode() for row in zip(TIMES_US, buffers, strict=True)]
    return Sample("table", csi, HT20, lines, header.encode())


def join_values(values, separator=","):
    return separator.join(map(str, values))


def make_csibench_sample():
    amplitudes, file = np.abs(make_csi(4, 1, 58).real), io.BytesIO()
    with h5py.File(file, "w") as content:
        content["CSI_amps"] = amplitudes.astype("f4").reshape(232, PACKET_COUNT, 1)
    return Sample("csibench", amplitudes, list(range(58)), header=file.getvalue())


SAMPLES = {
    "intel": make_intel_sample(),
    "intel little-endian lengths": make_intel_sample(-1),
    "atheros little": make_atheros_sample("<", b""),
    "atheros little marked": make_atheros_sample("<", b"\0"),
    "atheros big": make_atheros_sample(">", b""),
    "atheros big marked": make_atheros_sample(">", b"\xff"),
    "feitcsi": make_feitcsi_sample(),
    "nexmon": make_nexmon_sample(),
    "nexmon unnamed integers, any interface": make_nexmon_sample(0xA6DC, link_type=113, byte_order=">"),
    "nexmon 4358": make_nexmon_sample(0x03, (2, 2), nanoseconds=True, link_type=276),
    "nexmon unnamed 4358": make_nexmon_sample(0xDEAD, link_type=101),
    "nexmon 4366 pcapng": make_nexmon_sample(0x6A, (2, 1), encode_pcapng, nanoseconds=True),
    "nexmon unnamed 4366 pcapng": make_nexmon_sample(0xE834, container=encode_pcapng, byte_order=">"),
    "picoscenes 5300": make_picoscenes_sample(0x5300),
    "picoscenes 9300": make_picoscenes_sample(0x9300),
    "picoscenes ax210": make_picoscenes_sample(0x2100, 5),
    "picoscenes usrp": make_picoscenes_sample(0x1234),
    "picoscenes usrp 7": make_picoscenes_sample(0x1234, 7),
    **{f"esp32 {dialect}": make_esp32_sample(dialect) for dialect in ("esp-csi", "tool", "radar", "c6")},
    "espectre": make_espectre_sample(),
    "espectre recorded": make_pcap_sample("espectre", encode_espectre_payload),
    "ruview": make_ruview_sample(),
    "ruview recorded": make_pcap_sample("ruview", encode_ruview_payload),
    "table": make_table_sample(),
    "table of lists": make_script_sample(
        "ms,csi,label\n", lambda time_us, buffer: f'{time_us // 1000},"{buffer.tolist()}",sit'
    ),
    "table without header": make_script_sample(
        "", lambda time_us, buffer: f"{time_us},-50,{join_values(buffer)}"
    ),
    "json lists": make_script_sample(
        "", lambda time_us, buffer: json.dumps({"ts": time_us, "node": 4, "csi": buffer.tolist()})
    ),
    "json base64": make_script_sample(
        "",
        lambda time_us, buffer: json.dumps(
            {"t": time_us / 1e6, "a": {"buf": base64.b64encode(buffer).decode()}}
        ),
    ),
    "csibench": make_csibench_sample(),
    "npz": make_npz_sample(),
}
