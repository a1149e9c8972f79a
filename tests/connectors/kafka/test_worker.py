import json
import logging
import threading
from datetime import UTC, datetime
from functools import partial

import pytest

from streamrobust_connectors.kafka import run
from streamrobust_connectors.kafka.errors import RetriableError

from .support import CLIENTS, WRITERS, Digest, digests, events, wait_until


def test_a_second_run_continues_the_models_of_the_first_with_the_other_client(bench):
    bench.send(events(0, 500))
    bench.run()
    bench.send(events(500, 900))
    (bench.client,) = set(CLIENTS) - {bench.client}
    progress, processors = bench.run()
    assert bench.lines() == digests(bench.messages())
    assert sum(processor.rows for processor in processors.values()) == 900
    assert (progress.rows, progress.lag) == (400, 0)
    assert {message.key() for message in bench.messages(bench.out)} == {b"d%d" % i for i in range(7)}


def test_bad_messages_become_dead_letters_and_block_nothing(bench):
    bench.create(partitions=1, max_message_bytes=6 << 20)
    oversized = b'{"x": "' + b"9" * (5 << 20) + b'"}'
    long_key = {"device": "k" * 600_000, "x": 1}
    bench.send(
        [*events(0, 1), b'{"x": 1', None, oversized, b"\xff\xfe", {"device": "d0"}, long_key, *events(7, 8)]
    )
    bench.run()
    letters = bench.lines(f"{bench.out}.dead-letters")
    assert [(it["topic"], it["partition"], it["offset"]) for it in letters] == [
        (bench.source, 0, offset) for offset in range(1, 7)
    ]
    causes = [
        "not valid JSON",
        "no value",
        "longer than the limit",
        "not UTF-8",
        "no x",
        "result is too large",
    ]
    for letter, cause in zip(letters, causes, strict=True):
        assert cause in letter["cause"]
    assert letters[0]["text"] == '{"x": 1'
    assert letters[2]["truncated"]
    assert [line["offset"] for line in bench.lines()] == [0, 7]


def test_aborted_input_is_passed_over_even_at_the_end(bench):
    bench.create()
    producer = bench.producer(transactional_id=bench.source)
    producer.init_transactions()
    for first, end in [(0, producer.commit_transaction), (50, producer.abort_transaction)] * 2:
        producer.begin_transaction()
        bench.send(events(first, first + 50), producer=producer)
        end()
    bench.run()
    assert len(bench.lines()) == 100
    assert bench.lines() == digests(bench.messages())


def test_a_dead_workers_open_transaction_delays_the_output_and_loses_none(bench):
    bench.send(events(0, 50))
    bench.create(bench.out)
    dead = bench.producer(transactional_id=bench.out, transaction_timeout_ms=5000)
    dead.init_transactions()
    dead.begin_transaction()
    bench.send(events(0, 7), topic=bench.out, producer=dead)
    bench.run()
    assert bench.lines() == digests(bench.messages())


def test_every_compression_is_read(bench):
    bench.create()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        bench.send(events(0, 200), producer=bench.producer(compression_type=codec))
    bench.run()
    assert bench.lines() == digests(bench.messages())


def test_message_key_and_custom_decoder(bench):
    bench.create(partitions=1)
    producer = bench.producer()
    for key, value in [(b"pump", b"1"), (b"pump", b"one"), (b"\xff", b"2"), ("é".encode(), b"3")]:
        producer.produce(bench.source, value, key)
    producer.flush()
    bench.run(partial(Digest, key="@key"), decoder=lambda value: {"x": int(value)})
    assert [(line["offset"], line["key"]) for line in bench.lines()] == [(0, "pump"), (2, "\\xff"), (3, "é")]
    assert "the decoder failed" in bench.lines(f"{bench.out}.dead-letters")[0]["cause"]


@pytest.mark.parametrize(("start", "first"), [("latest", 10), (4, 4), (datetime.fromtimestamp(6.5, UTC), 7)])
def test_the_start_applies_to_a_new_group_only(bench, start, first):
    bench.create(partitions=1, retention_ms=-1)
    producer = bench.producer()
    for second, event in enumerate(events(0, 10)):
        producer.produce(bench.source, json.dumps(event), timestamp=second * 1000 + 1)
    producer.flush()
    bench.run(start=start)
    bench.send(events(10, 12))
    bench.run(start="latest")
    assert [line["offset"] for line in bench.lines()] == list(range(first, 12))


def test_a_key_in_two_partitions_is_warned_of_once(bench, caplog):
    for partition in (0, 1, 2):
        bench.send(events(0, 2), partition=partition)
    bench.run()
    (warning,) = [text for text in caplog.messages if "gets a model in each" in text]
    assert "'d0'" in warning


def test_a_backlog_too_large_for_one_transaction_gets_through(bench, monkeypatch):
    writer = WRITERS[bench.client]
    transact, refused = writer.transact, []

    def slow(self, records, *rest):
        if len(records) > 2000:
            refused.append(len(records))
            assert len(refused) < 5
            raise RetriableError("timed out")
        transact(self, records, *rest)

    monkeypatch.setattr(writer, "transact", slow)
    bench.send(events(0, 3000))
    bench.run()
    assert refused
    assert bench.lines() == digests(bench.messages())


def test_a_worker_that_left_the_group_cannot_commit(bench):
    """Past max.poll.interval.ms the client leaves by itself, and kafka-python's generation becomes −1."""
    stalled, replaced = threading.Event(), threading.Event()

    class Stalling(Digest):
        def process(self, batch):
            stalled.set()
            replaced.wait()
            return super().process(batch)

    bench.create(partitions=1)
    bench.send(events(0, 100))
    impatient = bench.topic(session_timeout_ms=1000, max_poll_interval_ms=1000)
    slow = bench.in_background(
        run, Stalling, impatient, bench.broker.url(bench.out), group=bench.group, until_end=True
    )
    try:
        wait_until(stalled.is_set)
        bench.run()
    finally:
        replaced.set()
    slow.result()
    assert bench.lines() == digests(bench.messages())


def test_a_worker_keeps_the_models_of_partitions_that_stay_with_it(bench, caplog):
    caplog.set_level(logging.INFO, "streamrobust_connectors.kafka")
    made = []

    def make():
        made.append(Digest())
        return made[-1]

    bench.create(partitions=4)
    bench.send(events(0, 300, keys=20))
    first = bench.in_background(bench.run, make, until_end=False)
    wait_until(lambda: bench.total_committed() == 300)
    second = bench.in_background(bench.run, until_end=False)
    wait_until(lambda: sum("partitions of this worker" in text for text in caplog.messages) >= 3)
    bench.send(events(300, 600, keys=20))
    wait_until(lambda: bench.total_committed() == 600)
    bench.stop.set()
    assert [len(it.result().processors) for it in (first, second)] == [2, 2]
    assert len(made) == 1 + 4  # one just to read the settings
    assert bench.lines() == digests(bench.messages())
