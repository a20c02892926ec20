"""Convolution as a gather of patches and a matrix product, the only form that Barracuda runs with weights from the
state.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from exporter.lowering.nodes import Index
from exporter.lowering.placed import MIXES_ROWS, Placed
from exporter.lowering.registry import Unsupported, lowering
from exporter.lowering.structure import NOWHERE, gather_or_fill, matmul, reduce, scatter_add

aten = torch.ops.aten

Sizes = Sequence[int]


def windows(shape: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Index:
    """For a table [n, C, *sides], the flat position of every element of every window: [n, C, *kernel, *windows]."""
    rank = len(kernel)
    stride, padding, dilation = (np.broadcast_to(values, rank).tolist() for values in (stride, padding, dilation))
    positions = np.arange(np.prod(shape)).reshape(shape)
    padded = np.pad(positions, [(0, 0), (0, 0), *((side, side) for side in padding)], constant_values=NOWHERE)
    reach = [step * (size - 1) + 1 for size, step in zip(kernel, dilation, strict=True)]
    every: Any = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=tuple(range(2, 2 + rank)))
    picked = every[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    return np.moveaxis(picked, range(2 + rank, 2 + 2 * rank), range(2, 2 + rank))


def _channels_first(x: Placed, channels: int) -> Placed:
    """[n, channels, ...] as the matrix [channels, n * places]."""
    return x.reshape([x.shape[0], channels, -1]).permute((1, 0, 2)).reshape([channels, -1])


def _rows_first(matrix: Placed, rows: int, shape: Sizes) -> Placed:
    return matrix.reshape([matrix.shape[0], rows, -1]).permute((1, 0, 2)).reshape([rows, *shape])


def _check(x: Placed, weight: Placed, transposed: bool, groups: int) -> None:
    if transposed or groups != 1:
        raise Unsupported("when transposed or in groups")
    # A second derivative convolves with the batch in place of the channels.
    if (x.axis or 0) > 1 or (weight.axis or 0) > 1:
        raise Unsupported(MIXES_ROWS)


@lowering(aten.convolution.default)
def convolution(
    x: Placed,
    weight: Placed,
    bias: Placed | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    _: Sizes,
    groups: int,
) -> Placed:
    _check(x, weight, transposed, groups)
    filters = weight.reshape([weight.shape[0], -1])
    positions = windows(x.index.shape, weight.shape[2:], stride, padding, dilation)
    result = matmul(filters, _channels_first(gather_or_fill(x, positions), filters.shape[1]))
    if bias is not None:
        result = result + bias.reshape([-1, 1])
    return _rows_first(result, x.shape[0], [weight.shape[0], *positions.shape[weight.ndim :]])


@lowering(aten.convolution_backward.default)
def convolution_backward(
    grad: Placed,
    x: Placed,
    weight: Placed,
    bias_shape: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Placed | None, Placed, Placed]:
    _check(x, weight, transposed, groups)
    filters = weight.reshape([weight.shape[0], -1])
    positions = windows(x.index.shape, weight.shape[2:], stride, padding, dilation)
    grads = _channels_first(grad, weight.shape[0])
    patches = _channels_first(gather_or_fill(x, positions), filters.shape[1])
    for_x = None
    if wanted[0]:
        for_patches = _rows_first(matmul(filters.permute((1, 0)), grads), x.shape[0], positions.shape[1:])
        for_x = scatter_add(for_patches, positions, x.index.shape)
    return for_x, matmul(grads, patches.permute((1, 0))).reshape(weight.shape), reduce("ReduceSum", grads, 1)
