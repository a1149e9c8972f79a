"""Kafka to Kafka, exactly once.

Output, dead letters and input offsets are committed together, often. Models are too large for that, so
they join a transaction only now and then. Whoever is given a partition loads its last snapshot and
replays the input up to the committed offset, which rebuilds the models exactly, as they are deterministic.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ..job import Progress
from ..notify import Notifier
from ..notify.follower import Follower, open_ledger
from ..ports import Letter
from ..protocol import Batch, Processor, StreamError
from .client import Commit, Fetched, Record
from .connection import Connection
from .errors import RetriableError, log
from .membership import Membership, Reassigned
from .partition import Partition, Topics
from .reading import Decoding, KeyPlacement, ReadRange, check_not_past_end, held_offsets, start_offsets
from .sizing import MIN_COMMIT_SECONDS, PollSize, TransactionSize
from .state import LEDGER, START_AFRESH, Saved, StateTopic
from .timer import Timer

MEMBERSHIP_SECONDS = 0.1


class WorkerOptions(NamedTuple):
    """The names of the topics to write and of the group, what to read, and how often to save models."""

    output: str
    dead_letters: str
    group: str
    read_range: ReadRange
    checkpoint_every: int


class Worker:
    """One member of a group."""

    def __init__(
        self,
        connection: Connection,
        options: WorkerOptions,
        make_processor: Callable[[], Processor],
        decoding: Decoding,
        notifier: Notifier | None,
        on_progress: Callable[[Progress], None] | None,
        on_reject: Callable[[str, str], None] | None,
    ) -> None:
        self.progress = Progress(deliveries=notifier.deliveries if notifier else ())
        self._notifier = notifier
        self._followers: dict[int, Follower] = {}  # These go on sending while the broker is away.
        self._connection, self._options = connection, options
        self._make_processor, self._decoding = make_processor, decoding
        self._on_progress, self._on_reject = on_progress, on_reject
        self._placement = KeyPlacement(decoding.key)
        # Kept across connections, so that each new one aborts what the last left open.
        self._transactional_id = f"{options.group}.{uuid.uuid4().hex}"
        self._partitions: dict[int, Partition] = {}
        self._ends: dict[int, int] = {}
        self._counted: dict[int, int] = {}  # the offsets before which `progress` has counted each message
        self._since_keep_alive = Timer()
        self._poll_size = PollSize(connection.topic)
        self._size = TransactionSize(connection.topic)

    def run(self) -> dict[int | None, Processor]:
        """Work until the end or until stopped, and return the processors of the partitions then held."""
        while True:
            try:
                self._open()
                self._serve()
                break
            except RetriableError as cause:
                self._partitions.clear()  # what was committed is uncertain, so trust only the broker
                if not self._connection.recover(cause):
                    break
        self._report()
        self.progress.stopped = self._connection.stopped()
        if self.progress.rows and not self.progress.stopped:
            _check_any_useful([held.processor for held in self._partitions.values()])
        return {number: held.processor for number, held in sorted(self._partitions.items())}

    def _open(self) -> None:
        connection, options, source = self._connection, self._options, self._connection.topic.name
        self._all = connection.partitions()
        if not (config := connection.client.config(source)):
            raise StreamError(
                f"Kafka refused to describe the topic {source}: it takes DescribeConfigs rights"
            )
        if "compact" in config["cleanup.policy"]:
            raise StreamError(f"the topic {source} is compacted, so a replay could not rebuild the models")
        if options.read_range.until_end and not self._ends:
            self._ends = connection.client.offsets(source, self._all, "stable")
        state = StateTopic(connection, options.group)
        output = connection.destination(options.output, len(self._all))
        letters = connection.destination(options.dead_letters, 1)
        self._topics = Topics(source, output, letters, state)
        self._writer = connection.writer([output, letters, state.destination], self._transactional_id)
        self._reader = connection.reader(options.group)
        self._group = Membership(connection, options.group)

    def _serve(self) -> None:
        while self._group.join():
            with suppress(Reassigned):
                self._restore()
                self._work()
                self._drain()
                return

    def _drain(self) -> None:
        """Let the receivers take what is due, and save their receipts."""
        if self._notifier:
            self._notifier.drain()
            self._release(self._followers.keys())
            self._transact(may_begin_snapshots=False)

    def _release(self, numbers: Iterable[int]) -> None:
        for number in list(numbers):
            self._followers.pop(number).release()

    def _restore(self) -> None:
        """Take up the assigned partitions. One that nobody else has touched meanwhile is kept as it is."""
        connection, assigned, state = self._connection, self._group.assignment.partitions, self._topics.state
        state.check_partitions(len(connection.partitions()))
        commits = self._group.committed(assigned)
        self._partitions = {
            number: held
            for number, held in self._partitions.items()
            if number in assigned
            and held.committed
            and held.committed == commits.get(number)
            and not held.snapshotting
        }
        self._release(self._followers.keys() - self._partitions.keys())
        connection.refresh()
        self._report()
        if new := [number for number in assigned if number not in self._partitions]:
            saved = state.load(new, self._group.keep_waiting)
            starts = start_offsets(connection, new, self._options.read_range.start)
            for number in new:
                self._take_up(number, saved.pop(number, None), commits.get(number), starts[number])
        self._seek({number: commit.offset for number, commit in commits.items()})
        listed = ", ".join(map(str, assigned)) or "none"
        log.info("partitions of this worker in the group %s: %s", self._options.group, listed)

    def _take_up(self, number: int, saved: Saved | None, commit: Commit | None, start: int) -> None:
        self._topics.state.check_agrees(number, saved, commit)
        processor, end = self._make_processor(), self._connection.ends[number]
        partition = Partition(number, processor, self._topics, saved, commit, start, end)
        self._partitions[number] = partition
        if self._notifier:
            ledger = open_ledger(saved.records.get(LEDGER) if saved else None, self._topics.state.name)
            follower = self._notifier.follow(processor, ledger, endless=not self._ends)
            partition.follower = self._followers[number] = follower
            partition.publish()

    def _seek(self, committed: dict[int, int]) -> None:
        connection, skip = self._connection, self._options.read_range.skip_deleted
        check_not_past_end(connection, committed, START_AFRESH)
        positions = {number: held.position for number, held in self._partitions.items()}
        positions = held_offsets(connection, positions, skip, START_AFRESH)
        for number, position in positions.items():
            self._partitions[number].advance(position)
        self._reader.assign(positions)

    def _work(self) -> None:
        self._finish_snapshots()
        while not self._connection.stopped():
            self._keep_alive()
            count = self._read()
            if self._commit_is_due(count):
                self._commit()
            self._report()
            if self._at_end():
                self._save()
                if self._group_at_end():
                    return
                self._connection.wait(MEMBERSHIP_SECONDS)
        self._save()

    def _keep_alive(self) -> None:
        if not self._since_keep_alive.every(MEMBERSHIP_SECONDS):
            return
        self._group.keep_alive(before_rebalance=self._save)
        if self._connection.ends:
            self._topics.state.check_partitions(len(self._connection.ends))

    def _read(self) -> int:
        held = self._partitions.values()
        urgent = any(partition.records or partition.wants_snapshot for partition in held)
        timeout = MIN_COMMIT_SECONDS / 5 if urgent else MEMBERSHIP_SECONDS
        polled = self._reader.poll(timeout, min(self._poll_size.messages, self._size.messages))
        while not all(map(self._decoding.is_ready, polled)):
            self._keep_alive()
            self._commit()
            self._report()
            if not self._connection.wait(MEMBERSHIP_SECONDS):
                return 0
        count, timer = 0, Timer()
        for fetched in polled:
            partition = self._partitions[fetched.partition]
            fetched = fetched.between(partition.position, self._ends.get(partition.number))
            self._count(*partition.feed(fetched, self._decode))
            count += len(fetched.offsets)
        self._poll_size.record(count, timer.seconds)
        for partition in held:
            number, reached = partition.number, self._reader.position(partition.number)
            partition.advance(min(reached, self._ends.get(number, reached)))
            if partition.snapshot_is_due(self._options.checkpoint_every, self._connection.firsts[number]):
                partition.request_snapshot()
        return count

    def _decode(self, fetched: Fetched) -> Iterator[Batch]:
        return self._placement(self._decoding.batches(fetched), fetched.partition)

    def _count(self, new: Fetched, letters: list[Letter]) -> None:
        """Count each message once, though it comes again after a transaction that failed."""
        counted = self._counted.get(new.partition, 0)
        if not len(offsets := new.between(counted, None).offsets):
            return
        self._counted[new.partition] = int(offsets[-1]) + 1
        self.progress.rows += len(offsets)
        for place, record in letters:
            if record["offset"] >= counted:
                self.progress.rejected += 1
                if self._on_reject:
                    self._on_reject(place, record["cause"])

    def _commit_is_due(self, just_read: int) -> bool:
        held = self._partitions.values()
        waiting = sum(len(partition.records) for partition in held)
        return any(partition.wants_snapshot for partition in held) or self._size.is_due(waiting, just_read)

    def _commit(self) -> None:
        self._transact(may_begin_snapshots=True)
        self._finish_snapshots()

    def _finish_snapshots(self) -> None:
        """Read nothing until no snapshot is half written. Others wait, to keep the pause short."""
        while any(partition.snapshotting for partition in self._partitions.values()):
            self._transact(may_begin_snapshots=False)
            self._keep_alive()
            self._report()

    def _transact(self, *, may_begin_snapshots: bool) -> None:
        """Write output, dead letters, pages, some models and the offsets in one transaction.

        Every partition that writes anything also commits its offset, which is what fences a zombie.
        The oldest snapshot is the first to be renewed.
        """
        records: list[Record] = []
        commits: dict[int, Commit] = {}
        budget = self._size.state_bytes
        for partition in sorted(self._partitions.values(), key=lambda held: held.saved_as_of):
            if partition.wants_snapshot and may_begin_snapshots and budget > 0:
                partition.begin_snapshot()
            budget = partition.take_state(budget)
            partition.take_pages(self._lag(partition))
            if partition.uncommitted:
                output, commits[partition.number] = partition.take_output()
                records += output
        if commits:
            self._connection.confirm_topic()
            with self._size.transaction(len(records)):
                self._writer.transact(records, self._topics.source, commits, self._group.assignment)
        for number in commits:
            self._partitions[number].publish()

    def _lag(self, partition: Partition) -> int:
        return max(0, (self._ends or self._connection.ends).get(partition.number, 0) - partition.position)

    def _save(self) -> None:
        """Commit everything, models included, so that the next owner has nothing to replay."""
        held = self._partitions.values()
        for partition in held:
            partition.request_snapshot()
        self._transact(may_begin_snapshots=True)
        while any(partition.wants_snapshot or partition.uncommitted for partition in held):
            self._transact(may_begin_snapshots=True)

    def _at_end(self) -> bool:
        ends = self._ends
        return bool(ends) and all(held.position >= ends[number] for number, held in self._partitions.items())

    def _group_at_end(self) -> bool:
        """Tell whether the other workers are done too. If one of them dies, its work falls to the rest."""
        others = [number for number in self._all if number not in self._partitions]
        commits = self._group.committed(others)
        return all(number in commits and commits[number].offset >= self._ends[number] for number in others)

    def _report(self) -> None:
        held = self._partitions.values()
        self.progress.lag, self.progress.partitions = sum(map(self._lag, held)), sorted(self._partitions)
        self.progress.checkpoint_time = min((it.saved_as_of for it in held), default=None)
        if self._on_progress:
            self._on_progress(self.progress)


def _check_any_useful(processors: list[Processor]) -> None:
    """Raise what the processors have to say, such as a misspelt field, if all of them raise."""
    errors = []
    for processor in processors:
        try:
            processor.finish()  # its closing lines are not sent, since a later run could not take them back
        except StreamError as error:
            errors.append(error)
    if errors and len(errors) == len(processors):
        raise max(errors, key=lambda error: len(str(error)))  # an idle partition has least to say
