"""Driving a graph's loop by playing in environments."""

from collections.abc import Callable

import numpy as np

from simulator.contract import names
from simulator.contract.call import Tensors
from simulator.contract.manifest import ReplayLoop, RolloutLoop
from simulator.contract.spaces import Spaces
from simulator.contract.state import Floats
from simulator.errors import notices
from simulator.hosts.draws import EXPLORATION_STREAM, Draws
from simulator.hosts.environment import Environments
from simulator.hosts.pools import NO_ROW, Buffer, Pool
from simulator.hosts.replay import learn_by_replay
from simulator.hosts.rollout import learn_from_rollout
from simulator.hosts.trainer import Trainer
from simulator.hosts.trajectories import link

MAX_REPLAY_BYTES = 2**32
_ROUND = 16
"""Replay makes this many updates at a time, because their feeds are cheaper to build together."""


def to_action(spaces: Spaces, output: Floats) -> Floats:
    """From the flattened `output` to continuous values and an index per branch."""
    action = np.empty((len(output), spaces.action_width), np.float32)
    action[:, : spaces.continuous] = output[:, : spaces.continuous]
    for column, span in enumerate(spaces.branch_spans, spaces.continuous):
        action[:, column] = output[:, spaces.continuous :][:, span].argmax(axis=1)
    return action


def random_choices(spaces: Spaces, seen: Tensors, noise: Floats) -> list[int]:
    """An allowed choice per branch for one agent, from a uniform number each."""
    masks = seen["action_masks"][0] if spaces.masks else np.ones(spaces.choices)
    allowed = [np.flatnonzero(masks[span]).tolist() or [0] for span in spaces.branch_spans]
    return [choices[int(float(share) * len(choices))] for choices, share in zip(allowed, noise, strict=True)]


class Players:
    """One agent per environment, each with its memories."""

    def __init__(self, trainer: Trainer, environments: Environments, on_episode: Callable[[int, float], None]) -> None:
        self.trainer, self.environments, self._on_episode = trainer, environments, on_episode
        self.count = len(environments.seen["obs_0"])
        manifest = trainer.manifest
        self._memories = {
            name: np.zeros((self.count, *manifest.inputs[name].shape), np.float32) for name in manifest.memories
        }
        self._noise = trainer.feeds(names.ACT, 2**62, self.count)
        self._returns = np.zeros(self.count)

    def decide(self) -> Tensors:
        return self.trainer.run(names.ACT, next(self._noise) | self.environments.seen | self._memories)

    def play(self, actions: Floats, decision: Tensors) -> tuple[Tensors, list[bool]]:
        rows, ended = self.environments.step(actions)
        rows |= self._memories
        self._memories = {
            name: np.where(np.array(ended)[:, None], np.float32(0), decision[role])
            for name, role in self.trainer.manifest.memories.items()
        }
        self._returns += rows["reward"][:, 0]
        for agent in (agent for agent, over in enumerate(ended) if over):
            self._on_episode(agent, float(self._returns[agent]))
            self._returns[agent] = 0
        return rows, ended


def play_rollouts(players: Players, loop: RolloutLoop, steps: int, on_steps: Callable[[int], object]) -> None:
    for start in range(0, steps, loop.buffer_size):
        turns = -(-min(loop.buffer_size, steps - start) // players.count)
        buffer, last = Buffer(turns * players.count, players.environments.byte_columns), []
        for _ in range(turns):
            decision = players.decide()
            rows, ended = players.play(decision["action"], decision)
            buffer.add(rows)
            last += ended
        following, places = link([*range(players.count)] * turns, last, loop.time_horizon)
        learn_from_rollout(players.trainer, loop, Pool(buffer, following), places)
        on_steps(len(buffer))


def _replay_buffer(environments: Environments, rows: int) -> Buffer:
    widths = (x.size * (1 if name in environments.byte_columns else 4) for name, x in environments.seen.items())
    if rows > (most := max(1, MAX_REPLAY_BYTES // (2 * sum(widths)))):
        notices.warning(f"the replay buffer keeps {most:,} rows instead of {rows:,}, which would take more than 4 GiB")
    return Buffer(min(rows, most), environments.byte_columns)


def play_and_replay(players: Players, loop: ReplayLoop, steps: int, on_steps: Callable[[int], object]) -> None:
    """With one agent, which explores by choosing at random."""
    trainer, spaces = players.trainer, players.trainer.manifest.spaces
    buffer = _replay_buffer(players.environments, max(1, min(loop.buffer_size, steps)))
    if 0 < steps < loop.warmup:
        notices.warning(f"no update is made, because every run first collects {loop.warmup:,} steps")
    following, first, continues = np.full(buffer.capacity, NO_ROW), trainer.clock(), False
    for start in range(0, steps, _ROUND * loop.update_every):
        count, exploration = min(_ROUND * loop.update_every, steps - start), trainer.setting("exploration")
        for noise in Draws(trainer.seed, EXPLORATION_STREAM, first + start + np.arange(count)).uniform(
            1 + len(spaces.branches)
        ):
            decision = players.decide()
            action = to_action(spaces, decision["output"])
            if noise[0] < exploration:
                action[0, spaces.continuous :] = random_choices(spaces, players.environments.seen, noise[1:])
            place = buffer.added % buffer.capacity
            following[place - 1], following[place] = place if continues else NO_ROW, NO_ROW
            rows, (ended,) = players.play(action, decision)
            buffer.add(rows)
            continues = not ended
        if buffer.added >= loop.warmup:
            learn_by_replay(trainer, Pool(buffer, following), count // loop.update_every, loop.lookahead)
        on_steps(count)


def greedy_returns(trainer: Trainer, environments: Environments, episodes_each: int) -> list[float]:
    """Each copy plays as many episodes, because the first to finish would be the shortest."""
    returns: list[list[float]] = [[] for _ in environments.seen["obs_0"]]
    players = Players(trainer, environments, lambda agent, total: returns[agent].append(total))
    while min(map(len, returns)) < episodes_each:
        decision = players.decide()
        players.play(to_action(trainer.manifest.spaces, decision["output"]), decision)
    return [total for totals in returns for total in totals[:episodes_each]]
