"""Records: numbers and short arrays that lie side by side, at offsets that the compiler knows.

A `State` with an array for each quantity suits work on all fields at once. Work on one field at a time is
shorter and faster with a record for each field: `noise.factor` in place of `noise.factor[field]`.
"""

import operator
import typing
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from .indexing import WORD, load_member, make_view, store_member
from .jit import numba_type
from .pointer import StateType
from .state import Member, blank

R = TypeVar("R", bound="Record")


class _RecordType(StateType):
    """The address of a record. `members` holds offsets in bytes."""

    def __init__(self, name: str, layout: tuple[tuple[str, int, types.Type], ...], dtype: Any) -> None:
        super().__init__(name, layout)
        self.dtype, self.generator = dtype, (Path(__file__), str(dtype.descr))


class _RecordsType(_RecordType):
    """The address of the first of several records."""


if typing.TYPE_CHECKING:  # NumPy's stubs forbid what its own `record` does.
    _Entry = object
else:
    _Entry = np.void


class Record(_Entry):
    """Subclasses annotate their members as those of a `State`, and arrays have fixed shapes.

    In Python a record is a view of one entry of a structured array.
    """

    _numba_type_: ClassVar[_RecordType]

    def __init_subclass__(cls) -> None:
        formats, kinds, fills = [], [], {}
        for name, hint in typing.get_type_hints(cls, include_extras=True).items():
            if not name.startswith("_"):
                default = vars(cls).get(name, 0)
                member = default if isinstance(default, Member) else Member(fill=default)
                kinds.append(kind := numba_type(hint))
                formats.append(np.dtype((Member(hint=hint).dtype, member.shape)))
                fills[name] = blank(kind.dtype) if isinstance(kind, _RecordType) else member.fill
                setattr(cls, name, property(operator.itemgetter(name), _setter(name)))
        # Each member starts on a word. NumPy's `align` would not do, since it takes a record for bytes.
        *offsets, size = accumulate((-(-it.itemsize // 8) * 8 for it in formats), initial=0)
        layout: Any = {"names": [*fills], "formats": formats, "offsets": offsets, "itemsize": size}
        dtype = np.dtype((cls, np.dtype(layout)), metadata={"fills": fills})
        members = tuple(zip(fills, offsets, kinds, strict=True))
        cls._numba_type_ = _RecordType(f"{cls.__module__}.{cls.__qualname__}", members, dtype)


class Records(Generic[R]):
    """Annotates an array of records: `models: Records[Model] = array(4)`.

    Kernels can only index it, and by one number however many axes it has.
    """

    def __class_getitem__(cls, kind: Any) -> Any:
        item = kind._numba_type_
        return typing.Annotated[np.ndarray, _RecordsType(f"{item.name}[]", (("item", 0, item),), item.dtype)]

    if typing.TYPE_CHECKING:

        def __getitem__(self, index: int) -> R: ...


def size_of(kind: type[Record]) -> int:
    return kind._numba_type_.dtype.itemsize


def on_stack(kind: type[R]) -> Callable[[], R]:
    """Return a function that makes a record of zeros, which lasts until its caller returns."""
    record = kind._numba_type_

    def new() -> R:
        return np.zeros(1, record.dtype)[0]

    @lower_builtin(new)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.ArrayType(WORD, record.dtype.itemsize // 8)
        return builder.bitcast(cgutils.alloca_once(builder, words, zfill=True), WORD.as_pointer())

    type_callable(new)(lambda context: lambda: record)
    vars(new)["_compiler_flags"] = {}  # This tells `fingerprint` to describe the record.
    return new


def _setter(name: str) -> Callable[[Any, Any], None]:
    return lambda record, value: record.__setitem__(name, value)


for _kind in (_RecordType, _RecordsType):
    register_model(_kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, WORD.as_pointer()))


def _at(builder: Any, record: Any, offset: Any, kind: Any) -> Any:
    start = builder.bitcast(record, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(start, [offset], inbounds=True), kind.as_pointer())


@lower_getattr_generic(_RecordType)
def _get(context: Any, builder: Any, record: _RecordType, address: Any, name: str) -> Any:
    offset, kind = record.members[name]
    if isinstance(kind, _RecordType):
        return _at(builder, address, WORD(offset), WORD)
    if isinstance(kind, types.Array):
        data = _at(builder, address, WORD(offset), context.get_data_type(kind.dtype))
        return make_view(context, builder, kind, data, [*map(WORD, record.dtype[name].shape)])
    place = _at(builder, address, WORD(offset), context.get_data_type(kind))
    return load_member(context, builder, place, kind, name)


@lower_setattr_generic(_RecordType)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (record, given), (address, value) = signature.args, arguments
    offset, kind = record.members[name]
    place = _at(builder, address, WORD(offset), context.get_data_type(kind))
    store_member(context, builder, place, kind, name, context.cast(builder, value, given, kind))


@type_callable(operator.getitem)
def _type_item(context: Any) -> Any:
    def typer(records: Any, index: Any) -> Any:
        is_ours = isinstance(records, _RecordsType) and isinstance(index, types.Integer)
        return records.members["item"][1] if is_ours else None

    return typer


@lower_builtin(operator.getitem, _RecordsType, types.Integer)
def _item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (records, index_kind), (first, index) = signature.args, arguments
    index = context.cast(builder, index, index_kind, types.int64)
    return _at(builder, first, builder.mul(index, WORD(records.dtype.itemsize)), WORD)
