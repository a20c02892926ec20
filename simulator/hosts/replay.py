"""The replay loop: updates on rows drawn with replacement from a pool."""

from simulator.contract import names
from simulator.hosts.pools import Pool
from simulator.hosts.trainer import Trainer


def learn_by_replay(trainer: Trainer, pool: Pool | None, updates: int) -> None:
    size = trainer.units(names.UPDATE, trainer.batch_size)
    for feeds in trainer.feeds(names.UPDATE, updates, size, pool):
        trainer.run(names.UPDATE, feeds)
