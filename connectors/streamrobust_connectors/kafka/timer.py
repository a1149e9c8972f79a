"""The clock, which decides when work is saved and never what the results are."""

import time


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
