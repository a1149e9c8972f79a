"""`streamrobust compile`."""

import time
from itertools import groupby

from .terminal import Display, say


def compile() -> None:
    """Compile everything now, so that no later run waits for it: for images and services."""
    from streamrobust.compiler.ahead import all_kernels, compile_ahead

    started, kernels = time.monotonic(), all_kernels()
    with Display():
        count = compile_ahead(
            [list(group) for _, group in groupby(kernels, lambda kernel: kernel.__module__)]
        )
    say(f"Compiled {count} of {len(kernels)} kernels in {time.monotonic() - started:.0f} s.")
