"""A snapshot that takes many transactions counts whole or not at all."""

import pytest

from streamrobust_connectors import Snapshot
from streamrobust_connectors.kafka import sizing, state
from streamrobust_connectors.kafka.errors import RetriableError

from .support import WRITERS, Digest, digests, events, live_keys


@pytest.mark.parametrize("stored", [False, True], ids=["aborted", "committed unbeknown"])
def test_failed_transactions_in_the_middle_of_snapshots_change_nothing(bench, monkeypatch, stored):
    """Each record of a snapshot is a transaction here, and new messages arrive between them."""
    writer = WRITERS[bench.client]
    transact, sent, failures = writer.transact, [], ["a/d1", "piece/", "head", "b/d0", "deletion"]

    def flaky(self, records, *rest):
        keys = [it.key.decode() if it.value else "deletion" for it in records if it.topic.endswith(".state")]
        failing = sent and failures and any(key.startswith(failures[0]) for key in keys)
        if failures:
            sent.append(len(sent) * 4)
            bench.send([*events(sent[-1], sent[-1] + 4, keys=2), b"bad"], partition=0)
        if stored or not failing:
            transact(self, records, *rest)
        else:
            self._producer.begin_transaction()
            self.send(records)
        if failing:
            del failures[0]
            raise RetriableError("injected")

    monkeypatch.setattr(writer, "transact", flaky)
    monkeypatch.setattr(sizing, "MAX_STATE_BYTES", 1)
    monkeypatch.setattr(state, "MAX_PIECE_BYTES", 10)
    bench.create(partitions=1)
    running = bench.in_background(bench.run, until_end=False, checkpoint_every=1)
    bench.until(lambda: not failures and bench.total_committed() == len(sent) * 5)
    bench.stop.set()
    assert running.result().processors[0].rows == len(sent) * 4
    assert bench.lines() == digests(message for message in bench.messages() if message.value() != b"bad")
    assert len(bench.lines(f"{bench.out}.dead-letters")) == len(sent)


def test_only_the_records_of_the_last_snapshot_are_kept(bench):
    class Forgetful(Digest):
        def part(self, name):
            return None if name == "d1" and self.rows > 3 else super().part(name)

    bench.create(partitions=1)
    bench.send(events(0, 3))
    bench.run(Forgetful)
    left_by_a_crash = bench.producer()
    left_by_a_crash.produce(f"{bench.group}.state", b"[0]", b"a/d5")
    left_by_a_crash.flush()
    bench.send(events(0, 2))
    assert sorted(bench.run(Forgetful).processors[0].models) == ["d0", "d1", "d2"]
    assert live_keys(bench) == ["a/d2", "b/d0", "head"]
    assert sorted(bench.run(Forgetful).processors[0].models) == ["d0", "d2"]


def test_a_head_larger_than_a_message_is_saved_in_pieces(bench):
    class Heavy(Digest):
        def snapshot(self):
            head, changed = super().snapshot()
            return Snapshot(b" " * 300_000 + head, changed)

    bench.create(partitions=1)
    bench.create(f"{bench.group}.state", 1, cleanup_policy="compact", max_message_bytes=100_000)
    for first in (0, 10):
        bench.send(events(first, first + 10))
        assert bench.run(Heavy).processors[0].rows == first + 10
