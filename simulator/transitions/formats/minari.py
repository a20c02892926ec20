"""Minari datasets, stored as HDF5, Arrow or Parquet. Each episode has one more observation than actions."""

import json
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from simulator.errors import InputError
from simulator.transitions import limits
from simulator.transitions.arrays import Array, Column, LazyColumn
from simulator.transitions.formats import images
from simulator.transitions.formats.damage import parsing
from simulator.transitions.table import Overrides, Table

_KIND = "a Minari dataset"
Space = dict[str, Any]
Episode = tuple[dict[str, Column], limits.Budget]


def read(folder: Path, overrides: Overrides) -> Iterator[Table]:
    with parsing(_KIND):
        description = folder / "metadata.json"
        if description.stat().st_size > limits.RECORD_BYTES:
            raise InputError(f"metadata.json is over the limit of {limits.RECORD_BYTES // limits.MIB} MiB")
        metadata = json.loads(description.read_bytes())
        sensors = dict(_parts("observations", json.loads(metadata["observation_space"])))
        actions = dict(_parts("actions", json.loads(metadata["action_space"])))
        is_hdf5 = (folder / "main_data.hdf5").is_file()
        count = 0
        for stored, budget in _hdf5_episodes(folder / "main_data.hdf5") if is_hdf5 else _arrow_episodes(folder):
            columns = {name: stored[name] for name in ("rewards", "terminations", "truncations")}
            steps = len(columns["rewards"][:])
            for index, (name, space) in enumerate(sensors.items()):
                columns[f"obs_{index}"] = _sensor(stored[name], space, budget)
                if stored[name].shape[0] != steps + 1:
                    raise InputError(f"episode {count} does not have one more observation than rewards")
            columns |= _actions(stored, actions)
            yield Table("minari", columns, positions=np.arange(steps), channels_first=False)
            count += 1
        if count < (promised := metadata.get("total_episodes", 0)):
            yield Table("minari", {}, notices=[f"found {count:,} of the dataset's {promised:,} episodes"])


def _parts(name: str, space: Space, depth: int = 0) -> Iterator[tuple[str, Space]]:
    """The plain spaces within a Dict or Tuple, each with the path of its column."""
    if depth > limits.NESTING:
        raise InputError(f"its spaces are nested deeper than the limit of {limits.NESTING}")
    if space["type"] in ("Dict", "Tuple"):
        children = space["subspaces"]
        for key, child in children.items() if space["type"] == "Dict" else enumerate(children):
            yield from _parts(f"{name}/{key}", child, depth + 1)
    elif space["type"] in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        yield name, space
    else:
        raise InputError(f"{name} is a {space['type']} space, which a graph cannot take")


def _hdf5_episodes(path: Path) -> Iterator[Episode]:
    import h5py

    from simulator.transitions.formats import hdf5

    budget = limits.Budget(path)
    with h5py.File(path, "r", locking=False) as file:
        for name in sorted(file, key=lambda name: int(name.removeprefix("episode_"))):
            columns = hdf5.datasets(hdf5.member(file, name), budget)
            yield {path.replace("/_index_", "/"): column for path, column in columns.items()}, budget


def _arrow_episodes(folder: Path) -> Iterator[Episode]:
    import pyarrow as pa

    from simulator.transitions.formats import arrow, parquet

    for number in sorted(int(path.name) for path in folder.iterdir() if path.name.isdecimal()):
        (path,) = (folder / str(number)).glob("part-*")
        budget = limits.Budget(path)
        with path.open("rb") as file:
            table = parquet.load(file, budget) if path.suffix == ".parquet" else pa.ipc.open_file(file).read_all()
        table.validate(full=True)
        budget.claim(table.nbytes)
        columns: dict[str, Column] = {}
        for name, leaf in arrow.leaves(table.combine_chunks().to_batches()[0]).items():
            values = np.array(leaf.to_pylist(), object) if pa.types.is_binary(leaf.type) else arrow.to_numpy(leaf)
            if values is not None:
                columns[name] = values if name.startswith("observations") else values[:-1]  # The last row is padding.
        yield columns, budget


def _sensor(column: Column, space: Space, budget: limits.Budget) -> Column:
    count = column.shape[0]
    shape = tuple(space.get("shape") or [prod(column.shape[1:])])
    # JPEG files of equal length are stored as a matrix of bytes.
    is_jpeg = column.dtype.hasobject or (column.dtype == np.uint8 and prod(column.shape[1:]) != prod(shape))
    if is_jpeg:
        budget.claim(count * prod(shape))

    def read_rows(rows: slice) -> Array:
        with parsing(_KIND):
            block = column[rows]
            if is_jpeg:
                mode = "RGB" if len(shape) == 3 else "L"
                block = np.array([images.decode(bytes(data), "JPEG", shape[0], shape[1], mode) for data in block])
            return block.reshape(len(block), *shape)

    return LazyColumn((count, *shape), np.dtype(np.uint8) if is_jpeg else column.dtype, read_rows)


def _actions(stored: dict[str, Column], spaces: dict[str, Space]) -> dict[str, Column]:
    """Continuous values first, and each branch counted from 0."""
    continuous: list[Array] = []
    discrete: list[Array] = []
    branches: list[int] = []
    for name, space in spaces.items():
        values = stored[name][:]
        values = values.reshape(len(values), prod(values.shape[1:]))
        if space["type"] == "Box":
            continuous.append(values)
        else:
            sizes = [2] * values.shape[1] if space["type"] == "MultiBinary" else space.get("nvec") or space["n"]
            branches += np.ravel(sizes).tolist()
            discrete.append(values - np.ravel(space.get("start", 0)))
    return {
        "action": np.hstack(continuous + discrete),
        "continuous": np.array(sum(values.shape[1] for values in continuous)),
        "branches": np.array(branches),
    }
