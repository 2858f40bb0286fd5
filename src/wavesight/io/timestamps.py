"""Conversion of stored timestamps to non-decreasing times."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from wavesight.core.jit import compile_kernel
from wavesight.io.array_types import Array


class RepairParameters(NamedTuple):
    """Thresholds of the clock repair, chosen by hand and checked on real files by `benchmarks.formats`."""

    jump_s: float = 2.0  # A longer forward step is accepted only if the next packet confirms it.
    max_wrap_gap_s: float = 120.0  # A backward step is a wrap if less than this would then have elapsed.
    max_glitch_packet_count: int = 64  # A clock that recovers within this count had a glitch, not a reset.
    min_step_s: float = 86_400.0  # In a pcap file, a longer forward jump means that the host's clock was set.


_PARAMETERS = RepairParameters()

_LAST_STORED, _LAST_OUTPUT, _OFFSET, _OFFSET_BEFORE_RESET, _TIME_BEFORE_RESET, _GLITCH_COUNTDOWN = range(6)
_REPAIR_NAMES = ("clock wraps", "clock resets", "clock glitches", "clock steps")


class TimestampRepairer:
    """Repairs one receiver's timestamps. `reset_gap_s` is the time assumed to elapse during a reset.

    With `removes_steps`, a very long forward jump is removed; otherwise it is a gap.
    """

    def __init__(self, repairs: Counter[str], *, removes_steps: bool = False) -> None:
        self._repairs = repairs
        self._min_step_s = _PARAMETERS.min_step_s if removes_steps else np.inf
        self._state = np.full(6, np.nan)
        self.reset_gap_s = 0.0

    def ends_in_jump(self, stored_s: Array) -> bool:
        """Return whether the last timestamp is a forward jump that only the next one can confirm."""
        previous_s = stored_s[-2] if len(stored_s) > 1 else self._state[_LAST_STORED]
        return bool(stored_s[-1] - previous_s > _PARAMETERS.jump_s)

    def repair(self, stored_s: Array, wrap_s: float = 0.0, next_stored_s: float = np.nan) -> Array:
        """Return non-decreasing times, shaped (packet,). `next_stored_s` follows `stored_s`, if known."""
        stored_s = np.ascontiguousarray(stored_s, np.float64)
        state = self._state
        if not len(stored_s):
            return stored_s
        if np.isnan(state[_LAST_STORED]):
            state[:] = stored_s[0], stored_s[0], 0, 0, 0, 0
        # The vectorized path for a fault-free clock avoids loading the kernel for most files.
        steps_s = np.diff(stored_s, prepend=state[_LAST_STORED])
        is_regular = steps_s.min() >= 0 and steps_s.max() <= _PARAMETERS.jump_s
        if (
            is_regular
            and not state[_GLITCH_COUNTDOWN]
            and stored_s[0] + state[_OFFSET] >= state[_LAST_OUTPUT]
        ):
            time_s: Array = stored_s + state[_OFFSET]
            state[_LAST_STORED], state[_LAST_OUTPUT] = stored_s[-1], time_s[-1]
            return time_s
        time_s, counts = np.empty(len(stored_s)), np.zeros(len(_REPAIR_NAMES), np.int64)
        stored_s = np.append(stored_s, next_stored_s)
        _repair_timestamps(stored_s, wrap_s, self.reset_gap_s, self._min_step_s, state, counts, time_s)
        for name, count in zip(_REPAIR_NAMES, counts.tolist(), strict=True):
            self._repairs[name] += count
        return time_s


@compile_kernel()
def _repair_timestamps(
    stored_s: Array, wrap_s: float, gap_s: float, min_step_s: float, state: Array, counts: Array, out: Array
) -> None:
    jump_s, max_wrap_gap_s, max_glitch_packet_count, _ = _PARAMETERS
    for i in range(len(out)):
        current_s, last_s = stored_s[i], state[_LAST_STORED]
        if current_s - last_s > jump_s and last_s <= stored_s[i + 1] < current_s - jump_s / 2:
            counts[2] += 1
            out[i] = state[_LAST_OUTPUT]
            continue
        if state[_GLITCH_COUNTDOWN]:
            state[_GLITCH_COUNTDOWN] -= 1
            if current_s + state[_OFFSET_BEFORE_RESET] > state[_TIME_BEFORE_RESET]:
                state[_OFFSET], state[_GLITCH_COUNTDOWN] = state[_OFFSET_BEFORE_RESET], 0
                counts[1] -= 1
                counts[2] += 1
        if current_s < last_s < wrap_s and current_s + wrap_s - last_s < max_wrap_gap_s:
            state[_OFFSET] += wrap_s
            state[_OFFSET_BEFORE_RESET] += wrap_s
            counts[0] += 1
        elif current_s < last_s:
            if not state[_GLITCH_COUNTDOWN]:
                state[_OFFSET_BEFORE_RESET] = state[_OFFSET]
                state[_TIME_BEFORE_RESET] = last_s + state[_OFFSET]
                state[_GLITCH_COUNTDOWN] = max_glitch_packet_count
            state[_OFFSET] = state[_LAST_OUTPUT] + gap_s - current_s
            counts[1] += 1
        elif current_s + state[_OFFSET] - state[_LAST_OUTPUT] > min_step_s:
            state[_OFFSET] = state[_LAST_OUTPUT] - current_s
            counts[3] += 1
        state[_LAST_STORED] = current_s
        state[_LAST_OUTPUT] = out[i] = max(current_s + state[_OFFSET], state[_LAST_OUTPUT])
