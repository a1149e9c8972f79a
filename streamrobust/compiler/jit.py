"""How Python becomes machine code: the compiler's flags and three decorators.

Compiled code cannot allocate, and uses neither fast-math nor BLAS, so that it gives the same bits on
every processor and with `NUMBA_DISABLE_JIT=1`.
"""

import contextlib
import functools
import threading
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import register_jitable
from numpy.typing import NDArray

from .activity import compiling
from .cache import KernelCache
from .linking import FragmentCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Cube = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Cubes = Annotated[NDArray[np.float64], types.float64[:, :, :, ::1]]
Singles = Annotated[NDArray[np.float32], types.float32[::1]]
SingleMatrix = Annotated[NDArray[np.float32], types.float32[:, ::1]]
Ints = Annotated[NDArray[np.int64], types.int64[::1]]
IntMatrix = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
# Users' data is read where it lies: it may be read-only, and have any strides.
Column = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "A", readonly=True)]
Table = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "A", readonly=True)]

_FLAGS = {"error_model": "numpy", "_nrt": False, "forceinline": False, "no_cfunc_wrapper": True}
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
KERNELS: list[Callable[..., Any]] = []
_dispatchers: list[Any] = []  # each owns the machine code behind an entry
_compiling = threading.RLock()


def numba_type(annotation: Any) -> types.Type:
    """Return the compiler's type for a scalar, one of the array aliases above, or a `State`."""
    if typing.get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    return _SCALARS.get(annotation) or annotation._numba_type_


def compiled(function: Function) -> Function:
    """Let kernels call a function. From Python it stays plain Python."""
    return _fragment(function, _FLAGS)


def inline(function: Function) -> Function:
    """Like `compiled`, for a short function that is copied into its callers. Only these may return a view."""
    # numba lets a view be returned only with its runtime on; no array here has a count for it to keep
    returns_view = typing.get_origin(function.__annotations__.get("return")) is Annotated
    return _fragment(function, _FLAGS | {"_nrt": returns_view, "forceinline": True})


def _fragment(function: Function, flags: dict[str, Any]) -> Function:
    vars(function)["_compiler_flags"] = flags  # tells `fingerprint` to follow its body
    return register_jitable(pipeline_class=FragmentCompiler, **flags)(function)


def kernel(function: Function) -> Function:
    """Make an entry from Python into compiled code, typed by its annotations and compiled on first use.

    A kernel that takes arrays checks their types and releases the GIL. One that takes only states and
    scalars is the path of a single event, and does neither.
    """
    if numba.config.DISABLE_JIT:
        return function
    vars(function).setdefault("_compiler_flags", _FLAGS)

    def first_call(*arguments: Any) -> Any:
        load(call)
        return call(*arguments)

    call = functools.partial(first_call)  # the cheapest callable whose target can be changed
    KERNELS.append(functools.update_wrapper(call, function))
    return typing.cast(Function, call)


def load(call: Any) -> None:
    """Give a kernel its machine code, from the cache or else by compiling it."""
    with _compiling:
        if _is_waiting(call):
            call.__setstate__((_compile(call.__wrapped__), (), {}, vars(call)))


def is_cached(call: Any) -> bool:
    """Tell whether a kernel could run without compiling."""
    if not _is_waiting(call):
        return True
    return not KernelCache(call.__wrapped__, _signature(call.__wrapped__), cpu_target.target_context).is_empty


def _is_waiting(call: Any) -> bool:
    return isinstance(call, functools.partial) and call.func.__name__ == "first_call"


def _signature(function: Callable[..., Any]) -> tuple[types.Type, ...]:
    annotations = typing.get_type_hints(function, include_extras=True)
    return tuple(numba_type(hint) for name, hint in annotations.items() if name != "return")


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = _signature(function)
    takes_arrays = any(isinstance(argument, types.Array) for argument in signature)
    dispatcher = numba.njit(function, nogil=takes_arrays, pipeline_class=KernelCompiler, **_FLAGS)
    cache = dispatcher._cache = KernelCache(function, signature, dispatcher.targetctx)
    with compiling(function.__name__) if cache.is_empty else contextlib.nullcontext():
        entry = dispatcher.compile(signature)
    dispatcher.disable_compile()
    _dispatchers.append(dispatcher)
    return dispatcher if takes_arrays else entry
