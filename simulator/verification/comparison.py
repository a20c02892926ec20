"""The one comparison: each result is cut into sections, and each section gets an error and a limit."""

from typing import Literal, NamedTuple

import numpy as np

from simulator.contract import names
from simulator.contract.manifest import Manifest
from simulator.verification.reference import Array, Stacked

Stage = Literal["host", "forward", "gradient", "optimizer", "state"]

TOLERANCE = 1e-4
"""Of a tensor's largest value or, in the state, of its largest change."""
GRADIENT_TOLERANCE = 4e-4
"""A gradient is a sum over rows that mostly cancel."""
STORAGE_ERROR = 4 * 2.0**-24
"""A stored float32 may be four roundings from the truth, however small its change."""
GRADIENT_FLOOR = 2e-16
"""Graphs add 1e-16 to the gradient, which keeps the optimiser's moments from turning denormal and slow."""

_BY_COLUMN = ("output", "action")
"""Results that mix continuous values with choices. A large value must not hide a wrong choice beside it."""


class Section(NamedTuple):
    stage: Stage
    tensor: str
    role: str
    span: slice
    exact: bool = False


class Comparison:
    """Compares stacked calls of one use. Errors and limits are [calls, sections]."""

    def __init__(self, manifest: Manifest, use: str, shapes: dict[str, tuple[int, ...]]) -> None:
        roles = sorted(shapes, key=lambda role: (role == names.STATE, role == "gradient"))
        self._sections = {role: _cut(manifest, use, role, shapes[role]) for role in roles}
        self._starts = {role: np.array([part.span.start for part in parts]) for role, parts in self._sections.items()}
        self.sections = [part for parts in self._sections.values() for part in parts]

    def flatten(self, results: Stacked) -> dict[str, Array]:
        """Each result as [calls, values], in the order that the sections' spans index."""
        ordered = {
            role: results[role].swapaxes(1, 2) if role in _BY_COLUMN else results[role] for role in self._sections
        }
        return {role: values.reshape(len(values), -1) for role, values in ordered.items()}

    def errors(self, found: Stacked, expected: Stacked) -> Array:
        """The largest difference in each section of flattened results."""
        return np.hstack([self._largest(role, found[role] - expected[role]) for role in self._sections])

    def limits(self, expected: Stacked, incoming_state: Array) -> Array:
        parts = []
        for role, sections in self._sections.items():
            size = self._largest(role, expected[role])
            if role == names.STATE:
                change = self._largest(role, expected[role] - incoming_state)
                loose = (change > 0) & np.array([not section.exact for section in sections])
                parts.append(loose * (TOLERANCE * change + STORAGE_ERROR * size))
            else:
                parts.append(GRADIENT_TOLERANCE * size + GRADIENT_FLOOR if role == "gradient" else TOLERANCE * size)
        # An infinite limit would pass anything.
        return np.nan_to_num(np.hstack(parts), nan=0.0, posinf=0.0)

    def _largest(self, role: str, values: Array) -> Array:
        starts = self._starts[role]
        return np.maximum(np.maximum.reduceat(values, starts, axis=1), -np.minimum.reduceat(values, starts, axis=1))


def _cut(manifest: Manifest, use: str, role: str, shape: tuple[int, ...]) -> list[Section]:
    trains = manifest.uses[use].trains
    slots = {slot.name: slot for slot in manifest.state.slots}
    if role == "gradient":
        ends = np.cumsum([0, *(slots[name].size for name in trains)]).tolist()
        return [Section("gradient", name, role, slice(*ends[i : i + 2])) for i, name in enumerate(trains)]
    if role == names.STATE:
        stepped = {
            *trains,
            *(name for name, slot in slots.items() if slot.role == "moment" and name.startswith(f"{use}.")),
        }
        return [
            Section(
                "optimizer" if name in stepped else "state",
                name,
                role,
                slot.span,
                slot.role in ("counter", "fingerprint"),
            )
            for name, slot in slots.items()
            if slot.size
        ]
    rows, width = shape
    name = manifest.uses[use].outputs[role]
    if role in _BY_COLUMN:
        return [Section("forward", name, role, slice(column * rows, (column + 1) * rows)) for column in range(width)]
    return [Section("forward", name, role, slice(0, rows * width))]
