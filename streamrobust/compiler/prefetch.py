"""Asks for memory before it is needed, so that the processor waits for many cache lines at once."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from .calls import call
from .indexing import WORD, contents

_LINE = 64  # A cache line has this many bytes.
_INT, _BYTE = ir.IntType(32), ir.IntType(8)


def prefetch(start: Any, size: int) -> None:
    """Fetch so many bytes from the start of a state, a record or an array. This changes no result."""


@type_callable(prefetch)
def _type(context: Any) -> Any:
    return lambda start, size: types.none


@lower_builtin(prefetch, types.Any, types.Integer)
def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start, size = arguments
    start = contents(builder, start)[0] if isinstance(signature.args[0], types.Array) else start
    with cgutils.for_range_slice(builder, WORD(0), size, WORD(_LINE)) as (offset, _):
        line = builder.gep(builder.bitcast(start, _BYTE.as_pointer()), [offset])
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _INT(0), _INT(2), _INT(1))  # Read into L2.
    return context.get_dummy_value()
