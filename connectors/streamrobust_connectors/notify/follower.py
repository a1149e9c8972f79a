"""From one processor's incidents to its pages: one for each group, firing while any member is open."""

import logging
import math
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from msgspec.structs import replace

from ..protocol import StreamError
from ..saved import pack, unpack
from .history import History, RowsTime
from .outbox import Outbox, Tray
from .pages import Incident, Ledger, Notice, Page, Receipt, page_name, updated

log = logging.getLogger(__package__)

RELAPSE_SECONDS = 1800.0  # A resolved group that reopens is flapping, unless it then stays open for so long.
KEPT_SECONDS = 26 * 3600.0  # A settled page is kept past a daily run, so that a replay does not fire it anew.
MAX_PAGES = 2_000
REVIEW_SECONDS = 1.0
GATHER_SECONDS = 60.0  # A run that will end keeps its pages for its end, or so long, to see which are over.


@runtime_checkable
class HasIncidents(Protocol):
    """A processor that gives `Incident` records beside its output, as `Monitor` does."""

    def latest_incidents(self) -> Sequence[Any]: ...

    def open_incidents(self) -> Sequence[Any]: ...

    def latest_time(self) -> tuple[float, float] | None:
        """Return a `RowsTime`, or None if the rows have no time."""


def open_ledger(saved: bytes | None, place: str) -> Ledger:
    try:
        return unpack(zlib.decompress(saved), Ledger, place) if saved else Ledger()
    except (ValueError, zlib.error):
        raise StreamError(f"the list of notifications in {place} is damaged") from None


def _is_more_than_a_flap(record: Incident, resolved: Notice) -> bool:
    """Tell whether a group that had ended has twice the keys now, or was back for long by the rows' time."""
    if record.members >= 2 * resolved.members:
        return True
    if not (resolved.end and record.end and record.status == "closed"):
        return False
    return (
        record.start / 1e6 > resolved.end.timestamp() and record.end - record.start >= RELAPSE_SECONDS * 1e6
    )


