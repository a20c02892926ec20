"""A target network: a copy of the model that follows it at a distance."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from exporter.flat import from_row, to_row
from exporter.learners.base import Learner, Results


def add_target(learner: Learner) -> nn.Module:
    """Give a learner what `follow` needs, and return the network for it to keep as `target`."""
    if learner.recipe.tau is None:
        learner.register_buffer("target_age", torch.zeros(1, 1))
    return copy.deepcopy(learner.model).requires_grad_(False).eval()


def follow(learner: Learner, state: Mapping[str, Tensor]) -> Results:
    """Blend the new weights into the target by `tau`, or copy them after every `target_update`-th update."""
    target = {name: tensor for name, tensor in state.items() if name.startswith("target.")}
    new = {name: state["model" + name.removeprefix("target")] for name in target}
    if learner.recipe.tau is None:
        age = state["target_age"] + 1
        waiting = (age < learner.recipe.target_update).to(age.dtype)
        return {"target_age": age * waiting, **_blend(target, new, 1 - waiting, waiting)}
    # Counters are copied, because a blend of two would not be a count.
    counts = {name: new.pop(name) for name in target if name.endswith(".rows.count")}
    scales = {name: new.pop(name) for name in target if name.rpartition(".")[0] + ".rows.count" in counts}
    return (
        counts | scales | _blend({name: target[name] for name in new}, new, learner.recipe.tau, 1 - learner.recipe.tau)
    )


def _blend(old: Results, new: Results, share: Tensor | float, rest: Tensor | float) -> Results:
    return from_row(to_row(old.values()) * rest + to_row(new.values()) * share, old)
