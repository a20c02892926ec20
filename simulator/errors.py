"""How gradpack tells users things: one error for bad input, one logger for notices."""

import logging

notices = logging.getLogger("gradpack")


class InputError(Exception):
    """Bad input or a missing tool. The message is one short sentence that names the cause; the CLI exits with 2."""


def printable(text: str) -> str:
    """Platforms and file names come from devices, and must not steer a terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)


def first_line(message: object) -> str:
    """As much of another program's error as fits in one of ours."""
    return str(message).strip().partition("\n")[0].rstrip()
