"""Machine code on disk: one file for each kernel, named by its fingerprint."""

import contextlib
import hashlib
import inspect
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import _nrt_python
from numba.misc.appdirs import user_cache_dir

from .fingerprint import fingerprint

VARIANTS_KEPT = 8  # A kernel keeps this many, for other processors and for going between branches.
_DIGEST_BYTES = 32
_GENERATORS = [
    Path(__file__).with_name(f"{it}.py") for it in ("calls", "indexing", "linking", "passes", "pointer")
]

# A function that returns a view may name this part of numba's runtime, which only compiling would start.
# It is never called, but code with one unknown name is left wholly unlinked.
llvm.add_symbol("NRT_MemInfo_call_dtor", _nrt_python.c_helpers["MemInfo_call_dtor"])


class KernelCache(NullCache):
    """Stands in for numba's cache, which watches only a kernel's own file and trusts what it reads."""

    def __init__(self, function: Callable[..., Any], signature: Any, target: Any) -> None:
        platform = numba.__version__, sys.implementation.cache_tag, target.codegen().magic_tuple()
        digest = fingerprint(function, signature, platform, numba.config.BOUNDSCHECK, _GENERATORS)
        self._kernel = f"{function.__module__}.{function.__name__}"
        self._paths = [folder / f"{self._kernel}-{digest}.kernel" for folder in _folders(function)]
        self._payload = next(filter(None, map(_read, self._paths)), None)

    @property
    def is_empty(self) -> bool:
        return self._payload is None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        payload, self._payload = self._payload, None
        return payload and CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, data: Any) -> None:
        """Write to the first folder that allows it. If none does, the next run compiles again."""
        if data.library.has_dynamic_globals:  # addresses that mean nothing to another process
            return
        payload = serialize.dumps(data._reduce())
        for path in self._paths:
            with contextlib.suppress(OSError):
                _write(path, payload)
                variants = sorted(path.parent.glob(f"{self._kernel}-*"), key=lambda old: old.stat().st_mtime)
                for old in variants[:-VARIANTS_KEPT]:
                    old.unlink()
                return


def _folders(function: Callable[..., Any]) -> list[Path]:
    """Return where to look. A folder that cannot be written to, as in an image, is still read."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR)]
    return [Path(inspect.getfile(function)).with_name("__pycache__"), Path(user_cache_dir("streamrobust"))]


def _read(path: Path) -> bytes | None:
    """Return a file's payload, unless it is missing or damaged."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    digest, payload = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    return payload if hashlib.sha256(payload).digest() == digest else None


def _write(path: Path, payload: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    draft.write_bytes(hashlib.sha256(payload).digest() + payload)
    draft.replace(path)
