"""Kafka to Kafka, exactly once.

Output, dead letters and input offsets are committed together, often. Models are too large for that, so
they join a transaction only now and then. Whoever is given a partition loads its last snapshot and
replays the input up to the committed offset, which rebuilds the models exactly, as they are deterministic.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from ..job import CHECKPOINT_ROWS, Progress
from ..notify import Notifier
from ..notify.follower import Follower, open_ledger
from ..ports import Letter
from ..protocol import Batch, Processor, StreamError
from ..waiting import Timer
from .client import Commit, Fetched, Record
from .decoding import KeyPlacement
from .errors import RetriableError, log
from .partition import Partition, Topics
from .sizing import MIN_COMMIT_SECONDS, TransactionSize
from .state import LEDGER, START_AFRESH, Saved, StateTopic
from .subscription import Reassigned, Subscription

MEMBERSHIP_SECONDS = 0.1


class Worker:
    """One member of a group, which writes to the topics `output` and `dead_letters`."""

    def __init__(
        self,
        make_processor: Callable[[], Processor],
        source: Subscription,
        output: str,
        dead_letters: str,
        *,
        checkpoint_every: int = CHECKPOINT_ROWS,
        notifier: Notifier | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        on_reject: Callable[[str, str], None] | None = None,
    ) -> None:
        self.progress = Progress(deliveries=notifier.deliveries if notifier else ())
        self._make_processor, self._source, self._connection = make_processor, source, source.connection
        self._output, self._dead_letters, self._checkpoint_every = output, dead_letters, checkpoint_every
        self._notifier, self._on_progress, self._on_reject = notifier, on_progress, on_reject
        self._followers: dict[int, Follower] = {}  # These go on sending while the broker is away.
        self._placement = KeyPlacement(source.decoding.key)
        # Kept across connections, so that each new one aborts what the last left open.
        self._transactional_id = f"{source.group}.{uuid.uuid4().hex}"
        self._partitions: dict[int, Partition] = {}
        self._counted: dict[int, int] = {}  # the offsets before which `progress` has counted each message
        self._since_keep_alive = Timer()
        self._size = TransactionSize(source.connection.topic)

    def run(self) -> Progress:
        """Work until the end, or until stopped."""
        with suppress(RetriableError):
            self._connection.persist(self._serve)
        self._report()
        self.progress.stopped = self._connection.stopped()
        if self.progress.rows and not self.progress.stopped:
            _check_any_useful(list(self.progress.processors.values()))
        return self.progress

    def _serve(self) -> None:
        try:
            self._open()
            while self._source.join():
                with suppress(Reassigned):
                    self._restore()
                    self._work()
                    self._drain()
                    return
        except RetriableError:
            self._partitions.clear()  # what was committed is uncertain, so trust only the broker
            raise

    def _open(self) -> None:
        connection, source = self._connection, self._connection.topic.name
        if not (config := connection.client.config(source)):
            raise StreamError(
                f"Kafka refused to describe the topic {source}: it takes DescribeConfigs rights"
            )
        if "compact" in config["cleanup.policy"]:
            raise StreamError(f"the topic {source} is compacted, so a replay could not rebuild the models")
        state = StateTopic(connection, str(self._source.group))
        output = connection.destination(self._output, state.input.partitions)
        letters = connection.destination(self._dead_letters, 1)
        self._topics = Topics(source, output, letters, state)
        self._writer = connection.writer([output, letters, state.destination], self._transactional_id)
        self._source.open()

    def _drain(self) -> None:
        """Let the receivers take what is due, and save their receipts."""
        if self._notifier:
            self._notifier.drain()
            self._detach(self._followers.keys())
            self._transact(may_begin_snapshots=False)

    def _detach(self, numbers: Iterable[int]) -> None:
        for number in list(numbers):
            self._followers.pop(number).detach()

    def _restore(self) -> None:
        """Take up the assigned partitions. One that nobody else has touched meanwhile is kept as it is."""
        source, assigned, state = self._source, self._source.assignment.partitions, self._topics.state
        state.check_partitions(len(self._connection.ends))
        commits = source.committed(assigned)
        self._partitions = {
            number: held
            for number, held in self._partitions.items()
            if number in assigned
            and held.committed
            and held.committed == commits.get(number)
            and not held.snapshotting
        }
        self._detach(self._followers.keys() - self._partitions.keys())
        self._report()
        if new := [number for number in assigned if number not in self._partitions]:
            saved = state.load(new, source.keep_waiting)
            for number in new:
                self._take_up(number, saved.pop(number, None), commits.get(number))
        source.check_not_past_end({number: it.offset for number, it in commits.items()}, START_AFRESH)
        positions = {number: held.position for number, held in self._partitions.items()}
        source.seek(source.held(positions, START_AFRESH))
        for number, held in self._partitions.items():
            held.advance(source.offsets[number])
        listed = ", ".join(map(str, assigned)) or "none"
        log.info("partitions of this worker in the group %s: %s", source.group, listed)

    def _take_up(self, number: int, saved: Saved | None, commit: Commit | None) -> None:
        self._topics.state.check_agrees(number, saved, commit)
        processor, end = self._make_processor(), self._connection.ends[number]
        start = max(self._source.starts[number], self._connection.firsts[number])
        partition = Partition(number, processor, self._topics, saved, commit, start, end)
        self._partitions[number] = partition
        if self._notifier:
            ledger = open_ledger(saved.records.get(LEDGER) if saved else None, self._topics.state.name)
            follower = self._notifier.follow(processor, ledger, endless=not self._source.ends)
            partition.follower = self._followers[number] = follower
            partition.dispatch_pages()

    def _work(self) -> None:
        self._finish_snapshots()
        while not self._connection.stopped():
            self._keep_alive()
            count = self._read()
            if self._commit_is_due(count):
                self._commit()
            self._report()
            if self._source.at_end:
                self._save()
                if self._group_at_end():
                    return
                self._connection.wait(MEMBERSHIP_SECONDS)
        self._save()

    def _keep_alive(self) -> None:
        if not self._since_keep_alive.every(MEMBERSHIP_SECONDS):
            return
        self._source.keep_alive(before_rebalance=self._save)
        self._topics.state.check_partitions(len(self._connection.ends))

    def _read(self) -> int:
        held = self._partitions.values()
        urgent = any(partition.records or partition.wants_snapshot for partition in held)
        timeout = MIN_COMMIT_SECONDS / 5 if urgent else MEMBERSHIP_SECONDS
        count = 0
        for fetched in self._source.poll(timeout, self._size.messages):
            self._count(*self._partitions[fetched.partition].feed(fetched, self._decode))
            self._source.take(fetched)
            count += len(fetched.offsets)
        for number, partition in self._partitions.items():
            partition.advance(self._source.offsets[number])
            if partition.snapshot_is_due(self._checkpoint_every, self._connection.firsts[number]):
                partition.request_snapshot()
        return count

    def _decode(self, fetched: Fetched) -> Iterator[Batch]:
        return self._placement(self._source.decoding.batches(fetched), fetched.partition)

    def _count(self, new: Fetched, letters: list[Letter]) -> None:
        """Count each message once, though it comes again after a transaction that failed."""
        counted = self._counted.get(new.partition, 0)
        if not len(offsets := new.between(counted).offsets):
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
            partition.take_pages(self._source.lag_of(partition.number, partition.position))
            if partition.uncommitted:
                output, commits[partition.number] = partition.take_output()
                records += output
        if commits:
            self._connection.confirm_topic()
            with self._size.transaction(len(records)):
                self._writer.transact(records, self._topics.source, commits, self._source.assignment)
        for number in commits:
            self._partitions[number].dispatch_pages()

    def _save(self) -> None:
        """Commit everything, models included, so that the next owner has nothing to replay."""
        held = self._partitions.values()
        for partition in held:
            partition.request_snapshot()
        self._transact(may_begin_snapshots=True)
        while any(partition.wants_snapshot or partition.uncommitted for partition in held):
            self._transact(may_begin_snapshots=True)

    def _group_at_end(self) -> bool:
        """Tell whether the other workers are done too. If one of them dies, its work falls to the rest."""
        others = {number: end for number, end in self._source.ends.items() if number not in self._partitions}
        commits = self._source.committed(others)
        return all(number in commits and commits[number].offset >= end for number, end in others.items())

    def _report(self) -> None:
        held = [self._partitions[number] for number in sorted(self._partitions)]
        self.progress.lag = sum(self._source.lag_of(it.number, it.position) for it in held)
        self.progress.partitions = [it.number for it in held]
        self.progress.processors = {it.number: it.processor for it in held}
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
