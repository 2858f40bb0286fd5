"""The windows of a whole recording, stored in columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from wavesight.detection.records import Window

BLOCK_LENGTH = 4096
COLUMN_NAMES = tuple(column.name for column in fields(Window))
_CATEGORICAL_COLUMNS = ("motion", "source", "presence", "available")
_get_values = attrgetter(*COLUMN_NAMES)

type Columns = dict[str, list[Any]]


class Windows(Sequence[Window]):
    """A sequence of `Window` that is stored as NumPy columns, about 60 bytes per window."""

    def __init__(self, windows: Iterable[Window] = ()) -> None:
        self._blocks: list[list[NDArray[Any]]] = []
        self._categories: dict[Any, int] = {}
        self._tail: list[Window] = []
        self._cached_block: tuple[int, list[Window]] = (-1, [])
        self.extend(windows)

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[Any]]) -> Self:
        """Build windows from the output of `to_columns`. Missing columns take their defaults."""
        rows = zip(*columns.values(), strict=True)
        return cls(Window(**dict(zip(columns, row, strict=True))) for row in rows)

    def extend(self, windows: Iterable[Window]) -> None:
        """Append windows."""
        for window in windows:
            self._tail.append(window)
            if len(self._tail) == BLOCK_LENGTH:
                self._blocks.append([self._encode(*item) for item in _convert_to_columns(self._tail).items()])
                self._tail = []

    def iter_columns(self) -> Iterator[Columns]:
        """Yield the columns of `to_columns` in non-empty blocks of at most `BLOCK_LENGTH` windows."""
        yield from map(self._decode_block, self._blocks)
        if self._tail:
            yield _convert_to_columns(self._tail)

    def to_columns(self) -> Columns:
        """Return one list of JSON values for each field of `Window`, as `pandas.DataFrame` accepts."""
        blocks = list(self.iter_columns())
        return {name: [value for block in blocks for value in block[name]] for name in COLUMN_NAMES}

    def __iter__(self) -> Iterator[Window]:
        for block_index in range(len(self._blocks) + 1):
            yield from self._get_block(block_index)

    def __len__(self) -> int:
        return len(self._blocks) * BLOCK_LENGTH + len(self._tail)

    @overload
    def __getitem__(self, index: int) -> Window: ...
    @overload
    def __getitem__(self, index: slice) -> list[Window]: ...
    def __getitem__(self, index: int | slice) -> Window | list[Window]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        block_index, row = divmod(range(len(self))[index], BLOCK_LENGTH)
        return self._get_block(block_index)[row]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} windows>"

    def _get_block(self, block_index: int) -> list[Window]:
        if block_index == len(self._blocks):
            return self._tail
        if block_index != self._cached_block[0]:
            columns = self._decode_block(self._blocks[block_index]).values()
            self._cached_block = block_index, list(map(Window, *columns, strict=True))
        return self._cached_block[1]

    def _encode(self, name: str, values: list[Any]) -> NDArray[Any]:
        if name in _CATEGORICAL_COLUMNS:
            return np.array(
                [self._categories.setdefault(value, len(self._categories)) for value in values], np.uint8
            )
        return np.array(values, np.float64)

    def _decode_block(self, block: list[NDArray[Any]]) -> Columns:
        categories = np.array(list(self._categories), object)
        return {
            name: (
                categories[array]
                if name in _CATEGORICAL_COLUMNS
                else np.where(np.isnan(array), np.array(None), array)
            ).tolist()
            for name, array in zip(COLUMN_NAMES, block, strict=True)
        }


def _convert_to_columns(windows: list[Window]) -> Columns:
    return dict(zip(COLUMN_NAMES, map(list, zip(*map(_get_values, windows), strict=True)), strict=True))
