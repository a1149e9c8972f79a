"""One input partition: its processor, and what waits to go into the next transaction."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ..notify.follower import Follower
from ..ports import Letter
from ..protocol import Batch, Processor, Reject, Result, StreamError, check_settings
from ..saved import plain_settings
from ..waiting import Timer
from .client import Commit, Fetched, Record
from .connection import Destination
from .records import letter_about, letter_record, located, output_records, size
from .state import LEDGER, START_AFRESH, Head, Saved, SnapshotWriter, StateTopic, metadata

SNAPSHOT_SECONDS = 300.0  # on a slow topic, keeps the snapshot far inside any usual retention
MIN_SNAPSHOT_SECONDS = 1.0
LEASE_SECONDS = 45.0  # Pages are repeated for so long after a commit, which a zombie cannot make.
RECORD_BYTES = 400  # Each record counts as this much more, which bounds their number in a transaction.
OLDEST_SHARE = 1 / 8  # of a partition: what retention deletes next. Leaving it takes few snapshots.


class Topics(NamedTuple):
    """The topics of a run."""

    source: str
    output: Destination
    dead_letters: Destination
    state: StateTopic


class Partition:
    """Runs a processor from its last snapshot, silently as far as the group's committed offset.

    It must be fed nothing while it is `snapshotting`, since all of a snapshot is as of one offset.

    Parameters
    ----------
    saved, committed
        What the state topic and the group hold. They must agree.
    start
        Where to start if they hold nothing.
    backlog_end
        Where the partition ends now.
    """

    def __init__(
        self,
        number: int,
        processor: Processor,
        topics: Topics,
        saved: Saved | None,
        committed: Commit | None,
        start: int,
        backlog_end: int,
    ) -> None:
        self.number = number
        self.processor = processor
        self.committed = committed
        self.records: list[Record] = []
        self.since_snapshot = Timer()
        self.follower: Follower | None = None
        self._since_lease = Timer()
        self._topics = topics
        self._backlog_end = backlog_end
        self.wants_snapshot = False
        self._writer = SnapshotWriter(topics.state, number, saved)
        self._snapshot: Iterator[Record] | None = None
        self._settings = plain_settings(processor) | {"input topic": topics.source}
        self._output_from = committed.offset if committed else start
        self.position = saved.head.offset if saved else self._output_from
        self._blank = not saved or saved.head.blank
        if saved and (not self._blank or self.replaying or saved.head.settings == self._settings):
            self._restore(saved)
        else:  # nothing has been learned, so a mistyped flag can still be put right
            self.begin_snapshot()  # the first transaction pins the start and the settings

    def _restore(self, saved: Saved) -> None:
        try:
            check_settings(saved.head.settings, self._settings, f"the topic {self._topics.state.name}")
        except StreamError as error:
            raise StreamError(f"{error}; {START_AFRESH}") from None
        self.processor.restore(saved.head.state, saved.parts())

    @property
    def snapshot_offset(self) -> int:
        return self.position if self._writer.offset is None else self._writer.offset

    @property
    def replaying(self) -> bool:
        return self.position < self._output_from

    @property
    def snapshotting(self) -> bool:
        return self._snapshot is not None

    @property
    def uncommitted(self) -> bool:
        return self.snapshotting or bool(self.records) or self.position > self._output_from

    @property
    def saved_as_of(self) -> float:
        """When the state topic last held all that was learned, in seconds since 1970."""
        return time.time() - (self.since_snapshot.seconds if self.position > self.snapshot_offset else 0)

    def feed(
        self, fetched: Fetched, decode: Callable[[Fetched], Iterable[Batch]]
    ) -> tuple[Fetched, list[Letter]]:
        """Process messages. Return those that were not just replayed, and the dead letters among them."""
        for batch in decode(fetched.between(0, self._output_from)):
            self._process(batch)
        topics, new, letters = self._topics, fetched.between(self._output_from), []
        for batch in decode(new):
            output, rejects = self._process(batch)
            rejects = list(rejects)
            for at, record in enumerate(
                output_records(located(output, self.number), topics.output, self.number)
            ):
                if size(record) <= topics.output.max_bytes:
                    self.records.append(record)
                else:
                    cause = f"its result is too large for {topics.output.name}"
                    rejects.append(Reject(output["row"][at].as_py(), cause))
            letters += [letter_about(topics.source, new, reject) for reject in rejects]
        self.records += [letter_record(topics.dead_letters, letter.record) for letter in letters]
        return new, letters

    def _process(self, batch: Batch) -> Result:
        result = self.processor.process(replace(batch, partition=self.number))
        if self.follower:
            self.follower.collect()
        self._blank &= len(result.rejects) == len(batch.rejects) + len(batch.positions)
        return result

    def advance(self, position: int) -> None:
        if self.position == self.snapshot_offset:
            self.since_snapshot.reset()  # a snapshot ages only once there is something it lacks
        self.position = max(self.position, position)

    def snapshot_is_due(self, every: int, first: int) -> bool:
        """Tell whether a replay would be too long, or would start too near `first`, the oldest offset."""
        age, saved = self.since_snapshot.seconds, self.snapshot_offset
        if self.position - saved >= every or age >= SNAPSHOT_SECONDS:
            return True
        if self._blank and self.position > saved:  # a replay would need the same settings, even mistyped ones
            return True
        if saved < self._backlog_end <= self.position:  # it has just caught up
            return True
        return age >= MIN_SNAPSHOT_SECONDS and saved - first < OLDEST_SHARE * (self.position - first)

    def request_snapshot(self) -> None:
        """Ask for a snapshot, if there is anything new to save."""
        self.wants_snapshot = self.position > self.snapshot_offset and not (
            self.replaying or self.snapshotting
        )

    def begin_snapshot(self) -> None:
        head = Head(self.position, self._settings, self._blank, b"", self._topics.state.input.id)
        self._snapshot, self.wants_snapshot = self._writer.records(self.processor, head), False

    def take_state(self, budget: float) -> float:
        """Add the snapshot's next records to those that wait, and return what is left of a budget of bytes.

        A partition's first head goes out whatever the budget, since no offset may be committed without one.
        """
        while self._snapshot and (budget > 0 or self._writer.offset is None):
            if record := next(self._snapshot, None):
                self.records.append(record)
                budget -= size(record) + RECORD_BYTES
            else:
                self._snapshot = None
                self.since_snapshot.reset()
        return budget

    def take_pages(self, lag: int) -> None:
        """Add the notifier's ledger to the records that wait, if it has changed or its lease runs out."""
        if self.follower and not self.replaying:
            self.follower.update(self.position, lag)
            renew = self._since_lease.every(LEASE_SECONDS / 3) and self.follower.is_sending
            if ledger := self.follower.unsaved(always=renew):
                self.records.append(
                    self._topics.state.record(self.number, LEDGER, ledger, "the list of pages")
                )

    def dispatch_pages(self) -> None:
        """Send the pages on. Call this only when the group has just confirmed that they are this worker's."""
        if self.follower:
            self.follower.dispatch(LEASE_SECONDS)

    def take_output(self) -> tuple[list[Record], Commit]:
        """Hand over the output and the offset that goes with it. If they fail to commit, discard `self`."""
        records, self.records = self.records, []
        self._output_from = self.position
        self.committed = Commit(self.position, metadata(self.snapshot_offset))
        return records, self.committed
