"""Functions that the portable operators lack, to about float32's precision.

The polynomials are minimax fits, lowest power first. `exporter.eager.rounding` knows how large each error can be.
"""

import math
from collections.abc import Sequence

import torch

from exporter.lowering.placed import Operand, Placed, apply, as_placed
from exporter.lowering.registry import Unsupported, is_standard, lowering
from exporter.lowering.rules.arithmetic import clamp
from exporter.lowering.rules.logic import equal, greater, less, where

aten = torch.ops.aten

_ERF = (1.12837927, 0.102769056, -0.000191830407, -0.00061978504, 8.76374836e-05, -5.66850295e-06, 1.41853874e-07)
"""atanh(erf(x)) / x in x^2, up to x = 4."""
_ERFC = (
    -1.26520394,
    0.99321446,
    0.437272129,
    -0.227145964,
    0.828448128,
    -1.74304691,
    1.43767431,
    -0.5354948,
    0.0742823661,
)
"""log(erfc(x) / t) + x^2 in t = 1 / (1 + x / 2), up to x = 10."""
_ATAN = (
    0.999999901,
    -0.333319903,
    0.199697179,
    -0.140194449,
    0.0991418601,
    -0.0594847453,
    0.0242511352,
    -0.00469289203,
)
"""atan(x) / x in x^2, up to x = 1."""
_SHIFT = 4
"""Steps of the gamma function's recurrence, after which its asymptotic series are accurate."""


def _polynomial(x: Placed, coefficients: Sequence[float]) -> Placed:
    total = as_placed(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@lowering(aten.log1p)
def log1p(x: Placed) -> Placed:
    ratio = x / (x + 2)
    series = ratio * _polynomial(ratio * ratio, (2, 2 / 3, 2 / 5, 2 / 7))
    return where(less(apply("Abs", x), 0.25), series, apply("Log", x + 1))


@lowering(aten.expm1)
def expm1(x: Placed) -> Placed:
    return apply("Tanh", x * 0.5) * (apply("Exp", x) + 1)


lowering(aten.log2)(lambda x: apply("Log", x) * (1 / math.log(2)))
lowering(aten.log10)(lambda x: apply("Log", x) * (1 / math.log(10)))
lowering(aten.exp2)(lambda x: apply("Pow", 2, x))
lowering(aten.tan)(lambda x: apply("Sin", x) / apply("Cos", x))
lowering(aten.cosh)(lambda x: (apply("Exp", x) + apply("Exp", -x)) * 0.5)
lowering(aten.sinh)(lambda x: apply("Tanh", x) * (apply("Exp", x) + apply("Exp", -x)) * 0.5)
lowering(aten.atanh)(lambda x: log1p(apply("Abs", x) * 2 / (1 - apply("Abs", x))) * apply("Sign", x) * 0.5)
lowering(aten.acosh)(lambda x: log1p(x - 1 + apply("Sqrt", x - 1) * apply("Sqrt", x + 1)))
lowering(aten.asinh)(lambda x: log1p(apply("Abs", x) + x * x / (apply("Sqrt", x * x + 1) + 1)) * apply("Sign", x))
lowering(aten.hypot)(lambda x, y: apply("Sqrt", x * x + y * y))


@lowering(aten.atan)
def atan(x: Placed) -> Placed:
    if is_standard():
        return apply("Atan", x)
    size = apply("Abs", x)
    small, is_large = apply("Min", size, 1 / size), greater(size, 1)
    angle = small * _polynomial(small * small, _ATAN)
    return (angle * (1 - is_large * 2) + is_large * (math.pi / 2)) * apply("Sign", x)


lowering(aten.asin)(lambda x: atan(x / apply("Sqrt", (1 - x) * (1 + x))))
lowering(aten.acos)(lambda x: atan(apply("Sqrt", (1 - x) / (1 + x))) * 2)


@lowering(aten.atan2)
def atan2(y: Placed, x: Placed) -> Placed:
    slope = where(equal(y, 0), 0, apply("Abs", y / x))
    return (atan(slope) * (1 - less(x, 0) * 2) + less(x, 0) * math.pi) * (1 - less(y, 0) * 2)


@lowering(aten.erf)
def erf(x: Placed) -> Placed:
    if is_standard():
        return apply("Erf", x)
    x = clamp(x, -4.5, 4.5)
    return apply("Tanh", x * _polynomial(x * x, _ERF))


@lowering(aten.erfc)
def erfc(x: Placed) -> Placed:
    t = 2 / (apply("Abs", x) + 2)
    tail = t * apply("Exp", _polynomial(t, _ERFC) - x * x)
    return tail + less(x, 0) * (2 - tail * 2)


def _reflected(x: Placed) -> tuple[Placed, Placed]:
    """x, or 1 - x where x is negative; and pi times the distance from x to the nearest whole number."""
    return where(less(x, 0), 1 - x, x), (x - apply("Round", x)) * math.pi


@lowering(aten.lgamma)
def lgamma(x: Placed) -> Placed:
    z, angle = _reflected(x)
    far = z + _SHIFT
    series = _polynomial(1 / (far * far), (1 / 12, -1 / 360, 1 / 1260)) / far + (math.log(2 * math.pi) - 1) / 2
    # Ratios near 1, where their logarithms would cancel against Stirling's.
    steps = apply("Log", z / far * ((z + 1) / far) * ((z + 2) / far) * ((z + 3) / far))
    value = (z - 0.5) * (apply("Log", far) - 1) - _SHIFT + series - steps
    return where(less(x, 0), apply("Log", math.pi / apply("Abs", apply("Sin", angle))) - value, value)


@lowering(aten.digamma)
def digamma(x: Placed) -> Placed:
    z, angle = _reflected(x)
    far = z + _SHIFT
    square = 1 / (far * far)
    value = apply("Log", far) - 0.5 / far - square * _polynomial(square, (1 / 12, -1 / 120, 1 / 252, -1 / 240))
    value = value - apply("Sum", *(1 / (z + step) for step in range(_SHIFT)))
    return value - where(less(x, 0), math.pi * apply("Cos", angle) / apply("Sin", angle), 0)


@lowering(aten.polygamma)
def polygamma(order: int, x: Placed) -> Placed:
    if order > 1:
        raise Unsupported("of an order above 1")
    if order == 0:
        return digamma(x)
    z, angle = _reflected(x)
    step = 1 / (z + _SHIFT)
    value = step * (_polynomial(step * step, (1, 1 / 6, -1 / 30, 1 / 42, -1 / 30)) + step * 0.5)
    value = value + apply("Sum", *(_squared(1 / (z + place)) for place in range(_SHIFT)))
    return where(less(x, 0), _squared(math.pi / apply("Sin", angle)) - value, value)


def _squared(x: Operand) -> Placed:
    return as_placed(x) * x
