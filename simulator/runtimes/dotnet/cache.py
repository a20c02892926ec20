"""Folders that are filled once and then shared by every process."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from simulator.errors import InputError


def cache_root() -> Path:
    return user_cache_path("gradpack", appauthor=False)


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, first calling `fill` on it unless some process has already done so."""
    folder = cache_root() / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Filled in place, not renamed into place, because installed programs record their own location.
        with FileLock(f"{folder}.lock"):
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(exist_ok=True)
                fill(folder)
                complete.touch()
    except OSError as error:
        raise InputError(f"cannot prepare {folder}: {error.strerror or error}") from error
    return folder
