"""Where episodes end, and why. An end counts as a termination only where the file says so."""

from dataclasses import dataclass

import numpy as np

from simulator.transitions.arrays import Flags
from simulator.transitions.fields import Fields


@dataclass
class Ends:
    done: Flags
    interrupted: Flags
    last: Flags
    """Not yet set at the end of the table, unless the episode ends there."""
    derived_from: str | None = None


def find_ends(fields: Fields, follows: Flags | None) -> Ends | None:
    """None where nothing in the table tells. `follows` marks rows whose next_obs is the following row's obs."""
    done, terminated, truncated = (fields.flags(role) for role in ("done", "terminated", "interrupted"))
    cuts = fields.flags("last")
    boundaries, evidence = _boundaries(fields, follows if cuts is None else None)
    never = np.zeros(fields.rows, np.bool_)
    if done is None and terminated is None:
        if evidence is None:
            return None
        ended = _any(never, boundaries, truncated)
        ends = Ends(ended, ended.copy(), never, evidence)
    else:
        ended = _any(never, done, terminated, truncated)
        ends = Ends(ended, _any(never, truncated) if terminated is None else ended & ~terminated, never)
    ends.last = _any(ended, boundaries, cuts, _changes(fields, "agent"))
    return ends


def _boundaries(fields: Fields, follows: Flags | None) -> tuple[Flags | None, str | None]:
    """The rows after which another episode starts, and what shows it."""
    if (starts := fields.flags("episode_start")) is not None:
        return np.append(starts[1:], False), "the episode starts"
    if (changes := _changes(fields, "episode")) is not None:
        return changes, "the episode numbers"
    # In a shuffled buffer hardly any row leads to the next, and a jump means nothing.
    if follows is not None and 2 * np.count_nonzero(follows) >= fields.rows:
        return np.append(~follows[:-1], False), "the jumps between one row's next_obs and the following obs"
    return None, None


def _changes(fields: Fields, role: str) -> Flags | None:
    ids = fields.values(role)
    return None if ids is None else np.append(ids[1:] != ids[:-1], False)


def _any(first: Flags, *others: Flags | None) -> Flags:
    result = first.copy()
    for other in others:
        if other is not None:
            result |= other
    return result


def mark_gaps(last: Flags, keep: Flags) -> Flags:
    """`last` for the rows that are kept: no trajectory crosses a row that is left out."""
    return (last | np.append(~keep[1:], True))[keep]
