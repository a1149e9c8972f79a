"""Compiling kernels before they are needed, in several processes that share the cache on disk."""

import gc
import importlib
import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .jit import KERNELS, is_cached, load

MOST_PROCESSES = 4  # Each takes about half a gigabyte.


def all_kernels() -> list[Callable[..., Any]]:
    """Return the kernels of every part of the package whose extras are installed."""
    package = importlib.import_module("streamrobust")
    for module in pkgutil.walk_packages(package.__path__, "streamrobust.", onerror=lambda _: None):
        if not module.name.endswith("__main__"):
            try:
                importlib.import_module(module.name)
            except ModuleNotFoundError:
                continue
    return [kernel for kernel in KERNELS if kernel.__module__.startswith("streamrobust.")]


def compile_ahead(groups: Sequence[Sequence[Callable[..., Any]]]) -> int:
    """Compile the kernels that the cache lacks, and return their number. Those of a group share a process."""
    missing = [found for group in groups if (found := [kernel for kernel in group if not is_cached(kernel)])]
    count = min(len(missing), os.cpu_count() or 1, MOST_PROCESSES)
    shares = [[kernel for group in missing[i::count] for kernel in group] for i in range(count)]
    helpers = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, *(f"{it.__module__}:{it.__name__}" for it in share)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # what one fails to compile is compiled here, with its error
        )
        for share in shares[1:]
    ]
    try:
        for share, helper in zip(shares, [None, *helpers], strict=False):
            if helper:
                helper.wait()
            for kernel in share:
                load(kernel)
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()
    return sum(map(len, shares))


if __name__ == "__main__":
    gc.disable()  # compiling makes millions of objects, and this process is short-lived
    for module, _, name in (argument.partition(":") for argument in sys.argv[1:]):
        load(getattr(importlib.import_module(module), name))
