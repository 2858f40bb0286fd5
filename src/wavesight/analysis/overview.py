"""The signal behind a result, downsampled to a bounded size for figures."""

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array
from wavesight.core.recording import Recording
from wavesight.intrusion.decider import IntrusionDecision
from wavesight.signal.frames import HOP_S, Frames

MAX_CELL_COUNT = 2400
MAX_TONE_COUNT = 128
MOVER_LABELS = ("human", "pet", "robot", "fan")


class DownsampledSeries:
    """The first row of each cell of time. Cells double in length whenever there are too many."""

    def __init__(self, cell_s: float) -> None:
        self.cell_s = cell_s
        self._cells: dict[int, Float32Array] = {}

    def select_cells(self, time_s: Float64Array) -> dict[int, int]:
        """Return the empty cells that `time_s` covers, and the index of the time for each."""
        while time_s[-1] >= self.cell_s * MAX_CELL_COUNT:
            self.cell_s *= 2
            self._cells = {cell // 2: row for cell, row in sorted(self._cells.items(), reverse=True)}
        cells, first_indices = np.unique((time_s / self.cell_s).astype(np.int64), return_index=True)
        return {
            c: i for c, i in zip(cells.tolist(), first_indices.tolist(), strict=True) if c not in self._cells
        }

    def store_rows(self, selected: dict[int, int], rows: Float32Array) -> None:
        self._cells.update(zip(selected, rows, strict=True))

    def build_image(self, hold_s: float) -> Float32Array:
        """Return (cell, column). A row is repeated for `hold_s`; later cells are NaN."""
        width = max((len(row) for row in self._cells.values()), default=1)
        image = np.full((max(self._cells, default=0) + 1, width), np.nan, np.float32)
        for cell, row in sorted(self._cells.items()):
            image[cell : cell + 1 + int(hold_s / self.cell_s), : len(row)] = row
        return image


class Overview:
    """One antenna pair's `amplitude`, the combined `acf`, and the `probabilities` of `MOVER_LABELS`."""

    def __init__(self) -> None:
        self.amplitude = DownsampledSeries(HOP_S / 4)
        self.acf = DownsampledSeries(HOP_S)
        self.probabilities = DownsampledSeries(HOP_S)
        self._origin_s: float | None = None

    def add_packets(self, chunk: Recording) -> None:
        if self._origin_s is None:
            self._origin_s = float(chunk.time_s[0])
        selected = self.amplitude.select_cells(chunk.time_s - self._origin_s)
        stride = -(-chunk.csi.shape[-1] // MAX_TONE_COUNT)
        self.amplitude.store_rows(selected, np.abs(chunk.csi[list(selected.values()), 0, 0, ::stride]))

    def add_frames(self, frames: Frames) -> None:
        selected = self.acf.select_cells(frames.time_s - HOP_S / 2)
        self.acf.store_rows(selected, frames.acf[list(selected.values())])

    def add_decisions(self, decisions: list[IntrusionDecision]) -> None:
        if classified := [decision for decision in decisions if decision.probabilities]:
            selected = self.probabilities.select_cells(np.array([decision.t for decision in classified]))
            rows = [
                [classified[i].probabilities.get(mover, 0) for mover in MOVER_LABELS]
                for i in selected.values()
            ]
            self.probabilities.store_rows(selected, np.array(rows, np.float32))
