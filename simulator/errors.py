"""How gradpack tells users things: one error for bad input, one logger for notices."""

import logging

notices = logging.getLogger("gradpack")


class InputError(Exception):
    """Bad input or a missing tool. The message is one short sentence that names the cause; the CLI exits with 2."""
