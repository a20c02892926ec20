"""Running totals, and sorting."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exporter.lowering.registry import decomposition

aten = torch.ops.aten


def _scan(x: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor], dtype: torch.dtype | None) -> Tensor:
    """Hillis and Steele's scan. A product with a triangle of ones would let an infinity spoil earlier totals."""
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64), copy=True)
    size, reach = x.shape[dim] if x.ndim else 1, 1
    while reach < size:
        later = combine(x.narrow(dim, reach, size - reach), x.narrow(dim, 0, size - reach))
        x, reach = torch.cat([x.narrow(dim, 0, reach), later], dim), reach * 2
    return x


@decomposition(aten.cumsum.default)
def cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _scan(x, dim, torch.add, dtype)


@decomposition(aten.cumprod.default)
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _scan(x, dim, torch.mul, dtype)


@decomposition(aten.logcumsumexp.default)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return _scan(x, dim, torch.logaddexp, None)


@decomposition(aten.prod.default, aten.prod.dim_int)
def prod(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    if dim is None or not x.ndim:
        x, dim, keepdim = x.flatten(), 0, False
    last = cumprod(x, dim, dtype).narrow(dim, -1, 1)
    return (last if keepdim else last.squeeze(dim)).clone()


def _ranked(x: Tensor, dim: int, descending: bool, ranks: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The values and places that have these ranks. An element's rank is how many others precede it."""
    if not x.ndim:
        return x.clone(), x.new_zeros((), dtype=torch.int64)
    line = x.movedim(dim, -1)
    places, own, other = torch.arange(line.shape[-1]), line[..., None], line[..., None, :]
    precedes = (other > own if descending else other < own) | ((other == own) & (places < places[:, None]))
    holds = precedes.sum(-1)[..., None, :] == torch.tensor(list(ranks), dtype=torch.int64)[:, None]
    found = torch.where(holds, other, 0).sum(-1), (holds * places).sum(-1)
    return found[0].movedim(-1, dim).contiguous(), found[1].movedim(-1, dim).contiguous()


@decomposition(aten.sort.default, aten.sort.stable)
def sort(x: Tensor, dim: int = -1, descending: bool = False, **_: Any) -> tuple[Tensor, Tensor]:
    return _ranked(x, dim, descending, range(x.shape[dim] if x.ndim else 1))


@decomposition(aten.topk.default)
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, in_order: bool = True) -> tuple[Tensor, Tensor]:
    return _ranked(x, dim, largest, range(k))
