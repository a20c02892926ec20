"""The replay loop: updates on rows drawn with replacement from a pool."""

import numpy as np

from simulator.contract import names
from simulator.contract.state import Floats
from simulator.hosts.draws import Rows
from simulator.hosts.pools import NO_ROW, Pool
from simulator.hosts.trainer import Trainer


class Lookahead:
    """Transitions that span up to `steps` steps of their trajectory, as in n-step Q-learning.

    The reward is the discounted sum. A graph discounts the last observation's value by (1 - done) * gamma, so `done`
    carries the further steps' discount, and is 1 only where the episode finished.
    """

    def __init__(self, pool: Pool, steps: int, gamma: float) -> None:
        self._pool, self._steps, self._gamma = pool, steps, gamma

    def __len__(self) -> int:
        return len(self._pool)

    def take(self, column: str, rows: Rows) -> Floats:
        if column not in ("reward", "done") and not column.startswith("next_"):
            return self._pool.take(column, rows)
        chains = self._pool.chains(rows, self._steps)
        reached, discounts = chains != NO_ROW, np.cumprod([1.0, *[self._gamma] * (self._steps - 1)])
        if column == "reward":
            rewards = self._pool.take(column, np.maximum(chains, 0))[..., 0] * (discounts * reached)
            return rewards.cumsum(axis=-1)[..., -1:].astype(np.float32)
        further = reached.sum(axis=-1, keepdims=True) - 1
        last = self._pool.take(column, np.take_along_axis(chains, further, axis=-1)[..., 0])
        return (1 - discounts[further] * (1 - last)).astype(np.float32) if column == "done" else last


def learn_by_replay(trainer: Trainer, pool: Pool | None, updates: int, lookahead: int = 1) -> None:
    if pool is not None and lookahead > 1:
        pool = Pool(Lookahead(pool, lookahead, trainer.setting("gamma")))
    size = trainer.units(names.UPDATE, trainer.batch_size)
    for feeds in trainer.feeds(names.UPDATE, updates, size, pool):
        trainer.run(names.UPDATE, feeds)
