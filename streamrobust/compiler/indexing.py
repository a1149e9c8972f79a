"""`array[i, j]` as one address sum.

numba's own indexing allows for every kind of index, and so emits several times the code, which LLVM must then
take away again. This means the same for the few kinds that kernels use, and compiles far sooner.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

WORD = ir.IntType(64)
_SIZE, _ITEM_SIZE, _DATA, _SHAPE, _STRIDES = range(2, 7)  # the members of numba's array


def make_view(
    context: Any,
    builder: Any,
    kind: types.Array,
    data: Any,
    shape: Sequence[Any],
    strides: Sequence[Any] = (),
) -> Any:
    """Return an array that owns nothing. It is contiguous unless it has `strides`."""
    item_size, size = WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype))), shape[0]
    for length in shape[1:]:
        size = builder.mul(size, length)
    if not strides:
        strides = [item_size]
        for length in shape[:0:-1]:
            strides = [builder.mul(strides[0], length), *strides]
    view = ir.Constant(context.get_value_type(kind), None)
    for place, value in ((_SIZE, size), (_ITEM_SIZE, item_size), (_DATA, data)):
        view = builder.insert_value(view, value, place)
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        view = builder.insert_value(
            builder.insert_value(view, length, (_SHAPE, axis)), stride, (_STRIDES, axis)
        )
    return view


def apart(builder: Any, access: Any, region: str) -> Any:
    """Mark a load or a store as one of a region that overlaps no other (type-based alias analysis).

    A member that was loaded once then stays in a register while arrays and other members are written.
    """
    module = builder.module
    node = module.add_metadata([region, module.add_metadata(["streamrobust"]), WORD(0)])
    access.set_metadata("tbaa", module.add_metadata([node, node, WORD(0)]))
    return access


def load_member(context: Any, builder: Any, address: Any, kind: types.Type, name: str) -> Any:
    return context.data_model_manager[kind].from_data(builder, apart(builder, builder.load(address), name))


def store_member(context: Any, builder: Any, address: Any, kind: types.Type, name: str, value: Any) -> None:
    apart(builder, builder.store(context.data_model_manager[kind].as_data(builder, value), address), name)


def contents(builder: Any, array: Any) -> tuple[Any, Any]:
    """Return the address of a contiguous array's first entry, and the number of entries."""
    return builder.extract_value(array, _DATA), builder.extract_value(array, _SIZE)


class Access:
    """An array of numbers, indexed by integers of which the last may be a slice with no step."""

    def __init__(self, context: Any, builder: Any, kind: types.Array, array: Any) -> None:
        self._context, self._builder, self._kind, self._array = context, builder, kind, array
        self._region = f"array of {kind.dtype}"

    @staticmethod
    def handles(kind: types.Type, index: types.Type) -> bool:
        *leading, last = _parts(index) or [None]
        return (
            isinstance(kind, types.Array)
            and isinstance(kind.dtype, types.Float | types.Integer)
            and all(isinstance(part, types.Integer) for part in leading)
            and (isinstance(last, types.Integer) or (isinstance(last, types.SliceType) and not last.has_step))
        )

    @staticmethod
    def is_entry(kind: types.Array, index: types.Type) -> bool:
        return len(_parts(index)) == kind.ndim and isinstance(_parts(index)[-1], types.Integer)

    def get(self, kind: types.Type, index: Any, result: types.Type) -> Any:
        """Return an entry or a view."""
        builder, (places, last) = self._builder, self._places(kind, index)
        if not isinstance(result, types.Array):
            return apart(builder, builder.load(self._address(places)), self._region)
        first, shape = len(places), []
        if last is not None:
            length = self._length(first)
            start, stop = (self._clamped(builder.extract_value(last, end), length) for end in range(2))
            places, shape = [*places, start], [builder.sub(self._larger(start, stop), start)]
        shape += map(self._length, range(len(places), self._kind.ndim))
        strides = [] if result.layout == "C" else [*map(self._stride, range(first, self._kind.ndim))]
        return make_view(self._context, builder, result, self._address(places), shape, strides)

    def set(self, kind: types.Type, index: Any, value: Any) -> None:
        store = self._builder.store(value, self._address(self._places(kind, index)[0]))
        apart(self._builder, store, self._region)

    def _places(self, kind: types.Type, index: Any) -> tuple[list[Any], Any]:
        """Return the integers of an index, and its slice if it has one."""
        builder, places = self._builder, list[Any]()
        values = cgutils.unpack_tuple(builder, index) if isinstance(kind, types.BaseTuple) else [index]
        for axis, (part, value) in enumerate(zip(_parts(kind), values, strict=True)):
            if isinstance(part, types.SliceType):
                return places, value
            place = self._context.cast(builder, value, part, types.int64)
            if part.signed:
                from_end = builder.add(place, self._length(axis))
                place = builder.select(builder.icmp_signed("<", place, WORD(0)), from_end, place)
            if self._context.enable_boundscheck:
                with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", place, self._length(axis))):
                    self._context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
            places.append(place)
        return places, None

    def _address(self, places: list[Any]) -> Any:
        builder = self._builder
        data = builder.extract_value(self._array, _DATA)
        if self._kind.layout != "C":
            for axis, place in enumerate(places):
                data = cgutils.pointer_add(builder, data, builder.mul(place, self._stride(axis)))
            return data
        offset = places[0]
        for axis in range(1, self._kind.ndim):
            offset = builder.mul(offset, self._length(axis))
            offset = builder.add(offset, places[axis]) if axis < len(places) else offset
        return builder.gep(data, [offset], inbounds=True)

    def _length(self, axis: int) -> Any:
        return self._builder.extract_value(self._array, (_SHAPE, axis))

    def _stride(self, axis: int) -> Any:
        return self._builder.extract_value(self._array, (_STRIDES, axis))

    def _larger(self, a: Any, b: Any) -> Any:
        return self._builder.select(self._builder.icmp_signed(">", a, b), a, b)

    def _clamped(self, end: Any, length: Any) -> Any:
        """Place an end of a slice as Python does."""
        builder = self._builder
        inside = builder.select(builder.icmp_signed("<", end, length), end, length)
        from_end = self._larger(builder.add(end, length), WORD(0))
        return builder.select(builder.icmp_signed("<", end, WORD(0)), from_end, inside)


def _parts(index: types.Type) -> list[types.Type]:
    return list(index) if isinstance(index, types.BaseTuple) else [index]
