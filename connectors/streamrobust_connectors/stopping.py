"""Ctrl-C and SIGTERM, held back until the run is between two batches."""

import io
import os
import select
import signal
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Self, TypeVar

# Python runs a handler between bytecodes, so a wait that began just after a signal would outlast it.
LONGEST_WAIT = 0.2  # seconds

T = TypeVar("T")


class StoppableFile(io.FileIO):
    """A file that, if it is a pipe, waits for data a little at a time."""

    def readinto(self, buffer: Any, /) -> int | None:
        if os.name == "posix" and not self.seekable():
            while not select.select([self], [], [], LONGEST_WAIT)[0]:
                pass
        return super().readinto(buffer)


class Stopper:
    """While entered, a signal sets `requested` and does no more. A second one interrupts at once."""

    def __init__(self) -> None:
        self.requested = False
        self._waiting = False
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                kind: signal.signal(kind, self._handle) for kind in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._handlers.items():
            signal.signal(kind, handler)

    def until_stopped(self, items: Iterable[T]) -> Iterator[T]:
        """Pass items on until a signal comes, which also ends a wait for the next one."""
        iterator = iter(items)
        while True:
            try:
                self._waiting = True
                if self.requested:
                    return
                item = next(iterator)
                self._waiting = False
            except (StopIteration, KeyboardInterrupt):
                return
            finally:
                self._waiting = False
            yield item

    def _handle(self, number: int, frame: FrameType | None) -> None:
        again, self.requested = self.requested, True
        if again or self._waiting:
            raise KeyboardInterrupt
