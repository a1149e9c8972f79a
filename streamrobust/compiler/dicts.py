"""Reads and builds Python dicts in compiled code, through the interpreter's stable C API.

In Python, turning an event into a row takes several times as long as learning it.
"""

import math
import struct
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, box, lower_builtin, models, register_model, type_callable, unbox

from .calls import call
from .indexing import WORD, contents
from .jit import Floats, Ints


class _DictType(types.Type):
    pass


register_model(_DictType)(models.OpaqueModel)
unbox(_DictType)(lambda kind, instance, c: NativeValue(instance))
box(_DictType)(lambda kind, new, c: new)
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
    python = context.get_python_api(builder)
    event, slot_of = arguments[:2]
    slots, values = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (2, 3))
    position, count = cgutils.alloca_once_value(builder, WORD(0)), cgutils.alloca_once_value(builder, WORD(0))
    name, value = (cgutils.alloca_once(builder, python.pyobj) for _ in range(2))
    guess = cgutils.alloca_once(builder, WORD)
    advance, store, refuse, done = (builder.append_basic_block() for _ in range(4))

    builder.branch(advance)
    builder.position_at_end(advance)
    builder.cbranch(_next_entry(builder, event, position, name, value), store, done)

    builder.position_at_end(store)
    i, held = builder.load(count), builder.load(value)
    with cgutils.if_unlikely(builder, builder.icmp_signed(">=", i, slots.nitems)):
        builder.branch(refuse)
    key = builder.load(name)
    slot, number = builder.gep(slots.data, [i]), builder.gep(values.data, [i])
    builder.store(builder.add(i, WORD(1)), count)

    # The usual event has a float under the very key that the last one had here. That needs no look-up.
    builder.store(builder.load(slot), guess)
    is_float = builder.icmp_unsigned("==", python.get_type(held), python.get_c_object("PyFloat_Type"))
    with (
        builder.if_then(is_float),
        builder.if_then(_next_entry(builder, slot_of, guess, name, value)),
        builder.if_then(builder.icmp_unsigned("==", builder.load(name), key)),
    ):
        builder.store(python.long_as_longlong(builder.load(value)), slot)
        builder.store(python.float_as_double(held), number)
        builder.branch(advance)

    python.incref(key)  # their own methods may run, and may empty the event
    python.incref(held)
    builder.store(WORD(-1), slot)
    builder.store(python.double(math.nan), number)
    found = python.dict_getitem(slot_of, key)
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
    builder.branch(advance)

    builder.position_at_end(refuse)
    builder.store(WORD(-1), count)
    builder.branch(done)
    builder.position_at_end(done)
    return builder.load(count)


def _next_entry(builder: Any, entries: Any, position: Any, key: Any, value: Any) -> Any:
    return cgutils.is_not_null(
        builder, call(builder, "PyDict_Next", ir.IntType(32), entries, position, key, value)
    )


def zipped(keys: Dict, values: Floats) -> Dict:
    """Return a new dict, which the kernel must return in turn."""
    return dict(zip(keys, values.tolist(), strict=False))


@type_callable(zipped)
def _type_zipped(context: Any) -> Any:
    return lambda keys, values: _dict


@lower_builtin(zipped, _dict, types.float64[::1])
def _lower_zipped(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    python, (keys, values) = context.get_python_api(builder), arguments
    (data, size), made = contents(builder, values), python.dict_new()
    position, key = cgutils.alloca_once_value(builder, WORD(0)), cgutils.alloca_once(builder, python.pyobj)
    with (
        cgutils.for_range(builder, size) as loop,
        builder.if_then(_next_entry(builder, keys, position, key, key.type(None))),
    ):
        number = python.float_from_double(builder.load(builder.gep(data, [loop.index])))
        failed = cgutils.is_not_null(builder, python.dict_setitem(made, builder.load(key), number))
        python.decref(number)
        with cgutils.if_unlikely(builder, failed):  # a key's own `__hash__` may raise
            python.decref(made)
            context.call_conv.return_exc(builder)
    return made
