"""Teaches the compiler to read and write a `State` through the address of its words."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array

_WORD = ir.IntType(64)


class StateType(types.Type):
    """The type of one subclass of `State`: the first word and the type of each member."""

    def __init__(self, name: str, layout: tuple[tuple[str, int, types.Type], ...]) -> None:
        self.members = {member: (word, kind) for member, word, kind in layout}
        super().__init__(name)


@register_model(StateType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, state: StateType) -> None:
        super().__init__(manager, state, _WORD.as_pointer())


@infer_getattr
class _Members(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: StateType, name: str) -> types.Type | None:
        return state.members[name][1] if name in state.members else None


@unbox(StateType)
def _unbox(state: StateType, instance: Any, c: Any) -> NativeValue:
    slot = c.builder.gep(instance, [_WORD(object.__basicsize__)])
    address = c.builder.load(c.builder.bitcast(slot, c.pyapi.pyobj.as_pointer()))
    return NativeValue(c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer()))


def _place(context: Any, builder: Any, words: Any, word: int, kind: types.Type) -> Any:
    """Point at a scalar. A flag is the low byte of its word."""
    return builder.bitcast(builder.gep(words, [_WORD(word)]), context.get_data_type(kind).as_pointer())


def _fixed(builder: Any, words: Any, word: int) -> Any:
    """Load an address or a length. No kernel changes them, so the load may be hoisted out of loops."""
    value = builder.load(builder.gep(words, [_WORD(word)]))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_getattr_generic(StateType)
def _get(context: Any, builder: Any, state: StateType, words: Any, name: str) -> Any:
    word, kind = state.members[name]
    if isinstance(kind, StateType):
        return builder.inttoptr(_fixed(builder, words, word), _WORD.as_pointer())
    if not isinstance(kind, types.Array):
        return context.unpack_value(builder, kind, _place(context, builder, words, word, kind))
    item = context.get_data_type(kind.dtype)
    shape = [_fixed(builder, words, word + 1 + axis) for axis in range(kind.ndim)]
    strides = [_WORD(context.get_abi_sizeof(item))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    view = context.make_array(kind)(context, builder)
    data = builder.inttoptr(_fixed(builder, words, word), item.as_pointer())
    return populate_array(view, data, shape, strides, strides[-1], meminfo=None)._getvalue()


@lower_setattr_generic(StateType)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (state, given), (words, value) = signature.args, arguments
    word, kind = state.members[name]
    if isinstance(kind, StateType | types.Array):
        raise TypeError(f"a kernel cannot replace {name}, only write into it")
    place = _place(context, builder, words, word, kind)
    context.pack_value(builder, kind, context.cast(builder, value, given, kind), place)
