"""Parsed columns wait in a temporary file, so that a large table is never in memory twice."""

from array import array
from bisect import bisect_left, bisect_right
from io import SEEK_END
from typing import IO, Any

import numpy as np

from simulator.transitions.arrays import Array


class SpooledColumn:
    """Batches of rows, in a file that it shares with the table's other columns."""

    def __init__(self, file: IO[bytes], row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.row_shape = row_shape
        self.dtype = dtype
        self._file = file
        self._offsets = array("q")
        self._starts = array("q", [0])
        """Each batch's first row, and then the number of rows."""

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    def append(self, rows: Array) -> None:
        self._offsets.append(self._file.seek(0, SEEK_END))
        self._starts.append(len(self) + len(rows))
        self._file.write(rows.astype(self.dtype, copy=False).tobytes())

    def __getitem__(self, rows: slice, /) -> Array:
        start, stop, _ = rows.indices(len(self))
        result = np.empty((stop - start, *self.row_shape), self.dtype)
        for batch in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)):
            first, end = max(start, self._starts[batch]), min(stop, self._starts[batch + 1])
            part = result[first - start : end - start]
            self._file.seek(self._offsets[batch] + (first - self._starts[batch]) * part[:1].nbytes)
            part.reshape(-1)[:] = np.frombuffer(self._file.read(part.nbytes), self.dtype)
        return result
