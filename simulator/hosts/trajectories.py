"""Cutting interleaved steps into trajectories, and estimating advantages along them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simulator.hosts.draws import Rows
from simulator.hosts.pools import NO_ROW

Doubles = NDArray[np.float64]


def link(agents: Sequence[int], last: Sequence[bool], time_horizon: int) -> tuple[Rows, Rows]:
    """For rows in order of arrival: the row that follows each in its trajectory, and its place there."""
    following, places = [NO_ROW] * len(last), [0] * len(last)
    open_rows: dict[int, int] = {}
    for row, agent in enumerate(agents):
        previous = open_rows.pop(agent, None)
        if previous is not None:
            following[previous], places[row] = row, places[previous] + 1
        if not last[row] and places[row] + 1 < time_horizon:
            open_rows[agent] = row
    return np.array(following, np.intp), np.array(places, np.intp)


def advantages(
    rewards: Doubles, values: Doubles, bootstraps: Doubles, following: Rows, gamma: float, gae_lambda: float
) -> Doubles:
    """Generalised advantage estimation (Schulman et al., 2015) for one stream; all arrays are [rows].

    `bootstraps` is the value of each row's next observation, or 0 where the episode finished.
    """
    estimates = (rewards + gamma * bootstraps - values).tolist()
    decay = gamma * gae_lambda
    for row, after in reversed(list(enumerate(following.tolist()))):
        if after != NO_ROW:
            estimates[row] += decay * estimates[after]
    return np.array(estimates)


def standardize(values: Doubles) -> Doubles:
    # Running sums add in order, as C# does; NumPy's own sums are pairwise.
    centred = values - np.cumsum(values)[-1] / len(values)
    return centred / (np.sqrt(np.cumsum(centred * centred)[-1] / len(values)) + 1e-10)
