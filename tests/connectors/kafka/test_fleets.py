"""Kills and rebalances leave a fleet's routine, groups and silences as an unbroken run has them."""

import signal
from contextlib import ExitStack

from .commands import Command, assert_fleet_unbroken, fleet_readings
from .support import Bench


def test_a_fleet_outlives_kills_and_a_rebalance(broker):
    with Bench(broker, "confluent") as bench, ExitStack() as stack:
        flags = "--key", "device", "--time", "at", "--emit", "incidents", "--checkpoint-every", 700
        flags += "--kafka-client", bench.client, "--out", broker.url(bench.out), "--group", bench.group

        def start():
            command = stack.enter_context(Command("monitor", broker.url(bench.source), *flags))
            command.until(lambda: "partitions of this worker" in command.said)
            return command

        def feed(command, turns):
            bench.send(fleet_readings(turns))
            total = len(bench.messages())
            command.until(lambda: bench.total_committed() == total)

        bench.create()
        for turns in (range(150), range(150, 201), range(201, 230)):  # The outage begins at 200.
            feed(worker := start(), turns)
            worker.kill()
        first, second = start(), start()
        feed(second, range(230, 280))
        first.kill()
        feed(second, range(280, 400))
        second.signal(signal.SIGTERM)
        assert second.wait() == 130
        assert_fleet_unbroken(bench, bench.lines())
