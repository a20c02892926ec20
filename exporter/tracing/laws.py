"""How a number depends on the batch size, from its values at two sizes."""

import math
from typing import NamedTuple

_POWERS = (1, -1, 0.5, -0.5)


class Law(NamedTuple):
    """scale * (multiple * batch + offset) ** power. For an integer, the scale and the power are 1."""

    multiple: int
    offset: int
    scale: float = 1
    power: float = 1

    def at(self, batch: int) -> float:
        return self.scale * (self.multiple * batch + self.offset) ** self.power


def find_law(few: int, one: object, many: int, other: object) -> Law | None:
    """The law of a number that is `one` at `few` rows and a different `other` at `many`, if it is a simple one."""
    if isinstance(one, int) and isinstance(other, int):
        multiple, spare = divmod(other - one, many - few)
        return None if spare else Law(multiple, one - multiple * few)
    if not (isinstance(one, float) and isinstance(other, float) and 0 < one * other < math.inf):
        return None
    for power in _POWERS:
        growth = (other / one) ** (1 / power) - 1
        shift = (many - few) / growth - few if growth > 0 else math.inf
        # Any two points fit some shift. Counts give a whole one, or that of n - 1 where n is a multiple of the batch.
        if _is_whole(shift, 1e-7, largest=64):
            multiple, offset = 1, round(shift)
        elif abs(shift) < 1 and _is_whole(1 / shift, 1e-3, largest=2**20):
            multiple, offset = round(abs(1 / shift)), int(math.copysign(1, shift))
        else:
            continue
        return Law(multiple, offset, one / (multiple * few + offset) ** power, power)
    return None


def _is_whole(number: float, tolerance: float, largest: int) -> bool:
    return abs(number) <= largest and abs(number - round(number)) < tolerance
