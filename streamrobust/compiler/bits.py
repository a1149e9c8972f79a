"""`int.bit_length` for compiled code."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from .indexing import WORD


def bit_length(number: int) -> int:
    """The number must not be negative."""
    return number.bit_length()


@type_callable(bit_length)
def _type(context: Any) -> Any:
    return lambda number: types.int64


@lower_builtin(bit_length, types.int64)
def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.sub(WORD(64), builder.ctlz(arguments[0], cgutils.false_bit))
