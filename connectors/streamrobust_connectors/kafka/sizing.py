"""How much to read at a time, when to commit, and how much to put into one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..waiting import Timer
from .client import MAX_RECORDS, POLL_MESSAGES
from .errors import RetriableError
from .topic import Topic

MIN_COMMIT_SECONDS = 0.025  # the least time between transactions, when results are waiting
MAX_COMMIT_SECONDS = 0.5  # the time between transactions with a backlog, or with only offsets to commit
BACKLOG_MESSAGES = 2_000  # in one poll
MAX_STATE_BYTES = 4 << 20  # so that a snapshot does not hold up alerts
MIN_SHARE = 1 / 256
POLL_GROWTH = 8  # also the size of the first poll, when nothing is known of the time that a message takes
MAX_POLL_SECONDS = 10.0  # a stop or a rebalance waits for this long
DEFAULT_POLL_INTERVAL_MS = 300_000


class PollSize:
    """Keeps the work on one poll well within max.poll.interval.ms, past which a group evicts its member."""

    def __init__(self, topic: Topic) -> None:
        interval = topic._settings.get("max.poll.interval.ms", DEFAULT_POLL_INTERVAL_MS) / 1000
        self._target = min(MAX_POLL_SECONDS, interval / 4)
        self.messages = POLL_GROWTH

    def record(self, count: int, seconds: float) -> None:
        """Take note of the time that so many messages took."""
        if count:
            fitting = max(int(count * self._target / max(seconds, 1e-6)), 1)
            grown = max(self.messages, min(fitting, POLL_GROWTH * count, POLL_MESSAGES))
            self.messages = fitting if seconds > self._target else grown


class TransactionSize:
    """Keeps transactions well within their timeout, since one that is too large would fail for ever."""

    def __init__(self, topic: Topic) -> None:
        self._timeout = topic._settings["transaction.timeout.ms"] / 1000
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
