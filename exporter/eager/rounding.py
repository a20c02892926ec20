"""A model of float32's rounding: compute in float64, and disturb each result by what float32 could have done to it."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from simulator.verification.reference import Probe

aten = torch.ops.aten

_ROUNDING = 2.0**-24

_SUMS = {
    aten.mm,
    aten.addmm,
    aten.bmm,
    aten.baddbmm,
    aten.mv,
    aten.addmv,
    aten.dot,
    aten.convolution,
    aten.sum,
    aten.mean,
}
"""Their error is relative to the sum of their terms' sizes."""

_ABSOLUTE: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys(
        (
            aten.sigmoid,
            aten._log_softmax,
            aten.softplus,
            aten.native_layer_norm,
            aten.native_batch_norm,
            aten.native_group_norm,
        ),
        lambda result, *_: 1 + result.abs(),
    ),
    **dict.fromkeys((aten.tanh, aten.exp, aten._softmax), lambda result, *_: result.abs()),
    aten.silu: lambda result, x: x.abs(),
    aten.silu_backward: lambda result, grad, x: grad.abs() * (1 + x.abs()),
    aten.softplus_backward: lambda result, grad, *_: grad.abs(),
    aten._log_softmax_backward_data: lambda result, grad, *_: grad.abs() + (grad - result).abs(),
    aten._softmax_backward_data: lambda result, grad, p, dim, _: (
        p * (grad.abs() + (grad * p).abs().sum(dim, keepdim=True))
    ),
}
"""What an approximated or compound function's error is relative to, from its result and arguments."""


class Rounding(TorchDispatchMode):
    def __init__(self, probe: Probe) -> None:
        super().__init__()
        self._size = probe.roundings * _ROUNDING
        self._multiplier = random.Random(probe.seed).getrandbits(63) | 1

    def disturb(self, values: Tensor, scale: Tensor) -> Tensor:
        """The disturbance is a hash of the value.

        As with real rounding, equal values then stay equal, and ties stay ties.
        """
        hashed = (values.float().view(torch.int32).long() * self._multiplier >> 40).double()
        return values + hashed * (self._size / 2**23) * scale.nan_to_num(0, 0, 0)

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func._schema.is_mutable or func.is_view:
            return func(*args, **kwargs)
        # Models name float32 in casts and constants.
        args, kwargs = tree_map_only(Tensor, lambda x: x.double() if x.dtype == torch.float32 else x, (args, kwargs))
        if kwargs.get("dtype") == torch.float32:
            kwargs["dtype"] = torch.float64
        returned = func(*args, **kwargs)
        result = returned[0] if isinstance(returned, tuple) else returned
        if not isinstance(result, Tensor) or not result.is_floating_point():
            return returned
        result, packet = result.double(), func.overloadpacket
        if self._size and packet in _ABSOLUTE:
            result = self.disturb(result, _ABSOLUTE[packet](result, *args))
            result = result.clamp(0, 1) if packet is aten.sigmoid else result
        elif self._size and (packet in _SUMS or torch.Tag.pointwise in func.tags):
            scale = func(*tree_map_only(Tensor, torch.abs, args), **kwargs) if packet in _SUMS else result.abs()
            # Masks, indices and counts are exact.
            result = self.disturb(result, scale * (result != result.round()))
        return (result, *returned[1:]) if isinstance(returned, tuple) else result
