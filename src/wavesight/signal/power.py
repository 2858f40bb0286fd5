"""From packets to clean samples of the power response, at most one per step of the grid."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.jit import compile_kernel
from wavesight.signal.coherence import create_coherence_state, detect_interpolated_phase
from wavesight.signal.grid import (
    FINITE_FASTMATH,
    STEP_S,
    State,
    compute_band_edges,
    compute_squared_distance,
    create_state,
)
from wavesight.signal.interleaving import create_interleaving_state, separate_channels

VECTOR_LENGTH = 16  # Rows are padded with zeros to whole vector registers.
CHECKSUM_COUNT = 32  # A packet that equals one of this many predecessors is a duplicate.


class PowerParameters(NamedTuple):
    """Chosen on the six motion sets; `python -m benchmarks.motion` scores them."""

    outlier_ratio: float = 6.0  # Squared distance from both neighbors, relative to that between them.
    max_outlier_steps: int = 25  # Packets further apart are too weakly correlated for that test.
    frozen_after_s: float = 0.5  # Duplicates for this long are passed on, so that the fault is detected.


_PARAMETERS = PowerParameters()


class Samples(NamedTuple):
    """`power` is (sample, padded stream); `spacing` is the steps before each sample's first packet."""

    power: Float32Array
    position: Float64Array
    spacing: Float64Array


class PacketCounts(NamedTuple):
    """Packets that were invalid or outliers, that were duplicates, and that belonged to another channel."""

    dropped: int = 0
    duplicated: int = 0
    interleaved: int = 0


