"""Comparisons, boolean operators and selection. Booleans are the floats 0 and 1."""

from functools import partial

import numpy as np
import torch

from exporter.lowering import nodes
from exporter.lowering.nodes import Node, Shape, is_dynamic
from exporter.lowering.placed import Operand, Placed, apply, elementwise
from exporter.lowering.registry import Unsupported, lowering

aten = torch.ops.aten


@lowering(aten.gt)
def greater(x: Operand, y: Operand) -> Placed:
    return elementwise(lambda a, b: nodes.compare("Greater", a, b), x, y)


@lowering(aten.lt)
def less(x: Operand, y: Operand) -> Placed:
    return elementwise(lambda a, b: nodes.compare("Less", a, b), x, y)


@lowering(aten.eq)
def equal(x: Operand, y: Operand) -> Placed:
    return elementwise(lambda a, b: nodes.compare("Equal", a, b), x, y)


def _or_equal(op: str, x: Operand, y: Operand) -> Placed:
    """Not the opposite comparison's negation, which would be true for NaN."""
    if isinstance(y, int | float) and 1e-30 < abs(y) < 1e15:
        beyond = np.nextafter(np.float32(y), np.float32(-np.inf if op == "Greater" else np.inf))
        return elementwise(lambda a, b: nodes.compare(op, a, b), x, float(beyond))
    return elementwise(lambda a, b: nodes.compare("Or", nodes.node(op, a, b), nodes.node("Equal", a, b)), x, y)


lowering(aten.ge)(partial(_or_equal, "Greater"))
lowering(aten.le)(partial(_or_equal, "Less"))


@lowering(aten.ne)
def not_equal(x: Operand, y: Operand) -> Placed:
    return 1 - equal(x, y)


def truth(x: Placed) -> Placed:
    return x if x.dtype == torch.bool else not_equal(x, 0)


def _booleans(*operands: Placed) -> tuple[Placed, ...]:
    if any(getattr(operand, "dtype", None) != torch.bool for operand in operands):
        raise Unsupported("on integers")
    return operands


@lowering(aten.logical_not)
def logical_not(x: Placed) -> Placed:
    return 1 - truth(x)


@lowering(aten.logical_and)
def logical_and(x: Placed, y: Placed) -> Placed:
    return truth(x) * truth(y)


@lowering(aten.logical_or)
def logical_or(x: Placed, y: Placed) -> Placed:
    return apply("Max", truth(x), truth(y))


@lowering(aten.logical_xor)
def logical_xor(x: Placed, y: Placed) -> Placed:
    return not_equal(truth(x), truth(y))


lowering(aten.bitwise_not)(lambda x: logical_not(*_booleans(x)))
lowering(aten.bitwise_and)(lambda x, y: logical_and(*_booleans(x, y)))
lowering(aten.bitwise_or)(lambda x, y: logical_or(*_booleans(x, y)))
lowering(aten.bitwise_xor)(lambda x, y: logical_xor(*_booleans(x, y)))


@lowering(aten.where.self)
def where(condition: Placed, x: Operand, y: Operand) -> Placed:
    """A real Where, which unlike a product with a mask drops a NaN or an infinity in the branch not taken."""
    return elementwise(_where, condition, x, y)


lowering(aten.masked_fill)(lambda x, mask, value: where(mask, value, x))


def _where(condition: Node, x: Node, y: Node) -> Node:
    operands = (condition, x, y)
    shape = tuple(map(max, zip(*(operand.shape for operand in operands), strict=True)))
    # Barracuda misreads a broadcast condition, and takes branches that are full or scalar.
    if condition.op == "Cast" and condition.shape == shape:
        test = condition.inputs[0]
    else:
        test = nodes.node("Greater", condition, _zeros(shape, condition, operands))
    x, y = (v if v.shape in (shape, (1, 1)) else nodes.arithmetic("Add", v, _zeros(shape, v, operands)) for v in (x, y))
    return nodes.node("Where", test, x, y)


def _zeros(shape: Shape, narrow: Node, operands: tuple[Node, ...]) -> Node:
    """Zeros that broadcast `narrow` to `shape`."""
    missing = [full if own != full else 1 for own, full in zip(narrow.shape, shape, strict=True)]
    zeros = nodes.constant(np.zeros([1 if is_dynamic(size) else size for size in missing]))
    for axis, size in enumerate(missing):
        if is_dynamic(size):
            line = nodes.cut(next(operand for operand in operands if operand.shape[axis] == size), 0, 1, 1 - axis)
            zeros = nodes.arithmetic("Add", nodes.compare("Greater", line, line), zeros)
    return zeros
