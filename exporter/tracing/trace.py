"""Tracing a function at two batch sizes. Whatever differs between the two recordings depends on the batch."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from exporter.tracing.origins import user_line
from exporter.tracing.recorder import Recorder, Ref, Step, data_dependent

Tensors = dict[str, Tensor]


class Recording(NamedTuple):
    batch: int
    steps: list[Step]
    outputs: dict[str, Ref]


def record(function: Callable[[Tensors], Mapping[str, Tensor]], inputs: Tensors, batch: int) -> Recording:
    recorder = Recorder(inputs)
    with _transparent_kernels(), _Guard(recorder), recorder:
        outputs = function(inputs)
    return Recording(batch, recorder.steps, {name: recorder.ref(tensor) for name, tensor in outputs.items()})


@contextmanager
def _transparent_kernels() -> Iterator[None]:
    """Turn off fused kernels that hide their arithmetic, and argument checks that read data."""
    distribution = torch.distributions.Distribution
    validates, fuses = distribution._validate_args, torch._C._get_mkldnn_enabled()
    distribution.set_default_validate_args(False)
    torch._C._set_mkldnn_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        distribution.set_default_validate_args(validates)
        torch._C._set_mkldnn_enabled(fuses)


class _Guard(TorchFunctionMode):
    """Catches what never reaches the dispatcher."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__) and not self._recorder.is_constant(args[0]):
            raise data_dependent(user_line(sys._getframe()))
        return (_one_hot if func is functional.one_hot else func)(*args, **(kwargs or {}))


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    # PyTorch's own reads the values, to check their range.
    if num_classes < 0:
        raise data_dependent(user_line(sys._getframe()))
    return (tensor.unsqueeze(-1) == torch.arange(num_classes)).long()
