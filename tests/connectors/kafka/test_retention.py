"""Input that is deleted under a group: by retention, or with its whole topic."""

import logging
import time
from types import SimpleNamespace

import pytest

from streamrobust_connectors import StreamError
from streamrobust_connectors.kafka import partition, run, worker
from streamrobust_connectors.kafka.connection import TOPIC_CHECK_SECONDS

from .support import Digest, digests, events


@pytest.fixture
def no_timely_snapshots(monkeypatch):
    monkeypatch.setattr(partition.Partition, "snapshot_is_due", lambda *_: False)


@pytest.fixture
def crashing(monkeypatch):
    """Workers end with their output committed and their models unsaved, as a kill leaves them."""
    monkeypatch.setattr(worker.Worker, "_save", worker.Worker._commit)


@pytest.mark.usefixtures("crashing")
def test_models_are_saved_on_catching_up_so_retention_cannot_end_the_group(bench):
    bench.create(partitions=1)
    bench.send(events(0, 2000))
    before = bench.messages()
    running = bench.in_background(bench.run, until_end=False)
    bench.until(lambda: bench.snapshot_offset() == 2000)
    bench.stop.set()
    running.result()
    bench.stop.clear()
    bench.delete_before(100)
    bench.send(events(2000, 2010))
    bench.run()
    assert bench.lines() == digests(before + bench.messages()[-10:])


@pytest.mark.usefixtures("no_timely_snapshots")
def test_models_are_saved_when_partitions_are_given_up(bench, caplog):
    caplog.set_level(logging.INFO, "streamrobust_connectors.kafka")
    bench.create(partitions=2)
    for number in (0, 1):
        bench.send([{"device": f"d{number}", "x": x} for x in range(200)], partition=number)
    quick = bench.topic(heartbeat_interval_ms=100)
    first = bench.in_background(bench.run, source=quick, until_end=False)
    bench.until(lambda: bench.total_committed() == 400)
    assert bench.snapshot_offset() == 0
    bench.delete_before(100)
    second = bench.in_background(bench.run, until_end=False)
    bench.until(lambda: caplog.text.count("partitions of this worker") >= 3)
    assert [bench.snapshot_offset(number) for number in (0, 1)] == [200, 200]
    bench.stop.set()
    assert sum(it.rows for done in (first, second) for it in done.result().processors.values()) >= 400


def test_input_that_is_gone_is_refused_and_can_be_skipped(bench, request, caplog):
    bench.create(partitions=1)
    bench.send(events(0, 20))
    bench.run()
    for name in ("no_timely_snapshots", "crashing"):
        request.getfixturevalue(name)
    bench.send(events(20, 30))
    bench.run()
    bench.send(events(30, 40))
    seen = [message for message in bench.messages() if not 20 <= message.offset() < 25]
    bench.delete_before(25)
    with pytest.raises(StreamError, match=r"needed from offset 20, .* --skip-deleted .* those 5 messages"):
        bench.run()
    bench.run(skip_deleted=True)
    assert "never saw those 5 messages" in caplog.text
    assert [line["offset"] for line in bench.lines()] == list(range(40))
    assert bench.lines()[30:] == digests(seen)[-10:]


def into_a_list(bench, folder, **options):
    lines = []
    sink = SimpleNamespace(write=lambda rows: lines.extend(rows.to_pylist()), mark=dict, close=bool)
    run(Digest, bench.topic(), sink, **{"state": folder, "until_end": True, "stop": bench.stop} | options)
    return [line["offset"] for line in lines]


def test_a_state_folder_is_saved_on_catching_up_and_can_skip_too(bench, tmp_path):
    def crash_once_saved(progress):
        if progress.checkpoint_time:
            raise ZeroDivisionError

    bench.create(partitions=1)
    bench.send(events(0, 20))
    with pytest.raises(ZeroDivisionError):
        into_a_list(bench, tmp_path, until_end=False, on_progress=crash_once_saved)
    bench.send(events(20, 30))
    bench.delete_before(25)
    with pytest.raises(StreamError, match="needed from offset 20"):
        into_a_list(bench, tmp_path)
    assert into_a_list(bench, tmp_path, skip_deleted=True) == list(range(25, 30))


def test_a_topic_made_anew_between_runs(bench, tmp_path):
    bench.create(partitions=1)
    bench.send(events(0, 20))
    bench.run()
    into_a_list(bench, tmp_path)
    bench.make_anew()
    bench.send(events(0, 50))
    for again in (bench.run, lambda: into_a_list(bench, tmp_path)):
        with pytest.raises(StreamError, match="was deleted and made anew"):
            again()
    assert len(bench.lines()) == 20


def test_a_topic_made_anew_during_a_run(bench):
    def swap(progress):
        if progress.rows == 20 and bench.total_committed() == 20 and not swapped:
            bench.make_anew()
            time.sleep(TOPIC_CHECK_SECONDS)
            bench.send(events(0, 50))
            swapped.append(True)

    swapped = []
    bench.create(partitions=1)
    bench.send(events(0, 20))
    with pytest.raises(StreamError, match="was deleted and made anew"):
        bench.run(until_end=False, on_progress=swap)
    assert len(bench.lines()) == 20
