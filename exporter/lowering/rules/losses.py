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


def _class_weights(x: Tensor, target: Tensor, weight: Tensor | None, ignored: int) -> tuple[Tensor, Tensor]:
    """Which of x's elements the targets pick, and how much each of those counts."""
    dim = min(x.ndim - 1, 1)
    classes = torch.arange(x.shape[dim]).view(-1, *[1] * (x.ndim - dim - 1))
    picked = target.unsqueeze(dim if target.ndim else 0) == classes.masked_fill(classes == ignored, -(2**24))
    return picked, picked.to(x.dtype) if weight is None else picked * weight.view(classes.shape)


@decomposition(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int) -> tuple[Tensor, Tensor]:
    if x.ndim == 1:
        target = target.reshape(())
    picked, weights = _class_weights(x, target, weight, ignored)
    # A masked choice has a log-probability of minus infinity, which a product with 0 would turn into NaN.
    terms, total = torch.where(picked, x if weight is None else x * weights, 0), weights.sum()
    if reduction == _NONE:
        return -terms.sum(min(x.ndim - 1, 1)), total
    return -terms.sum() / total if reduction == _MEAN else -terms.sum(), total


@decomposition(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    weights = _class_weights(x, target.reshape(()) if x.ndim == 1 else target, weight, ignored)[1]
    if reduction == _MEAN:
        grad = grad / (total + (total == 0))
    return weights * -(grad.unsqueeze(1) if reduction == _NONE and x.ndim > 1 else grad)


@decomposition(aten.multi_margin_loss_backward.default)
def multi_margin_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    power: int,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    scores = torch.atleast_2d(x)
    picked, weights = _class_weights(scores, target.reshape(-1), weight, ignored=-1)
    excess = (scores - (scores * picked).sum(1, keepdim=True) + margin).relu() * ~picked
    slopes = (2 * excess if power == 2 else excess.sign()) * weights.sum(1, keepdim=True) / scores.shape[1]
    slopes = slopes - picked * slopes.sum(1, keepdim=True)
    return (slopes * _share(grad.reshape(-1, 1), target, reduction)).view(x.shape)
