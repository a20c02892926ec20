"""Observations: their layout, and storing each one once."""

from collections import defaultdict
from collections.abc import Callable
from math import prod

import numpy as np

from simulator.contract.spaces import Spaces
from simulator.errors import InputError
from simulator.transitions import limits
from simulator.transitions.arrays import (
    Array,
    Column,
    Flags,
    Frames,
    LazyColumn,
    as_floats,
    blocks,
    finite,
    row_bytes,
)

Shape = tuple[int, ...]
Notify = Callable[[str], None]

_MOST_COLOURS = 4
_SMALLEST_GREY_IMAGE = 20
"""A matrix of bytes with a shorter side is more likely a board than a picture."""
_DARKEST_IMAGE = 64
"""Whole numbers that all stay below this are more likely classes than pixels."""


def show(shapes: list[Shape] | tuple[Shape, ...]) -> str:
    return ", ".join("x".join(map(str, shape)) for shape in shapes)


class SensorStore:
    def __init__(self, graph: Spaces | None, notify: Notify) -> None:
        self.frames: list[Frames] = []
        self._graph = graph
        self._notify = notify
        self._kinds: dict[int, set[str]] = defaultdict(set)
        """Per sensor, how the tables store it: as bytes, integers or floats."""

    def __len__(self) -> int:
        return len(self.frames[0]) if self.frames else 0

    def add(self, columns: list[Column], channels_first: bool) -> None:
        """Store every row of each sensor."""
        sensors = self._arrange("obs", columns, channels_first)
        if not self.frames:
            self.frames = [Frames(sensor.shape[1:], sensor.dtype) for sensor in sensors]
        self._check_shapes(sensors, "its sensors ({}) differ from those before it ({})")
        for index, (column, sensor) in enumerate(zip(columns, sensors, strict=True)):
            # A reader's own stack that needs no change is taken over rather than copied.
            adopt = (column.shape, column.dtype) == (sensor.shape, sensor.dtype)
            adopt = adopt and isinstance(column, Frames) and not len(self.frames[index])
            for rows in blocks(sensor.shape[0], row_bytes(sensor)):
                block = sensor[rows]  # Reading it also checks it.
                if not adopt:
                    self.frames[index].append(block)
            if adopt and isinstance(column, Frames):
                self.frames[index] = column

    def add_next(self, columns: list[Column], channels_first: bool, start: int) -> Flags:
        """Store the next observations that are not the following row's; say which rows are so followed."""
        sensors = self._arrange("next_obs", columns, channels_first)
        self._check_shapes(sensors, "next_obs ({}) has another shape than obs ({})")
        count = sensors[0].shape[0]
        follows = np.ones(count, np.bool_)
        follows[-1] = False
        for rows in blocks(count, sum(map(row_bytes, sensors))):
            nexts = [sensor[rows] for sensor in sensors]
            inner = slice(rows.start, min(rows.stop, count - 1))
            following = slice(start + inner.start + 1, start + inner.stop + 1)
            for frames, block in zip(self.frames, nexts, strict=True):
                follows[inner] &= _same_rows(frames[following], block[: inner.stop - inner.start])
            for frames, block in zip(self.frames, nexts, strict=True):
                frames.append(block[~follows[rows]])
        return follows

    def add_blank(self) -> int:
        for frames in self.frames:
            frames.append(np.zeros((1, *frames.row_shape), frames.dtype))
        return len(self) - 1

    def settle(self) -> None:
        """Turn pixels that were stored as wider integers into bytes. Only all the frames together can tell."""
        for index, frames in enumerate(self.frames):
            shape, kinds = frames.row_shape, self._kinds[index]
            large = len(shape) > 1 and min(shape[-2:]) >= _SMALLEST_GREY_IMAGE
            if frames.dtype == np.uint8 or not (len(shape) == 3 or (large and not self._graph)):
                continue
            low, high = frames.array().min(), frames.array().max()
            pixels = large and low >= 0 and _DARKEST_IMAGE <= high <= 255
            found = f"the {show([shape])} values of obs_{index}, from {low:g} to {high:g},"
            if pixels and kinds == {"integers"}:
                self.frames[index] = Frames((1, *shape)[-3:], np.uint8)
                for rows in blocks(len(frames), row_bytes(frames)):
                    self.frames[index].append(frames[rows].astype(np.uint8))
                self._notify(f"took {found} for pixels, and divided them by 255")
            elif high > 1 and len(shape) == 3 and "bytes" in kinds:
                raise InputError(f"obs_{index} mixes byte images with others up to {high:g}; save them all as uint8")
            elif pixels or (high > 1 and "integers" in kinds):
                self._notify(f"left {found} as they are; save pixels as uint8 to have them divided by 255")

    def _check_shapes(self, sensors: list[Column], message: str) -> None:
        found, stored = [sensor.shape[1:] for sensor in sensors], [frames.row_shape for frames in self.frames]
        if found != stored:
            raise InputError(message.format(show(found), show(stored)))

    def _arrange(self, role: str, columns: list[Column], channels_first: bool) -> list[Column]:
        """Each sensor as checked float32 or byte rows, in the shape that a graph takes."""
        if not columns:
            raise InputError("it has no observations: every sensor is empty")
        if len(columns) > limits.SENSORS:
            raise InputError(f"it has more than the limit of {limits.SENSORS} sensors")
        for index, column in enumerate(columns):
            wider = "integers" if column.dtype.kind in "iu" else "floats"
            self._kinds[index].add("bytes" if column.dtype == np.uint8 else wider)
        wanted: list[Shape | None] = [None] * len(columns)
        if self._graph and len(self._graph.sensors) == len(columns):
            wanted = list(self._graph.sensors)
        sensors = [
            self._sensor(f"{role}_{index}", column, shape, channels_first)
            for index, (column, shape) in enumerate(zip(columns, wanted, strict=True))
        ]
        found = tuple(sensor.shape[1:] for sensor in sensors)
        if self._graph and found != self._graph.sensors:
            flat_image = len(found) == 1 and [prod(shape or ()) for shape in wanted] == list(found[0])
            hint = ", and a flat row does not say in which order its channels lie" if flat_image else ""
            raise InputError(
                f"its observations ({show(found)}) do not fit the graph's ({show(self._graph.sensors)}){hint}"
            )
        return sensors

    def _sensor(self, name: str, column: Column, wanted: Shape | None, channels_first: bool) -> Column:
        stored = shape = column.shape[1:]
        is_bytes = column.dtype == np.uint8
        moves_channels = len(stored) == 3 and not channels_first and _channels_last(stored, wanted)
        if moves_channels:
            shape = (stored[2], stored[0], stored[1])
            self._notify(f"took the {show([stored])} images for height x width x channels")
        elif wanted and _same_values(stored, wanted):
            shape = wanted
        elif len(stored) == 2 and stored[0] == 1 and not channels_first:  # A vector that was saved as a batch of one.
            shape = stored[1:]
        elif is_bytes and len(stored) == 2 and min(stored) >= _SMALLEST_GREY_IMAGE:
            shape = (1, *stored)
            self._notify(f"took the {show([stored])} bytes for grey images")
        if len(shape) > 3:
            raise InputError(f"{name} has the shape {show([shape])}, but a sensor has at most three dimensions")
        if len(shape) == 3 and max(shape) > limits.IMAGE_SIDE:
            raise InputError(f"{name} is {show([shape])}, over the limit of {limits.IMAGE_SIDE} a side")
        keeps_bytes = is_bytes and len(shape) == 3

        def read(rows: slice) -> Array:
            block = column[rows] if keeps_bytes else finite(column[rows], name, rows.start)
            return block.transpose(0, 3, 1, 2) if moves_channels else block.reshape(-1, *shape)

        return LazyColumn((column.shape[0], *shape), np.dtype(np.uint8 if keeps_bytes else np.float32), read)


def _channels_last(stored: Shape, wanted: Shape | None) -> bool:
    moved = (stored[2], stored[0], stored[1])
    if wanted in (stored, moved):
        return wanted != stored
    return stored[2] <= _MOST_COLOURS < stored[0] or stored[2] < stored[1] == stored[0]


def _same_values(stored: Shape, wanted: Shape) -> bool:
    """Whether reshaping can have only one meaning. A flat colour image could be CHW or HWC."""
    if [size for size in stored if size > 1] == [size for size in wanted if size > 1]:
        return True
    return stored == (prod(wanted),) and (len(wanted) < 3 or wanted[0] == 1)


def _same_rows(one: Array, other: Array) -> Flags:
    if one.dtype != other.dtype:
        one, other = as_floats(one), as_floats(other)
    return (one == other).all(axis=tuple(range(1, one.ndim)))
