"""Many states of one class in one kernel call, so that a batch across keys runs with the GIL released."""

import functools
import operator
import types as python_types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .indexing import WORD, Access, contents
from .jit import Ints, numba_type
from .packed import Packed
from .pointer import StateType
from .state import State, scratch

S = TypeVar("S", bound=State)


class StatesType(StateType):
    """The type of a list of states, whose entries have the type `item`."""

    def __init__(self, plain: StateType, item: StateType) -> None:
        super().__init__(plain.name, (("addresses", *plain.members["addresses"]), ("item", 0, item)))
        self.item = item
        self.generator = Path(__file__)  # Cached code depends on this file.


register_model(StatesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, WORD.as_pointer()))


class States(State, Generic[S]):
    """A fixed list of states. A kernel declares `States[Counter]`, and is given `States[Counter](counters)`.

    It takes `states[i]` and `len(states)`. The states may grow while they are listed, but not during a call.
    """

    _item: ClassVar[type[State]]
    addresses: Ints = scratch(0)

    def __class_getitem__(cls, kind: Any) -> Any:
        return _list_class(kind)

    def __init__(self, states: Iterable[S | Packed[S]]) -> None:
        self._states = held = list(states)
        if not all(issubclass(kind, self._item) for kind in set(map(operator.attrgetter("_kind"), held))):
            raise TypeError(f"each of these states must be a {self._item.__name__}")
        super().__init__(
            addresses=np.fromiter(map(operator.attrgetter("_address"), held), np.int64, len(held))
        )

    def __getitem__(self, index: int) -> S:
        state = self._states[index]
        return state.view() if isinstance(state, Packed) else state

    def __len__(self) -> int:
        return len(self._states)

    def __reduce__(self) -> Any:
        return type(self), (self._states,)


@functools.cache
def _list_class(kind: type[State]) -> Any:
    members = {"_item": kind, "__module__": kind.__module__, "__qualname__": f"States[{kind.__qualname__}]"}
    made: Any = python_types.new_class("States", (States,), exec_body=lambda body: body.update(members))
    made._numba_type_ = StatesType(made._numba_type_, kind._numba_type_)
    return made


def _addresses(context: Any, builder: Any, kind: StatesType, words: Any) -> Any:
    return context.get_getattr(kind, "addresses")(context, builder, kind, words, "addresses")


@type_callable(operator.getitem)
def _type_item(context: Any) -> Any:
    def typer(states: Any, index: Any) -> Any:
        return states.item if isinstance(states, StatesType) and isinstance(index, types.Integer) else None

    return typer


@lower_builtin(operator.getitem, StatesType, types.Integer)
def _item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (kind, index_kind), (words, index) = signature.args, arguments
    access = Access(context, builder, numba_type(Ints), _addresses(context, builder, kind, words))
    return builder.inttoptr(access.get(index_kind, index, types.int64), WORD.as_pointer())


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda states: types.int64 if isinstance(states, StatesType) else None


@lower_builtin(len, StatesType)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return contents(builder, _addresses(context, builder, signature.args[0], arguments[0]))[1]
