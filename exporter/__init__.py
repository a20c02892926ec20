"""Everything that needs PyTorch: learners, tracing, lowering, and the reference that graphs are verified against."""

from exporter.assembly import reference
from exporter.exporting import export
from exporter.freezing import freeze
from exporter.lowering.registry import rule
from exporter.recipe import Cloning, Optimizer, Recipe, Reward

__all__ = ["Cloning", "Optimizer", "Recipe", "Reward", "export", "freeze", "reference", "rule"]
