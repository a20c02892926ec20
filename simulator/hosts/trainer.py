"""The trainer: it holds the state, builds each use's feeds as the manifest says, and runs them."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from simulator.contract import names
from simulator.contract.call import Call, Tensors
from simulator.contract.manifest import Manifest, ReplayLoop, Setting
from simulator.contract.state import Floats
from simulator.errors import InputError
from simulator.hosts.draws import Draws, Rows
from simulator.hosts.pools import Pool
from simulator.hosts.settings import value_at
from simulator.runtimes import Runtime

_BLOCK_FLOATS = 2**17
"""Feeds are built for many calls at once, up to this size."""


class Diverged(Exception):
    """An update gave a NaN or an infinity, and was not kept."""


def is_finite(results: Tensors) -> bool:
    """Whether a host may keep an update."""
    state = results[names.STATE]
    # Counting skips the Python wrappers behind `all`, which show on a small state.
    finite = np.count_nonzero(np.isfinite(state)) == state.size
    return bool(finite) and ("loss" not in results or math.isfinite(results["loss"].item(0)))


class Trainer:
    def __init__(
        self,
        manifest: Manifest,
        runtime: Runtime,
        state: Floats,
        *,
        settings: Mapping[str, Setting] | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        expert: Pool | None = None,
    ) -> None:
        self.manifest, self.runtime, self.state = manifest, runtime, state
        self.settings = settings or manifest.settings
        self.batch_size = batch_size or manifest.loop.batch_size
        self.seed, self.expert = seed, expert
        self.listeners: list[Callable[[Call], None]] = []
        self.updates = 0
        """Main updates kept in this run."""
        self.loss: float | None = None
        counters = manifest.state.counters(state)
        self.calls = {use: counters.get(names.step_counter(use), 0) for use in manifest.uses}
        """Each use's next call number. An update's goes on from the state's count."""
        self._revision = 0

    def clock(self, ahead: Rows | int = 0) -> Rows | int:
        """Environment steps that the state has learned from, now or some updates ahead."""
        loop = self.manifest.loop
        if isinstance(loop, ReplayLoop):
            return (self.calls[names.UPDATE] + ahead) * loop.update_every
        return self.manifest.state.counters(self.state)[loop.clock] + 0 * ahead

    def setting(self, name: str) -> float:
        return float(value_at(self.settings[name], self.clock()))

    def takes_sequences(self, use: str) -> bool:
        return any(self.manifest.inputs[name].span != "row" for name in self.manifest.uses[use].inputs)

    def units(self, use: str, batch_size: int) -> int:
        """The first dimension of a use's batch: rows, or whole sequences."""
        return max(1, batch_size // self.manifest.sequence_length) if self.takes_sequences(use) else batch_size

    def feeds(
        self, use: str, calls: int, size: int, pool: Pool | None = None, rows: Rows | None = None
    ) -> Iterator[Tensors]:
        """Feeds, but for the state, for a use's next calls.

        Without `rows` [calls, size], rows are drawn with replacement. `act` with no pool leaves them to the caller.
        """
        width = sum(
            self.manifest.inputs[name].width for name in self.manifest.uses[use].inputs if name != names.STATE_IN
        )
        block = max(1, _BLOCK_FLOATS // (size * width))
        for first in range(0, calls, block):
            count = min(block, calls - first)
            stacked = self._stacked_feeds(use, count, size, pool, None if rows is None else rows[first : first + count])
            for call in range(count):
                yield {name: values[call] for name, values in stacked.items()}

    def _stacked_feeds(self, use: str, count: int, size: int, pool: Pool | None, rows: Rows | None) -> Tensors:
        specs = {name: self.manifest.inputs[name] for name in self.manifest.uses[use].inputs}
        if use == names.ACT and pool is None:
            specs = {name: spec for name, spec in specs.items() if spec.source != "rows"}
        ahead = np.arange(count)
        draws = Draws(self.seed, list(self.manifest.uses).index(use), self.calls[use] + ahead)
        picked = {}
        # The order of draws is part of the contract: the agent's rows, the expert's, then noise in input order.
        for expert in sorted({spec.expert for spec in specs.values() if spec.source == "rows"}):
            given = use == names.ACT or (rows is not None and not expert)
            source = self.expert if expert and not given else pool
            if source is None:
                raise InputError("this graph learns from an expert: give it recorded play with --demo")
            picked[expert] = source, rows if given and rows is not None else draws.below(len(source), size)

        feeds = {}
        for name, spec in specs.items():
            if spec.source == "rows":
                source, picks = picked[spec.expert]
                if spec.span == "sequence":
                    feeds[name] = source.take_sequences(spec.column, picks, self.manifest.sequence_length)
                else:
                    feeds[name] = source.take(spec.column, picks)
            elif spec.source in ("uniform", "normal"):
                noise = draws.uniform if spec.source == "uniform" else draws.normal
                feeds[name] = noise(size * spec.width).reshape(count, size, *spec.shape)
            elif spec.source == "setting":
                feeds[name] = value_at(self.settings[name], self.clock(ahead)).astype(np.float32).reshape(count, 1, 1)
            elif spec.source == "batch_size":
                feeds[name] = np.full((count, 1, 1), size, np.float32)
        return feeds

    def run(self, use: str, feeds: Tensors) -> Tensors:
        """Run a use on the current state, and keep the new state if it makes one."""
        feeds[names.STATE_IN] = self.state
        results = self.runtime.run(use, feeds)
        self.calls[use] += 1
        for listener in self.listeners:
            listener(Call(use, feeds, results, self.updates + 1, self._revision))
        if names.STATE in results:
            if results[names.STATE].shape != self.state.shape:
                raise InputError(f"the graph is damaged: its use {use!r} returns a state of another size")
            self._revision += 1
            if not is_finite(results):
                raise Diverged
            self.state = results[names.STATE]
            if use == names.UPDATE:
                self.updates += 1
                self.loss = results["loss"].item(0)
        return results
