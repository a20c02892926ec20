"""What the two text formats share."""

from collections.abc import Iterator
from functools import partial
from typing import TextIO

from simulator.errors import InputError
from simulator.transitions import limits
from simulator.transitions.arrays import Array, as_floats, blocks, row_bytes
from simulator.transitions.formats.cells import Place
from simulator.transitions.store import Transitions

BATCH_CHARACTERS = 2**17


def bounded_lines(file: TextIO) -> Iterator[str]:
    for line in iter(partial(file.readline, limits.RECORD_BYTES), ""):
        if len(line) == limits.RECORD_BYTES:
            raise InputError(f"a line is over the limit of {limits.RECORD_BYTES // limits.MIB} MiB")
        yield line


def places(rows_before: int, line_numbers: list[int]) -> Place:
    return lambda row: f"row {rows_before + row + 1} (line {line_numbers[row]})"


def batches(transitions: Transitions) -> Iterator[dict[str, Array]]:
    """The columns, a few rows at a time. Text has no type for bytes, so images become the floats that a graph sees."""
    columns = transitions.columns()
    for rows in blocks(len(transitions), 8 * sum(map(row_bytes, columns.values()))):
        yield {name: as_floats(column[rows]) for name, column in columns.items()}
