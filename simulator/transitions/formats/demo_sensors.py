"""One sensor of an ML-Agents recording, gathered record by record. A bad record raises ValueError."""

from math import prod
from typing import Any

import numpy as np

from simulator.errors import InputError
from simulator.transitions import limits
from simulator.transitions.arrays import Array, Frames, as_floats
from simulator.transitions.formats import demo_messages, images

_CHANNELS_FIRST = [1, 2, 2]
"""The dimension properties that Unity writes for an image since package 3.0. Sizes alone cannot tell."""


class Sensor:
    def __init__(self, first: Any, budget: limits.Budget) -> None:
        self._budget = budget
        self._stored = shape = list(first.shape)
        self._size = prod(shape)
        if not 1 <= len(shape) <= 3 or min(shape) < 0 or (first.png and len(shape) != 3):
            raise ValueError(f"a sensor has the shape {shape[:8]}")
        if 4 * self._size > limits.RECORD_BYTES or (len(shape) == 3 and max(shape) > limits.IMAGE_SIDE):
            raise InputError(f"a sensor of shape {shape} is over the limit")
        self._channels_last = len(shape) == 3 and list(first.properties) != _CHANNELS_FIRST
        if self._channels_last:
            shape = [shape[2], shape[0], shape[1]]
        self.frames = Frames(tuple(shape), np.uint8 if first.png else np.float32)
        self._compressed = bool(first.png)
        self._packed_prefix = b"\x0a" + _varint(4 * self._size)

    def add(self, observation: Any) -> None:
        if observation.shape != self._stored:
            raise ValueError(f"a sensor's shape changes from {self._stored}")
        if self._compressed:
            self.frames.append(self._decode(observation.png, list(observation.mapping))[None])
            return
        encoded = observation.floats
        if encoded.startswith(self._packed_prefix) and len(encoded) == len(self._packed_prefix) + 4 * self._size:
            values = encoded[len(self._packed_prefix) :]
        else:
            values = np.array(demo_messages.Floats.FromString(encoded).values, "<f4").tobytes()
            if len(values) != 4 * self._size:
                raise ValueError(f"a sensor of shape {self._stored} has {len(values) // 4} values")
        if self._channels_last:
            values = np.frombuffer(values, "<f4").reshape(self._stored).transpose(2, 0, 1).tobytes()
        self.frames.append_raw(values)

    def _decode(self, data: bytes, mapping: list[int]) -> Array:
        channels, height, width = self.frames.row_shape
        pngs = images.split_pngs(data)
        count = 3 * len(pngs)
        if not mapping:
            mapping = [0] * count if channels == 1 else [plane if plane < channels else -1 for plane in range(count)]
        if len(mapping) != count or set(mapping) - {-1} != set(range(channels)) or len(pngs) > channels:
            raise ValueError(f"{len(pngs)} PNG images do not give {channels} channels")
        self._budget.claim(self._size * self.frames.dtype.itemsize)
        planes = np.concatenate([images.decode(png, "PNG", height, width, "RGB") for png in pngs], axis=2)
        planes = planes.transpose(2, 0, 1)
        sources: list[list[int]] = [[] for _ in range(channels)]
        for plane, channel in enumerate(mapping):
            if channel >= 0:
                sources[channel].append(plane)
        # Unity writes grey as three equal planes, whose mean is still a byte.
        if all(np.array_equal(planes[first], planes[other]) for first, *others in sources for other in others):
            return planes[[group[0] for group in sources]]
        return np.stack([as_floats(planes[group]).mean(axis=0) for group in sources])


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
