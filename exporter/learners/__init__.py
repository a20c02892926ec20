"""Learners: ordinary PyTorch modules, losses, and what happens to buffers after a step.

A new learner is a new row here.
"""

from exporter.learners.base import Learner
from exporter.learners.cloning import Cloner
from exporter.learners.custom import CustomLearner
from exporter.learners.dqn import DQN
from exporter.learners.ppo import PPO
from simulator.errors import InputError

LEARNERS: dict[str, type[Learner]] = {"dqn": DQN, "bc": Cloner, "ppo": PPO}


def find_learner(algo: str, custom_loss: bool) -> type[Learner]:
    if algo not in LEARNERS:
        raise InputError(f"there is no learner {algo!r}; choose {', '.join(LEARNERS)}")
    if custom_loss and LEARNERS[algo] is PPO:
        raise InputError("--loss replaces the whole update, so it cannot be combined with PPO")
    return CustomLearner if custom_loss else LEARNERS[algo]
