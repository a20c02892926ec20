"""Reading and checking what `simulate` and `train` have in common."""

from collections.abc import Mapping

from simulator.contract.graph import Graph
from simulator.contract.state import Floats, read_state
from simulator.errors import InputError
from simulator.files import PathLike, Paths, as_paths, check_outputs
from simulator.transitions import Transitions, read_transitions
from simulator.transitions.store import OPTIONAL_COLUMNS

Source = Paths | Transitions


def files_of(*sources: Source | Graph | None) -> list[PathLike]:
    return [path for source in sources if not isinstance(source, Transitions | Graph) for path in as_paths(source)]


def check_run_outputs(
    inputs: list[PathLike], state: PathLike | None, save_state: PathLike | None, *others: PathLike | None
) -> None:
    """No output may replace an input, except the saved state the one that it started from."""
    check_outputs([save_state, *others], inputs)
    check_outputs(others, [state])


def starting_state(graph: Graph, state: PathLike | None) -> Floats:
    return graph.initial_state if state is None else read_state(state, graph.manifest.state)


def require_between(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{name} must be between {low:,} and {high:,}")


def check_demo(graph: Graph, demo: Source | None) -> None:
    if demo and not graph.manifest.needs_expert:
        raise InputError("this graph does not learn from an expert, so --demo has no use")


def read_for(graph: Graph, source: Source, columns: Mapping[str, str] | None, read: set[str]) -> Transitions:
    """The trainable rows of a recording that fits the graph. `read` are the columns that will be fed from it."""
    spaces = graph.manifest.spaces
    roles = {"next_obs" if column.startswith("next_obs") else column for column in read}
    if not isinstance(source, Transitions):
        source = read_transitions(source, spaces=spaces, columns=columns, needs=roles.intersection(OPTIONAL_COLUMNS))
    if lacking := roles & source.missing:
        raise InputError(f"this graph learns from {min(lacking)}, and the transitions were read without needing it")
    if not source.spaces.fits(spaces):
        raise InputError(f"the transitions do not fit the graph: they have {source.spaces}, and it has {spaces}")
    return source.trainable()
