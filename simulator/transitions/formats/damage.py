"""Turning a library's complaint about a file into ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from simulator.errors import InputError, first_line


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Wrap calls into a file library. On damaged input these raise nearly every built-in type of exception."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = first_line(error)[:120] or type(error).__name__
        raise InputError(f"it is not readable as {kind} ({reason})") from error
