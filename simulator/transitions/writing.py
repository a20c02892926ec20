"""Writing transitions, in the format that the suffix names."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from simulator.errors import InputError
from simulator.files import PathLike, atomic_write, check_outputs
from simulator.transitions.store import Transitions

Writer = Callable[[Transitions, BinaryIO], None]


def _format(module: str) -> Writer:
    """The function `write` of a module of `formats`, imported only when it is used."""
    return lambda transitions, file: import_module(f"simulator.transitions.formats.{module}").write(transitions, file)


WRITERS: dict[str, Writer] = {
    ".npz": _format("npz"),
    ".csv": _format("delimited"),
    ".jsonl": _format("jsonl"),
    ".parquet": _format("parquet"),
    ".rows": _format("rows"),
}


def write_transitions(transitions: Transitions, path: PathLike) -> None:
    """Write a file that reads back equal. An earlier file is replaced only by a whole one."""
    writer = WRITERS.get(Path(path).suffix.lower())
    if writer is None:
        raise InputError(f"cannot write {path}: its name must end in one of {', '.join(WRITERS)}")
    check_outputs([path])
    with atomic_write(path) as file:
        writer(transitions, file)
