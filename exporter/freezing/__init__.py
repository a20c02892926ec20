"""Turning a training state back into a model."""

from exporter.freezing.command import Frozen, freeze

__all__ = ["Frozen", "freeze"]
