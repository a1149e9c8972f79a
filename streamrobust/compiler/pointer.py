"""Teaches the compiler to read and write a `State` through the address of its words."""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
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

from .calls import call
from .indexing import WORD, load_member, make_view, store_member


class StateType(types.Type):
    """The type of one subclass of `State`: the first word and the type of each member."""

    def __init__(self, name: str, layout: tuple[tuple[str, int, types.Type], ...]) -> None:
        self.members = {member: (word, kind) for member, word, kind in layout}
        # One text, which is quick to look up and means the same to the process that loads cached code
        self._key = f"{name}({' '.join(f'{member}:{kind.key}' for member, _, kind in layout)})"
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self._key

    @property
    def symbol(self) -> str:
        """The name under which machine code, cached or not, finds the Python class."""
        return f"class.{self.name}"


def state_type(kind: type, layout: tuple[tuple[str, int, types.Type], ...]) -> StateType:
    """Make a subclass of `State` known to the compiler."""
    state = StateType(f"{kind.__module__}.{kind.__qualname__}", layout)
    llvm.add_symbol(state.symbol, id(kind))
    return state


@register_model(StateType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, state: StateType) -> None:
        super().__init__(manager, state, WORD.as_pointer())


@infer_getattr
class _Members(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: StateType, name: str) -> types.Type | None:
        return state.members[name][1] if name in state.members else None


@unbox(StateType)
def _unbox(state: StateType, instance: Any, c: Any) -> NativeValue:
    """Take the address from right after the object's header, or raise TypeError for any other object."""
    builder, python = c.builder, c.pyapi
    header = builder.bitcast(instance, python.pyobj.as_pointer())
    words = object.__basicsize__ // 8
    given, wanted = builder.load(builder.gep(header, [WORD(words - 1)])), python.get_c_object(state.symbol)
    refused = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned("!=", given, wanted)):
        is_subclass = call(builder, "PyType_IsSubtype", ir.IntType(32), given, wanted)
        builder.store(cgutils.is_null(builder, is_subclass), refused)
    address = cgutils.alloca_once(builder, python.voidptr)
    with builder.if_else(builder.load(refused), likely=False) as (refuse, accept):
        with refuse:
            python.err_set_string("PyExc_TypeError", f"this kernel takes a {state.name}")
        with accept:
            builder.store(python.long_as_voidptr(builder.load(builder.gep(header, [WORD(words)]))), address)
    return NativeValue(builder.bitcast(builder.load(address), WORD.as_pointer()), builder.load(refused))


def _place(context: Any, builder: Any, words: Any, word: int, kind: types.Type) -> Any:
    """Point at a scalar. A flag is the low byte of its word."""
    return builder.bitcast(builder.gep(words, [WORD(word)]), context.get_data_type(kind).as_pointer())


def _fixed(builder: Any, words: Any, word: int) -> Any:
    """Load an address or a length. No kernel changes them, so the load may be hoisted out of loops."""
    value = builder.load(builder.gep(words, [WORD(word)]))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_getattr_generic(StateType)
def _get(context: Any, builder: Any, state: StateType, words: Any, name: str) -> Any:
    word, kind = state.members[name]
    if isinstance(kind, StateType):
        return builder.inttoptr(_fixed(builder, words, word), WORD.as_pointer())
    if not isinstance(kind, types.Array):
        return load_member(context, builder, _place(context, builder, words, word, kind), kind, name)
    item = context.get_data_type(kind.dtype)
    shape = [_fixed(builder, words, word + 1 + axis) for axis in range(kind.ndim)]
    data = builder.inttoptr(_fixed(builder, words, word), item.as_pointer())
    return make_view(context, builder, kind, data, shape)


@lower_setattr_generic(StateType)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (state, given), (words, value) = signature.args, arguments
    word, kind = state.members[name]
    if isinstance(kind, StateType | types.Array):
        raise TypeError(f"a kernel cannot replace {name}, only write into it")
    place = _place(context, builder, words, word, kind)
    store_member(context, builder, place, kind, name, context.cast(builder, value, given, kind))
