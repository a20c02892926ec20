"""A table's columns, looked up by role."""

from collections.abc import Callable
from itertools import groupby
from math import prod

import numpy as np

from simulator.errors import InputError
from simulator.transitions import limits, naming
from simulator.transitions.arrays import Array, Column, Flags, flags, row_bytes, side_by_side
from simulator.transitions.table import Overrides, Table


class Fields:
    def __init__(self, table: Table, overrides: Overrides) -> None:
        self.table = table
        self._roles = naming.assign(table.columns, overrides)
        if "obs" not in self:
            raise self.missing("obs")
        actions = [name.text for role in naming.ACTION_ROLES for name in self._roles.get(role, [])]
        if not actions:
            raise self.missing("action")
        self.rows = self._column(actions[0]).shape[0]
        if self.rows > limits.ROWS:
            raise InputError(f"it has more than the limit of {limits.ROWS:,} rows")

    def __contains__(self, role: str) -> bool:
        return role in self._roles

    def missing(self, role: str, why: str = "") -> InputError:
        return naming.missing_column(role, self.table.columns, why)

    def columns(self, role: str, rows: int | None = None) -> dict[str, Column]:
        """The role's columns that hold anything, by name, each of `rows` rows."""
        rows = self.rows if rows is None else rows
        columns = {name.text: self._column(name.text) for name in self._roles.get(role, [])}
        for name, column in columns.items():
            if column.shape[0] != rows:
                raise InputError(f"{name} has {column.shape[0]:,} rows where {rows:,} are expected")
        return {name: column for name, column in columns.items() if prod(column.shape[1:])}

    def length(self, role: str) -> int:
        return self._column(self._roles[role][0].text).shape[0]

    def sensors(self, role: str, rows: int) -> list[Column]:
        """Columns of single values join into one sensor, or one per first number as in `obs_1_20`."""
        columns = self.columns(role, rows)
        for name, column in columns.items():
            if column.dtype.kind not in "biuf":
                raise InputError(f"{name} does not hold numbers")

        def sensor_of(name: naming.Name) -> object:
            return name.text if len(columns[name.text].shape) > 1 else name.numbers[:-1][:1]

        names = [name for name in self._roles[role] if name.text in columns]
        groups = ([columns[name.text] for name in group] for _, group in groupby(names, sensor_of))
        return [group[0] if len(group[0].shape) > 1 else side_by_side(group) for group in groups]

    def values(self, role: str) -> Array | None:
        """A column that has one value per row."""
        return next(iter(self.all_values(role).values()), None)

    def all_values(self, role: str) -> dict[str, Array]:
        columns = self.columns(role)
        for name, column in columns.items():
            if prod(column.shape[1:]) != 1:
                raise InputError(f"{name} must have one value per row, not {list(column.shape[1:])}")
        return {name: column[:].reshape(self.rows) for name, column in columns.items()}

    def flags(self, role: str, wanted: Callable[[str], bool] = bool) -> Flags | None:
        """Where any of the role's `wanted` columns is set."""
        try:
            found = [flags(values, name) for name, values in self.all_values(role).items() if wanted(name)]
        except InputError as error:
            raise InputError(f"{error}; if it is no such flag, give --column {role}=NAME or {role}=none") from error
        return np.logical_or.reduce(found) if found else None

    def counter(self, role: str) -> tuple[str, Array] | None:
        """The first of the role's columns that has a number in every row, with its name."""
        for name in self._roles.get(role, []):
            column = self.table.columns[name.text]
            if column.shape in ((self.rows,), (self.rows, 1)) and column.dtype.kind in "iuf":
                values = column[:].reshape(self.rows).astype(np.float64)
                if np.isfinite(values).all():
                    return name.text, values
        return None

    def masks(self, role: str, rows: int) -> Flags | None:
        columns = list(self.columns(role, rows).values())
        if any(len(column.shape) > 2 for column in columns):
            raise InputError(f"{role} must have one value per choice in each row")
        return flags(side_by_side(columns)[:], role) if columns else None

    def constant(self, role: str) -> Array | None:
        """A small array that describes the whole file."""
        if role not in self:
            return None
        column = self.table.columns[self._roles[role][0].text]
        if column.dtype.hasobject or prod(column.shape) * column.dtype.itemsize > limits.RECORD_BYTES:
            raise InputError(f"{role} does not describe an action space")
        return np.asarray(column[:] if column.shape else column).reshape(-1)

    def _column(self, name: str) -> Column:
        column = self.table.columns[name]
        if column.dtype.hasobject:
            raise InputError(f"{name} holds Python objects, which are never unpickled; save it as an array of numbers")
        if not column.shape:
            raise InputError(f"{name} is a single value, not a column")
        if row_bytes(column) > limits.RECORD_BYTES:
            raise InputError(f"one row of {name} is over the limit of {limits.RECORD_BYTES // limits.MIB} MiB")
        return column
