"""Export, from what a user asks for to a checked file."""

from collections.abc import Mapping, Sequence
from typing import Any

from exporter.assembly import LossSource, ModelSource, build_learner, label
from exporter.check import check_graph
from exporter.compiler import compile_graph
from exporter.options import resolve_recipe, resolve_spaces
from exporter.program import Program
from exporter.user_code import split_name
from exporter.weights import load_model_weights, read_checkpoint
from simulator.contract.graph import DEFAULT_PATH, Graph
from simulator.contract.manifest import Target
from simulator.contract.spaces import Spaces
from simulator.errors import InputError
from simulator.files import PathLike, Paths, as_paths, atomic_write, check_outputs
from simulator.transitions import Transitions, read_transitions


def export(
    out: PathLike | None = DEFAULT_PATH,
    *,
    like: Paths | Transitions | Spaces | None = None,
    obs_shape: Sequence[Sequence[int]] = (),
    branches: Sequence[int] | None = None,
    continuous: int | None = None,
    masks: bool = False,
    columns: Mapping[str, str] | None = None,
    model: ModelSource | None = None,
    loss: LossSource | None = None,
    weights: PathLike | None = None,
    demo: Paths | None = None,
    target: Target = "portable",
    **settings: Any,
) -> Graph:
    """Build a training graph, check it against PyTorch, and write it to `out` unless that is None.

    The sensors and actions come from a recording (`like`, or else `demo`), from explicit sizes, or from CartPole.
    `settings` are the fields of `Recipe`, such as `algo="ppo"` or `hidden=(128, 128)`, and of `Optimizer`. Raises
    InputError for bad input, and Mismatched if the graph disagrees with PyTorch.
    """
    if target not in ("portable", "standard"):
        raise InputError(f"there is no target {target!r}; choose portable or standard")
    files = [*as_paths(demo), weights, *(split_name(code)[0] for code in (model, loss) if isinstance(code, str))]
    check_outputs([out], files if isinstance(like, Transitions | Spaces) else [*files, *as_paths(like)])

    recorded = _recorded_spaces(like, demo, columns)
    spaces = resolve_spaces(recorded, obs_shape, branches, continuous, masks)
    if demo and settings.get("algo") == "ppo" and not settings.get("rewards") and settings.get("cloning") is None:
        settings["cloning"] = {}
    recipe = resolve_recipe(settings | {"model": label(model), "loss": label(loss)})
    learner = build_learner(spaces, recipe, model, loss)
    if weights is not None:
        load_model_weights(learner, read_checkpoint(weights), weights)

    program = Program(learner)
    if demo and not program.manifest().needs_expert:
        raise InputError("--demo needs a learner that imitates: --algo bc, --algo ppo, or --reward gail")
    if demo:
        read_transitions(demo, spaces=spaces, columns=columns, needs=())
    graph = compile_graph(program, program.initial_state(), target)
    check_graph(graph, program)
    if out is not None:
        with atomic_write(out) as file:
            file.write(graph.model.SerializeToString())
    return graph


def _recorded_spaces(
    like: Paths | Transitions | Spaces | None, demo: Paths | None, columns: Mapping[str, str] | None
) -> Spaces | None:
    if isinstance(like, Transitions | Spaces):
        return like if isinstance(like, Spaces) else like.spaces
    paths = as_paths(like) or as_paths(demo)
    return read_transitions(paths, columns=columns, needs=()).spaces if paths else None
