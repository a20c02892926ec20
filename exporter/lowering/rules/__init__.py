"""The rules, one file per family. Importing a file registers its rules."""

from exporter.lowering.rules import (
    activations,
    arithmetic,
    convolution,
    indexing,
    logic,
    losses,
    movement,
    normalization,
    ordering,
    pooling,
    products,
    rearranging,
    reductions,
    special,
    triangular,
)

__all__ = [
    "activations",
    "arithmetic",
    "convolution",
    "indexing",
    "logic",
    "losses",
    "movement",
    "normalization",
    "ordering",
    "pooling",
    "products",
    "rearranging",
    "reductions",
    "special",
    "triangular",
]
