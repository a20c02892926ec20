"""Walking two recordings of one function side by side, and applying a rule to each step."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exporter.lowering import rules  # noqa: F401  (importing registers them)
from exporter.lowering.nodes import BATCH, Shape
from exporter.lowering.placed import MIXES_ROWS, Placed, batch_axis, batch_size, fixed
from exporter.lowering.registry import Unsupported, find_lowering
from exporter.lowering.rules.movement import write_through
from exporter.tracing.recorder import WRITE_THROUGH, Ref, Step
from exporter.tracing.trace import Recording
from simulator.errors import InputError


class _Blocked(Exception):
    """An argument comes from a step that could not be lowered."""


def lower(
    small: Recording, large: Recording, inputs: Mapping[str, Placed], problems: dict[str, None]
) -> dict[str, Placed]:
    """The function's outputs. Every step that cannot be exported is added to `problems`."""
    for one, other in zip([*small.steps, None], [*large.steps, None], strict=False):
        if (one and one.op) != (other and other.op):
            origin = (one and one.origin) or (other and other.origin) or "the model"
            raise InputError(f"{origin} runs different operations for different batch sizes, which one graph cannot do")
    return _Interpreter(small, large, inputs, problems).run()


class _Interpreter:
    def __init__(
        self, small: Recording, large: Recording, inputs: Mapping[str, Placed], problems: dict[str, None]
    ) -> None:
        self._small, self._large, self._inputs, self._problems = small, large, inputs, problems
        self._results: dict[int, list[Placed | None]] = {}

    def run(self) -> dict[str, Placed]:
        for number in self._needed():
            step = self._small.steps[number]
            try:
                self._results[number] = self._lower(step, self._large.steps[number])
            except Unsupported as error:
                self._problems[
                    " ".join(filter(None, [step.asked, str(error), step.origin and f"at {step.origin}"]))
                ] = None
            except _Blocked:
                continue
        if self._problems:
            return {}
        return {name: self._read(ref) for name, ref in self._small.outputs.items()}

    def _needed(self) -> list[int]:
        """The steps that the outputs depend on and that are left to lower. Constants are settled on the way."""
        needed, left = {ref.step for ref in self._small.outputs.values()}, []
        for number, step in reversed(list(enumerate(self._small.steps))):
            if number not in needed:
                continue
            if step.constant:
                pairs = zip(step.results, self._large.steps[number].results, strict=True)
                try:
                    self._results[number] = [self._constant(*pair) for pair in pairs]
                    continue
                except Unsupported:
                    pass
            left.append(number)
            needed.update(ref.step for ref in _refs((step.args, tuple(step.kwargs.values()))))
        return left[::-1]

    def _lower(self, step: Step, twin: Step) -> list[Placed | None]:
        if step.op == "input":
            return [self._inputs[step.args[0]]]
        if step.op == "constant":
            raise Unsupported("a tensor made from Python values that change from call to call")
        rule = write_through if isinstance(step.op, str) and step.op == WRITE_THROUGH else find_lowering(step.op)  # type: ignore[arg-type]
        if rule is None:
            raise Unsupported("" if str(step.op).startswith(f"{step.asked}.") else f"(by way of {step.op})")
        result = rule(*self._merge(step.args, twin.args), **self._merge(step.kwargs, twin.kwargs))
        results: list[Placed | None] = []
        for placed, one, other in zip(
            result if isinstance(result, list | tuple) else [result], step.results, twin.results, strict=False
        ):
            if placed is None or one is None or other is None:
                results.append(None)
                continue
            shape = self._shape(one, other)
            assert placed.shape == shape, f"the rule for {step.op} gave the shape {placed.shape} instead of {shape}"
            results.append(replace(placed, dtype=one.dtype))
        return results

    def _read(self, ref: Ref) -> Placed:
        if ref.step not in self._results:
            raise _Blocked
        if (result := self._results[ref.step][ref.place]) is None:
            raise Unsupported(f"on a result of {self._small.steps[ref.step].asked} that is not exported")
        return result

    def _merge(self, one: Any, other: Any) -> Any:
        """An argument from its values at the two batch sizes."""
        if isinstance(one, Ref):
            if one != other:
                raise Unsupported("where its operands depend on the batch size")
            return self._read(one)
        if isinstance(one, dict):
            return {key: self._merge(one[key], other[key]) for key in one}
        if isinstance(one, list | tuple):
            if len(one) != len(other):
                raise Unsupported(MIXES_ROWS)
            return [self._merge(*pair) for pair in zip(one, other, strict=True)]
        if one == other or (one != one and other != other):
            return one
        few, many = self._small.batch, self._large.batch
        slope = (other - one) / (many - few) if isinstance(one, int | float) else math.nan
        if isinstance(one, int) and slope.is_integer():
            return int(slope) * BATCH + one - int(slope) * few
        if math.isclose(one * few, other * many, rel_tol=1e-9):
            return one * few / batch_size()
        if math.isclose(one * many, other * few, rel_tol=1e-9):
            return batch_size() * (one / few)
        raise Unsupported("with a number that is not a simple multiple of the batch size")

    def _shape(self, one: Tensor, other: Tensor) -> Shape:
        shape = tuple(self._merge(list(one.shape), list(other.shape)))
        if not all(isinstance(size, int) for size in shape):
            raise Unsupported("where its shape depends on the data")
        return shape

    def _constant(self, one: Tensor | None, other: Tensor | None) -> Placed | None:
        """A value that owes nothing to the inputs, if it is also the same for every batch size and row."""
        if one is None or other is None:
            return None
        axis = batch_axis(self._shape(one, other))
        small, large = (tensor.detach().to(torch.float64).numpy() for tensor in (one, other))
        if axis is None:
            if not np.array_equal(small, large, equal_nan=True):
                raise Unsupported
            return replace(fixed(small), dtype=one.dtype)
        size = small.shape[axis] // self._small.batch
        for inner in (inner for inner in range(1, size + 1) if size % inner == 0):
            folds = [v.reshape(*v.shape[:axis], size // inner, -1, inner, *v.shape[axis + 1 :]) for v in (small, large)]
            row = folds[0].take([0], axis + 1)
            if all((fold == row).all() for fold in folds):
                value = fixed(row.reshape(*small.shape[:axis], size, *small.shape[axis + 1 :]))
                return replace(value, axis=axis, inner=inner, dtype=one.dtype)
        raise Unsupported


def _refs(value: Any) -> list[Ref]:
    if isinstance(value, Ref):
        return [value]
    return [ref for item in value for ref in _refs(item)] if isinstance(value, list | tuple) else []
