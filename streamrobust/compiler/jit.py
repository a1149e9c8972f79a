"""How Python becomes machine code: the compiler's flags, its disk cache and three decorators.

Compiled code cannot allocate, and uses neither fast-math nor BLAS, so that it gives the same bits on
every processor and with `NUMBA_DISABLE_JIT=1`.
"""

import contextlib
import functools
import hashlib
import inspect
import sys
import threading
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numba.extending import register_jitable
from numpy.typing import NDArray

from .linking import FragmentCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Cube = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Cubes = Annotated[NDArray[np.float64], types.float64[:, :, :, ::1]]
Ints = Annotated[NDArray[np.int64], types.int64[::1]]
# Users' data is read where it lies: it may be read-only, and have any strides.
Column = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "A", readonly=True)]
Table = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "A", readonly=True)]

_FLAGS = {"error_model": "numpy", "_nrt": False, "forceinline": False, "no_cfunc_wrapper": True}
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_dispatchers: list[Any] = []  # each owns the machine code behind an entry
_compiling = threading.RLock()


def numba_type(annotation: Any) -> types.Type:
    """Return the compiler's type for a scalar, one of the array aliases above, or a `State`."""
    if typing.get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    return _SCALARS.get(annotation) or annotation._numba_type_


def compiled(function: Function) -> Function:
    """Let kernels call a function. From Python it stays plain Python."""
    return register_jitable(pipeline_class=FragmentCompiler, **_FLAGS)(function)


def inline(function: Function) -> Function:
    """Like `compiled`, for a short function that is copied into its callers. Only these may return a view."""
    # numba lets a view be returned only with its runtime on; no array here has a count for it to keep
    returns_view = typing.get_origin(function.__annotations__.get("return")) is Annotated
    flags = _FLAGS | {"_nrt": returns_view, "forceinline": True}
    return register_jitable(pipeline_class=FragmentCompiler, **flags)(function)


def kernel(function: Function) -> Function:
    """Make an entry from Python into compiled code, typed by its annotations and compiled on first use.

    A kernel that takes arrays checks their types and releases the GIL. One that takes only states and
    scalars is the path of a single event, and does neither.
    """
    if numba.config.DISABLE_JIT:
        return function

    def first_call(*arguments: Any) -> Any:
        with _compiling:
            if call.func is first_call:
                call.__setstate__((_compile(function), (), {}, vars(call)))  # type: ignore[attr-defined]
        return call(*arguments)

    call = functools.partial(first_call)  # the cheapest callable whose target can be changed
    return typing.cast(Function, functools.update_wrapper(call, function))


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    annotations = typing.get_type_hints(function, include_extras=True)
    signature = tuple(numba_type(hint) for name, hint in annotations.items() if name != "return")
    takes_arrays = any(isinstance(argument, types.Array) for argument in signature)
    dispatcher = numba.njit(function, nogil=takes_arrays, pipeline_class=KernelCompiler, **_FLAGS)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so each run compiles
        dispatcher._cache = _Cache(function)
    entry = dispatcher.compile(signature)
    dispatcher.disable_compile()
    _dispatchers.append(dispatcher)
    return dispatcher if takes_arrays else entry


class _Cache(FunctionCache):
    """Numba's disk cache watches only a kernel's own file. This one watches every file it can call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _stamp(function.__module__)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skip numba's import of its whole compiler, which finished code does not need."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the next run time, and this run nothing
            super().save_overload(sig, data)


@functools.cache
def _stamp(module: str) -> bytes:
    """Hash the core, and each package that a module reaches through the names it imports."""
    reached, pending = {__name__, module}, [module]
    roots = ("streamrobust.", module.partition(".")[0])
    while pending:
        for value in list(vars(sys.modules[pending.pop()]).values()):
            home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
            if isinstance(home, str) and home.startswith(roots) and home not in reached:
                reached.add(home)
                pending.append(home)
    folders = {Path(inspect.getfile(sys.modules[name])).parent for name in reached}
    paths = sorted(path for folder in folders for path in folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
