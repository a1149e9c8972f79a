"""The real command, in processes of its own, and the output that an unbroken monitor gives."""

import faulthandler
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from streamrobust.cli import main
from streamrobust.monitor import Monitor
from streamrobust_connectors.formats.messages import decode_messages
from tests.streaming import first_critical

from .support import CLIENTS, Bench, wait_until

QUICK = {"STREAMROBUST_KAFKA_SESSION_TIMEOUT_MS": "1200", "STREAMROBUST_KAFKA_TRANSACTION_TIMEOUT_MS": "2000"}

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([f"{__package__}.preloaded"])
_one_at_a_time = threading.Lock()  # multiprocessing reaps its children in whichever thread asks


def _become(args, errors):
    os.environ.update(QUICK)
    with errors.open("w") as file:
        os.dup2(file.fileno(), 2)
    sys.argv = ["streamrobust", *args]
    faulthandler.register(signal.SIGUSR1)
    main()


class Command:
    """A running `streamrobust`, which is killed at the end of a `with` block."""

    def __init__(self, *args):
        self._folder = tempfile.TemporaryDirectory()
        self._errors = Path(self._folder.name, "errors")
        self._errors.touch()
        self._process = _forks.Process(target=_become, args=(list(map(str, args)), self._errors))
        with _one_at_a_time:
            self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error and self.status is None:  # have it say where it is stuck
            self.signal(signal.SIGUSR1)
            time.sleep(0.5)
        self.kill()
        print(self.said)  # shown if the test fails
        self._folder.cleanup()

    @property
    def said(self):
        return self._errors.read_text()

    @property
    def status(self):
        with _one_at_a_time:
            return self._process.exitcode

    def until(self, condition):
        """Wait for something that the command should bring about while it runs."""
        wait_until(lambda: self.status is not None or condition())
        assert self.status is None, self.said

    def signal(self, number):
        if self.status is None:
            os.kill(self._process.pid, number)

    def wait(self):
        wait_until(lambda: self.status is not None)
        return self.status

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()


def readings(seed=0):
    """Endless readings of six devices, with now and then a spike or a broken message."""
    rng = random.Random(seed)
    while True:
        device, load = rng.randrange(6), rng.gauss(0, 1)
        heat = 60 + device + load + rng.gauss(0, 0.3) + 40 * (rng.random() < 0.005)
        yield b"{" if rng.random() < 0.005 else {"device": f"d{device}", "rpm": 900 + 5 * load, "heat": heat}


@contextmanager
def feeding(bench):
    """Keep messages coming, so that whatever happens to a worker happens in the middle of its work."""
    source, producer, done = readings(), bench.producer(), threading.Event()

    def feed():
        while not done.wait(0.1):
            bench.send([next(source) for _ in range(20)], producer=producer)

    bench.send([next(source) for _ in range(1500)])
    feeder = bench.in_background(feed)
    try:
        yield
    finally:
        done.set()
        feeder.result()


def unbroken(bench):
    """Return the lines and the places of the bad messages, from one pass over each partition."""
    lines, bad, messages = [], [], bench.messages()
    for partition in sorted(bench.partitions(bench.source)):
        own = [message for message in messages if message.partition() == partition]
        monitor = Monitor(key="device", emit="all")
        for batch in decode_messages([m.value() for m in own], [m.offset() for m in own]) if own else ():
            output, rejects = monitor.process(batch)
            lines += [
                (partition, *map(it.get, ("row", "key", "score", "alert"))) for it in output.to_pylist()
            ]
            bad += [(partition, reject.position) for reject in rejects]
    return lines, bad


def assert_unbroken(bench, lines, letters):
    expected, bad = unbroken(bench)
    found = [tuple(map(it.get, ("partition", "offset", "key", "score", "alert"))) for it in lines]
    differences = [pair for pair in zip(found, expected, strict=False) if pair[0] != pair[1]]
    assert found == expected, (
        f"{len(found)} lines for {len(expected)}, which first differ in {differences[:2]}"
    )
    assert [(it["partition"], it["offset"]) for it in letters] == bad
    assert bad
    assert any(alert for *_, alert in expected)


def fleet_readings(turns):
    """Readings of 24 devices that all have blips. Half of them fail in turn 200, and one dies in turn 260."""
    for turn in turns:
        rng = random.Random(turn)
        for device in range(24 if turn < 260 else 23):
            ms = rng.gauss(50, 1) * (9 if device % 2 and 200 <= turn < 240 else 1)
            net = rng.gauss(1000, 20) + 5e4 * (rng.random() < 0.02)
            yield {"device": f"d{device}", "at": 1_700_000_000 + 60 * turn, "ms": ms, "net": net}


def assert_fleet_unbroken(bench, lines):
    """The outage must be one page for each partition, and the dead device one more."""
    expected, messages, names = [], bench.messages(), ("key", "id", "group", "members", "status", "severity")
    for partition in sorted(bench.partitions(bench.source)):
        own = [message for message in messages if message.partition() == partition]
        monitor = Monitor(key="device", time="at")
        for batch in decode_messages([m.value() for m in own], [m.offset() for m in own]):
            monitor.process(replace(batch, partition=partition))
            expected += [
                (it.row, *(getattr(it, name) for name in names)) for it in monitor.latest_incidents()
            ]
    found = [(it["offset"], *map(it.get, names)) for it in lines]
    assert Counter(found) == Counter(expected)  # The output's partitions keep only each key's order.
    pages = first_critical(lines)
    assert sorted(it["partition"] for it in pages if it["fields"][0]["field"] == "ms") == [0, 1, 2]
    assert [it["key"] for it in pages if it["kind"] == "missing"] == ["d23"]


@contextmanager
def benches(broker):
    """One bench for each client. These tests mostly wait, so they run the two side by side."""
    with ExitStack() as stack:
        yield [stack.enter_context(Bench(broker, client)) for client in CLIENTS]


def on_both_clients(broker, scenario):
    with benches(broker) as both, ThreadPoolExecutor() as threads:
        list(threads.map(scenario, both))
