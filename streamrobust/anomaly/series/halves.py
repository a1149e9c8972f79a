"""Half-precision floats, which numba lacks: a sign, five bits of exponent and ten of mantissa.

They hold 11 significant bits from about 1 to 500 million, and steps of 1/4096 below that.
"""

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from streamrobust.compiler.jit import inline

Halves = Annotated[NDArray[np.int16], types.int16[:, ::1]]

EMPTY = -32768
_BITS, _ONE, _STEPS, _LARGEST = 10, 1024, 4096.0, 5e8


@inline
def to_half(value: float) -> int:
    """Round a finite value."""
    steps, exponent = int(min(abs(value), _LARGEST) * _STEPS + 0.5) + _ONE, 0
    while steps >> exponent >= 2 * _ONE:
        exponent += 1
    code = (exponent << _BITS) + ((steps + (1 << exponent >> 1)) >> exponent) - _ONE
    return code if value >= 0.0 else -code


@inline
def from_half(code: int) -> float:
    size = abs(code)
    value = (((_ONE + (size & (_ONE - 1))) << (size >> _BITS)) - _ONE) / _STEPS
    return math.nan if code == EMPTY else value if code >= 0 else -value
