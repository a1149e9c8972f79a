"""Timers and calls in the background. They decide when work is done, and never what its results are."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class Timer:
    """Tells when a while has passed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._start = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def every(self, seconds: float) -> bool:
        due = self.seconds >= seconds
        if due:
            self.reset()
        return due


def in_background(call: Callable[[], T]) -> Future[T]:
    """Start a call that may be abandoned. An executor's thread would keep the program from ending."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
