"""The rules, one file per family. Importing a file registers its rules."""

from exporter.lowering.rules import activations, arithmetic, convolution, logic, losses, movement, products, reductions

__all__ = ["activations", "arithmetic", "convolution", "logic", "losses", "movement", "products", "reductions"]
