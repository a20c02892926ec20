"""An agent learns CartPole by copying a player while that player plays. The player here is a script.

python examples/learn_from_player.py
"""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import exporter
import simulator


def player(observation: np.ndarray) -> int:
    return int(observation @ [0.1, 0.3, 10, 2] > 0)


def main() -> None:
    graph = exporter.export(None, algo="bc", obs_shape=[[4]], branches=[2])
    game, seen, chosen = gymnasium.make("CartPole-v1"), [], []
    print(f"before watching: {simulator.train('CartPole-v1', graph, steps=0).mean_return:.0f}")
    with tempfile.TemporaryDirectory() as folder:
        saved, state = Path(folder, "agent.state"), None
        for episode in range(3):
            observation, over = game.reset(seed=episode)[0], False
            while not over:
                seen.append(observation)
                chosen.append(player(observation))
                observation, _, fell, timed_out, _ = game.step(chosen[-1])
                over = fell or timed_out
            play = simulator.Transitions.from_columns({"obs": seen, "action": chosen}, graph.manifest.spaces, needs=())
            training = simulator.train("CartPole-v1", graph, demo=play, steps=2000, state=state, save_state=saved)
            state = saved
            print(f"after {len(seen)} of the player's steps: {training.mean_return:.0f}")


if __name__ == "__main__":
    main()
