"""Whatever befalls the real command, its committed output is an unbroken run's, score for score."""

import json
import random
import signal
import time
from contextlib import ExitStack

from .commands import QUICK, Command, assert_unbroken, benches, feeding, on_both_clients
from .support import in_order


def monitor(bench, *flags):
    source, model = bench.broker.url(bench.source), ("--key", "device", "--emit", "all")
    return Command(
        "monitor", source, *model, "--checkpoint-every", 150, "--kafka-client", bench.client, *flags
    )


def worker(bench):
    return monitor(bench, "--out", bench.broker.url(bench.out), "--group", bench.group)


def see_progress(bench, command):
    """Wait until every partition's committed offset has moved."""
    before = bench.committed()
    command.until(lambda: sum(at > before.get(number, 0) for number, at in bench.committed().items()) == 3)


def finish(bench, command):
    total = len(bench.messages())
    command.until(lambda: "partitions of this worker" in command.said)  # an earlier one may have done it all
    command.until(lambda: bench.total_committed() == total)
    command.signal(signal.SIGTERM)
    assert command.wait() == 130
    assert "Traceback" not in command.said
    assert_unbroken(bench, bench.lines(), bench.lines(f"{bench.out}.dead-letters"))


def test_killed_ten_times(broker):
    def scenario(bench):
        rng = random.Random(bench.client)
        with ExitStack() as stack:
            with feeding(bench):
                for turn in range(10):
                    command = stack.enter_context(worker(bench))
                    command.until(lambda command=command: "partitions of this worker" in command.said)
                    if turn % 3 != 2:  # and otherwise in the middle of the replay, or soon after
                        see_progress(bench, command)
                    time.sleep(rng.uniform(0, 0.2))
                    command.kill()
            finish(bench, stack.enter_context(worker(bench)))

    on_both_clients(broker, scenario)


def test_a_second_worker_joins_and_the_first_dies(broker):
    def scenario(bench):
        with ExitStack() as stack:
            with feeding(bench):
                first = stack.enter_context(worker(bench))
                see_progress(bench, first)
                second = stack.enter_context(worker(bench))
                second.until(lambda: "partitions of this worker" in second.said)
                see_progress(bench, second)
                first.kill()
                second.until(lambda: ": 0, 1, 2" in second.said)
                see_progress(bench, second)
            finish(bench, second)

    on_both_clients(broker, scenario)


def test_a_frozen_worker_wakes_as_a_zombie(broker):
    def scenario(bench):
        with ExitStack() as stack:
            with feeding(bench):
                zombie = stack.enter_context(worker(bench))
                see_progress(bench, zombie)
                zombie.signal(signal.SIGSTOP)
                successor = stack.enter_context(worker(bench))
                successor.until(lambda: ": 0, 1, 2" in successor.said)
                see_progress(bench, successor)
                joins = zombie.said.count("partitions of this worker")
                zombie.signal(signal.SIGCONT)
                zombie.until(lambda: zombie.said.count("partitions of this worker") > joins)
                see_progress(bench, zombie)
                successor.signal(signal.SIGTERM)
            finish(bench, zombie)

    on_both_clients(broker, scenario)


def test_the_broker_restarts(broker, tmp_path):
    with benches(broker) as both, ExitStack() as stack:
        with feeding(both[0]), feeding(both[1]):
            workers = [stack.enter_context(worker(bench)) for bench in both]
            writers = [stack.enter_context(to_files(bench, tmp_path / bench.client)) for bench in both]
            for bench, command, writer in zip(both, workers, writers, strict=True):
                see_progress(bench, command)
                writer.until((tmp_path / bench.client / "out.jsonl").exists)
            stop_with_no_open_transaction(broker, workers)
            try:
                for command in workers + writers:
                    command.until(lambda command=command: "waiting for it" in command.said)
            finally:
                broker.start()
            for bench, command in zip(both, workers, strict=True):
                see_progress(bench, command)
        for bench, command, writer in zip(both, workers, writers, strict=True):
            finish(bench, command)
            finish_files(bench, writer, tmp_path / bench.client)


def stop_with_no_open_transaction(broker, workers):
    """A lone Kafka 4.4 node can lose the markers of a transaction that ends as it stops, which then hangs.

    So the workers are held wherever they are until their transactions have timed out, and wake to no broker.
    """
    for command in workers:
        command.signal(signal.SIGSTOP)
    time.sleep(int(QUICK["STREAMROBUST_KAFKA_TRANSACTION_TIMEOUT_MS"]) / 1000 + 1)
    broker.stop()
    for command in workers:
        command.signal(signal.SIGCONT)


def to_files(bench, folder, *flags):
    folder.mkdir(exist_ok=True)
    files = ("--out", folder / "out.jsonl", "--dead-letter", folder / "bad.jsonl")
    return monitor(bench, *files, "--state", folder / "state", *flags)


def count_lines(folder):
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("*.jsonl"))


def finish_files(bench, command, folder):
    total = len(bench.messages())
    command.until(lambda: count_lines(folder) >= total)
    command.signal(signal.SIGTERM)
    assert command.wait() == 130
    files = [(folder / name).read_text().splitlines() for name in ("out.jsonl", "bad.jsonl")]
    assert_unbroken(bench, *(in_order(map(json.loads, lines)) for lines in files))


def test_a_file_with_a_state_folder_survives_kills(broker, tmp_path):
    def scenario(bench):
        folder = tmp_path / bench.client
        with ExitStack() as stack:
            with feeding(bench):
                for _ in range(2):
                    enough = count_lines(folder) + 300
                    command = stack.enter_context(to_files(bench, folder))
                    command.until(lambda enough=enough: count_lines(folder) > enough)
                    command.kill()
                bench.send([{"device": "d0", "rpm": 900, "heat": 60}])  # so that the last run has work to do
            finish_files(bench, stack.enter_context(to_files(bench, folder)), folder)

    on_both_clients(broker, scenario)
