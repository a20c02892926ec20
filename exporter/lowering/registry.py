"""The table from aten to ONNX. An operator has a lowering, or a decomposition into operators that do."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload, OpOverloadPacket

Rule = TypeVar("Rule", bound=Callable[..., Any])
Operator = OpOverload | OpOverloadPacket[Any, Any]

LOWERINGS: dict[Operator, Callable[..., Any]] = {}
DECOMPOSITIONS: dict[Operator, Callable[..., Any]] = {}


class Unsupported(Exception):
    """Raised by a rule that cannot express these arguments. The message completes "cannot export this operator ..."."""


def _register(table: dict[Operator, Callable[..., Any]], operators: tuple[Operator, ...]) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        for operator in operators:
            if operator in LOWERINGS or operator in DECOMPOSITIONS:
                raise ValueError(f"{operator} already has a rule")
            table[operator] = rule
        return rule

    return add


def lowering(*operators: Operator) -> Callable[[Rule], Rule]:
    """Register a rule that takes the operator's arguments, with a `Placed` for each tensor.

    A packet covers all its overloads.
    """
    return _register(LOWERINGS, operators)


def decomposition(*operators: Operator) -> Callable[[Rule], Rule]:
    """Register a PyTorch function that computes the operator from simpler ones."""
    return _register(DECOMPOSITIONS, operators)


def find_lowering(operator: OpOverload) -> Callable[..., Any] | None:
    return LOWERINGS.get(operator) or LOWERINGS.get(operator.overloadpacket)


def find_decomposition(operator: OpOverload) -> Callable[..., Any] | None:
    """Ours, or PyTorch's where we have no rule at all."""
    ours = DECOMPOSITIONS.get(operator) or DECOMPOSITIONS.get(operator.overloadpacket)
    if ours or find_lowering(operator):
        return ours
    return operator.decompose if operator._can_decompose() else _pytorch_decompositions().get(operator)


@cache
def _pytorch_decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(core_aten_decompositions().items())
