"""Separation of interleaved channels: several transmitters on one link, or a router that switches antennas.

The channel of a room changes continuously. A link that jumps away and then returns to where it was carries
several channels, and its jumps would otherwise be measured as motion.
"""

from typing import NamedTuple

import numpy as np

from wavesight.core.arrays import Float32Array
from wavesight.core.jit import compile_kernel
from wavesight.signal.grid import FINITE_FASTMATH, STEP_S, State, create_state

MAX_CHANNEL_COUNT = 5
RECENT_PACKET_COUNT = 3


class InterleavingParameters(NamedTuple):
    """Chosen on altered recordings of the development placements; `python -m benchmarks.homes` scores them.

    Distances are mean squared differences of band amplitudes. The noise is the typical distance from the
    nearest of the last few packets, and the separation is the distance between two channels.
    """

    min_separation: float = 2e-3
    separation_ratio: float = 20.0  # To the noise.
    clear_separation_ratio: float = 60.0  # One switch between channels this distinct is enough evidence.
    further_separation_ratio: float = 2.5
    max_residual_fraction: float = 0.1  # Of the separation: a switch ends near the other channel ...
    min_jump_fraction: float = 0.4  # ... and takes one packet.
    min_evidence: float = 2.5  # Each switch adds 1.
    max_evidence: float = 12.0
    penalty: float = 2.0  # For a new channel, or a gradual transition: both indicate a mover.
    memory_s: float = 30.0
    centroid_packets: int = 16
    mean_packets: int = 200
    primary_timeout_s: float = 0.025  # Other channels are used only when the primary is absent for this long.


_PARAMETERS = InterleavingParameters()
_CHANNEL_DTYPE = np.dtype([("weight", "f8"), ("packet_count", "i8"), ("mean_count", "i8")])


def create_interleaving_state(
    stream_count: int, feature_count: int
) -> tuple[State, State, Float32Array, Float32Array]:
    """Create the arguments of `separate_channels` that persist between packets."""
    state = create_state(
        current=0, primary=0, is_active=0, packet_count=0, noise=0.0, separation=0.0, evidence=0.0,
        position=0.0, primary_position=0.0, corrected_count=0,
    )  # fmt: skip
    return (
        state,
        np.zeros(MAX_CHANNEL_COUNT, _CHANNEL_DTYPE),
        # The centroid of each channel, then the most recent packets.
        np.zeros((MAX_CHANNEL_COUNT + RECENT_PACKET_COUNT, feature_count), np.float32),
        np.zeros((MAX_CHANNEL_COUNT, stream_count), np.float32),
    )


@compile_kernel(fastmath=FINITE_FASTMATH, inline="always")
def _measure_distance(features: Float32Array, references: Float32Array, row: int) -> float:
    total = np.float32(0)
    for k in range(len(features)):
        total += (features[k] - references[row, k]) ** 2
    return float(total) / len(features)


@compile_kernel(error_model="numpy")
def _switch_channel(
    features: Float32Array, jump: float, states: State, channels: State, references: Float32Array
) -> None:
    """Select the channel of a packet that is far from the current one, and update the evidence."""
    state = states[0]
    previous, nearest, residual, lightest = state.current, 0, np.inf, -1
    for channel in range(MAX_CHANNEL_COUNT):
        distance = _measure_distance(features, references, channel)
        # Channels of one packet are mostly outliers, and must not take packets from established ones.
        distance *= 1 if channels[channel].packet_count > 1 else 4
        if channels[channel].packet_count and distance < residual:
            nearest, residual = channel, distance
        is_free = channel != previous and channel != state.primary
        if is_free and (lightest < 0 or channels[channel].weight < channels[lightest].weight):
            lightest = channel
    min_separation = max(_PARAMETERS.min_separation, _PARAMETERS.separation_ratio * state.noise)
    if state.is_active:  # A further channel must be distinct even from a burst of noise.
        min_separation = min(state.separation / 2, _PARAMETERS.further_separation_ratio * min_separation)
    # While channels are separated, a mover may take each far from its centroid, but not in one packet.
    is_gradual = state.is_active and (nearest != previous or jump < min_separation)
    if residual > (state.separation / 2 if is_gradual else min_separation):
        state.current = lightest
        channels[lightest].weight, channels[lightest].packet_count, channels[lightest].mean_count = 0.0, 0, 0
        return
    state.current = nearest
    if nearest == previous or min(channels[nearest].packet_count, channels[previous].packet_count) < 2:
        return
    separation = _measure_distance(references[previous], references, nearest)
    tolerance = 3.0 if state.is_active else 1.0
    if separation < min_separation / (4 if state.is_active else 2):
        # Two clusters of one channel: keep the heavier.
        is_heavier = previous == state.primary or (
            nearest != state.primary and channels[previous].weight > channels[nearest].weight
        )
        state.current, duplicate = (previous, nearest) if is_heavier else (nearest, previous)
        channels[duplicate].weight, channels[duplicate].packet_count = 0.0, 0
    elif (
        residual < tolerance * _PARAMETERS.max_residual_fraction * separation
        and tolerance * jump > _PARAMETERS.min_jump_fraction * separation
    ):
        is_clear = separation > _PARAMETERS.clear_separation_ratio * max(state.noise, residual)
        state.evidence = min(
            state.evidence + (_PARAMETERS.min_evidence + 0.5 if is_clear else 1), _PARAMETERS.max_evidence
        )
        state.separation += (separation - state.separation) * (0.2 if state.is_active else 1.0)
    else:
        state.evidence = max(state.evidence - _PARAMETERS.penalty, -_PARAMETERS.max_evidence / 2)


