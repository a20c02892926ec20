"""What every reader yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from simulator.transitions.arrays import Array, Column, Flags

Overrides = Mapping[str, str]
"""The user's `--column ROLE=NAME` choices."""


@dataclass
class Table:
    """A run of rows in a file's own terms: the whole file, or one episode of it."""

    format: str
    columns: Mapping[str, Column]
    positions: Array | None = None
    """For formats that store each observation once: where a row's observation and mask lie. Its next ones follow."""
    lacks_next: Flags | None = None
    """Rows whose stored next observation is not the real one."""
    keep: Flags | None = None
    """False for padding."""
    channels_first: bool | None = None
    """Whether images are sure to be CHW. None leaves it to the columns."""
    details: Mapping[str, object] = field(default_factory=dict)
    """For `inspect`."""
    notices: list[str] = field(default_factory=list)
