"""Describes all that a kernel's machine code depends on, so that the cache is never stale and seldom lost.

That is the bytecode of the kernel and of each function that it reaches, the value of each constant that they
name, and the layout of each state. Comments, docstrings, line numbers and other code play no part.
"""

import enum
import functools
import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .pointer import StateType


def fingerprint(*values: Any) -> str:
    """Hash functions, types, constants and files, with all that they refer to."""
    return hashlib.sha256("\0".join(_describe(values, {})).encode()).hexdigest()[:24]


def _describe(value: Any, seen: dict[Any, int]) -> Iterator[str]:
    parts: Any = ()
    if isinstance(value, FunctionType | StateType):
        if value in seen:
            yield f"as number {seen[value]}"
            return
        seen[value] = len(seen)
    match value:
        case FunctionType(_compiler_flags=flags):  # type: ignore[misc]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield f"{value.__module__}.{value.__qualname__}"
            parts = flags, value.__defaults__, cells, *_body(value.__code__, value)
        case StateType(generator=path):
            parts = value.members, path
        case StateType():
            yield value.name
            parts = value.members.items()
        case tuple() | list() | dict():
            yield f"{getattr(value, '_fields', '')} of {len(value)}"
            parts = value.items() if isinstance(value, dict) else value
        case frozenset():
            yield repr(sorted(value, key=repr))
        case np.ndarray():
            yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
        case Path():
            yield _file_digest(value)
        case enum.EnumType():
            yield repr(list(value))
        case FunctionType() | type() if not value.__module__.startswith(("builtins", "numba", "numpy")):
            yield value.__qualname__  # not compiled from its body: what stands for it is defined beside it
            parts = [Path(inspect.getfile(value))]
        case _ if callable(value):
            yield getattr(value, "__name__", str(value))
            parts = (
                [value.__wrapped__] if isinstance(getattr(value, "__wrapped__", None), FunctionType) else ()
            )
        case _:
            yield repr(value)
    for part in parts:
        yield from _describe(part, seen)


def _body(code: CodeType, function: FunctionType) -> Iterator[Any]:
    """Yield a function's instructions and literals, and the values of the global names in it."""
    yield code.co_code, code.co_names, code.co_argcount, code.co_varnames
    for literal in code.co_consts:
        if isinstance(literal, CodeType):
            yield from _body(literal, function)
        else:
            yield None if literal is function.__doc__ else literal
    scopes = [function.__globals__]
    for scope in scopes:  # grows by each module that is named, for the sake of `module.name`
        for name in filter(scope.__contains__, code.co_names):
            if not isinstance(found := scope[name], ModuleType):
                yield name, found
            elif not any(vars(found) is known for known in scopes):
                scopes += [] if found.__name__ in ("math", "numpy") else [vars(found)]
                yield name, found.__name__


@functools.cache
def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
