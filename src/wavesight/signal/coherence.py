"""Detection of complex CSI that was interpolated onto a regular grid without phase correction.

Every packet has a random phase. A weighted sum of two packets therefore has a random amplitude pattern, which
is correlated between neighboring grid points and cannot be told from motion afterwards.
"""

import numpy as np

from wavesight.core.arrays import Float32Array
from wavesight.core.jit import compile_kernel
from wavesight.signal.grid import FINITE_FASTMATH, State, create_state

MAX_VALUE_COUNT = 128  # Real and imaginary parts that are compared.
FAR_LAG_PACKETS = 32
MEMORY_PACKETS = 800
MIN_PACKETS = 50
MIN_SIGNIFICANCE = 3.0  # Over the root of the packet count; random phases give about 0.7.
MAX_FAR_FRACTION = 0.4  # Coherence that lasts shows corrected phases, which may be interpolated.


def create_coherence_state() -> tuple[State, Float32Array]:
    """Create the arguments of `detect_interpolated_phase` that persist between packets."""
    state = create_state(position=0.0, interval=0.0, packet_count=0, near=0.0, far=0.0, is_detected=0)
    return state, np.zeros((FAR_LAG_PACKETS, MAX_VALUE_COUNT), np.float32)


@compile_kernel(fastmath=FINITE_FASTMATH, error_model="numpy")
def detect_interpolated_phase(
    values: Float32Array, position: float, states: State, history: Float32Array
) -> bool:
    """Return whether packets on an exact grid are phase-coherent with their neighbors only."""
    state = states[0]
    is_on_grid = state.interval > 0 and abs(position - state.position - state.interval) < 1e-3
    state.position, state.interval = position, position - state.position
    if not is_on_grid:
        state.packet_count = state.is_detected = 0
        return False
    far_row, near_row = state.packet_count % FAR_LAG_PACKETS, (state.packet_count - 1) % FAR_LAG_PACKETS
    length, energy, near, far = min(len(values), MAX_VALUE_COUNT), 1e-30, 0.0, 0.0
    for k in range(length):
        energy += values[k] * values[k]
    scale = 1 / np.sqrt(energy)
    for k in range(length):
        near += scale * values[k] * history[near_row, k]
        far += scale * values[k] * history[far_row, k]
        history[far_row, k] = scale * values[k]
    state.packet_count += 1
    count = min(max(state.packet_count - FAR_LAG_PACKETS, 1), MEMORY_PACKETS)
    state.near += (near - state.near) / count
    state.far += (far - state.far) / count
    threshold = MIN_SIGNIFICANCE / np.sqrt(count) / (2 if state.is_detected else 1)
    state.is_detected = count >= MIN_PACKETS and state.near > max(threshold, state.far / MAX_FAR_FRACTION)
    return bool(state.is_detected)
