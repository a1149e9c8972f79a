"""When to commit, and how much to put into one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from .client import MAX_RECORDS, POLL_MESSAGES, RetriableError
from .connection import Timer

MIN_COMMIT_SECONDS = 0.025  # the least time between transactions, when results are waiting
MAX_COMMIT_SECONDS = 0.5  # the time between transactions with a backlog, or with only offsets to commit
BACKLOG_MESSAGES = 2_000  # in one poll
MAX_STATE_BYTES = 4 << 20  # so that a snapshot does not hold up alerts
MIN_SHARE = 1 / 256


class TransactionSize:
    """Keeps transactions well within their timeout, since one that is too large would fail for ever."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout = timeout_seconds
        self._share = 1.0
        self._since_commit = Timer()

    @property
    def messages(self) -> int:
        """The most to read at a time."""
        return int(self._share * POLL_MESSAGES)

    @property
    def state_bytes(self) -> float:
        return self._share * MAX_STATE_BYTES

    def is_due(self, waiting: int, just_read: int) -> bool:
        """Tell whether to commit now, with so many records waiting."""
        if waiting >= self._share * MAX_RECORDS:
            return True
        prompt = waiting and just_read < BACKLOG_MESSAGES
        return self._since_commit.seconds >= (MIN_COMMIT_SECONDS if prompt else MAX_COMMIT_SECONDS)

    @contextmanager
    def transaction(self, records: int) -> Iterator[None]:
        """Time a transaction, and size the next ones by it."""
        timer = Timer()
        try:
            yield
        except RetriableError:
            self._share = max(min(self._share, records / MAX_RECORDS) / 4, MIN_SHARE)
            raise
        if timer.seconds < self._timeout / 4:
            self._share = min(self._share * 2, 1)
        elif timer.seconds > self._timeout / 2:
            self._share = max(self._share / 2, MIN_SHARE)
        self._since_commit.reset()
