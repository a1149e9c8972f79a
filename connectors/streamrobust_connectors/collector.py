"""Keeps Python's cycle collector out of the loops that make an object for each message or key."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Pause the collector. Thousands of short-lived objects would make it walk the whole heap many times."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
