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
from numba.extending import lower_builtin, models, register_model, type_callable

from .calls import call
from .indexing import WORD, contents
from .jit import Floats, Singles

LANES = 8
Lanes = Any  # an array of eight in Python, a vector register in a kernel

_INDEX = ir.IntType(32)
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


def load_whole(values: Floats, start: int) -> Lanes:
    """Like `load`, and faster, where all eight entries are known to exist."""
    return values[np.arange(start, start + LANES)]


def load_singles(values: Singles, start: int) -> Lanes:
    """Like `load_whole`, from single precision."""
    return values[np.arange(start, start + LANES)].astype(float)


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


def _as_vector(builder: Any, address: Any, lanes: int = LANES) -> Any:
    return builder.bitcast(address, ir.VectorType(ir.DoubleType(), lanes).as_pointer())


def _load(builder: Any, values: Any, start: Any) -> Any:
    data, size = contents(builder, values)
    left, address = _splat(builder, builder.sub(size, start)), _as_vector(builder, builder.gep(data, [start]))
    inside = builder.icmp_signed("<", ir.VectorType(WORD, LANES)(list(range(LANES))), left)
    return call(builder, "llvm.masked.load.v8f64.p0", _VECTOR, address, _INDEX(8), inside, _VECTOR(None))


def _load_whole(builder: Any, values: Any, start: Any) -> Any:
    return builder.load(_as_vector(builder, builder.gep(contents(builder, values)[0], [start])), align=8)


def _load_singles(builder: Any, values: Any, start: Any) -> Any:
    address = builder.gep(contents(builder, values)[0], [start])
    singles = builder.bitcast(address, ir.VectorType(ir.FloatType(), LANES).as_pointer())
    return builder.fpext(builder.load(singles, align=4), _VECTOR)


def _store(builder: Any, values: Any, start: Any, lanes: Any) -> None:
    """Write 8 lanes, or else 4, 2 and 1 as they fit: masked stores are slow on AMD's processors."""
    data, size = contents(builder, values)
    address, room = builder.gep(data, [start]), builder.sub(size, start)
    with builder.if_else(builder.icmp_signed(">=", room, WORD(LANES))) as (whole, part):
        with whole:
            builder.store(lanes, _as_vector(builder, address), align=8)
        with part:
            while half := lanes.type.count // 2:
                (low, high), fits = _halves(builder, lanes), builder.icmp_signed(">=", room, WORD(half))
                with builder.if_then(fits):
                    builder.store(low, _as_vector(builder, address, half), align=8)
                done, lanes = builder.select(fits, WORD(half), WORD(0)), builder.select(fits, high, low)
                address, room = builder.gep(address, [done]), builder.sub(room, done)


def _halves(builder: Any, lanes: Any) -> tuple[Any, Any]:
    half = lanes.type.count // 2
    return _shuffle(builder, lanes, range(half)), _shuffle(builder, lanes, range(half, 2 * half))


def _total(builder: Any, lanes: Any) -> Any:
    while lanes.type.count > 1:
        lanes = builder.fadd(*_halves(builder, lanes))
    return builder.extract_element(lanes, _INDEX(0))


def _reduction(operation: str) -> Callable[..., Any]:
    return lambda builder, mask: call(builder, f"llvm.vector.reduce.{operation}.v8i1", ir.IntType(1), mask)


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
        value = emit(builder, *arguments)
        return context.get_dummy_value() if value is None else value


def _define_operator(function: Any, result: types.Type, instruction: str, *relation: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(*relation, _splat(builder, left), _splat(builder, right))

    for kinds in ((_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)):
        _define(function, result, kinds, emit)


_define(load, _lanes, (types.float64[::1], types.int64), _load)
_define(load_whole, _lanes, (types.float64[::1], types.int64), _load_whole)
_define(load_singles, _lanes, (types.float32[::1], types.int64), _load_singles)
_define(store, types.none, (types.float64[::1], types.int64, _lanes), _store)
_define(splat, _lanes, (types.float64,), _splat)
_define(where, _lanes, (_mask, _lanes, _lanes), lambda builder, *arguments: builder.select(*arguments))
_define(total, types.float64, (_lanes,), _total)
_define(abs, _lanes, (_lanes,), lambda builder, lanes: call(builder, "llvm.fabs.v8f64", _VECTOR, lanes))
_define(any_lane, types.boolean, (_mask,), _reduction("or"))
_define(all_lanes, types.boolean, (_mask,), _reduction("and"))
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _lanes, _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _lanes, _instruction)
for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _mask, "fcmp_ordered", _relation)
