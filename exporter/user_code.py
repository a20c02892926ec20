"""Loading the model and loss that a user names, and reporting their errors in one line."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from exporter.tracing.origins import is_users
from simulator.errors import InputError, first_line


def split_name(name: str) -> tuple[Path, str]:
    """FILE.py:NAME. The last colon divides them, because a Windows path has one of its own."""
    path, _, attribute = name.rpartition(":")
    if not path or not attribute.isidentifier():
        raise InputError(f"{name} must have the form FILE.py:NAME")
    return Path(path), attribute


def code_files(*sources: object) -> list[Path]:
    """The files behind those of a model and a loss that are given by name."""
    return [split_name(source)[0] for source in sources if isinstance(source, str)]


class UserCode:
    """Runs each file once, however many names come from it."""

    def __init__(self) -> None:
        self._modules: dict[Path, ModuleType] = {}

    def function(self, name: str) -> Callable[..., Any]:
        path, attribute = split_name(name)
        if not path.is_file():
            raise InputError(f"{path} does not exist")
        if path.resolve() not in self._modules:
            self._modules[path.resolve()] = _run(path)
        found = getattr(self._modules[path.resolve()], attribute, None)
        if not callable(found):
            raise InputError(f"{path} has no function or class {attribute}")
        return found


def _run(path: Path) -> ModuleType:
    loader = SourceFileLoader(f"_gradpack_user_{path.stem}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    # As when the file is run as a script, it can import its neighbours.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    with reporting(f"cannot load {path}"):
        loader.exec_module(module)
    return module


@contextmanager
def reporting(what: str) -> Iterator[None]:
    """Turn any failure of the user's code into an InputError that names their line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
        where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise InputError(f"{what}: {type(error).__name__}{where}: {first_line(error)}") from error
