"""Eight numbers at a time.

Without fast-math the compiler may not reorder a sum, and so cannot vectorise one. Here the order is
spelt out instead: entry i goes to lane i mod 8, and the lanes are added in a fixed tree. Each function's
Python body is its definition; the machine code beside it gives the same bits on any processor.

Lanes take `+ - * /`, `abs` and comparisons, with each other and with floats.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .jit import Floats

LANES = 8
Lanes = Any  # an array of eight in Python, a vector register in a kernel

_INDEX, _WORD = ir.IntType(32), ir.IntType(64)
_VECTOR, _MASK = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(1), LANES)


class _LanesType(types.Type):
    pass


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _MASK if kind == _mask else _VECTOR)


_lanes, _mask = _LanesType("lanes"), _LanesType("mask")


def load(values: Floats, start: int) -> Lanes:
    """Return the entries of a contiguous array from `start`, with zeros past its end."""
    lanes, found = np.zeros(LANES), values[start : start + LANES]
    lanes[: len(found)] = found
    return lanes


def store(values: Floats, start: int, lanes: Lanes) -> None:
    """Write lanes to a contiguous array from `start`, as far as it reaches."""
    values[start : start + LANES] = lanes[: max(0, len(values) - start)]


def splat(value: float) -> Lanes:
    """Return a value in every lane."""
    return np.full(LANES, value)


def where(mask: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    """Choose lane by lane, by the result of a comparison."""
    return np.where(mask, chosen, otherwise)


def total(lanes: Lanes) -> float:
    """Add the lanes, half onto half."""
    while len(lanes) > 1:
        lanes = lanes[: len(lanes) // 2] + lanes[len(lanes) // 2 :]
    return lanes[0]


def any_lane(mask: Lanes) -> bool:
    """Say whether a comparison held in any lane."""
    return bool(mask.any())


def all_lanes(mask: Lanes) -> bool:
    """Say whether a comparison held in every lane."""
    return bool(mask.all())


def _shuffle(builder: Any, vector: Any, order: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(order))(list(order)))


def _splat(builder: Any, value: Any) -> Any:
    """Copy a scalar to every lane, and leave a vector as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INDEX(0))
    return _shuffle(builder, vector, [0] * LANES)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _span(builder: Any, values: Any, start: Any) -> tuple[Any, Any, Any]:
    """Return the address of `values[start]`, its alignment, and which lanes from there are in the array."""
    left = _splat(builder, builder.sub(values.nitems, start))
    inside = builder.icmp_signed("<", ir.VectorType(_WORD, LANES)(list(range(LANES))), left)
    return builder.bitcast(builder.gep(values.data, [start]), _VECTOR.as_pointer()), _INDEX(8), inside


def _load(builder: Any, values: Any, start: Any) -> Any:
    return _call(builder, "llvm.masked.load.v8f64.p0", _VECTOR, *_span(builder, values, start), _VECTOR(None))


def _store(builder: Any, values: Any, start: Any, lanes: Any) -> None:
    _call(builder, "llvm.masked.store.v8f64.p0", ir.VoidType(), lanes, *_span(builder, values, start))


def _total(builder: Any, lanes: Any) -> Any:
    while half := lanes.type.count // 2:
        lanes = builder.fadd(
            _shuffle(builder, lanes, range(half)), _shuffle(builder, lanes, range(half, 2 * half))
        )
    return builder.extract_element(lanes, _INDEX(0))


def _reduction(operation: str) -> Callable[..., Any]:
    return lambda builder, mask: _call(builder, f"llvm.vector.reduce.{operation}.v8i1", ir.IntType(1), mask)


def _define(function: Any, result: types.Type, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    """Compile calls of `function` with arguments of these types to the instructions of `emit`."""

    def accepts(*given: types.Type) -> types.Type | None:
        plain = [types.unliteral(kind) for kind in given]
        return result if plain == list(kinds) else None

    # numba reads the number of arguments from the signature of the function that types the call
    typers = [lambda a: accepts(a), lambda a, b: accepts(a, b), lambda a, b, c: accepts(a, b, c)]
    type_callable(function)(lambda context: typers[len(kinds) - 1])

    @lower_builtin(function, *kinds)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(kinds, arguments, strict=True)
        ]
        value = emit(builder, *values)
        return context.get_dummy_value() if value is None else value


def _define_operator(function: Any, result: types.Type, instruction: str, *relation: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(*relation, _splat(builder, left), _splat(builder, right))

    for kinds in ((_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)):
        _define(function, result, kinds, emit)


_define(load, _lanes, (types.float64[::1], types.int64), _load)
_define(store, types.none, (types.float64[::1], types.int64, _lanes), _store)
_define(splat, _lanes, (types.float64,), _splat)
_define(where, _lanes, (_mask, _lanes, _lanes), lambda builder, *arguments: builder.select(*arguments))
_define(total, types.float64, (_lanes,), _total)
_define(abs, _lanes, (_lanes,), lambda builder, lanes: _call(builder, "llvm.fabs.v8f64", _VECTOR, lanes))
_define(any_lane, types.boolean, (_mask,), _reduction("or"))
_define(all_lanes, types.boolean, (_mask,), _reduction("and"))
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _lanes, _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _lanes, _instruction)
for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _mask, "fcmp_ordered", _relation)
