"""Numbers and arrays as text: how people write them, and how we do. A bad cell raises ValueError."""

import json
import re
from functools import lru_cache

import numpy as np

from simulator.transitions import limits
from simulator.transitions.arrays import Array

TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on"), 1.0) | dict.fromkeys(("false", "f", "no", "n", "off"), 0.0)
BLANK = {"", "null", "na", "n/a", "#n/a", "<na>"}

_WRAPPERS = re.compile(
    r"\b(?:np\.|torch\.)?(?:array|tensor|float\d*|u?int\d*|bool_?)(?=\()|,\s*(?:dtype|device)=[^,)]*"
)
_CALL = re.compile(r"\(\s*([^()\[\],\s]+)\s*\)")
_SEPARATORS = str.maketrans("[],;", "    ")
_BRACKETS = str.maketrans("()", "[]")
_INNERMOST = re.compile(r"\[([^\[\]]*)\]")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \u00a0\u202f\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


class Notation:
    """Whether a file writes its decimals with a point or a comma, judged by all of its numbers."""

    def __init__(self, expects_commas: bool = False) -> None:
        self._expects_commas = expects_commas
        self._certain: set[str] = set()
        self._doubtful: dict[str, tuple[str, str]] = {}
        """Per mark, the first number such as 1,234 and its place."""

    def number(self, text: str, place: str) -> float:
        text = text.strip().replace("\u2212", "-")
        if (truth := TRUTH.get(text.casefold())) is not None:
            return truth
        if _THOUSANDS.fullmatch(text):
            self._doubtful.setdefault(text[-4], (text, place))
            return float(text.replace(",", "."))
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            raise ValueError(f"is {text[:40]!r}, not a number") from None
        self._certain.update(mark for mark in ".," if mark in text)
        return value

    def saw_points(self, cells: list[str], first_place: str) -> None:
        """Take note of cells that Python could read as they are."""
        if "." not in self._certain:
            for cell in cells:
                if "." in cell:
                    self.number(cell, first_place)

    def doubt(self) -> str | None:
        """Why the numbers cannot be trusted, once all have been seen."""
        for mark, (text, place) in self._doubtful.items():
            other = "." if mark == "," else ","
            usual = "," if self._expects_commas and "." not in self._doubtful else "."
            if mark not in self._certain and (other in self._certain or mark == "," != usual):
                return f"{text!r} in {place} could be thousands or a decimal; save numbers without grouping"
        return None


def is_array(text: str) -> bool:
    return "[" in text or "(" in text or (len(text.split(maxsplit=1)) > 1 and not _GROUPED.fullmatch(text.strip()))


def flat_vectors(cells: list[str]) -> Array:
    """The quick way for cells that are all like `[1 2]` or `[1, 2]`."""
    joined = "\0".join(cells)
    count = len(cells)
    framed = joined[0] == "[" and joined[-1] == "]" and joined.count("]\0[") == count - 1
    if not framed or joined.count("[") + joined.count("]") != 2 * count or _has_decimal_commas(joined):
        raise ValueError("not flat vectors")
    return np.array([cell.split() for cell in joined.translate(_SEPARATORS).split("\0")], np.float64)


def array(text: str) -> Array:
    """A cell that holds NumPy's or PyTorch's text for an array, nested lists, or values with spaces between."""
    if "..." in text or "\u2026" in text:
        raise ValueError("was cut short with '...' when it was printed; save array.tolist() instead")
    if _CALL.fullmatch(text.strip()):
        raise ValueError(f"is {text[:40]!r}, which may mean a negative number; write it without parentheses")
    if "(" in text:
        text = _CALL.sub(r"\1", _WRAPPERS.sub("", text))
        text = re.sub(r"\(\s*(\[[^()]*\])\s*\)", r"\1", text).translate(_BRACKETS)
    if _has_decimal_commas(text):
        text = text.replace(",", ".")
    words = text.translate(_SEPARATORS).split()
    try:
        values = np.array(words, np.float64)
    except ValueError:
        values = np.array([Notation().number(word, "") for word in words])
    if "[" not in text and "]" not in text:
        return values if len(values) != 1 else values.reshape(())
    widths = {len(group.translate(_SEPARATORS).split()) for group in _INNERMOST.findall(text)}
    try:
        (width,) = widths
        return values.reshape(*_outer_shape(re.sub(r"[^\[\]]+", "", text)), width)
    except (ValueError, RecursionError):
        raise ValueError(f"is not a regular array of at most {limits.NESTING} levels") from None


def _has_decimal_commas(text: str) -> bool:
    """As in `[0,5 1,5]`, where something other than the commas separates the values."""
    return "," in text and "." not in text and not re.search(r",\D", text) and bool(re.search(r"\d[\s;]+-?\d", text))


@lru_cache(maxsize=8)
def _outer_shape(brackets: str) -> tuple[int, ...]:
    shape = np.shape(json.loads(brackets.replace("][", "],[")))
    if len(shape) > limits.NESTING:
        raise ValueError("too deep")
    return shape[:-1]


def spell(values: Array) -> Array:
    """Each value as the shortest text that reads back as the same float32; flags as 0 and 1."""
    return (values.astype(np.uint8) if values.dtype == np.bool_ else values).astype(str)


def spell_rows(values: Array) -> list[str]:
    """Each row as JSON."""
    texts = spell(values).reshape(-1).tolist()
    for size in reversed(values.shape[1:]):
        texts = [f"[{', '.join(texts[start : start + size])}]" for start in range(0, len(texts), size)]
    return texts
