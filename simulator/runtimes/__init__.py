"""The engines that run a graph."""

from typing import Protocol

from simulator.contract.call import Tensors


class Runtime(Protocol):
    platform: str

    def run(self, use: str, feeds: Tensors) -> Tensors:
        """Run one use, and return its results by role. The caller may keep them."""
