"""A broker's limits and timeouts: each is kept to, got over, or named in one line."""

import json
import logging
import time
from contextlib import closing, suppress

import kafka
import pytest
from confluent_kafka import IsolationLevel

from streamrobust_connectors import StreamError
from streamrobust_connectors.kafka.errors import RetriableError, classify

from .commands import on_both_clients
from .support import WRITERS, digests, events, wait_until


@pytest.mark.parametrize(
    ("code", "name", "waited_out"),
    [
        (6, "NOT_LEADER_OR_FOLLOWER", True),
        (19, "NOT_ENOUGH_REPLICAS", True),
        (90, "PRODUCER_FENCED", True),
        (None, "_TRANSPORT", True),
        (10, "MESSAGE_TOO_LARGE", False),
        (44, "POLICY_VIOLATION", False),
        (None, "_INVALID_ARG", False),
    ],
)
def test_outages_are_told_from_permanent_errors(code, name, waited_out):
    error = classify(code, name, "two\nlines")
    assert isinstance(error, RetriableError) == waited_out
    assert "two lines" in str(error)


def test_a_compacted_dead_letter_topic_ends_the_run_and_no_row_counts_twice(bench):
    bench.create(f"{bench.out}.dead-letters", 1, cleanup_policy="compact")
    bench.send([*events(0, 5), b"{"])
    rejected = []
    with pytest.raises(StreamError, match=r"^Kafka refused: .*dead-letters.*cleanup\.policy$"):
        bench.run(on_reject=lambda *reject: rejected.append(reject))
    assert len(rejected) == 1


def test_a_transaction_timeout_above_the_brokers_maximum_ends_the_run(bench):
    bench.create()
    with pytest.raises(StreamError, match=r"^Kafka refused: .*lower transaction\.timeout\.ms"):
        bench.run(source=bench.topic(transaction_timeout_ms=1_000_000))


def test_batches_fit_a_topic_of_small_messages(bench):
    bench.create(partitions=1)
    bench.create(bench.out, 1, max_message_bytes=64 << 10)
    bench.send(events(0, 6000))
    bench.run()
    assert bench.lines() == digests(bench.messages())


def test_a_slow_decoder_does_not_get_its_worker_evicted(broker, caplog):
    def slowly(value):
        time.sleep(0.02)
        return json.loads(value)

    def scenario(bench):
        bench.create(partitions=1)
        bench.send(events(0, 350))
        bench.run(source=bench.topic(session_timeout_ms=5000, max_poll_interval_ms=5000), decoder=slowly)
        assert bench.lines() == digests(bench.messages())
        assert caplog.text.count(f"partitions of this worker in the group {bench.group}") == 1

    caplog.set_level(logging.INFO, "streamrobust_connectors.kafka")
    on_both_clients(broker, scenario)


def test_a_worker_that_is_paused_inside_a_transaction_past_its_timeout_goes_on(bench, monkeypatch):
    def open_transactions():
        levels = IsolationLevel.READ_UNCOMMITTED, IsolationLevel.READ_COMMITTED
        return bench.ends(bench.out, levels[0]) != bench.ends(bench.out, levels[1])

    def pausing(self, records):
        send(self, records)
        if not paused and any(record.topic == bench.out for record in records):
            paused.append(True)
            wait_until(lambda: not open_transactions())

    send, paused = WRITERS[bench.client].send, []
    monkeypatch.setattr(WRITERS[bench.client], "send", pausing)
    bench.send(events(0, 50))
    progress, _ = bench.run(source=bench.topic(transaction_timeout_ms=2000))
    assert paused
    assert progress.rows == 50
    assert bench.lines() == digests(bench.messages())


def test_a_state_topic_in_which_compaction_left_an_empty_control_batch(bench, caplog):
    """The broker keeps each producer's last batch, with no record in it, to remember the producer's epoch."""
    state = f"{bench.group}.state"
    eager = {"segment_ms": 1, "delete_retention_ms": 0, "min_cleanable_dirty_ratio": 0}
    bench.create(state, 1, cleanup_policy="compact", **eager)
    bench.create(partitions=1)
    bench.send(events(0, 20))
    bench.run()
    earlier, successor = (bench.producer(transactional_id=f"{bench.group}.earlier") for _ in range(2))
    earlier.init_transactions()
    earlier.begin_transaction()
    earlier.produce(state, None, b"part/none")
    earlier.flush()
    successor.init_transactions()  # which aborts that, with a marker of a new epoch
    producer = bench.producer()

    def trips_the_plain_library():
        producer.produce(state, None, b"part/none")  # which closes a segment, for the cleaner
        producer.flush()
        settings = {"bootstrap_servers": bench.topic().servers, "isolation_level": "read_committed"}
        with closing(kafka.KafkaConsumer(**settings)) as consumer:
            consumer.assign([place := kafka.TopicPartition(state, 0)])
            consumer.seek(place, 0)
            with suppress(RuntimeError):  # which it puts off if it has earlier records to give
                consumer.poll(500)
        return "StopIteration" in caplog.text

    wait_until(trips_the_plain_library)
    bench.send(events(20, 30))
    bench.run()
    assert bench.lines() == digests(bench.messages())
