"""Verify many updates of clean graphs, across seeds, optimisers and recordings. Every verdict must be `match`.

    python -m benchmarks.false_alarms [RECORDING...] [--updates 2000]

Each recording is replayed under four settings; one with images gets a tenth of the updates.
"""

import argparse
import itertools
import sys

import exporter
import simulator
from simulator.transitions import CARTPOLE

DISCRETE = [
    {},
    {"optimizer": "sgd", "lr": 1e-2, "td_loss": "mse", "tau": 0.01, "max_grad_norm": 1.0},
    {"optimizer": "rmsprop", "lr": 3e-4, "double": True, "normalize": True},
    {"algo": "ppo", "optimizer": "adamw"},
]
CONTINUOUS = [
    {"algo": "bc"},
    {"algo": "bc", "optimizer": "sgd", "momentum": 0.9, "normalize": True},
    {"algo": "ppo", "normalize": True},
    {"algo": "ppo", "hidden": (32,), "rewards": [exporter.Reward("vail", hidden=(32,), use_actions=True)]},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="*", default=[CARTPOLE])
    parser.add_argument("--updates", type=int, default=2000)
    options = parser.parse_args()
    seeds, outcomes = itertools.count(), []
    for path in options.recordings:
        recording = simulator.read_transitions(path)
        spaces = recording.spaces
        updates = options.updates // (10 if any(len(shape) == 3 for shape in spaces.sensors) else 1)
        for settings, seed in zip(CONTINUOUS if spaces.continuous else DISCRETE, seeds, strict=False):
            graph = exporter.export(None, like=spaces, seed=seed, **settings)
            outcomes.append(
                simulator.simulate(recording, graph, reference=exporter.reference(), updates=updates, seed=seed)
            )
            print(path, settings, outcomes[-1], flush=True)
    alarms = sum(outcome.verdict != "match" for outcome in outcomes)
    verified, excused = (
        sum(getattr(outcome, key) for outcome in outcomes) for key in ("verified_updates", "excused_updates")
    )
    print(f"{len(outcomes)} runs, {verified:,} updates verified, {excused:,} excused on a kink, {alarms} false alarms")
    sys.exit(bool(alarms))


if __name__ == "__main__":
    main()
