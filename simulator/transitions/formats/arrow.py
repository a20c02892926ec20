"""Between Arrow's arrays and NumPy's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from simulator.errors import InputError
from simulator.transitions import limits
from simulator.transitions.arrays import Array


def leaves(batch: Any) -> dict[str, Any]:
    """A batch's columns, with the field `goal` of a struct `obs` as `obs/goal`."""
    return {path: leaf for name in batch.schema.names for path, leaf in _leaves(name, batch[name], 1)}


def _leaves(name: str, array: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > limits.NESTING:
        raise InputError(f"{name} is nested deeper than the limit of {limits.NESTING}")
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{name}/{field.name}", child, depth + 1)
    else:
        yield name, array


def to_numpy(array: Any) -> Array | None:
    """None unless it is numbers, or regular lists of them, with nothing missing."""
    shape = [len(array)]
    while not array.null_count:
        kind = array.type
        if isinstance(array, pa.ExtensionArray):
            if isinstance(array, pa.FixedShapeTensorArray):
                return array.to_numpy_ndarray().reshape(*shape, *kind.shape)
            array = array.storage
        elif isinstance(array, pa.FixedSizeListArray):
            shape.append(kind.list_size)
            array = array.flatten()
        elif isinstance(array, pa.ListArray | pa.LargeListArray):
            lengths = np.diff(array.offsets.to_numpy())
            if (lengths != lengths[:1]).any():
                return None
            shape.append(int(lengths.max(initial=0)))
            array = array.flatten()
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return array.to_numpy(zero_copy_only=False).reshape(shape)
        else:
            return None
    return None


def from_numpy(values: Array) -> Any:
    array = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array
