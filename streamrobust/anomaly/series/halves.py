"""Block means in 16 bits: a sign, five bits of exponent, nine of mantissa, and one for a flag.

They hold 10 significant bits from about 1 to 500 million, and steps of 1/2048 below that.
"""

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from streamrobust.compiler.bits import bit_length
from streamrobust.compiler.jit import inline

Halves = Annotated[NDArray[np.int16], types.int16[:, ::1]]
Ring = Annotated[NDArray[np.int16], types.int16[:]]

EMPTY = 0  # Memory that was never written holds this, so a ring takes up room only as it fills.
_BITS, _ONE, _STEPS, _LARGEST = 9, 512, 2048.0, 5e8


@inline
def to_half(value: float, flag: bool) -> int:
    """Round a finite value."""
    steps = int(min(abs(value), _LARGEST) * _STEPS + 0.5) + _ONE
    exponent = bit_length(steps >> _BITS) - 1
    size = (exponent << _BITS) + ((steps + (1 << exponent >> 1)) >> exponent) - _ONE
    code = 2 * (size + 1) + int(flag)
    return code if value >= 0.0 else -code


@inline
def from_half(code: int) -> float:
    """Return the value, or NaN for `EMPTY`."""
    size = max((abs(code) >> 1) - 1, 0)
    steps = ((_ONE + (size & (_ONE - 1))) << (size >> _BITS)) - _ONE
    return math.nan if code == EMPTY else (steps if code > 0 else -steps) / _STEPS


@inline
def flag_of(code: int) -> bool:
    return code & 1 == 1
