"""Pooling: gather each window, and reduce it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exporter.lowering.nodes import Index
from exporter.lowering.placed import MIXES_ROWS, Placed, apply, fixed
from exporter.lowering.registry import Unsupported, lowering
from exporter.lowering.rules.convolution import Sizes, sliding, windows
from exporter.lowering.rules.logic import equal
from exporter.lowering.structure import NOWHERE, gather_or_fill, reduce, scatter_add

aten = torch.ops.aten


@dataclass(frozen=True)
class _Pool:
    """`positions` is [taps, *lead, *windows]."""

    x: Placed
    positions: Index
    rank: int

    @classmethod
    def over(cls, x: Placed, taps: Sequence[Index]) -> "_Pool":
        lead = x.ndim - len(taps)
        if (x.axis or 0) >= lead:
            raise Unsupported(MIXES_ROWS)
        every = windows(x.index.shape, taps)
        flat = every.reshape(*every.shape[:lead], -1, *every.shape[-len(taps) :])
        return cls(x, np.moveaxis(flat, lead, 0), len(taps))

    def gather(self, positions: Index) -> Placed:
        taps = gather_or_fill(self.x, positions)
        return taps.with_index(taps.index, (self.x.axis or 0) + 1)

    def scatter(self, taps: Placed) -> Placed:
        return scatter_add(taps, self.positions, self.x.index.shape, self.x.axis)

    @property
    def counts(self) -> Index:
        """How many elements of each window lie inside the image."""
        return (self.positions != NOWHERE).sum(axis=0)[(0,) * (self.x.ndim - self.rank)]

    def maxima(self) -> tuple[Placed, Placed, Index]:
        """Each window's maximum, a one-hot of the first tap that has it, and the positions of those taps."""
        # A tap outside the image repeats the window's first inside it, which spares padding with an infinity.
        inside = self.positions != NOWHERE
        positions = np.where(inside, self.positions, np.take_along_axis(self.positions, inside.argmax(0)[None], 0))
        taps = self.gather(positions)
        top = reduce("ReduceMax", taps, 0)
        ranks = fixed(np.arange(len(positions), 0, -1).reshape(-1, *[1] * top.ndim))
        claims = equal(taps, top) * ranks
        first = apply("Relu", claims - (reduce("ReduceMax", claims, 0) - 1))
        return top, first, positions


def _sides(rank: int, x: Placed, pool: Callable[..., Any], *args: Any) -> Tensor:
    """What PyTorch makes of an image of ones, which settles the number of windows and their divisors."""
    result = pool(torch.ones(1, *x.index.shape[-rank:], dtype=torch.float64), *args)
    return (result[0] if isinstance(result, tuple) else result)[0]


def _max_taps(rank: int, x: Placed, kernel: Sizes, *args: Any) -> list[Index]:
    stride, padding, dilation = (*args, *([], [0], [1])[len(args) :])[:3]
    counts = _sides(rank, x, getattr(aten, f"max_pool{rank}d_with_indices"), kernel, *args).shape
    return sliding(kernel, counts, stride or kernel, padding, dilation)


def _adaptive_taps(rank: int, x: Placed, counts: Sizes) -> list[Index]:
    taps = []
    for side, count in zip(x.index.shape[-rank:], counts, strict=True):
        starts, ends = np.arange(count) * side // count, -(-np.arange(1, count + 1) * side // count)
        covered = starts + np.arange((ends - starts).max())[:, None]
        taps.append(np.where(covered < ends, covered, NOWHERE))
    return taps


def _max_pool(find_taps: Callable[..., list[Index]], x: Placed, *args: Any) -> tuple[Placed, Placed]:
    pool = _Pool.over(x, find_taps(x, *args))
    top, first, positions = pool.maxima()
    within_image = positions[(slice(None), *[slice(1)] * (x.ndim - pool.rank))] % math.prod(x.shape[-pool.rank :])
    return top, reduce("ReduceSum", first * fixed(within_image), 0)


def _max_backward(grad: Placed, x: Placed, taps: list[Index]) -> Placed:
    pool = _Pool.over(x, taps)
    _, first, positions = pool.maxima()
    return scatter_add(first * grad, positions, x.index.shape, x.axis)


def _max_pool_backward(rank: int, grad: Placed, x: Placed, *args: Any) -> Placed:
    return _max_backward(grad, x, _max_taps(rank, x, *args[:-1]))


def _adaptive_max_backward(rank: int, grad: Placed, x: Placed, indices: Placed) -> Placed:
    return _max_backward(grad, x, _adaptive_taps(rank, x, grad.shape[-rank:]))


def _averaging(rank: int, x: Placed, kernel: Sizes, *args: Any) -> tuple[_Pool, Placed]:
    """The windows, and the weight of an element in each."""
    stride, padding = (*args, *([], [0])[len(args) :])[:2]
    means = _sides(rank, x, getattr(aten, f"avg_pool{rank}d"), kernel, *args).numpy()
    pool = _Pool.over(x, sliding(kernel, means.shape, stride or kernel, padding, [1]))
    return pool, fixed(means / pool.counts.clip(1))


def _adaptive_averaging(rank: int, x: Placed, counts: Sizes) -> tuple[_Pool, Placed]:
    pool = _Pool.over(x, _adaptive_taps(rank, x, counts))
    return pool, fixed(1 / pool.counts)


def _average(averaging: Callable[..., tuple[_Pool, Placed]], x: Placed, *args: Any) -> Placed:
    pool, weights = averaging(x, *args)
    return reduce("ReduceSum", pool.gather(pool.positions), 0) * weights


def _average_backward(averaging: Callable[..., tuple[_Pool, Placed]], grad: Placed, x: Placed, *args: Any) -> Placed:
    pool, weights = averaging(x, *args)
    return pool.scatter((grad * weights).expand([len(pool.positions), *grad.shape]))


def _adaptive_average_backward(rank: int, grad: Placed, x: Placed) -> Placed:
    return _average_backward(partial(_adaptive_averaging, rank), grad, x, grad.shape[-rank:])


for _rank in (2, 3):
    _rules: dict[str, Callable[..., Any]] = {
        "max_pool{}d_with_indices": partial(_max_pool, partial(_max_taps, _rank)),
        "max_pool{}d_with_indices_backward": partial(_max_pool_backward, _rank),
        "adaptive_max_pool{}d": partial(_max_pool, partial(_adaptive_taps, _rank)),
        "adaptive_max_pool{}d_backward": partial(_adaptive_max_backward, _rank),
        "avg_pool{}d": partial(_average, partial(_averaging, _rank)),
        "avg_pool{}d_backward": partial(_average_backward, partial(_averaging, _rank)),
        "_adaptive_avg_pool{}d": partial(_average, partial(_adaptive_averaging, _rank)),
        "_adaptive_avg_pool{}d_backward": partial(_adaptive_average_backward, _rank),
    }
    for _name, _rule in _rules.items():
        lowering(getattr(aten, _name.format(_rank)).default)(_rule)
