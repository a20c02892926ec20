"""Folders that are filled once and then shared by every process."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from simulator.errors import InputError

_MARK = ".complete"


def cache_root() -> Path:
    return user_cache_path("gradpack", appauthor=False)


def is_filled(folder: Path) -> bool:
    return (folder / _MARK).exists()


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, first calling `fill` on it unless some process has already done so."""
    folder = cache_root() / name
    if is_filled(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Filled in place, not renamed into place, because installed programs record their own location.
        with FileLock(f"{folder}.lock"):
            if not is_filled(folder):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(exist_ok=True)
                fill(folder)
                (folder / _MARK).touch()
    except OSError as error:
        raise InputError(f"cannot prepare {folder}: {error.strerror or error}") from error
    return folder
