"""Kafka to Kafka, exactly once.

Output, dead letters and input offsets are committed together, often. Models are too large for that, so
they join a transaction only now and then. Whoever is given a partition loads its last snapshot and
replays the input up to the committed offset, which rebuilds the models exactly, as they are deterministic.
"""

import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from ..driver import Progress
from ..ports import Letter
from ..protocol import Batch, Processor, StreamError
from .client import Commit, Fetched, Record, RetriableError
from .connection import Connection, Timer, log
from .partition import Partition, Topics
from .reading import Decoding, KeyPlacement, ReadRange, check_held, start_offsets
from .records import size
from .sizing import MIN_COMMIT_SECONDS, TransactionSize
from .state import START_AFRESH, StateTopic

SNAPSHOT_SECONDS = 300.0  # on a slow topic, keeps the snapshot far inside any usual retention
MEMBERSHIP_SECONDS = 0.1
OFFSET_ATTEMPTS = 6  # each waits some seconds for a dead worker's transaction to time out


class WorkerOptions(NamedTuple):
    """The names of the topics to write and of the group, what to read, and how often to save models."""

    output: str
    dead_letters: str
    group: str
    read_range: ReadRange
    checkpoint_every: int


class _Reassigned(Exception):
    """The group has rebalanced, or the worker was told to stop in the middle of a restore."""


