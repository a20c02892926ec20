"""Activations and their gradients."""

import torch

from exporter.lowering import nodes
from exporter.lowering.placed import Placed, apply
from exporter.lowering.registry import lowering
from exporter.lowering.rules.logic import greater
from exporter.lowering.structure import along, reduce

aten = torch.ops.aten


@lowering(aten.relu)
def relu(x: Placed) -> Placed:
    return apply("Relu", x)


@lowering(aten.threshold_backward)
def threshold_backward(grad: Placed, x: Placed, threshold: float) -> Placed:
    # A product with a mask is several times faster than Where on onnxruntime.
    return grad * greater(x, threshold)


@lowering(aten.leaky_relu)
def leaky_relu(x: Placed, slope: float = 0.01) -> Placed:
    return apply("LeakyRelu", x, alpha=float(slope))


@lowering(aten.leaky_relu_backward)
def leaky_relu_backward(grad: Placed, x: Placed, slope: float, is_result: bool) -> Placed:
    positive = greater(x, 0)
    return grad * (apply("Max", positive, slope) if 0 <= slope <= 1 else positive * (1 - slope) + slope)


@lowering(aten.tanh)
def tanh(x: Placed) -> Placed:
    return apply("Tanh", x)


@lowering(aten.tanh_backward)
def tanh_backward(grad: Placed, result: Placed) -> Placed:
    return grad * (1 - result * result)


@lowering(aten.sigmoid)
def sigmoid(x: Placed) -> Placed:
    return apply("Sigmoid", x)


@lowering(aten.sigmoid_backward)
def sigmoid_backward(grad: Placed, result: Placed) -> Placed:
    return grad * (result * (1 - result))


@lowering(aten.silu)
def silu(x: Placed) -> Placed:
    return x * sigmoid(x)


@lowering(aten.silu_backward)
def silu_backward(grad: Placed, x: Placed) -> Placed:
    return grad * (sigmoid(x) + silu(x) * (1 - sigmoid(x)))


@lowering(aten.softplus)
def softplus(x: Placed, beta: float = 1, threshold: float = 20) -> Placed:
    scaled = x * beta
    bend = apply("Log", apply("Exp", -apply("Abs", scaled)) + 1)
    # Past the default threshold, the bend is already below float32's precision.
    return (relu(scaled) + bend if threshold >= 20 else _either(scaled, threshold, scaled, relu(scaled) + bend)) / beta


@lowering(aten.softplus_backward)
def softplus_backward(grad: Placed, x: Placed, beta: float, threshold: float) -> Placed:
    slope = sigmoid(x * beta)
    return grad * (slope if threshold >= 20 else apply("Max", slope, greater(x * beta, threshold)))


def _either(x: Placed, threshold: float, above: Placed, below: Placed) -> Placed:
    mask = greater(x, threshold)
    return above * mask + below * (1 - mask)


@lowering(aten._softmax)
def softmax(x: Placed, dim: int, half_to_float: bool = False) -> Placed:
    return along(x, dim, lambda matrix, axis: nodes.node("Softmax", matrix, axis=1), first=True)


@lowering(aten._softmax_backward_data)
def softmax_backward(grad: Placed, result: Placed, dim: int, dtype: torch.dtype) -> Placed:
    return result * (grad - reduce("ReduceSum", grad * result, dim, keepdim=True))


@lowering(aten._log_softmax)
def log_softmax(x: Placed, dim: int, half_to_float: bool = False) -> Placed:
    return along(x, dim, lambda matrix, axis: nodes.node("LogSoftmax", matrix, axis=1), first=True)
