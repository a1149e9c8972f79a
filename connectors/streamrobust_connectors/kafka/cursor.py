"""Reading a topic in order across outages and rebalances, for callers that keep their own state."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress

import numpy as np

from .client import Assignment, Fetched, Member
from .connection import Connection, check_same_topic
from .errors import RetriableError
from .reading import Decoding, ReadRange, held_offsets, partitions_changed, start_offsets
from .sizing import PollSize
from .timer import Timer

COMMIT_SECONDS = 0.5  # between commits, and between looks at the group
POLL_SECONDS = 0.1

NOTHING = Fetched(0, np.empty(0, np.int64), [], [])


class Cursor:
    """Hands out messages until the caller has moved `offsets` past them.

    Parameters
    ----------
    group
        Shares out the partitions, and is told `offsets` as they move. Without it, all are read.
    """

    def __init__(
        self, connection: Connection, decoding: Decoding, read_range: ReadRange, group: str | None
    ) -> None:
        self._decoding = decoding
        self._skip_deleted = read_range.skip_deleted
        self._poll_size = PollSize(connection.topic)
        self.topic_id = connection.describe().id
        self._connection = connection
        self._group = group
        self._remedy = ""
        self._member: Member | None = None
        self._assignment: Assignment | None = None
        self._since_commit = Timer()
        partitions = connection.partitions()
        self._starts = start_offsets(connection, partitions, read_range.start)
        self.offsets = {} if group else dict(self._starts)
        self._ends = (
            connection.client.offsets(connection.topic.name, partitions, "stable")
            if read_range.until_end
            else {}
        )
        self._committed: dict[int, int] = {}

    def resume(self, offsets: Mapping[int, int], topic_id: str, remedy: str) -> None:
        """Go on from a checkpoint. From now on a gap in the stream is refused, with this advice."""
        check_same_topic(self._connection.topic.name, topic_id, self.topic_id, remedy)
        self._starts, self.offsets, self._remedy = dict(offsets), dict(offsets), remedy
        self._take_all()

    @property
    def commit_is_due(self) -> bool:
        """Whether a slow caller should come back for the rest of its messages."""
        return self._since_commit.seconds >= COMMIT_SECONDS

    @property
    def lag(self) -> int:
        ends = self._ends or self._connection.ends
        return sum(max(0, ends.get(partition, 0) - offset) for partition, offset in self.offsets.items())

    def __iter__(self) -> Iterator[Fetched]:
        """Yield the messages from `offsets` on, and no messages after each poll that found none."""
        while True:
            try:
                self._reader = self._connection.reader(self._group)
                self._member = self._connection.member(self._group) if self._group else None
                while not (yield from self._read(self._take_partitions())):
                    pass
                return
            except RetriableError as cause:
                self._assignment = None
                if not self._connection.recover(cause):
                    return

    def _take_partitions(self) -> list[int]:
        connection, self._assignment = self._connection, None
        if not self._member:
            self._take_all()
        else:
            while not (assignment := self._member.poll()):
                connection.probe()
                if connection.stopped():
                    return []
            commits = self._member.committed(assignment.partitions) if assignment.partitions else {}
            self._committed = {at: commit.offset for at, commit in commits.items()}
            self.offsets = {
                at: max(self._committed.get(at, self._starts.get(at, 0)), self.offsets.get(at, 0))
                for at in assignment.partitions
            }
            self._assignment = assignment
            self.offsets = held_offsets(connection, self.offsets, True, "use a new group")
        connection.refresh()
        self._reader.assign(self.offsets)
        return list(self.offsets)

    def _take_all(self) -> None:
        partitions = self._connection.partitions()
        name, remedy = self._connection.topic.name, self._remedy
        if remedy and len(partitions) != len(self._starts):
            raise partitions_changed(name, len(self._starts), len(partitions), remedy)
        offsets = {at: self.offsets.get(at, 0) for at in partitions}
        skip = self._skip_deleted or not remedy
        self.offsets = held_offsets(self._connection, offsets, skip, remedy or "start again")

    def _read(self, partitions: list[int]) -> Generator[Fetched, None, bool]:
        """Return True at the end, and False if the partitions have changed."""
        yield NOTHING  # with the lag as it is before anything is read
        while not self._connection.stopped() and not self._at_end():
            if polled := self._reader.poll(POLL_SECONDS, self._poll_size.messages):
                self._connection.confirm_topic()
            while not all(map(self._decoding.is_ready, polled)):
                yield NOTHING
                if not self._connection.wait(POLL_SECONDS) or not self._keep_alive():
                    return self._connection.stopped()
            for fetched in polled or [NOTHING]:
                if not (yield from self._hand_out(fetched)):
                    return False
            for at in partitions:
                reached, end = self._reader.position(at), self._end(at)
                self.offsets[at] = max(self.offsets[at], reached if end is None else min(reached, end))
        return True

    def _hand_out(self, fetched: Fetched) -> Generator[Fetched, None, bool]:
        """Yield the messages until all are taken. Return False if the partitions have changed."""

        def rest() -> Fetched:
            return fetched.between(self.offsets.get(fetched.partition, 0), self._end(fetched.partition))

        while True:
            timer, offered = Timer(), rest()
            yield offered
            left = len(rest().offsets)
            self._poll_size.record(len(offered.offsets) - left, timer.seconds)
            if self._since_commit.every(COMMIT_SECONDS) and not self._keep_alive():
                return False
            if not left:
                return True

    def _end(self, partition: int) -> int | None:
        return self._ends.get(partition, 0) if self._ends else None

    def _at_end(self) -> bool:
        return bool(self._ends) and not self.lag

    def _keep_alive(self) -> bool:
        self._connection.probe()
        if not self._member:
            return len(self._connection.ends) <= len(self.offsets)
        self._commit()
        return self._member.poll() is self._assignment

    def _commit(self) -> None:
        if self._member and self._assignment and self.offsets and self.offsets != self._committed:
            self._member.commit(self.offsets)
            self._committed = dict(self.offsets)

    def commit_at_exit(self) -> None:
        with suppress(RetriableError):  # the messages will come again
            self._commit()
