"""The notices that wait for one receiver, and the thread that delivers them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, takewhile

from .notices import Notice
from .receivers import Receiver, Rejected

log = logging.getLogger(__package__)

MAX_WAITING = 10_000  # notices; beyond it the oldest are dropped
REPEAT_SECONDS = 30.0  # what Alertmanager asks of its clients
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 8.0
CLOSE_SECONDS, CLOSE_FAILING_SECONDS = 20.0, 3.0  # for which the end of a run waits for a receiver
_TICK_SECONDS = 0.1

Alert = tuple[str, str]


@dataclass
class Deliveries:
    """The notices that one receiver has taken, has yet to take and will never get; and failed requests."""

    sent: int = 0
    waiting: int = 0
    dropped: int = 0
    failures: int = 0


class Outbox:
    """Sends notices in order until they are taken, and those that are firing again and again."""

    def __init__(self, receiver: Receiver) -> None:
        self.deliveries = Deliveries()
        self._receiver = receiver
        self._lock = threading.Lock()
        self._wake, self._closed = threading.Event(), threading.Event()
        self._queue: deque[Notice] = deque()
        self._held: list[Notice] = []  # ends of alerts that have not yet fired for long enough
        self._firing: dict[Alert, tuple[float, Notice]] = {}  # with when to repeat it, soonest first
        self._first_sent: dict[Alert, float] = {}
        self._failing = self._overflowing = False
        threading.Thread(target=self._work, name="notify", daemon=True).start()

    def put(self, notices: Iterable[Notice]) -> None:
        with self._lock:
            for notice in notices:
                self._firing.pop(notice.alert, None)
                if notice.status == "firing":
                    self._firing[notice.alert] = time.monotonic() + REPEAT_SECONDS, notice
                if self._receiver.wants(notice):
                    self._queue.append(notice)
                    self.deliveries.waiting += 1
            if (excess := len(self._queue) - MAX_WAITING) > 0:
                self._drop_oldest(excess)
        self._wake.set()

    def forget(self, alerts: Iterable[Alert]) -> None:
        """Stop repeating these, without ending them."""
        with self._lock:
            for alert in alerts:
                self._firing.pop(alert, None)

    def close(self) -> None:
        """Give the receiver a little time to take what is waiting."""
        started = time.monotonic()
        while waiting := self.deliveries.waiting:
            if time.monotonic() - started > (CLOSE_FAILING_SECONDS if self._failing else CLOSE_SECONDS):
                log.warning("notifications that %s never got: %d", self._receiver.name, waiting)
                break
            time.sleep(_TICK_SECONDS / 5)
        self._closed.set()

    def _drop_oldest(self, count: int) -> None:
        for _ in range(count):
            self._queue.popleft()
        self.deliveries.waiting -= count
        self.deliveries.dropped += count
        if not self._overflowing:
            log.warning("%d notifications wait for %s: dropping the oldest", MAX_WAITING, self._receiver.name)
        self._overflowing = True

    def _work(self) -> None:
        while not self._closed.is_set():
            self._wake.clear()
            with self._lock:
                news = self._take_news()
                batch = news or self._take_repeats()
            if not batch:
                self._wake.wait(_TICK_SECONDS)
            elif self._deliver(batch):
                with self._lock:
                    self.deliveries.waiting -= len(news)

    def _take_news(self) -> list[Notice]:
        limit, since = self._receiver.batch_size, time.monotonic() - self._receiver.min_firing_seconds
        self._first_sent = {alert: at for alert, at in self._first_sent.items() if at > since}
        held, self._held, batch = self._held, [], list[Notice]()
        for notice in held:
            (self._held if notice.alert in self._first_sent or len(batch) == limit else batch).append(notice)
        while self._queue and len(batch) < limit:
            notice = self._queue.popleft()
            must_wait = notice.status != "firing" and self._receiver.min_firing_seconds
            (self._held if must_wait else batch).append(notice)
        self._overflowing &= bool(self._queue)
        return batch

    def _take_repeats(self) -> list[Notice]:
        now = time.monotonic()
        due = takewhile(lambda entry: entry[0] <= now, self._firing.values())
        batch = [notice for _, notice in islice(due, self._receiver.batch_size)]
        for notice in batch:
            del self._firing[notice.alert]
            self._firing[notice.alert] = now + REPEAT_SECONDS, notice
        return batch

    def _deliver(self, batch: list[Notice]) -> bool:
        """Try until the receiver takes or rejects the batch. Return False if the run ends first."""
        name, pause = self._receiver.name, MIN_RETRY_SECONDS
        while True:
            try:
                self._receiver.send(batch)
                self.deliveries.sent += len(batch)
                break
            except Rejected as cause:
                log.warning("%s rejected the notification of %.200s (%s)", name, batch[0].summary, cause)
                with self._lock:
                    self.deliveries.failures += 1
                    self.deliveries.dropped += len(batch)
                break
            except ConnectionError as cause:
                if not self._failing:
                    log.warning("cannot notify %s (%s); trying again", name, cause)
                self._failing = True
                self.deliveries.failures += 1
            if self._closed.wait(pause):
                return False
            pause = min(2 * pause, MAX_RETRY_SECONDS)
        if self._failing:
            log.warning("%s answers again", name)
        self._failing = False
        for notice in batch:
            self._first_sent.setdefault(notice.alert, time.monotonic())
        return True
