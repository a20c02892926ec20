"""Reading ML-Agents' checkpoint.pt: a dictionary of state dictionaries."""

from collections.abc import Mapping
from typing import Any

from exporter.mlagents import trained
from exporter.mlagents.trained import ACTOR_BODY, CRITIC, LAYERS, POLICY, VALUE_HEADS, Trained, Weights
from simulator.contract.spaces import Spaces
from simulator.errors import InputError

_ADAM = "Optimizer:value_optimizer"
_CLOCK = "global_step"
_OTHER_TRAINERS = {"Optimizer:q_network": "SAC", "Optimizer:adam": "POCA"}
_MOMENTS = ("exp_avg", "exp_avg_sq")


def is_checkpoint(loaded: Mapping[str, Any]) -> bool:
    """ML-Agents saves an empty dictionary if a run stops before it has a policy."""
    return not loaded or any(isinstance(loaded.get(entry), Mapping) for entry in ("Policy", _CLOCK))


def parse_checkpoint(loaded: Mapping[str, Any], source: object) -> Trained:
    for entry, trainer in _OTHER_TRAINERS.items():
        if entry in loaded:
            raise InputError(f"{source} comes from {trainer}, and gradpack continues only PPO: try its .onnx file")
    if not loaded.get("Policy"):
        raise InputError(f"{source} holds no policy: it may have been saved before the first step")
    entries = {entry: keys for entry, keys in loaded.items() if entry not in (_ADAM, _CLOCK)}
    if odd := [entry for entry, keys in entries.items() if not isinstance(keys, Mapping)]:
        raise InputError(f"{source} is damaged: its {odd[0]} is not a state dict")
    tensors = {f"{entry}/{name}": tensor for entry, keys in entries.items() for name, tensor in keys.items()}
    shared = any(name.startswith(POLICY + VALUE_HEADS) for name in tensors)
    if shared:  # The critic's entry is then the policy over again.
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(CRITIC)}
    weights = Weights(source, tensors)
    continuous, branches = weights.actions()
    spaces = Spaces(_vector_sensors(weights), continuous, branches)
    adam, steps = _adam(loaded[_ADAM], weights) if _ADAM in loaded else ({}, 0)
    settings = weights.actor_settings() | {"shared_critic": shared}
    return Trained(weights, spaces, settings, _rewards(weights), adam, steps)


def _vector_sensors(weights: Weights) -> tuple[tuple[int, ...], ...]:
    """Only normalisers show where one sensor ends and the next begins."""
    if weights.images(ACTOR_BODY):
        return ()
    sizes = [weights.size(name + "running_mean", 0) for name in weights.normalizers(ACTOR_BODY)]
    return tuple((size,) for size in sizes or [weights.size(f"{ACTOR_BODY}{LAYERS}0.weight", 1)])


def _rewards(weights: Weights) -> dict[str, dict[str, Any]]:
    bodies = {"gail": trained.GAIL_BODY, "curiosity": trained.CURIOSITY_BODY}
    rewards = {
        name: weights.body_settings(body) for name, body in bodies.items() if weights.numbered(body + LAYERS, "")
    }
    if "gail" in rewards:
        widths = [_vector_width(weights, body) for body in (trained.GAIL_BODY, ACTOR_BODY)]
        rewards["gail"]["use_actions"] = widths[0] > widths[1]
    return rewards


def _vector_width(weights: Weights, body: str) -> int:
    """How many of the first layer's inputs do not come from images."""
    first = f"{body}{LAYERS}0.weight"
    return weights.size(first, 1) - weights.size(first, 0) * len(weights.images(body))


def _adam(saved: Any, weights: Weights) -> tuple[dict[str, Weights], int]:
    """Adam knows parameters only by position: the policy's in order, with its constants, and then the critic's."""
    names = [
        name for entry in (POLICY, CRITIC) for name in weights if name.startswith(entry) and ".normalizer." not in name
    ]
    try:
        places = [place for group in saved["param_groups"] for place in group["params"]]
        states = {
            name: saved["state"][place] for name, place in zip(names, places, strict=True) if place in saved["state"]
        }
        steps = {int(state["step"]) for state in states.values()}
        moments = {moment: {name: state[moment] for name, state in states.items()} for moment in _MOMENTS}
    except (LookupError, TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{weights.source} is damaged: its {_ADAM} is not Adam's for this actor and critic") from error
    if len(steps) > 1 or not all(0 <= step < 2**47 for step in steps):
        raise InputError(f"{weights.source} is damaged: its {_ADAM} has no single step count")
    found = {moment: Weights(f"Adam's {moment} in {weights.source}", tensors) for moment, tensors in moments.items()}
    return (found, steps.pop()) if steps else ({}, 0)
