"""The thread that brings one receiver up to date with the dispatched pages."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .pages import Page, Receipt
from .receivers import Receiver, Refusal

log = logging.getLogger(__package__)

MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 8.0
REJECTED_SECONDS = 300.0  # A notice that was rejected for its content is offered again after so long.
DRAIN_SECONDS, DRAIN_FAILING_SECONDS = 20.0, 3.0  # The end of a run waits so long for the next delivery.
TICK_SECONDS = 1.0


@dataclass
class Deliveries:
    """The notices that one receiver has taken, has yet to take and will never get; and failed requests."""

    sent: int = 0
    waiting: int = 0
    dropped: int = 0
    failures: int = 0


@dataclass(eq=False, kw_only=True)
class Tray:
    """The dispatched pages of one stream. Its follower replaces `pages` whole, so reading takes no lock."""

    is_saved: bool
    on_receipt: Callable[[], None]
    pages: Mapping[str, Page] = field(default_factory=dict)
    repeat_until: float = 0.0


class _Due(NamedTuple):
    tray: Tray
    name: str
    page: Page
    receipt: Receipt
    is_repeat: bool


class Outbox:
    """Sends each page until the receiver has its present status. `name` stands for it in receipts."""

    def __init__(self, receiver: Receiver, name: str) -> None:
        self.name, self.deliveries = name, Deliveries()
        self._receiver = receiver
        self._trays: list[Tray] = []
        self._wake, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="notify", daemon=True)
        self._sending = threading.Lock()  # This is held from a request until its receipt is saved.
        self._refused: dict[str, float] = {}  # These pages go last, and not before their time.
        self._pause = 0.0
        self._was_asked_to_wait = self._has_given_up = False

    def add(self, tray: Tray) -> None:
        self._trays = [*self._trays, tray]
        if not self._thread.ident:
            self._thread.start()
        self.wake()

    def remove(self, tray: Tray) -> None:
        self._trays = [it for it in self._trays if it is not tray]

    def wake(self) -> None:
        self._wake.set()

    def give_up(self, page: Page) -> None:
        """Count what the receiver will never get of a page that the ledger has no room for."""
        receipt = page.receipts[self.name]
        if not receipt or receipt.status == "firing":
            self.deliveries.dropped += 1
            if not self._has_given_up:
                log.warning("too many notifications are open or wait for %s: dropping some", self._receiver)
            self._has_given_up = True

    def drain(self) -> None:
        """Wait for as long as the receiver keeps taking what is due."""
        if not self._trays:
            return
        sent, since = self.deliveries.sent, time.monotonic()
        while self._ready(time.time()):
            if self.deliveries.sent > sent:
                sent, since = self.deliveries.sent, time.monotonic()
            is_failing = self._pause and not self._was_asked_to_wait
            if time.monotonic() - since > (DRAIN_FAILING_SECONDS if is_failing else DRAIN_SECONDS):
                break
            time.sleep(0.02)
        if self._sending.acquire(timeout=DRAIN_FAILING_SECONDS):
            self._sending.release()
        if left := [it for it in self._due(time.time()) if not it.is_repeat]:
            fate = "which the next run sends" if left[0].tray.is_saved else "which are lost without --state"
            log.warning("%s has not taken %d notifications, %s", self._receiver, len(left), fate)
        self.deliveries.waiting = len(left)

    def close(self) -> None:
        self._closed.set()
        self.wake()

    def _due(self, clock: float) -> Iterator[_Due]:
        for tray in self._trays:
            for name, page in tray.pages.items():
                if due := self._due_of(tray, name, page, clock):
                    yield due

    def _due_of(self, tray: Tray, name: str, page: Page, clock: float) -> _Due | None:
        last = page.receipts[self.name]
        if not (receipt := self._receiver.next_receipt(page, last, clock)):
            return None
        is_repeat = last is not None and last.since == receipt.since and last.status == receipt.status
        return None if is_repeat and clock > tray.repeat_until else _Due(tray, name, page, receipt, is_repeat)

    def _ready(self, clock: float) -> list[_Due]:
        """Return what to send now: news before repeats, and else the oldest first."""
        due, refused = list(self._due(clock)), self._refused
        self.deliveries.waiting = sum(not it.is_repeat for it in due)
        ready = (it for it in due if refused.get(it.name, 0.0) <= clock)
        return sorted(ready, key=lambda it: (it.is_repeat, refused.get(it.name, 0.0)))

    def _work(self) -> None:
        if trouble := self._receiver.look():
            log.warning("%s gave no status (%s): check its address and login", self._receiver, trouble)
        looked = time.time()
        while not self._closed.is_set():
            self._wake.clear()
            clock = time.time()
            is_watched = (
                any(tray.pages for tray in self._trays) and clock > looked + self._receiver.look_seconds
            )
            if is_watched or (self._ready(clock) and clock > looked + TICK_SECONDS):
                self._receiver.look()
                looked = clock
            ready = self._ready(clock)
            for due in ready:
                if not self._send(due) or (due.is_repeat and self._wake.is_set()):
                    break
            if not ready:
                self._refused = {name: at for name, at in self._refused.items() if at > clock}
                self._wake.wait(TICK_SECONDS)

    def _send(self, stale: _Due) -> bool:
        """Send a page as it is by now. If the receiver fails, wait a while and return False."""
        tray, name, clock = stale.tray, stale.name, time.time()
        page = tray.pages.get(name) if tray in self._trays and not self._closed.is_set() else None
        if not (due := page and self._due_of(tray, name, page, clock)):
            return True
        try:
            with self._sending:
                self._receiver.send(due.page, due.receipt, is_saved=tray.is_saved)
                due.page.receipts[self.name] = due.receipt
                self.deliveries.sent += 1
                if not due.is_repeat:
                    tray.on_receipt()
        except ConnectionError as failure:
            return self._failed(due, failure)
        if self._pause:
            log.warning("%s answers again", self._receiver)
        self._pause = 0.0
        return True

    def _failed(self, due: _Due, failure: ConnectionError) -> bool:
        self.deliveries.failures += 1
        refusal = failure if isinstance(failure, Refusal) else None
        if refusal and refusal.is_of_content:
            log.warning("%s rejected %.200s (%s)", self._receiver, due.page.notice.summary, refusal)
            self._refused[due.name] = time.time() + REJECTED_SECONDS
            return True
        asked = refusal.retry_after if refusal else -math.inf
        if refusal and asked <= 0:
            self._refused[due.name] = time.time()  # It may be this page that the receiver cannot bear.
        if not self._pause:
            log.warning("cannot notify %s (%s); trying again", self._receiver, failure)
        self._pause = min(max(2 * self._pause, MIN_RETRY_SECONDS), MAX_RETRY_SECONDS)
        self._was_asked_to_wait = asked > 0
        self._closed.wait(max(self._pause, asked))
        return False
