"""What a multivariate normal distribution needs of linear algebra, unrolled over the rows of the matrix."""

import torch
from torch import Tensor

from exporter.lowering.registry import decomposition

aten = torch.ops.aten


@decomposition(aten.linalg_cholesky_ex.default)
def cholesky(x: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    rest, size, columns = x.mT if upper else x, x.shape[-1], []
    for done in range(size):
        column = rest[..., :1] / rest[..., :1, :1].sqrt()
        columns.append(torch.nn.functional.pad(column, (0, 0, done, 0)))
        rest = rest[..., 1:, 1:] - column[..., 1:, :] * column[..., 1:, :].mT
    factor = torch.cat(columns, -1) if columns else x.clone()
    return factor.mT if upper else factor, x.new_zeros(x.shape[:-2], dtype=torch.int32)


@decomposition(aten.linalg_solve_triangular.default)
def solve_triangular(
    matrix: Tensor, known: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(matrix.mT, known.mT, not upper, True, unitriangular).mT
    if upper:
        return solve_triangular(matrix.flip(-2, -1), known.flip(-2), False, True, unitriangular).flip(-2)
    rest = known.expand(*torch.broadcast_shapes(matrix.shape[:-2], known.shape[:-2]), *known.shape[-2:])
    rows = []
    for place in range(matrix.shape[-1]):
        column = matrix[..., place:, place : place + 1]
        rows.append(rest[..., :1, :] if unitriangular else rest[..., :1, :] / column[..., :1, :])
        rest = rest[..., 1:, :] - column[..., 1:, :] * rows[-1]
    return torch.cat(rows, -2) if rows else rest.clone()
