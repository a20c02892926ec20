"""Losses whose stock decompositions need Where, or more nodes."""

import torch
from torch import Tensor

from exporter.lowering.registry import decomposition

aten = torch.ops.aten

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


def _share(grad: Tensor, error: Tensor, reduction: int) -> Tensor:
    return grad / error.numel() if reduction == _MEAN else grad


@decomposition(aten.huber_loss.default)
def huber_loss(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    error = x - target
    slope = error.clamp(-delta, delta)
    return _reduced(slope * (error - 0.5 * slope), reduction)


@decomposition(aten.huber_loss_backward.default)
def huber_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    error = x - target
    return error.clamp(-delta, delta) * _share(grad, error, reduction)


@decomposition(aten.mse_loss_backward.default)
def mse_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    error = x - target
    return error * _share(2 * grad, error, reduction)