class Worker:
    """One member of a group."""

    def __init__(
        self,
        connection: Connection,
        options: WorkerOptions,
        make_processor: Callable[[], Processor],
        decoding: Decoding,
        on_progress: Callable[[Progress], None] | None,
        on_reject: Callable[[str, str], None] | None,
    ) -> None:
        self.progress = Progress()
        self._connection, self._options, self._make_processor, self._decoding = (
            connection,
            options,
            make_processor,
            decoding,
        )
        self._on_progress, self._on_reject = on_progress, on_reject
        self._placement = KeyPlacement(decoding.key)
        # Kept across connections, so that each new one aborts what the last left open.
        self._transactional_id = f"{options.group}.{uuid.uuid4().hex}"
        self._partitions: dict[int, Partition] = {}
        self._ends: dict[int, int] = {}
        self._size = TransactionSize(int(connection.topic._settings["transaction.timeout.ms"]) / 1000)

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
        if "compact" in connection.config(source)["cleanup.policy"]:
            raise StreamError(f"the topic {source} is compacted, so a replay could not rebuild the models")
        if options.read_range.until_end and not self._ends:
            self._ends = connection.client.offsets(source, self._all, "stable")
        state = StateTopic(connection, options.group, len(self._all))
        output = connection.destination(options.output, len(self._all))
        self._topics = Topics(source, output, connection.destination(options.dead_letters, 1), state)
        self._writer = connection.writer(self._transactional_id)
        self._reader = connection.reader()
        self._member = connection.member(options.group)

    def _serve(self) -> None:
        while not self._connection.stopped():
            if assignment := self._member.poll():
                self._assignment = assignment
                with suppress(_Reassigned):
                    self._restore()
                    self._work()
                    return
            else:
                self._connection.probe()

    def _keep_alive(self) -> None:
        if self._member.poll() is not self._assignment:
            raise _Reassigned
        self._connection.probe()
        if self._connection.ends:
            self._topics.state.check_partitions(len(self._connection.ends))

    def _keep_waiting(self) -> None:
        if self._connection.stopped():
            raise _Reassigned
        self._keep_alive()

    def _committed(self, partitions: Collection[int]) -> dict[int, Commit]:
        if not partitions:
            return {}
        for _ in range(OFFSET_ATTEMPTS - 1):
            with suppress(RetriableError):
                return self._member.committed(partitions)
            self._keep_waiting()
        return self._member.committed(partitions)

    def _restore(self) -> None:
        """Take up the assigned partitions. One that nobody else has touched meanwhile is kept as it is."""
        assigned, state = self._assignment.partitions, self._topics.state
        state.check_partitions(len(self._connection.partitions()))
        commits = self._committed(assigned)
        self._partitions = {
            number: held
            for number, held in self._partitions.items()
            if number in assigned and held.committed and held.committed == commits.get(number)
        }
        if new := [number for number in assigned if number not in self._partitions]:
            saved = state.load(new, self._keep_waiting)
            starts = start_offsets(self._connection, new, self._options.read_range.start)
            for number in new:
                found, commit = saved.pop(number, None), commits.get(number)
                state.check_agrees(number, found, commit)
                self._partitions[number] = Partition(
                    number, self._make_processor(), self._topics, found, commit, starts[number]
                )
        positions = {number: held.position for number, held in self._partitions.items()}
        check_held(self._connection, positions, START_AFRESH)
        check_held(
            self._connection, {number: commit.offset for number, commit in commits.items()}, START_AFRESH
        )
        self._reader.assign(positions)
        listed = ", ".join(map(str, assigned)) or "none"
        log.info("partitions of this worker in the group %s: %s", self._options.group, listed)

    def _work(self) -> None:
        membership = Timer()
        while not self._connection.stopped():
            if membership.every(MEMBERSHIP_SECONDS):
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

    def _read(self) -> int:
        held = self._partitions.values()
        urgent = any(partition.records or partition.snapshotting for partition in held)
        timeout, count = MIN_COMMIT_SECONDS / 5 if urgent else MEMBERSHIP_SECONDS, 0
        for fetched in self._reader.poll(timeout, self._size.messages):
            partition = self._partitions[fetched.partition]
            fetched = fetched.between(partition.position, self._ends.get(partition.number))
            self._note(*partition.feed(fetched, self._decode))
            count += len(fetched.offsets)
        for partition in held:
            reached = self._reader.position(partition.number)
            partition.advance(min(reached, self._ends.get(partition.number, reached)))
            unsaved = partition.position - partition.snapshot_offset
            if (
                unsaved >= self._options.checkpoint_every
                or partition.since_snapshot.seconds >= SNAPSHOT_SECONDS
            ):
                partition.request_snapshot()
        return count

    def _decode(self, fetched: Fetched) -> Iterator[Batch]:
        return self._placement(self._decoding.batches(fetched), fetched.partition)

    def _note(self, rows: int, letters: list[Letter]) -> None:
        self.progress.rows += rows
        self.progress.rejected += len(letters)
        if self._on_reject:
            for place, record in letters:
                self._on_reject(place, record["cause"])

    def _commit_is_due(self, just_read: int) -> bool:
        held = self._partitions.values()
        waiting = sum(len(partition.records) for partition in held)
        return any(partition.snapshotting for partition in held) or self._size.is_due(waiting, just_read)

    def _commit(self) -> None:
        """Write output, dead letters, some models and the offsets in one transaction.

        Every partition that writes anything also commits its offset, which is what fences a zombie.
        """
        records: list[Record] = []
        commits: dict[int, Commit] = {}
        budget = self._size.state_bytes
        for number, partition in self._partitions.items():
            if partition.uncommitted:
                state = partition.take_state(budget)
                budget -= sum(map(size, state))
                output, commits[number] = partition.take_output()
                records += output + state
        if commits:
            with self._size.transaction(len(records)):
                self._writer.transact(records, self._topics.source, commits, self._assignment)

    def _save(self) -> None:
        """Commit everything, models included, so that the next owner has nothing to replay."""
        while True:
            for partition in self._partitions.values():
                partition.request_snapshot()
            if not any(partition.uncommitted for partition in self._partitions.values()):
                return
            self._commit()

    def _at_end(self) -> bool:
        ends = self._ends
        return bool(ends) and all(held.position >= ends[number] for number, held in self._partitions.items())

    def _group_at_end(self) -> bool:
        """Tell whether the other workers are done too. If one of them dies, its work falls to the rest."""
        others = [number for number in self._all if number not in self._partitions]
        commits = self._committed(others)
        return all(number in commits and commits[number].offset >= self._ends[number] for number in others)

    def _report(self) -> None:
        held, ends = self._partitions.values(), self._ends or self._connection.ends
        self.progress.lag = sum(max(0, ends.get(it.number, 0) - it.position) for it in held)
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
