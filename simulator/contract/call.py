"""One run of one use of a graph: the unit that is traced and verified."""

from typing import NamedTuple

from simulator.contract.state import Floats

Tensors = dict[str, Floats]


class Call(NamedTuple):
    use: str
    feeds: Tensors
    """By input name."""
    results: Tensors
    """By role."""
    update: int
    """The number, from 1, of the main update that this call is or leads up to."""
    revision: int
    """How many calls had been meant to change the state before this one, recorded or not."""