def compute_padded_length(stream_count: int) -> int:
    """Round `stream_count` up to a multiple of `VECTOR_LENGTH`."""
    return -(-stream_count // VECTOR_LENGTH) * VECTOR_LENGTH


class PowerResponse:
    """|H|² with each antenna pair scaled to a mean of 1, which removes automatic gain control.

    Packets that are empty, not finite or duplicates are dropped, and interleaved channels are separated.
    Packets within one step are averaged. Lone outliers are dropped; that test needs the next sample, so the
    output is two samples behind the input.
    """

    def __init__(self, pair_count: int, tone_count: int) -> None:
        self._pair_count, self._tone_count = pair_count, tone_count
        self._edges = compute_band_edges(tone_count)
        self._rows = np.zeros((5, compute_padded_length(pair_count * tone_count)), np.float32)
        self._checksums = np.full(CHECKSUM_COUNT, -1.0)
        self._interleaving = create_interleaving_state(
            pair_count * tone_count, pair_count * (len(self._edges) - 1)
        )
        self._coherence = create_coherence_state()
        self._state = create_state(
            slot=0, slot_count=0, slot_position_sum=0.0, slot_spacing=0.0, last_position=-1.0,
            pending_count=0, pending_position=0.0, pending_spacing=0.0, pending_distance=0.0,
            is_distinct=0, distinct_count=0, distinct_position=0.0, dropped_count=0, duplicate_count=0,
            incoherent_count=0,
        )  # fmt: skip

    @property
    def counts(self) -> PacketCounts:
        """Packets that were excluded or corrected so far."""
        state = self._state[0]
        return PacketCounts(
            int(state["dropped_count"]),
            int(state["duplicate_count"]),
            int(self._interleaving[0]["corrected_count"][0]),
        )

    @property
    def has_interpolated_phase(self) -> bool:
        """Whether repeated samples stand for packets that `detect_interpolated_phase` rejected."""
        return bool(self._state["incoherent_count"][0])

    def feed(self, csi: NDArray[Any], position: Float64Array, *, flush: bool = False) -> Samples:
        """Process (packet, rx, tx, subcarrier) values; `flush` also returns the pending samples."""
        width = self._pair_count * self._tone_count * csi.itemsize // 4
        values = np.ascontiguousarray(csi).view(np.float32).reshape(len(csi), width)
        # One writable, contiguous type, so that the kernel compiles once.
        values = values if values.flags.writeable else values.copy()
        power = np.empty((len(csi) + 2, self._rows.shape[1]), np.float32)
        times = np.empty((2, len(power)))
        count = _condition_packets(
            values, position, flush, self._pair_count, self._edges, self._rows, self._checksums, self._state,
            *self._interleaving, *self._coherence, power, times,
        )  # fmt: skip
        return Samples(power[:count], times[0, :count], times[1, :count])


@compile_kernel(fastmath=FINITE_FASTMATH, error_model="numpy", inline="always")
def _normalize_packet(values: Float32Array, pair_count: int, tone_count: int, power: Float32Array) -> bool:
    """Fill `power`, and return whether the packet is valid."""
    stream_count = pair_count * tone_count
    if len(values) == stream_count:
        for k in range(stream_count):
            power[k] = values[k] * values[k]
    else:
        for k in range(stream_count):
            power[k] = values[2 * k] * values[2 * k] + values[2 * k + 1] * values[2 * k + 1]
    packet_power = 0.0
    for pair in range(pair_count):
        start, stop, total = np.uint64(pair * tone_count), np.uint64((pair + 1) * tone_count), np.float32(0)
        for k in range(start, stop):
            total += power[k]
        scale = np.float32(tone_count / total if total > 1e-30 else 0.0)
        for k in range(start, stop):
            power[k] *= scale
        packet_power += float(total)
    return 1e-30 < packet_power < np.inf


@compile_kernel(fastmath=FINITE_FASTMATH, error_model="numpy", inline="always")
def _compute_features(
    power: Float32Array, pair_count: int, edges: Int64Array, features: Float32Array
) -> float:
    """Fill `features` with the band amplitudes, and return a checksum of the packet."""
    checksum, index = 0.0, 0
    for pair in range(pair_count):
        for band in range(len(edges) - 1):
            start, stop = (
                np.uint64(pair * edges[-1] + edges[band]),
                np.uint64(pair * edges[-1] + edges[band + 1]),
            )
            total = np.float32(0)
            for k in range(start, stop):
                total += power[k]
            features[index] = np.sqrt(total / np.float32(stop - start))
            checksum += (np.pi + index) ** 2 * (total + np.e * power[start])
            index += 1
    return checksum


@compile_kernel(fastmath=FINITE_FASTMATH, error_model="numpy")
def _close_slot(rows: Float32Array, states: State, output: Float32Array, times: Float64Array) -> bool:
    """Make the slot the pending sample, and return whether the previous one went to `output`."""
    state = states[0]
    slot, pending, previous = rows[1], rows[2], rows[3]
    for k in range(len(slot)):
        slot[k] *= np.float32(1 / max(state.slot_count, 1))
    distance = compute_squared_distance(slot, pending)
    is_written = state.pending_count > 0
    if state.pending_count > 1 and state.slot_count and state.pending_spacing < _PARAMETERS.max_outlier_steps:
        neighbor_distance = compute_squared_distance(slot, previous)
        if min(state.pending_distance, distance) > _PARAMETERS.outlier_ratio * neighbor_distance + 1e-9:
            distance, is_written = neighbor_distance, False
            state.slot_spacing += state.pending_spacing
            state.dropped_count += 1
    if is_written:
        for k in range(len(slot)):
            output[k] = previous[k] = pending[k]
        times[0], times[1] = state.pending_position, state.pending_spacing
    for k in range(len(slot)):
        pending[k] = slot[k]
        slot[k] = 0
    state.pending_count = state.pending_count + 1 if state.slot_count else 0
    state.pending_position = state.slot_position_sum / max(state.slot_count, 1)
    state.pending_spacing, state.pending_distance = state.slot_spacing, distance
    state.slot_count, state.slot_position_sum = 0, 0.0
    return bool(is_written)


@compile_kernel(fastmath=FINITE_FASTMATH, error_model="numpy")
def _condition_packets(
    values: Float32Array,
    position: Float64Array,
    flush: bool,
    pair_count: int,
    edges: Int64Array,
    rows: Float32Array,
    checksums: Float64Array,
    states: State,
    interleaving_states: State,
    channels: State,
    references: Float32Array,
    means: Float32Array,
    coherence_states: State,
    coherence_history: Float32Array,
    power: Float32Array,
    times: Float64Array,
) -> int:
    state = states[0]
    packet, slot, pending = rows[0], rows[1], rows[2]
    features = rows[4, : references.shape[1]]
    count = 0
    for i in range(len(values) + 2 * flush):
        if i >= len(values) or (state.slot_count and round(position[i]) != state.slot):
            count += _close_slot(rows, states, power[count], times[:, count])
        if i >= len(values):
            continue
        if not _normalize_packet(values[i], pair_count, edges[-1], packet):
            state.dropped_count += 1
            continue
        # On a fast link that shows no artifact, testing the first packet of each step is enough.
        if not (state.slot_count and state.is_distinct and not interleaving_states[0].is_active):
            checksum, match_count = _compute_features(packet, pair_count, edges, features), 0
            for k in range(CHECKSUM_COUNT):
                match_count += checksums[k] == checksum
            is_complex = values.shape[1] > pair_count * edges[-1]
            if (
                is_complex
                and not match_count
                and detect_interpolated_phase(values[i], position[i], coherence_states, coherence_history)
            ):
                state.incoherent_count += 1
                match_count = 1  # Unusable, and so passed on like a stale buffer.
            state.is_distinct = match_count == 0
            if state.is_distinct:
                checksums[state.distinct_count % CHECKSUM_COUNT] = checksum
                state.distinct_count, state.distinct_position = state.distinct_count + 1, position[i]
                if not separate_channels(
                    packet, features, position[i], interleaving_states, channels, references, means
                ):
                    continue
            else:
                state.duplicate_count += 1
                if (position[i] - state.distinct_position) * STEP_S < _PARAMETERS.frozen_after_s:
                    continue
                # Repeating the last sample makes a cycle of stale buffers look like one stale buffer.
                for k in range(len(slot)):
                    packet[k] = pending[k] if state.pending_count else packet[k]
        for k in range(len(slot)):
            slot[k] += packet[k]
        if state.slot_count == 0:
            state.slot = round(position[i])
            state.slot_spacing = position[i] - state.last_position if state.last_position >= 0 else 0.0
        state.slot_count += 1
        state.slot_position_sum += position[i]
        state.last_position = position[i]
    return count
