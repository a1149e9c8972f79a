"""Changes to a state's arrays that happen whole or not at all, whatever interrupts them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .state import State


@contextmanager
def atomic(*things: State | dict[Any, Any]) -> Iterator[None]:
    """On any exception, Ctrl-C included, give states their arrays back, and take new entries out of dicts."""
    states = [state for thing in things if isinstance(thing, State) for state in thing._tree()]
    before = [(state, vars(state) | {"_sizes": dict(state._sizes)}, state._words.copy()) for state in states]
    lengths = [(thing, len(thing)) for thing in things if isinstance(thing, dict)]
    try:
        yield
    except BaseException:
        for state, members, words in before:
            state.__dict__ = members
            state._words[:] = words
        for entries, length in lengths:
            while len(entries) > length:
                entries.popitem()
        raise