class Follower:
    """Keeps the ledger of one restored processor.

    Call `collect` after each batch. Then `update` the ledger, save what `unsaved` gives, and `dispatch`.
    In that order nothing is sent that a crash could leave unresolved. `commit` does all three.

    Parameters
    ----------
    describe
        Gives the first notice of a group, from its leader.
    store
        Saves the ledger at once, from any thread.
    """

    def __init__(
        self,
        processor: HasIncidents,
        ledger: Ledger,
        history: History,
        *,
        severities: Sequence[str],
        describe: Callable[[Incident], Notice],
        outboxes: Sequence[Outbox],
        is_saved: bool,
        store: Callable[[bytes], None] | None,
    ) -> None:
        self._processor, self._ledger, self._history = processor, ledger, history
        self._severities, self._describe, self._outboxes, self._store = severities, describe, outboxes, store
        self._tray = Tray(is_saved=is_saved, on_receipt=self._on_receipt)
        self._lock = threading.RLock()
        self._records: list[Incident] = []
        self._open: dict[str, Incident] = {
            it.id: it for it in processor.open_incidents() if it.severity in severities
        }
        self._leaders: dict[str, Incident] = {}  # This holds the latest open record of each page's leader.
        self._is_unsaved = self._is_undispatched = self._has_noted = False
        self._reviewed = -math.inf
        self._gather_until = -math.inf if history.endless else time.time() + GATHER_SECONDS
        for name, page in ledger.pages.items():
            ledger.pages[name] = replace(page, receipts=self._receipts(page))
        self._tray.pages = dict(ledger.pages)
        for outbox in outboxes:
            outbox.add(self._tray)

    @property
    def is_sending(self) -> bool:
        return not all(page.is_settled for page in self._ledger.pages.values())

    def collect(self) -> None:
        self._records += [it for it in self._processor.latest_incidents() if it.severity in self._severities]
        rows = self._processor.latest_time()
        self._history.read(rows and RowsTime(*rows))

    def update(self, position: int, lag: int | None) -> bool:
        """Take in what was collected before `position`. Tell whether a critical page fired or resolved.

        `lag` is the number of rows still waiting, if that is known.
        """
        ledger, clock = self._ledger, time.time()
        records, self._records = self._records, []
        if lag == 0:
            self._gather_until = -math.inf
        fires_open = self._history.fires_open(position, lag, clock)
        has_caught_up = ledger.caught_up is not self._history.caught_up
        if not (records or fires_open or has_caught_up or clock > self._reviewed + REVIEW_SECONDS):
            return False
        before = dict(ledger.pages)
        for record in records:
            self._take(record, clock)
        if fires_open:
            for record in list(self._open.values()):
                self._note(record, clock, fires=True)
        if position >= ledger.position or lag == 0:  # A replay has yet to come to what the pages reflect.
            self._review(clock)
        if has_caught_up or ledger.pages != before:
            ledger.position, ledger.caught_up = position, self._history.caught_up
            self._is_unsaved = self._is_undispatched = True
        return any(
            page.notice.severity == "critical"
            and (name not in before or before[name].is_firing != page.is_firing)
            for name, page in ledger.pages.items()
        )

    def unsaved(self, *, always: bool = False) -> bytes | None:
        """Return the ledger, if it has changed since the last call."""
        is_unsaved, self._is_unsaved = self._is_unsaved, False
        return zlib.compress(pack(self._ledger), 1) if is_unsaved or always else None

    def dispatch(self, lease: float = math.inf) -> None:
        """Have the pages sent, and repeated for `lease` seconds, after which they may be someone else's."""
        self._tray.repeat_until = time.time() + lease
        if self._is_undispatched and time.time() >= self._gather_until:
            self._tray.pages, self._is_undispatched = dict(self._ledger.pages), False
            for outbox in self._outboxes:
                outbox.wake()

    def commit(self, position: int, lag: int | None) -> bool:
        """Update, save with `store` and dispatch. Return what `update` does."""
        with self._lock:
            has_paged = self.update(position, lag)
            self._save()
            self.dispatch()
        return has_paged

    def detach(self) -> None:
        """Send no more, and leave the pages to whoever takes up the saved ledger."""
        for outbox in self._outboxes:
            outbox.remove(self._tray)
        with self._lock:
            self._store = None

    def _take(self, record: Incident, clock: float) -> None:
        before = self._open.pop(record.id, None)
        if record.status != "closed":
            self._open[record.id] = record
        is_first = before is None or before.severity != record.severity
        is_new = is_first and self._history.is_new(record, clock)
        self._note(record, clock, fires=is_new or self._history.is_recent(record, clock))
        if record.status == "closed":
            self._note_history(record)

    def _note(self, record: Incident, clock: float, *, fires: bool) -> None:
        """Add a record to its group's page, which it `fires` if there is none."""
        name, leader = page_name(record), self._open.get(record.group)
        if leader and page_name(leader) == name:
            self._leaders[name] = leader
        page = self._ledger.pages.get(name)
        if fires and not page:
            page = Page(self._describe(self._leaders.setdefault(name, record)), self._receipts(), clock)
        elif page and not page.is_firing and _is_more_than_a_flap(record, page.notice):
            page = self._fired_again(page, clock)
        if page and page.is_firing:
            notice = updated(page.notice, record, self._leaders.get(name))
            self._ledger.pages[name] = replace(page, notice=notice)

    def _note_history(self, record: Incident) -> None:
        """Say once that an incident has come and gone unsent."""
        if (
            not self._has_noted
            and record.severity == "critical"
            and page_name(record) not in self._ledger.pages
        ):
            log.info("not sent, as it is history (see --notify-history): %.200s", record.summary)
            self._has_noted = True

    def _review(self, clock: float) -> None:
        """Resolve the pages whose groups are over, fire those that are back for good, and let old ones go."""
        pages, still_open = self._ledger.pages, set(map(page_name, self._open.values()))
        for name, page in list(pages.items()):
            if page.is_firing:
                if name not in still_open:
                    pages[name] = Page(replace(page.notice, status="resolved"), page.receipts, clock)
            elif name in still_open:
                if page.reopened is None:
                    pages[name] = replace(page, reopened=clock)
                elif clock >= page.reopened + RELAPSE_SECONDS:
                    pages[name] = self._fired_again(page, clock)
            elif page.reopened is not None:
                pages[name] = replace(page, changed=clock, reopened=None)
            elif page.is_settled and clock > page.changed + KEPT_SECONDS:
                del pages[name]
        if len(pages) > MAX_PAGES:
            self._drop_least_needed(len(pages) - MAX_PAGES)
        self._leaders = {name: it for name, it in self._leaders.items() if name in still_open}
        self._reviewed = clock

    def _fired_again(self, page: Page, clock: float) -> Page:
        return Page(replace(page.notice, status="firing"), self._receipts(), clock)

    def _drop_least_needed(self, count: int) -> None:
        def need(name: str) -> tuple[bool, ...]:
            page = pages[name]
            return not page.is_settled, page.notice.severity == "critical", page.is_firing

        pages = self._ledger.pages
        for name in sorted(pages, key=need)[:count]:
            page = pages.pop(name)
            for outbox in self._outboxes:
                outbox.give_up(page)

    def _receipts(self, saved: Page | None = None) -> dict[str, Receipt | None]:
        """Give each receiver an entry. One that is new gets what is firing, and what another never took."""
        is_owed = not saved or saved.is_firing or None in saved.receipts.values()
        default = None if is_owed else Receipt("resolved", 0.0, 0.0)
        return {it.name: (saved.receipts if saved else {}).get(it.name, default) for it in self._outboxes}

    def _on_receipt(self) -> None:
        self._is_unsaved = True
        with suppress(StreamError):  # The run's own thread meets the same error, and ends with it.
            self._save()

    def _save(self) -> None:
        with self._lock:
            if self._store and (ledger := self.unsaved()):
                try:
                    self._store(ledger)
                except StreamError:
                    self._is_unsaved = True
                    raise
