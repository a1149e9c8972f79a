"""`threading.get_ident` for compiled code."""

import threading
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from .calls import call


def thread_id() -> int:
    return threading.get_ident()


@type_callable(thread_id)
def _type(context: Any) -> Any:
    return lambda: types.int64


@lower_builtin(thread_id)
def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return call(builder, "PyThread_get_thread_ident", ir.IntType(64))
