"""Reads a Python dict in compiled code, through the interpreter's stable C API.

In Python, turning an event into a row takes several times as long as learning it.
"""

import math
import struct
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, lower_builtin, models, register_model, type_callable, unbox

from .jit import Floats, Ints


class _DictType(types.Type):
    pass


register_model(_DictType)(models.OpaqueModel)
unbox(_DictType)(lambda kind, instance, c: NativeValue(instance))
_dict = _DictType("python_dict")
Dict = Annotated[dict[Any, Any], _dict]  # only for a kernel that takes no arrays, and so holds the GIL


def unpack(event: Dict, slot_of: Dict, slots: Ints, values: Floats) -> int:
    """Write each key's slot, or −1, and its value, and return their count.

    Return −1 if they do not fit, or if a value is neither `None` nor a number. This body is the
    definition of the machine code below.
    """
    if len(event) > len(slots):
        return -1
    for i, (name, value) in enumerate(event.items()):
        slots[i] = slot_of.get(name, -1)
        try:
            struct.pack_into("d", values.data, 8 * i, math.nan if value is None else value)
        except (struct.error, OverflowError):
            return -1
    return len(event)


@type_callable(unpack)
def _type(context: Any) -> Any:
    return lambda event, slot_of, slots, values: types.int64


@lower_builtin(unpack, _dict, _dict, types.int64[::1], types.float64[::1])
def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    python, word = context.get_python_api(builder), ir.IntType(64)
    event, slot_of = arguments[:2]
    slots, values = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (2, 3))
    position, count = cgutils.alloca_once_value(builder, word(0)), cgutils.alloca_once_value(builder, word(0))
    name, value = (cgutils.alloca_once(builder, python.pyobj) for _ in range(2))
    advance, store, refuse, done = (builder.append_basic_block() for _ in range(4))

    def call(function: str, result: Any, *given: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in given])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, function), given)

    builder.branch(advance)
    builder.position_at_end(advance)
    more = call("PyDict_Next", ir.IntType(32), event, position, name, value)
    builder.cbranch(cgutils.is_not_null(builder, more), store, done)

    builder.position_at_end(store)
    i, held = builder.load(count), builder.load(value)
    with cgutils.if_unlikely(builder, builder.icmp_signed(">=", i, slots.nitems)):
        builder.branch(refuse)
    key = builder.load(name)
    python.incref(key)  # their own methods may run, and may empty the event
    python.incref(held)
    slot, number = builder.gep(slots.data, [i]), builder.gep(values.data, [i])
    builder.store(word(-1), slot)
    builder.store(python.double(math.nan), number)
    found = call("PyDict_GetItem", python.pyobj, slot_of, key)
    with builder.if_then(cgutils.is_not_null(builder, found)):
        builder.store(python.long_as_longlong(found), slot)
    with builder.if_then(builder.icmp_unsigned("!=", held, python.borrow_none())):
        builder.store(python.float_as_double(held), number)
    python.decref(key)
    python.decref(held)
    maybe_error = builder.fcmp_ordered("==", builder.load(number), python.double(-1))
    with builder.if_then(maybe_error), builder.if_then(cgutils.is_not_null(builder, python.err_occurred())):
        python.err_clear()
        builder.branch(refuse)
    builder.store(builder.add(i, word(1)), count)
    builder.branch(advance)

    builder.position_at_end(refuse)
    builder.store(word(-1), count)
    builder.branch(done)
    builder.position_at_end(done)
    return builder.load(count)
