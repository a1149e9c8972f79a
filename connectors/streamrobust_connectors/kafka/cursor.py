"""Reading a topic in order across outages and rebalances, for callers that keep their own state."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from ..waiting import Timer
from .client import Commit, Fetched
from .connection import Connection, check_partitions, check_same_topic
from .decoding import Decoding
from .errors import RetriableError
from .subscription import ReadRange, Reassigned, Subscription

COMMIT_SECONDS = 0.5  # between commits, and between looks at the group
POLL_SECONDS = 0.1

NOTHING = Fetched(0, np.empty(0, np.int64), [], [])


class Cursor(Subscription):
    """A subscription to iterate over. Its group, if it has one, is told the `offsets` as they move."""

    def __init__(
        self, connection: Connection, decoding: Decoding, range: ReadRange, group: str | None
    ) -> None:
        super().__init__(connection, decoding, range, group)
        self.topic_id = connection.describe().id
        self.offsets = {} if group else dict(self.starts)
        self._remedy = ""
        self._committed: dict[int, Commit] | None = None  # It is None while no assignment lets it commit.
        self._since_commit = Timer()

    def resume(self, offsets: Mapping[int, int], topic_id: str, remedy: str) -> None:
        """Go on from a checkpoint. From now on a gap in the stream is refused, with this advice."""
        check_same_topic(self.connection.topic.name, topic_id, self.topic_id, remedy)
        self._remedy = remedy
        self.offsets = self._resumable(offsets)

    def _resumable(self, offsets: Mapping[int, int]) -> dict[int, int]:
        check_partitions(self.connection.topic.name, len(offsets), len(self.connection.ends), self._remedy)
        return self.held(offsets, self._remedy)

    @property
    def commit_is_due(self) -> bool:
        """Whether a slow caller should come back for the rest of its messages."""
        return self._since_commit.seconds >= COMMIT_SECONDS

    def __iter__(self) -> Iterator[Fetched]:
        """Yield the messages from `offsets` on, and no messages after each poll that found none."""
        while True:
            try:
                self.open()
                while self.join():
                    with suppress(Reassigned):
                        self._take_partitions()
                        yield from self._read()
                        break
                    self._committed = None
                return
            except RetriableError as cause:
                self._committed = None
                if not self.connection.recover(cause):
                    return

    def _take_partitions(self) -> None:
        if self._remedy:
            self.seek(self._resumable(self.offsets))
            return
        commits = self.committed(self.assignment.partitions)
        starts = self.starts | {at: commit.offset for at, commit in commits.items()}
        offsets = {at: max(starts.get(at, 0), self.offsets.get(at, 0)) for at in self.assignment.partitions}
        self.seek(self.held(offsets, "use a new group" if self.group else "start again", has_models=False))
        self._committed = commits

    def _read(self) -> Iterator[Fetched]:
        yield NOTHING  # with the lag as it is before anything is read
        while not self.connection.stopped() and not self.at_end:
            if polled := self.poll(POLL_SECONDS):
                self.connection.confirm_topic()
            for fetched in polled or [NOTHING]:
                yield fetched
                if self._since_commit.every(COMMIT_SECONDS):
                    self._commit()
                    self.keep_alive()

    def _commit(self) -> None:
        commits = {at: Commit(offset) for at, offset in self.offsets.items()}
        if self._member and self._committed not in (None, commits):
            self._member.commit(commits)
            self._committed = commits

    def commit_at_exit(self) -> None:
        with suppress(RetriableError):  # the messages will come again
            self._commit()
