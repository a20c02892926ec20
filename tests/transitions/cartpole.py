"""Records the CartPole file that ships in the package: `python -m tests.transitions.cartpole`."""

import gymnasium
import numpy as np

from simulator.transitions import CARTPOLE, Transitions, write_transitions


def record(steps=2000, time_limit=100):
    """Episodes take turns: random play, a balancing rule with slips, and the rule almost alone."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=time_limit)
    random = np.random.default_rng(0)
    rows = []
    episode = 0
    while len(rows) < steps:
        obs, _ = env.reset(seed=episode)
        slips = (1.0, 0.6, 0.1)[episode % 3]
        terminated = truncated = False
        while not (terminated or truncated):
            action = int(random.integers(2) if random.random() < slips else obs[2] + 0.5 * obs[3] > 0)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, reward, next_obs, terminated, truncated))
            obs = next_obs
        episode += 1
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return Transitions.from_columns(dict(zip(names, zip(*rows, strict=True), strict=True), branches=[2]))


if __name__ == "__main__":
    write_transitions(record(), CARTPOLE)
