"""Reading a topic, alone or as a member of a group: which partitions, from where, and how far."""

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from ..protocol import StreamError
from ..waiting import Timer
from .client import POLL_MESSAGES, Assignment, Commit, Fetched, Member, Reader
from .connection import Connection
from .decoding import Decoding
from .errors import RetriableError, log
from .sizing import PollSize

OFFSET_ATTEMPTS = 6  # each waits some seconds for a dead worker's transaction to time out

Start = Literal["earliest", "latest"] | int | datetime


class ReadRange(NamedTuple):
    """Where a first run starts, whether it stops at the end, and whether it goes on past deleted input."""

    start: Start
    until_end: bool
    skip_deleted: bool = False


class Reassigned(Exception):
    """The partitions have changed, or the reader was told to stop while it waited."""


class Subscription:
    """Offers messages until the caller has moved `offsets` past them.

    Call `open` on each new connection, then `join` and `seek`, and those two again after `Reassigned`.

    Attributes
    ----------
    starts
        Where the range starts in each partition.
    ends
        Where it ends in each, or nothing if it has no end.
    offsets
        The next offset in each partition that is being read.
    """

    assignment: Assignment

    def __init__(
        self, connection: Connection, decoding: Decoding, range: ReadRange, group: str | None
    ) -> None:
        self.connection, self.decoding, self.range, self.group = connection, decoding, range, group
        self.starts = connection.persist(self._find_starts)
        self.ends = connection.ends if range.until_end else {}
        self.offsets: dict[int, int] = {}
        self.poll_size = PollSize(connection.topic)
        self._member: Member | None = None
        self._offered: list[Fetched] = []
        self._polled, self._since_poll = 0, Timer()

    def _find_starts(self) -> dict[int, int]:
        """Resolve the start, keeping within what each partition holds."""
        self.connection.refresh()
        start, firsts, ends = self.range.start, self.connection.firsts, self.connection.ends
        if isinstance(start, datetime):
            moment = start if start.tzinfo else start.replace(tzinfo=UTC)
            found = self.connection.offsets(ends, max(0, int(moment.timestamp() * 1000)))
            return {at: ends[at] if offset < 0 else offset for at, offset in found.items()}
        if isinstance(start, int):
            return {at: min(max(start, firsts[at]), ends[at]) for at in ends}
        if start not in ("earliest", "latest"):
            raise StreamError(f"the start is earliest, latest, an offset or a time, not {start!r}")
        return firsts if start == "earliest" else ends

    def open(self) -> None:
        connection, topic = self.connection, self.connection.topic.name
        self._reader: Reader = connection.own(connection.client.reader(topic, self.group))
        if self.group:
            self._member = connection.own(connection.client.member(topic, self.group))

    def join(self) -> bool:
        """Wait for the group's assignment, or with no group take all partitions. If stopped, return False."""
        assignment = None
        while self._member and not (assignment := self._member.poll(None)):
            if self.connection.stopped():
                return False
            self.connection.probe()
        self.connection.refresh()
        self.assignment = assignment or Assignment(sorted(self.connection.ends), None)
        return not self.connection.stopped()

    def keep_alive(self, before_rebalance: Callable[[], None] | None = None) -> None:
        """Stay in the group and notice an outage. Raises `Reassigned` if the partitions have changed."""
        if self._member and self._member.poll(before_rebalance) is not self.assignment:
            raise Reassigned
        self.connection.probe()
        if not self._member and len(self.connection.ends) > len(self.assignment.partitions):
            raise Reassigned

    def keep_waiting(self) -> None:
        if self.connection.stopped():
            raise Reassigned
        self.keep_alive()

    def committed(self, partitions: Collection[int]) -> dict[int, Commit]:
        if not (self._member and partitions):
            return {}
        for _ in range(OFFSET_ATTEMPTS - 1):
            with suppress(RetriableError):
                return self._member.committed(partitions)
            self.keep_waiting()
        return self._member.committed(partitions)

    def check_not_past_end(self, offsets: Mapping[int, int], remedy: str) -> None:
        for at, last in self.connection.offsets(offsets, "last").items():
            if offsets[at] > last:
                raise StreamError(
                    f"partition {at} of {self.connection.topic.name} was read up to offset {offsets[at]}, "
                    f"but now ends at {last}, so it is not the same stream: {remedy}"
                )

    def held(self, offsets: Mapping[int, int], remedy: str, *, has_models: bool = True) -> dict[int, int]:
        """Return the offsets to go on from. One that the topic no longer holds is refused, or moved up."""
        self.check_not_past_end(offsets, remedy)
        name, first = self.connection.topic.name, self.connection.offsets(offsets, "first")
        for at, offset in offsets.items():
            if offset < first[at] and has_models and not self.range.skip_deleted:
                raise StreamError(
                    f"partition {at} of {name} is needed from offset {offset}, but retention has deleted "
                    f"everything before {first[at]}: add --skip-deleted to go on from the saved models "
                    f"without those {first[at] - offset:,} messages, or {remedy}"
                )
            if offset < first[at]:
                log.warning(
                    "retention deleted offsets %d to %d of partition %d of %s: "
                    "the models never saw those %s messages",
                    *(offset, first[at] - 1, at, name, f"{first[at] - offset:,}"),
                )
        return {at: max(offset, first[at]) for at, offset in offsets.items()}

    def seek(self, offsets: Mapping[int, int]) -> None:
        self.offsets, self._offered, self._polled = dict(offsets), [], 0
        self._reader.assign(offsets)

    def poll(self, seconds: float, limit: int = POLL_MESSAGES) -> list[Fetched]:
        """Return the messages that were not taken, or else new ones; none while their registry is down."""
        if not self._keep_untaken():
            self.poll_size.record(self._polled, self._since_poll.seconds)
            self._offered = self._reader.poll(seconds, min(limit, self.poll_size.messages))
            self._polled, self._since_poll = sum(len(it.offsets) for it in self._offered), Timer()
            self._keep_untaken()
            for at in self.offsets.keys() - {it.partition for it in self._offered}:  # It may end in a marker.
                reached = self._reader.position(at)
                self.offsets[at] = max(self.offsets[at], min(reached, self._end(at)))
        if all(map(self.decoding.is_ready, self._offered)):
            return self._offered
        self.connection.wait(seconds)
        return []

    def _keep_untaken(self) -> bool:
        rests = (it.between(self.offsets[it.partition], self._end(it.partition)) for it in self._offered)
        self._offered = [it for it in rests if len(it.offsets)]
        return bool(self._offered)

    def take(self, fetched: Fetched) -> None:
        self.offsets[fetched.partition] = int(fetched.offsets[-1]) + 1

    def _end(self, partition: int) -> int:
        return self.ends.get(partition, 0) if self.ends else sys.maxsize

    def lag_of(self, partition: int, offset: int) -> int:
        return max(0, (self.ends or self.connection.ends).get(partition, 0) - offset)

    @property
    def lag(self) -> int:
        return sum(self.lag_of(*place) for place in self.offsets.items())

    @property
    def at_end(self) -> bool:
        return bool(self.ends) and not self.lag
