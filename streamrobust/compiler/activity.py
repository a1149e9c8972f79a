"""Whether a kernel is being compiled, for those who would otherwise seem to hang. It imports no numba."""

import contextlib
from collections.abc import Callable, Iterator

_listeners: list[Callable[[], None]] = []
_under_way: list[str] = []


def is_compiling() -> bool:
    """Say, to any thread, whether a kernel is being compiled now. Loading one from the cache is not that."""
    return bool(_under_way)


@contextlib.contextmanager
def on_compiling(listener: Callable[[], None]) -> Iterator[None]:
    """Within the block, call `listener` before each kernel that has to be compiled."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextlib.contextmanager
def compiling(kernel: str) -> Iterator[None]:
    try:
        _under_way.append(kernel)
        for listener in _listeners:
            listener()
        yield
    finally:
        _under_way.clear()
