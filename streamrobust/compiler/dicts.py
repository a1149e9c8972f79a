"""Reads and builds Python dicts in compiled code, through the interpreter's stable C API.

In Python, turning an event into a row takes several times as long as learning it.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def _entries(builder: Any, entries: Any, most: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Emit a loop over the first entries of a dict, with the place, the key and the value of each."""
    position = cgutils.alloca_once_value(builder, WORD(0))
    key, value = (cgutils.alloca_once(builder, entries.type) for _ in range(2))
    with cgutils.for_range(builder, most) as loop:
        found = call(builder, "PyDict_Next", ir.IntType(32), entries, position, key, value)
        with builder.if_then(cgutils.is_not_null(builder, found)):
            yield loop.index, builder.load(key), builder.load(value)


def unpack(event: Dict, hashes: Ints, values: Floats) -> int:
    """Write each value, and the hash of its key, or 0 if that is no plain text. Return their count.

    Return −1 if they do not fit, or if a value is neither `None` nor a number. This body, like the
    others here, is the definition of the machine code below it.
    """
    if len(event) > len(hashes):
        return -1
    for i, (name, value) in enumerate(event.items()):
        hashes[i] = hash(name) if type(name) is str else 0
        try:
            struct.pack_into("d", values.data, 8 * i, math.nan if value is None else value)
        except (struct.error, OverflowError):
            return -1
    return len(event)


@type_callable(unpack)
def _type_unpack(context: Any) -> Any:
    return lambda event, hashes, values: types.int64


@lower_builtin(unpack, _dict, types.int64[::1], types.float64[::1])
def _lower_unpack(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    python, event = context.get_python_api(builder), arguments[0]
    (hashes, room), (values, _) = contents(builder, arguments[1]), contents(builder, arguments[2])
    size = call(builder, "PyDict_Size", WORD, event)
    fits = builder.icmp_signed("<=", size, room)
    count = cgutils.alloca_once_value(builder, builder.select(fits, size, WORD(-1)))

    def is_a(value: Any, kind: str) -> Any:
        return builder.icmp_unsigned("==", python.get_type(value), python.get_c_object(kind))

    with _entries(builder, event, builder.load(count)) as (i, key, value):
        code, number = builder.gep(hashes, [i]), builder.gep(values, [i])
        builder.store(WORD(0), code)
        with builder.if_then(is_a(key, "PyUnicode_Type")):
            builder.store(python.object_hash(key), code)
        with builder.if_else(is_a(value, "PyLong_Type")) as (whole, other):
            with whole:  # the general call would build a float first
                builder.store(call(builder, "PyLong_AsDouble", python.double, value), number)
            with other:
                builder.store(python.double(math.nan), number)
                with builder.if_then(builder.icmp_unsigned("!=", value, python.borrow_none())):
                    python.incref(value)  # its own method may run, and may empty the event
                    builder.store(python.float_as_double(value), number)
                    python.decref(value)
        suspect = builder.fcmp_ordered("==", builder.load(number), python.double(-1))
        with builder.if_then(suspect), builder.if_then(cgutils.is_not_null(builder, python.err_occurred())):
            python.err_clear()
            builder.store(WORD(-1), count)
    return builder.load(count)


def look_up(event: Dict, slot_of: Dict, slots: Ints) -> None:
    """Replace each slot that is −1 by that of the event's key in the same place, if it has one."""
    for i, name in zip(range(len(slots)), event, strict=False):
        if slots[i] < 0:
            slots[i] = slot_of.get(name, -1)


@type_callable(look_up)
def _type_look_up(context: Any) -> Any:
    return lambda event, slot_of, slots: types.none


@lower_builtin(look_up, _dict, _dict, types.int64[::1])
def _lower_look_up(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    python, (slots, count) = context.get_python_api(builder), contents(builder, arguments[2])
    with _entries(builder, arguments[0], count) as (i, key, _):
        slot = builder.gep(slots, [i])
        with builder.if_then(builder.icmp_signed("<", builder.load(slot), WORD(0))):
            python.incref(key)  # as for a value in `unpack`
            found = python.dict_getitem(arguments[1], key)
            python.decref(key)
            with builder.if_then(cgutils.is_not_null(builder, found)):
                builder.store(python.long_as_longlong(found), slot)
    return context.get_dummy_value()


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
    with _entries(builder, keys, size) as (i, key, _):
        number = python.float_from_double(builder.load(builder.gep(data, [i])))
        failed = cgutils.is_not_null(builder, python.dict_setitem(made, key, number))
        python.decref(number)
        with cgutils.if_unlikely(builder, failed):  # a key's own `__hash__` may raise
            python.decref(made)
            context.call_conv.return_exc(builder)
    return made
