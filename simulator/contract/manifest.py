"""The manifest: all that a host needs to know about a graph, carried inside it."""

import math
from typing import Annotated, Any, Literal

import msgspec

from simulator.contract import names
from simulator.contract.spaces import Count, Positive, Spaces
from simulator.contract.state import Layout
from simulator.contract.versions import decode_versioned

FORMAT = 1
MAX_BATCH = 2**16
MAX_ROWS = 2**24
MAX_LOOKAHEAD = 100

BatchSize = Annotated[int, msgspec.Meta(ge=1, le=MAX_BATCH)]
RowCount = Annotated[int, msgspec.Meta(ge=1, le=MAX_ROWS)]
Epochs = Annotated[int, msgspec.Meta(ge=1, le=1000)]
Target = Literal["portable", "standard"]
Span = Literal["row", "sequence", "start"]


class Input(msgspec.Struct, frozen=True):
    """How a host fills one graph input."""

    source: Literal["rows", "setting", "batch_size", "state", "uniform", "normal"]
    shape: tuple[Positive, ...] = (1,)
    """The shape after the first dimension."""
    column: str = ""
    expert: bool = False
    """Whether the rows are the expert's instead of the agent's."""
    span: Span = "row"
    """One row; a sequence's rows side by side, padded with zeros; or a sequence's first row."""

    @property
    def batched(self) -> bool:
        return self.source in ("rows", "uniform", "normal")

    @property
    def width(self) -> int:
        return math.prod(self.shape)


class Use(msgspec.Struct, frozen=True):
    """One job of the graph. It is an update if it has a `training_state` output, and otherwise a query."""

    inputs: tuple[str, ...]
    outputs: dict[str, str]
    """From the role of each result to the graph output that carries it."""
    trains: tuple[str, ...] = ()
    """The slots that `gradient` covers, in order."""


class Setting(msgspec.Struct, frozen=True):
    """A number that a host supplies, such as `lr`. With `end` and `steps`, it moves linearly and then stays."""

    start: float
    end: float | None = None
    steps: Annotated[int, msgspec.Meta(ge=1)] | None = None


class ReplayLoop(msgspec.Struct, frozen=True, tag="replay", tag_field="kind"):
    batch_size: BatchSize
    buffer_size: RowCount
    warmup: Count
    """Rows to collect before the first update."""
    update_every: Positive
    """Environment steps per update."""
    lookahead: Annotated[int, msgspec.Meta(ge=1, le=MAX_LOOKAHEAD)] = 1
    """In live play, each sampled transition spans up to this many steps. A recording is replayed as it is."""


class Stream(msgspec.Struct, frozen=True):
    """One column of rewards and values. `gamma` and `strength` name settings."""

    name: str
    gamma: str
    strength: str
    bootstraps_terminal: bool = False


class Imitation(msgspec.Struct, frozen=True):
    """Updates on expert rows alone, after each rollout's epochs."""

    use: str
    epochs: Epochs
    batch_size: BatchSize
    samples: Count = 0
    """The most expert rows per epoch; 0 is all."""


class RolloutLoop(msgspec.Struct, frozen=True, tag="rollout", tag_field="kind"):
    batch_size: BatchSize
    buffer_size: RowCount
    epochs: Epochs
    time_horizon: Positive
    gae_lambda: float
    clock: str
    """The counter of environment steps."""
    prepare: tuple[str, ...]
    """Uses that run over each whole rollout, in order. A query's results become columns of the rollout."""
    streams: tuple[Stream, ...]
    updates: tuple[str, ...]
    """Uses that run on each minibatch."""
    imitation: Imitation | None = None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    graph_id: str = ""
    """A hash of the graph as exported. Traces carry it."""
    target: Target = "portable"
    spaces: Spaces
    learner: dict[str, Any]
    """What the exporter needs to rebuild the PyTorch side. Hosts do not read it."""
    settings: dict[str, Setting]
    loop: ReplayLoop | RolloutLoop
    sequence_length: BatchSize = 1
    memories: dict[str, str] = {}
    """From each memory input to the result of `act` that replaces it after a step."""
    inputs: dict[str, Input]
    uses: dict[str, Use]
    state: Layout

    def __post_init__(self) -> None:
        _require("use", [names.UPDATE, names.ACT], self.uses)
        _require("input", [*self.memories, *(name for use in self.uses.values() for name in use.inputs)], self.inputs)
        _require("setting", [name for name, spec in self.inputs.items() if spec.source == "setting"], self.settings)
        _require("result", [names.STATE, "loss", "gradient"], self.uses[names.UPDATE].outputs)
        _require("result", ["output", *self.memories.values()], self.uses[names.ACT].outputs)
        counters = [slot.name for slot in self.state.slots if slot.role == "counter"]
        _require("counter", [names.step_counter(name) for name, use in self.uses.items() if use.trains], counters)
        _require(
            "slot", [name for use in self.uses.values() for name in use.trains], {s.name for s in self.state.slots}
        )
        if isinstance(loop := self.loop, RolloutLoop):
            _require(
                "use", [*loop.prepare, *loop.updates, *([loop.imitation.use] if loop.imitation else [])], self.uses
            )
            _require("update", [names.UPDATE], loop.updates)
            _require(
                "setting", [name for stream in loop.streams for name in (stream.gamma, stream.strength)], self.settings
            )
            _require("counter", [loop.clock], counters)
            results = [role for use in loop.prepare for role in self.uses[use].outputs]
            _require("result", ["rewards", "values", "next_values"], results)
        else:
            _require("setting", ["exploration"], self.settings)

    @property
    def needs_expert(self) -> bool:
        return any(self.inputs[name].expert for use in self.uses.values() for name in use.inputs)

    @property
    def feeds_from_generator(self) -> bool:
        """Whether ML-Agents' unmodified training generator can feed the graph."""
        one_branch = self.spaces.continuous == 0 and len(self.spaces.branches) == 1
        return one_branch and set(self.inputs) == set(names.GENERATOR_INPUTS)


def decode_manifest(text: bytes, name: object) -> Manifest:
    return decode_versioned(text, Manifest, FORMAT, name, "manifest")


def _require(kind: str, wanted: list[str], present: Any) -> None:
    for name in wanted:
        if name not in present:
            raise ValueError(f"the {kind} {name!r} is missing")