@compile_kernel(fastmath=FINITE_FASTMATH, error_model="numpy", inline="always")
def separate_channels(
    power: Float32Array,
    features: Float32Array,
    position: float,
    states: State,
    channels: State,
    references: Float32Array,
    means: Float32Array,
) -> bool:
    """Assign a packet to a channel by online clustering, and return whether to use it.

    While channels are interleaved, a packet of any but the most frequent one is dropped or, if that would
    leave a gap, its `power` is scaled in place to the mean of the most frequent one. `features` are the
    packet's band amplitudes.
    """
    state = states[0]
    residual = _measure_distance(features, references, state.current)
    min_separation = max(_PARAMETERS.min_separation, _PARAMETERS.separation_ratio * state.noise)
    if state.packet_count and residual > min_separation / 4:
        jump = _measure_distance(
            features, references, MAX_CHANNEL_COUNT + (state.packet_count - 1) % RECENT_PACKET_COUNT
        )
        if not state.is_active or jump > min_separation or residual > state.separation / 4:
            _switch_channel(features, jump, states, channels, references)
    if state.packet_count >= RECENT_PACKET_COUNT:
        distance = np.inf
        for row in range(MAX_CHANNEL_COUNT, MAX_CHANNEL_COUNT + RECENT_PACKET_COUNT):
            distance = min(distance, _measure_distance(features, references, row))
        # Clipping makes the mean robust to switches and outliers.
        distance = min(distance, 4 * state.noise) if state.noise else distance
        state.noise += (distance - state.noise) / min(state.packet_count - 2, _PARAMETERS.centroid_packets)

    current = state.current
    decay = max(1 - (position - state.position) * (STEP_S / _PARAMETERS.memory_s), 0.0)
    for channel in range(MAX_CHANNEL_COUNT):
        channels[channel].weight *= decay
    channels[current].weight += 1
    channels[current].packet_count += 1
    rate = np.float32(1 / min(channels[current].packet_count, _PARAMETERS.centroid_packets))
    for k in range(len(features)):
        references[current, k] += rate * (features[k] - references[current, k])
        references[MAX_CHANNEL_COUNT + state.packet_count % RECENT_PACKET_COUNT, k] = features[k]
    state.packet_count, state.position, state.evidence = (
        state.packet_count + 1,
        position,
        state.evidence * decay,
    )
    if channels[current].packet_count == 2 and state.evidence:
        state.evidence = max(state.evidence - _PARAMETERS.penalty, -_PARAMETERS.max_evidence / 2)
    if channels[current].weight > (3 if state.is_active else 1) * channels[state.primary].weight:
        state.primary = current

    was_active = state.is_active
    state.is_active = state.evidence > _PARAMETERS.min_evidence / (5 if was_active else 1)
    if not state.is_active:
        return True
    if not was_active:
        for channel in range(MAX_CHANNEL_COUNT):
            channels[channel].mean_count = 0
        state.primary = current
    channels[current].mean_count += 1
    rate = np.float32(1 / min(channels[current].mean_count, _PARAMETERS.mean_packets))
    for k in range(means.shape[1]):
        means[current, k] += rate * (power[k] - means[current, k])
    if current == state.primary:
        state.primary_position = position
        return True
    state.corrected_count += 1
    for k in range(means.shape[1]):
        power[k] *= (means[state.primary, k] + np.float32(1e-4)) / (means[current, k] + np.float32(1e-4))
    return bool((position - state.primary_position) * STEP_S > _PARAMETERS.primary_timeout_s)
