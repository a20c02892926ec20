"""Matrix products."""

import torch

from exporter.lowering.placed import Placed
from exporter.lowering.registry import lowering
from exporter.lowering.structure import matmul

aten = torch.ops.aten

lowering(aten.mm.default)(matmul)


@lowering(aten.addmm.default)
def addmm(bias: Placed, x: Placed, y: Placed, beta: float = 1, alpha: float = 1) -> Placed:
    product = matmul(x, y) if alpha == 1 else matmul(x, y) * alpha
    return product + (bias if beta == 1 else bias * beta)
