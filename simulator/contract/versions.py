"""The JSON that heads a stored file, and names its format."""

from typing import TypeVar

import msgspec

from simulator.errors import InputError

Described = TypeVar("Described", bound=msgspec.Struct)


class _Version(msgspec.Struct):
    format: int


def decode_versioned(text: bytes, kind: type[Described], version: int, owner: object, part: str) -> Described:
    """The format is read first, so that a later release's file is not called damaged."""
    try:
        if (found := msgspec.json.decode(text, type=_Version).format) != version:
            raise InputError(f"{owner} has format {found}, and this gradpack reads format {version}: upgrade gradpack")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{owner} has a damaged {part}: {error}") from error
