"""The forward pass and loss of the main update as an ordinary ONNX model, for onnxruntime-training to differentiate.

PyTorch's own exporter writes it, so it shares neither our tracing nor our lowering.
"""

import copy
import io
import warnings
from typing import Any, NamedTuple

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from exporter.learners.base import Learner
from exporter.program import Program
from exporter.user_code import reporting
from simulator.contract import names
from simulator.errors import InputError

_OPSET = 17
_EXAMPLE_ROWS = 3
_PREFIX = "learner."
_STAND_IN, _STAND_IN_SEED = "RandomNormalLike", -1.0


class Forward(NamedTuple):
    model: onnx.ModelProto
    """Its initializers are named as the slots of the state."""
    frozen: list[str]
    """The slots that it reads and the update does not train."""
    stops: list[str]
    """The nodes that must become Identity once the gradient is built."""


class _StopGradient(torch.autograd.Function):
    """ONNX has no `detach`. This operator keeps its input's shape, and onnxruntime-training's gradient stops at it."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def symbolic(graph: Any, values: Any) -> Any:
        return graph.op(_STAND_IN, values, seed_f=_STAND_IN_SEED)


def _stopped(values: Tensor) -> Tensor:
    with torch.no_grad():
        return _StopGradient.apply(values) if values.requires_grad else values


def _huber(
    prediction: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    error = prediction - target
    near = error.clamp(-delta, delta)
    losses = near * (error - near / 2)
    if weight is not None:
        losses = losses * weight
    return losses if reduction == "none" else getattr(losses, reduction)()


def _smooth_l1(prediction: Tensor, target: Tensor, reduction: str = "mean", beta: float = 1.0, **_: Any) -> Tensor:
    if not beta:
        return functional.l1_loss(prediction, target, reduction=reduction)
    return _huber(prediction, target, reduction, beta) / beta


_REWRITES: dict[Any, Any] = {
    **dict.fromkeys((Tensor.detach, torch.detach, Tensor.data.__get__), _stopped),  # type: ignore[attr-defined]
    functional.huber_loss: _huber,
    functional.smooth_l1_loss: _smooth_l1,
}


class _Rewriting(TorchFunctionMode):
    """Keeps `detach` and `no_grad`, which the exporter drops, and spells out the losses that it lacks."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # The forward of a custom autograd function also runs without gradients, but with forward mode off too.
        if not torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled():
            args, kwargs = tree_map_only(Tensor, _stopped, (args, kwargs))
        return _REWRITES.get(func, func)(*args, **kwargs)


class _LossAndScores(nn.Module):
    def __init__(self, learner: Learner, inputs: list[str], acts: bool) -> None:
        super().__init__()
        self.learner, self._inputs, self._acts = learner, inputs, acts

    def forward(self, *feeds: Tensor) -> tuple[Tensor, ...]:
        batch, buffers = dict(zip(self._inputs, feeds, strict=True)), dict(self.learner.named_buffers())
        scores = [self.learner.act(batch)["scores"]] if self._acts else []
        with _Rewriting():
            loss = self.learner.uses()[names.UPDATE].run(batch)["loss"]
        for name, values in buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(self.learner.get_submodule(owner), attribute, values)
        return loss.sum(), *scores


def export_forward(program: Program, with_scores: bool) -> Forward:
    inputs = program.uses[names.UPDATE].inputs
    acts = with_scores and all(name in inputs for name in program.uses[names.ACT].inputs if "noise" not in name)
    module = _LossAndScores(copy.deepcopy(program.learner), list(inputs), acts)
    for part in module.modules():
        # Otherwise they would become constants.
        part._non_persistent_buffers_set.clear()
    tensors = {name: values.clone() for name, values in module.state_dict().items()}
    feeds, outputs = program.examples(seed=0).feeds(inputs, _EXAMPLE_ROWS), ["loss", "scores"][: 1 + acts]
    batched = [name for name, spec in inputs.items() if spec.batched] + outputs[1:]
    file = io.BytesIO()
    with warnings.catch_warnings(), reporting("cannot export the forward pass for onnxruntime-training"):
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(torch.from_numpy(values) for values in feeds.values()),
            file,  # type: ignore[arg-type]
            input_names=list(feeds),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in batched},
            opset_version=_OPSET,
            dynamo=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            # With either, a target network would be merged with the model that it starts as a copy of.
            export_params=False,
            do_constant_folding=False,
        )
    model = onnx.load_model_from_string(file.getvalue())
    held, trained = _hold_tensors(model.graph, tensors), program.trains(names.UPDATE)
    if unread := set(trained) - set(held):
        raise InputError(f"cannot export the forward pass for onnxruntime-training: it loses {min(unread)}")
    stops = [
        node.name
        for node in model.graph.node
        if node.op_type == _STAND_IN and any(attribute.f == _STAND_IN_SEED for attribute in node.attribute)
    ]
    return Forward(model, [name for name in held if name in program.tensors and name not in trained], stops)


def _hold_tensors(graph: onnx.GraphProto, tensors: dict[str, Tensor]) -> list[str]:
    """Turn the inputs that are the learner's tensors into initializers, and return their names."""
    held = {value.name: value.name.removeprefix(_PREFIX) for value in graph.input if value.name in tensors}
    feeds = [value for value in graph.input if value.name not in held]
    del graph.input[:]
    graph.input.extend(feeds)
    graph.initializer.extend(numpy_helper.from_array(tensors[old].numpy(), new) for old, new in held.items())
    for node in graph.node:
        node.input[:] = [held.get(name, name) for name in node.input]
    return list(held.values())
