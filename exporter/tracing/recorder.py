"""Recording the aten operations that a function runs, forward and backward, with mutation written out."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from exporter.lowering.registry import find_decomposition
from exporter.tracing.origins import user_line
from simulator.errors import InputError

aten = torch.ops.aten

WRITE_THROUGH = "write_through"
"""A step whose arguments are a tensor, a new value for a view of it, and that view's operator, arguments and place."""

_SHAPE_ONLY = {aten.zeros_like, aten.ones_like, aten.full_like, aten.empty_like}
_SHAPE_ONLY |= {aten.new_zeros, aten.new_ones, aten.new_full, aten.new_empty, aten.new_empty_strided}
_NEVER_SHARED = {aten.unsafe_split, aten.unsafe_split_with_sizes}
"""Views whose callers promise not to rely on the sharing."""
_OUT_OF_PLACE = {aten.zero_.default: aten.zeros_like.default}


class Ref(NamedTuple):
    """One result of an earlier step."""

    step: int
    place: int = 0


@dataclass
class Step:
    op: OpOverload | str
    """An operator, WRITE_THROUGH, "input" or "constant"."""
    args: Any
    kwargs: Any
    results: list[Tensor | None]
    constant: bool
    """Whether `results` owe nothing to the values of the inputs."""
    origin: str = ""
    asked: str = ""
    """The operator that the model called, before any decomposition."""


@dataclass
class _Value:
    """What a tensor holds now. A view is read again from its parent once their storage has been written to."""

    tensor: Tensor
    ref: Ref
    writes: list[int] = field(default_factory=lambda: [0])
    seen: int = 0
    parent: "_Value | None" = None
    view: Any = None


def data_dependent(origin: str) -> InputError:
    return InputError(
        f"{origin or 'the model'} turns a tensor into a Python value, and a graph cannot branch or loop on data: "
        "use torch.where, and keep values as tensors"
    )


class Recorder(TorchDispatchMode):
    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._values: dict[int, _Value] = {}
        self._by_memory: dict[object, _Value] = {}
        self._origins: dict[int, str] = {}
        self._asked = ""
        for name, tensor in inputs.items():
            self._keep(_Value(tensor, self._add(Step("input", (name,), {}, [tensor], constant=False))))

    def ref(self, tensor: Tensor) -> Ref:
        return self._refresh(self._find(tensor))

    def is_constant(self, tensor: Tensor) -> bool:
        return self.steps[self.ref(tensor).step].constant

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        mutates = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        pure = _out_of_place(func) if func._schema.is_mutable else func
        if decomposition := find_decomposition(pure):
            result = self._decomposed(func, decomposition, args, kwargs)
            if result is not NotImplemented:
                if mutates:
                    with self:
                        return args[0].copy_(result)
                return result

        ref_args, ref_kwargs = tree_map_only(Tensor, self.ref, (args, kwargs))
        sources = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        constant = pure.overloadpacket in _SHAPE_ONLY or all(map(self.is_constant, sources))
        constant = constant and torch.Tag.nondeterministic_seeded not in func.tags
        first = self._find(sources[0]) if sources else None
        result = func(*args, **kwargs)
        if "empty" in func.overloadpacket.__name__:
            result.zero_()
        if func.overloadpacket in _NEVER_SHARED:
            result = [part.clone() for part in result]
        results = tree_leaves(result)
        if not any(isinstance(leaf, Tensor) for leaf in results):
            if not constant and result is not None and torch.Tag.data_dependent_output in func.tags:
                raise data_dependent(self._origin())
            return result

        step = self._add(
            Step(pure, ref_args, ref_kwargs, results, constant, self._origin(), self._asked or _name(func))
        ).step
        if mutates and first is not None:
            self._write(first, Ref(step))
            return result
        for place, tensor in enumerate(results):
            if tensor is None:
                continue
            if first is not None and tensor.numel() and _storage(tensor) == _storage(sources[0]):
                view = (pure, ref_args[1:], ref_kwargs, place)
                self._keep(_Value(tensor, Ref(step, place), first.writes, first.writes[0], first, view))
            else:
                self._keep(_Value(tensor, Ref(step, place)))
        return result

    def _decomposed(self, func: OpOverload, decomposition: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer, self._asked = self._asked, self._asked or _name(func)
        try:
            with self:
                return decomposition(*args, **kwargs)
        finally:
            self._asked = outer

    def _add(self, step: Step) -> Ref:
        # A later write must not change a constant, nor a later in-place view its shape.
        step.results = [
            t if t is None else t.clone() if step.constant else t.new_empty(()).expand(t.shape) for t in step.results
        ]
        self.steps.append(step)
        return Ref(len(self.steps) - 1)

    def _keep(self, value: _Value) -> None:
        self._values[id(value.tensor)] = self._by_memory[_memory(value.tensor)] = value

    def _find(self, tensor: Tensor) -> _Value:
        value = self._values.get(id(tensor))
        if value is None:
            # Autograd and nn.Parameter make aliases without dispatching.
            if known := self._by_memory.get(_memory(tensor)) if tensor.numel() else None:
                return known
            ref = self._add(Step("constant", (), {}, [tensor], constant=True))
            value = self._values[id(tensor)] = _Value(tensor, ref)
        return value

    def _refresh(self, value: _Value) -> Ref:
        if value.parent is not None and value.seen != value.writes[0]:
            op, args, kwargs, place = value.view
            parent = self._refresh(value.parent)
            shapes = [*[None] * place, self._shape_of(value)]
            step = self._add(Step(op, (parent, *args), kwargs, shapes, False, self._origin(), _name(op))).step
            value.ref, value.seen = Ref(step, place), value.writes[0]
        return value.ref

    def _shape_of(self, value: _Value) -> Tensor | None:
        return self.steps[value.ref.step].results[value.ref.place]

    def _write(self, value: _Value, new: Ref) -> None:
        updates = [(value, new)]
        while value.parent is not None:
            args = (self._refresh(value.parent), new, *value.view)
            constant = self.steps[args[0].step].constant and self.steps[new.step].constant
            result = value.parent.tensor if constant else self._shape_of(value.parent)
            new = self._add(Step(WRITE_THROUGH, args, {}, [result], constant, self._origin(), "an in-place write"))
            value = value.parent
            updates.append((value, new))
        value.writes[0] += 1
        for written, ref in updates:
            written.ref, written.seen = ref, value.writes[0]

    def _origin(self) -> str:
        """The user's line that ran this operation or, in the backward pass, the one that it differentiates."""
        if (node := torch._C._current_autograd_node()) is not None:
            return self._origins.get(node._sequence_nr(), "")
        line = user_line(sys._getframe())
        self._origins.setdefault(torch.autograd._get_sequence_nr() - 1, line)
        return line


def _name(func: OpOverload) -> str:
    return f"{func.namespace}.{func.overloadpacket.__name__}"


def _out_of_place(func: OpOverload) -> OpOverload:
    if func in _OUT_OF_PLACE:
        return _OUT_OF_PLACE[func]
    name = func.overloadpacket.__name__
    packet = getattr(aten, name[:-1], None) if name.endswith("_") else None
    return getattr(packet, func._overloadname, func)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _memory(tensor: Tensor) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
